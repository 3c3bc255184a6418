//! Where a finished capture's profiles, timelines and original files are.

use anyhow::{Context, Result, bail};
use pilotlight_client::capture::direct::Direct;
use pilotlight_client::capture::remote::{MAX_OUTAGE, Remote};
use pilotlight_profile::Profile;
use pilotlight_profile::timeline::Timeline;
use pilotlight_proto::go::GoEvent;
use pilotlight_proto::v1::{
    FilePiece, GetCaptureOriginalRequest, GetCaptureProfileRequest, GetCaptureTimelineRequest,
};
use tonic::Streaming;

use crate::input;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Source<'a> {
    Collector(&'a Remote),
    Direct(&'a Direct),
}

impl Source<'_> {
    /// The profile, and which targets are partial or left out of it.
    pub(crate) async fn profile(
        self,
        request: &GetCaptureProfileRequest,
    ) -> Result<(Profile, Vec<String>)> {
        let remote = match self {
            Self::Collector(remote) => remote,
            Self::Direct(direct) => {
                let of_event = GoEvent::named(&request.event).map(|event| event.profile_types()[0]);
                let profile = direct.profile(request.target, of_event.unwrap_or(&request.event))?;
                return Ok((profile, Vec::new()));
            }
        };
        let answer = remote.retry(MAX_OUTAGE, async |mut client| {
            client.get_capture_profile(request.clone()).await
        });
        let answer = answer.await?.into_inner();
        Ok((input::of_answer(&answer.block)?, answer.warnings))
    }

    pub(super) async fn original(self, request: GetCaptureOriginalRequest) -> Result<Vec<u8>> {
        let remote = match self {
            Self::Collector(remote) => remote,
            Self::Direct(direct) => return direct.original(request.target, request.original),
        };
        let file = remote.retry(MAX_OUTAGE, async |mut client| {
            joined(client.get_capture_original(request.clone()).await?.into_inner()).await
        });
        file.await
    }

    pub(super) async fn timeline(self, request: &GetCaptureTimelineRequest) -> Result<Timeline> {
        let Self::Collector(remote) = self else { bail!("Go's own profiles have no timeline") };
        let file = remote.retry(MAX_OUTAGE, async |mut client| {
            joined(client.get_capture_timeline(request.clone()).await?.into_inner()).await
        });
        Timeline::decode(&file.await?).context("cannot read the timeline")
    }
}

async fn joined(mut pieces: Streaming<FilePiece>) -> tonic::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(piece) = pieces.message().await? {
        bytes.extend_from_slice(&piece.data);
    }
    Ok(bytes)
}
