//! Serves the profiles and original files of a capture.

use bytes::Bytes;
use pilotlight_profile::time::{TimeRange, timestamp};
use pilotlight_profile::{Block, ProfileType, Reading};
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{
    Capture, CaptureTarget, GetCaptureOriginalRequest, GetCaptureProfileRequest,
};
use pilotlight_report::title;
use tonic::{Result, Status};

use super::request::profile_types;
use super::timelines::activity_of;
use super::{Captures, parse_id};
use crate::query::Merged;
use crate::store::TargetKey;

const MAX_WARNINGS: usize = 5;

impl Captures {
    /// The merged profile, whose range is when its targets were sampled.
    pub(crate) async fn profile(&self, request: GetCaptureProfileRequest) -> Result<Merged> {
        let id = parse_id(&request.id)?;
        let capture = self.get(&request.id).await?;
        if let Some(patch) = &request.patch {
            return self.patch(&capture, &request, patch).await;
        }
        let (event, profile_type) = event_of(&capture, &request.event)?;
        let targets = targets_of(&capture, request.target)?;
        let mut parts = Vec::new();
        let mut warnings = Vec::new();
        let mut times = Vec::new();
        for target in targets {
            match piece_of(event, target) {
                Ok(piece) => {
                    parts.push((TargetKey { capture: id, index: target.index }, piece));
                    times.extend([target.started_unix_nanos, target.ended_unix_nanos]);
                    if target.state() == State::Partial {
                        warnings.push(format!("{} is partial: {}", name(target), target.message));
                    }
                }
                Err(why) => {
                    warnings.push(format!("{} has no {event} profile: {why}", name(target)))
                }
            }
        }
        shorten(&mut warnings);
        if parts.is_empty() {
            return Err(Status::failed_precondition(warnings.join("; ")));
        }
        let pods = parts.len() as f64;
        let times = times.into_iter().map(timestamp);
        let (from, to) = (times.clone().min().unwrap_or_default(), times.max().unwrap_or_default());
        let profile_type = ProfileType::named(profile_type);
        let read = |bytes: &[u8]| Block::decode(bytes).ok();
        let merged = self.querier.merge_captured(profile_type, parts, read, request.idle, warnings);
        let mut merged = merged.await?;
        let range = Some(TimeRange { from, to });
        merged.profile.set_reading(Reading { range, pods: Some(pods), ..merged.profile.reading() });
        Ok(merged)
    }

    /// What heads a report of that profile.
    pub(crate) async fn title(&self, request: &GetCaptureProfileRequest) -> Result<String> {
        let capture = self.get(&request.id).await?;
        let target = request.target.map(|index| target_of(&capture, index)).transpose()?;
        Ok(match &request.patch {
            None => title::title(&capture, target, event_of(&capture, &request.event)?.0),
            Some(patch) => {
                let event = activity_of(&capture, request, patch)?.profile_type();
                title::title(&capture, target, event) + &title::of_patch(patch)
            }
        })
    }

    /// The file's extension and contents.
    pub(crate) async fn original(
        &self,
        request: GetCaptureOriginalRequest,
    ) -> Result<(String, Bytes)> {
        let capture = self.get(&request.id).await?;
        let target = target_of(&capture, request.target)?;
        let missing = || {
            let name = name(target);
            let number = request.original;
            Status::not_found(format!("{name} has no original file {number} (see its originals)"))
        };
        let file = target.originals.get(request.original as usize).ok_or_else(missing)?;
        let key = TargetKey { capture: parse_id(&request.id)?, index: target.index };
        let piece = target.results.len() + request.original as usize;
        Ok((file.extension.clone(), self.store.read_piece(key, piece).await?.ok_or_else(missing)?))
    }
}

/// The event and the profile type. One of several types, such as `inuse_space`, names its event.
fn event_of<'a>(capture: &'a Capture, asked: &str) -> Result<(&'a str, &'static str)> {
    let events = capture.request.as_ref().map_or(&[][..], |request| &request.events);
    let asked = asked.trim();
    let found = events.iter().find_map(|event| {
        let types = profile_types(event);
        let by_event = asked.is_empty() || event.eq_ignore_ascii_case(asked);
        let by_type = |name: &str| types.len() > 1 && name.eq_ignore_ascii_case(asked);
        Some((event.as_str(), *types.iter().find(|name| by_event || by_type(name))?))
    });
    found.ok_or_else(|| {
        Status::not_found(format!("the capture has no such event (it has {})", events.join(", ")))
    })
}

/// Keeps the first few warnings about targets, and counts the rest.
pub(super) fn shorten(warnings: &mut Vec<String>) {
    if warnings.len() > MAX_WARNINGS {
        let more = warnings.split_off(MAX_WARNINGS).len();
        warnings.push(format!("{more} more targets are partial or have no profile"));
    }
}

/// One target, or else all.
pub(super) fn targets_of(capture: &Capture, index: Option<u32>) -> Result<&[CaptureTarget]> {
    index.map_or(Ok(&capture.targets), |index| target_of(capture, index).map(std::slice::from_ref))
}

fn target_of(capture: &Capture, index: u32) -> Result<&CaptureTarget> {
    capture.targets.get(index as usize).ok_or_else(|| {
        let last = capture.targets.len().saturating_sub(1);
        Status::not_found(format!("the capture has no target {index} (they are from 0 to {last})"))
    })
}

/// The place of an event's profile among a target's results, or why it has none.
fn piece_of<'a>(event: &str, target: &'a CaptureTarget) -> Result<usize, &'a str> {
    match target.results.iter().enumerate().find(|(_, result)| result.event == event) {
        Some((place, result)) if result.error.is_empty() => Ok(place),
        Some((_, result)) => Err(&result.error),
        None if target.state().is_settled() => Err(&target.message),
        None => Err("it is still being captured"),
    }
}

pub(super) fn name(target: &CaptureTarget) -> String {
    match target.pod.as_str() {
        "" => target.container.clone(),
        pod => format!("{pod}/{}", target.container),
    }
}
