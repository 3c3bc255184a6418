//! The titles of the reports of captures.

use std::collections::BTreeSet;
use std::time::Duration;

use pilotlight_profile::time;
use pilotlight_proto::go;
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{Capture, CaptureTarget, Patch};

/// `(30) seconds [cpu] POD IMAGE TIMESTAMP`, for one target of a capture or for all, merged.
pub fn title(capture: &Capture, target: Option<&CaptureTarget>, event: &str) -> String {
    let covered = target.map_or(&*capture.targets, std::slice::from_ref);
    // A patch of a timeline may be of an event that was not asked for.
    let is_recorded = covered.iter().any(|target| has_profile(target, event));
    let has_data = |target: &CaptureTarget| match is_recorded {
        true => has_profile(target, event),
        false => target.timeline_nanos > 0,
    };
    let covered: Vec<_> = covered.iter().filter(|target| has_data(target)).collect();
    let seconds = covered.iter().map(|target| seconds(capture, target)).fold(0.0, f64::max);
    if go::is_go(capture) {
        let time = if event == "cpu" { format!("({seconds}) seconds ") } else { String::new() };
        let what = target
            .map_or("merged".into(), |target| format!("{} {}", instance(target), target.container));
        return format!("{time}[{event}] {what} {}", timestamp(capture));
    }
    let pod: &str = match target {
        Some(target) if target.pod.is_empty() => &target.container,
        Some(target) => &target.pod,
        None => "merged",
    };
    let images: BTreeSet<_> = covered.iter().map(|target| &target.image).collect();
    let image = match images.first() {
        Some(&image) if images.len() == 1 => image.clone(),
        _ => format!("{} images", images.len()),
    };
    format!("({seconds}) seconds [{event}] {pod} {image} {}", timestamp(capture))
}

/// What follows the title of a report that is of a patch, such as `, new from 12.3s to 12.6s`.
pub fn of_patch(patch: &Patch) -> String {
    let seconds = |nanos| format!("{}s", Duration::from_nanos(nanos).as_secs_f64());
    let to = if patch.to_nanos == 0 { "the end".into() } else { seconds(patch.to_nanos) };
    let wait = if patch.wait.is_empty() { String::new() } else { format!(" {}", patch.wait) };
    let new = if patch.only_new { " new" } else { "" };
    format!(",{wait}{new} from {} to {to}", seconds(patch.from_nanos))
}

/// What tells the replicas of a Go program apart: a pod's name, or a component's node.
pub fn instance(target: &CaptureTarget) -> &str {
    if target.pod.is_empty() { &target.node } else { &target.pod }
}

/// What was asked for, unless the sampling was cut short.
fn seconds(capture: &Capture, target: &CaptureTarget) -> f64 {
    let asked = Duration::from_nanos(capture.duration_nanos).as_secs_f64();
    let sampled = target.ended_unix_nanos.saturating_sub(target.started_unix_nanos) as f64;
    let is_cut = target.state() == State::Partial && sampled > 0.0;
    if is_cut { asked.min((sampled / 1e8).round() / 10.0) } else { asked }
}

/// When a capture was asked for, in UTC, as its titles and file names have it.
pub fn timestamp(capture: &Capture) -> String {
    time::timestamp(capture.created_unix_nanos).strftime("%Y-%m-%d_%H-%M-%S").to_string()
}

pub fn has_profile(target: &CaptureTarget, event: &str) -> bool {
    target.results.iter().any(|result| result.event == event && result.error.is_empty())
}
