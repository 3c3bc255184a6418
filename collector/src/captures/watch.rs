//! Follows one capture for a client.

use std::time::Duration;

use pilotlight_proto::v1::Capture;
use pilotlight_proto::v1::capture::State;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Result, Status};

use super::{Captures, MAX_WATCHES, shutting_down};
use crate::access::Authorization;
use crate::ingest::HEARTBEAT_INTERVAL;

/// Changes that come closer together than this are sent as one.
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A client that takes nothing for this long loses its watch.
const MAX_STALL: Duration = Duration::from_secs(60);

impl Captures {
    /// The capture now and after each change, and again as a heartbeat, until it is finished.
    pub(crate) async fn watch(
        &self,
        id: &str,
        authorization: Authorization,
    ) -> Result<ReceiverStream<Result<Capture>>> {
        let permit = self.watches.clone().try_acquire_owned().map_err(|_| {
            let limit = format!("the collector is at its limit of {MAX_WATCHES} watches at once");
            Status::unavailable(format!("{limit} (try again, or poll the capture)"))
        })?;
        let captures = self.clone();
        let first = self.get(id).await?;
        let (sender, receiver) = mpsc::channel(2);
        tokio::spawn(async move {
            let _permit = permit;
            let ended = tokio::select! {
                ended = captures.follow(first, authorization, &sender) => ended,
                () = sender.closed() => Ok(()),
                () = captures.shutdown.cancelled() => Err(shutting_down()),
            };
            if let Err(status) = ended {
                _ = sender.send_timeout(Err(status), MAX_PAUSE).await;
            }
        });
        Ok(ReceiverStream::new(receiver))
    }

    async fn follow(
        &self,
        mut capture: Capture,
        authorization: Authorization,
        sender: &mpsc::Sender<Result<Capture>>,
    ) -> Result<()> {
        let mut changed = self.changed.subscribe();
        // It may have changed since it was read.
        changed.mark_changed();
        loop {
            let sent = sender.send_timeout(Ok(capture.clone()), MAX_STALL).await;
            sent.map_err(|_| Status::unavailable("the watch was not read (open it again)"))?;
            if capture.state() == State::Finished {
                return Ok(());
            }
            let heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
            capture = loop {
                sleep(MIN_PAUSE).await;
                _ = timeout(MAX_PAUSE, changed.changed()).await;
                let caller = authorization.renew().await?;
                let latest = self.for_caller(caller).get(&capture.id).await?;
                if latest != capture || Instant::now() >= heartbeat_at {
                    break latest;
                }
            };
        }
    }
}
