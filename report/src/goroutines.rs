//! What a profile of threads' waits cannot show of a Go program.

use pilotlight_profile::waits::OFFCPU;
use pilotlight_profile::{FrameId, FrameKind, Profile};

pub const NOTE: &str = "these are the waits of threads, and goroutines wait for locks, channels and \
    the network without holding a thread (Go's block, mutex and goroutine profiles have those waits: \
    capture them from /debug/pprof, as in `pilotlight capture --port PORT -e block,mutex,goroutine`)";

pub fn has_go_frames(profile: &Profile) -> bool {
    let stacks = profile.stacks();
    (0..stacks.frames.len() as u32).any(|frame| stacks.get(FrameId(frame)).kind == FrameKind::Go)
}

/// [`NOTE`], if the profile calls for it and it is not among the notes that are `given` already.
pub fn missing_note(profile: &Profile, given: &[String]) -> Option<&'static str> {
    let is_due = profile.profile_type().name == OFFCPU && has_go_frames(profile);
    (is_due && given.iter().all(|note| note != NOTE)).then_some(NOTE)
}
