//! Watches a capture to its end, and cancels one.

use std::time::Duration;

use anyhow::Result;
use pilotlight_client::capture::remote::{self, MAX_OUTAGE, Remote};
use pilotlight_proto::v1::capture::State;
use pilotlight_proto::v1::{Capture, CaptureRef};
use tonic::Status;

use super::progress::Progress;

const MAX_OUTAGE_FOR_CANCEL: Duration = Duration::from_secs(10);

pub(crate) async fn until_finished(
    remote: &Remote,
    mut capture: Capture,
    progress: &Progress,
) -> Result<Capture> {
    let reference = CaptureRef { id: capture.id.clone() };
    let max_outage = Duration::from_nanos(capture.sampling_nanos()) + MAX_OUTAGE;
    let mut lost = false;
    progress.show(&capture);
    while capture.state() != State::Finished {
        let watch = remote.retry(max_outage, async |mut client| {
            let mut stream = client.watch_capture(reference.clone()).await?.into_inner();
            let first = stream.message().await?;
            Ok((first.ok_or_else(|| Status::unavailable("the collector is stopping"))?, stream))
        });
        let (first, mut stream) = watch.await?;
        if lost {
            progress.note("the collector is back");
        }
        capture = first;
        progress.show(&capture);
        while capture.state() != State::Finished {
            // If the fault is one that lasts, the next call says so.
            let Ok(Some(next)) = stream.message().await else {
                progress.note("lost the collector; the capture goes on, so waiting for it");
                lost = true;
                remote::pause().await;
                break;
            };
            capture = next;
            progress.show(&capture);
        }
    }
    Ok(capture)
}

pub(crate) async fn cancel(remote: &Remote, id: &str) -> Result<Capture> {
    let reference = CaptureRef { id: id.into() };
    let call = async |mut client: remote::Client| client.cancel_capture(reference.clone()).await;
    Ok(remote.retry(MAX_OUTAGE_FOR_CANCEL, call).await?.into_inner())
}
