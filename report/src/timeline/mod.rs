//! What is made of a capture's timeline: the profile of a patch, the data of the heat map and the
//! lanes, and a trace for other viewers.

mod call_paths;
mod novelty;
mod patch;
#[cfg(test)]
mod tests;
mod trace;
mod view;

use pilotlight_profile::timeline::{Event, Timeline};
use pilotlight_profile::waits::Wait;

pub use self::patch::{Activity, Patch};
pub use self::trace::write_trace;
pub use self::view::TimelineView;

/// What a thread does at a tick. Any other event has the name of its [`Wait`].
const RUNNING: &str = "running";

fn state_of(event: &Event) -> &'static str {
    event.wait.map_or(RUNNING, Wait::name)
}

/// A bound on the memory that it takes to make any of these, beside the timeline's own.
pub fn working_bytes(timeline: &Timeline) -> usize {
    let stacks = &timeline.stacks;
    let names = 384 * stacks.frames.len() + 4 * stacks.strings.memory_bytes();
    128 * stacks.nodes.len() + names + 1024 * timeline.threads.len() + 96 * timeline.events.len()
}
