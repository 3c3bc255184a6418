//! Where a finished capture's profiles and original files are.

use anyhow::{Context, Result};
use pilotlight_profile::{Block, Profile};
use pilotlight_proto::go::GoEvent;
use pilotlight_proto::v1::{GetCaptureOriginalRequest, GetCaptureProfileRequest};

use super::direct::Direct;
use super::remote::{PATIENCE, Remote};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Source<'a> {
    Collector(&'a Remote),
    Direct(&'a Direct),
}

impl Source<'_> {
    /// The profile, and which targets are partial or left out of it.
    pub(super) async fn profile(
        self,
        request: &GetCaptureProfileRequest,
    ) -> Result<(Profile, Vec<String>)> {
        let remote = match self {
            Self::Collector(remote) => remote,
            Self::Direct(direct) => {
                let of_event = GoEvent::named(&request.event).map(|it| it.profile_types()[0]);
                let profile = direct.profile(request.target, of_event.unwrap_or(&request.event))?;
                return Ok((profile, Vec::new()));
            }
        };
        let answer = remote
            .insist(PATIENCE, async |mut client| client.get_capture_profile(request.clone()).await);
        let answer = answer.await?.into_inner();
        let block = Block::decode(&answer.block).context("cannot read the collector's answer")?;
        let slice = block.slices.first().context("the collector's answer holds no profile")?;
        Ok((Profile::from_blocks(slice.series.profile_type.clone(), [&block]), answer.warnings))
    }

    pub(super) async fn original(self, request: GetCaptureOriginalRequest) -> Result<Vec<u8>> {
        let remote = match self {
            Self::Collector(remote) => remote,
            Self::Direct(direct) => return direct.original(request.target, request.original),
        };
        let file = remote.insist(PATIENCE, async |mut client| {
            let mut pieces = client.get_capture_original(request.clone()).await?.into_inner();
            let mut bytes = Vec::new();
            while let Some(piece) = pieces.message().await? {
                bytes.extend_from_slice(&piece.data);
            }
            Ok(bytes)
        });
        file.await
    }
}
