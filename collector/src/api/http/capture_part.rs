//! The parameters that choose a part of a capture's profile.

use pilotlight_profile::time::parse_duration;
use pilotlight_proto::v1::{GetCaptureProfileRequest, Patch};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::protocol::HttpError;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct CapturePart {
    /// Keeps the idle waits of a capture's `offcpu` profile.
    idle: bool,
    /// Makes a capture's profile from a patch of its timeline, which starts so long after the
    /// timeline does, such as `12.3s`. `event` is then `cpu`, `offcpu` or `wall`.
    patch_from: String,
    /// Where the patch ends. By default that is with the timeline.
    patch_to: String,
    /// Makes a capture's profile from the waits of this class in its timeline, or in the patch.
    wait: String,
    /// Keeps only what the patch has clearly more of than the rest of the timeline.
    only_new: bool,
}

impl CapturePart {
    /// For the base of a comparison.
    pub(super) fn without_patch(&self) -> Self {
        Self { idle: self.idle, ..Self::default() }
    }

    pub(super) fn request(
        &self,
        id: String,
        target: Option<u32>,
        event: String,
    ) -> Result<GetCaptureProfileRequest, HttpError> {
        let Self { patch_from, patch_to, wait, only_new, .. } = self;
        let is_patch = *only_new || [patch_from, patch_to, wait].iter().any(|it| !it.is_empty());
        let patch = Patch {
            from_nanos: nanos(patch_from)?.unwrap_or(0),
            to_nanos: nanos(patch_to)?.unwrap_or(0),
            wait: wait.clone(),
            only_new: *only_new,
        };
        if !patch_to.is_empty() && patch.to_nanos == 0 {
            let message = "patch_to must be later than 0 (or left out)";
            return Err(HttpError::bad_request(message.into()));
        }
        let patch = is_patch.then_some(patch);
        Ok(GetCaptureProfileRequest { id, target, event, idle: self.idle, patch })
    }
}

fn nanos(text: &str) -> Result<Option<u64>, HttpError> {
    let offset = Some(text).filter(|text| !text.is_empty()).map(parse_duration).transpose();
    let offset = offset.map_err(|error| HttpError::bad_request(error.to_string()))?;
    Ok(offset.map(|offset| offset.as_nanos().try_into().unwrap_or(u64::MAX)))
}
