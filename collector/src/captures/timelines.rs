//! Serves the timelines of a capture's targets, and the profiles of their patches.

use bytes::Bytes;
use pilotlight_profile::timeline::Timeline;
use pilotlight_profile::waits::Wait;
use pilotlight_profile::{BlockError, ProfileType, Reading, meter};
use pilotlight_proto::v1::{
    self, Capture, CaptureTarget, GetCaptureProfileRequest, GetCaptureTimelineRequest,
};
use pilotlight_report::timeline::{Activity, Patch, working_bytes};
use tonic::{Result, Status};

use super::fetch::{name, shorten, targets_of};
use super::{Captures, parse_id};
use crate::memory;
use crate::query::{Merged, QueryError};
use crate::store::{CaptureId, TargetKey};

const NO_TIMELINE: &str = "has no timeline (captures of containers have one once they are done)";

impl Captures {
    /// In the agents' encoding.
    pub(crate) async fn encoded_timeline(
        &self,
        request: &GetCaptureTimelineRequest,
    ) -> Result<Bytes> {
        if !self.store.catalog.has_debug_files().await? {
            return self.stored_timeline(request).await;
        }
        let too_large = |error: BlockError| QueryError::TooLarge(error.to_string());
        let encode = move |timeline: &Timeline| timeline.encode().map_err(too_large);
        Ok(self.render_timeline(request, encode).await?.into())
    }

    async fn stored_timeline(&self, request: &GetCaptureTimelineRequest) -> Result<Bytes> {
        let capture = self.get(&request.id).await?;
        let targets = targets_of(&capture, request.target)?;
        let mut timed = targets.iter().filter(|target| target.timeline_nanos > 0);
        let target = timed.next().ok_or_else(|| Status::not_found(format!("it {NO_TIMELINE}")))?;
        if timed.next().is_some() {
            let several = "each target has a timeline of its own (choose a target)";
            return Err(Status::invalid_argument(several));
        }
        let (key, piece) = timeline_piece(parse_id(&request.id)?, target);
        let lost = || Status::data_loss("the timeline's file is missing (run `store verify`)");
        self.store.read_piece(key, piece).await?.ok_or_else(lost)
    }

    /// Calls `render` with a timeline, where that holds up no other request.
    pub(crate) async fn render_timeline<T: Send + 'static>(
        &self,
        request: &GetCaptureTimelineRequest,
        render: impl FnOnce(&Timeline) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T> {
        let encoded = self.stored_timeline(request).await?;
        let naming = self.querier.symbols.naming().await?;
        let rendered = memory::blocking(move || {
            let decoded = Timeline::decode(&encoded);
            memory::check().map_err(QueryError::from)?;
            let mut timeline = decoded.map_err(|error| {
                Status::data_loss(format!("cannot read the timeline: {error} (run `store verify`)"))
            })?;
            naming.name_timeline(&mut timeline).map_err(QueryError::from)?;
            memory::keep(working_bytes(&timeline)).map_err(QueryError::from)?;
            Ok(render(&timeline)?)
        });
        rendered.await.map_err(QueryError::from)?.0
    }

    /// The same patch of each chosen target's timeline, merged.
    pub(super) async fn patch(
        &self,
        capture: &Capture,
        request: &GetCaptureProfileRequest,
        asked: &v1::Patch,
    ) -> Result<Merged> {
        let activity = activity_of(capture, request, asked)?;
        let nanos = asked.from_nanos..if asked.to_nanos == 0 { u64::MAX } else { asked.to_nanos };
        if nanos.is_empty() {
            return Err(Status::invalid_argument(
                "the patch must end after it starts (swap its ends)",
            ));
        }
        let id = parse_id(&request.id)?;
        let mut parts = Vec::new();
        let mut warnings = Vec::new();
        for target in targets_of(capture, request.target)? {
            let name = name(target);
            match target.timeline_nanos {
                0 => warnings.push(format!("{name} {NO_TIMELINE}")),
                length if length <= nanos.start => warnings.push(format!(
                    "the timeline of {name} ends at {:.3}s (choose an earlier patch)",
                    length as f64 / 1e9
                )),
                length if asked.only_new && nanos.start == 0 && length <= nanos.end => {
                    warnings.push(format!(
                        "nothing of {name} is left to compare with (choose a shorter patch)"
                    ));
                }
                _ => parts.push(timeline_piece(id, target)),
            }
        }
        shorten(&mut warnings);
        if parts.is_empty() {
            return Err(Status::failed_precondition(warnings.join("; ")));
        }
        let pods = Some(parts.len() as f64);
        // The merge leaves idle waits out, and says how much they are.
        let (activity, keeps_idle) = match activity {
            Activity::Waiting { idle } => {
                (Activity::Waiting { idle: idle || !asked.only_new }, idle)
            }
            other => (other, true),
        };
        let patch = Patch { nanos, activity, only_new: asked.only_new };
        let read = move |encoded: &[u8]| {
            let timeline = Timeline::decode(encoded).ok()?;
            meter::charge(working_bytes(&timeline)).ok()?;
            Some(patch.cut(timeline))
        };
        let profile_type = ProfileType::named(activity.profile_type());
        let merged = self.querier.merge_captured(profile_type, parts, read, keeps_idle, warnings);
        let mut merged = merged.await?;
        merged.profile.set_reading(Reading { pods, ..merged.profile.reading() });
        Ok(merged)
    }
}

/// What a request for a patch asks to see.
pub(super) fn activity_of(
    capture: &Capture,
    request: &GetCaptureProfileRequest,
    patch: &v1::Patch,
) -> Result<Activity> {
    let of_event = |event: &String| Activity::of_event(&event.trim().to_lowercase(), request.idle);
    if !patch.wait.is_empty() {
        let known = Wait::ALL.map(Wait::name).join(", ");
        let unknown = || Status::invalid_argument(format!("there is no such wait (use {known})"));
        Wait::named(&patch.wait).map(Activity::WaitingFor).ok_or_else(unknown)
    } else if request.event.trim().is_empty() {
        let mut events = capture.request.iter().flat_map(|asked| &asked.events);
        Ok(events.find_map(of_event).unwrap_or(Activity::Running))
    } else {
        let untimed = "a timeline has no such event (use cpu, offcpu or wall)";
        of_event(&request.event).ok_or_else(|| Status::invalid_argument(untimed))
    }
}

/// A timeline is the last piece of its target's result.
fn timeline_piece(capture: CaptureId, target: &CaptureTarget) -> (TargetKey, usize) {
    (TargetKey { capture, index: target.index }, target.results.len() + target.originals.len())
}
