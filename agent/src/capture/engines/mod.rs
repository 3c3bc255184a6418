//! The ways to record a capture.
//!
//! An order is for one [`Engine`]. [`sampling`] profiles containers, and gives each of their events to
//! [`ebpf`], [`probes`] or a [`jvm`]. [`go`] fetches the profiles that Go programs take themselves,
//! and [`past`] reads the flight recorder.

mod ebpf;
pub(super) mod go;
pub(super) mod jvm;
pub(super) mod past;
mod probes;
pub(super) mod sampling;

use bytes::Bytes;
use jiff::Timestamp;
use pilotlight_profile::Block;
use pilotlight_profile::timeline::Timeline;
use pilotlight_proto::capture::{self, Event};
use pilotlight_proto::v1::{DeliveredFile, DeliveredProfile, Delivery, Fault, Order};

use super::supervisor::Run;
use super::{Key, Node};
use crate::target::CgroupId;

/// How the targets of one order are recorded. The supervisor does all that is the same for every engine.
pub(super) trait Engine: Sized {
    /// What it needs to record one target.
    type Target;

    /// `None` if the order names an event or an option that it does not know.
    fn for_order(order: &Order) -> Option<Self>;

    /// Whether it records over the capture's duration, and so can begin too late.
    fn takes_time(&self) -> bool {
        true
    }

    /// Finds a target by the ID that the node reported for it, or says why it may not be recorded.
    fn find(node: &Node, id: &str) -> Result<Self::Target, Fault>;

    /// Records all targets at once, and hands in a result for each.
    async fn record(&self, run: &Run<'_>, targets: Vec<(Key, Self::Target)>);
}

/// What eBPF or a JVM has recorded of some of a container's events.
#[derive(Default)]
struct Outcome {
    /// For each event, a block of one slice or why there is none.
    profiles: Vec<(Event, capture::Engine, Result<Block, String>)>,
    notes: Vec<String>,
    originals: Vec<DeliveredFile>,
    partial: Option<Partial>,
}

impl Outcome {
    fn add(&mut self, other: Self) {
        self.profiles.extend(other.profiles);
        self.notes.extend(other.notes);
        self.originals.extend(other.originals);
        self.partial = self.partial.or(other.partial);
    }
}

/// Why a recording ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Partial {
    #[error("the recording was stopped early")]
    Stopped,
    #[error("the JVM ended during the recording")]
    JvmGone,
    #[error(
        "the recording reached its size limit, or nearly filled /tmp (ask for fewer events, or a lower frequency)"
    )]
    TooLarge,
    #[error("the JVM did not finish its recording")]
    Unfinished,
}

/// One event's part of a result: its encoded block, or why there is none.
pub(super) fn profile(
    event: &str,
    engine: &str,
    block: Result<Vec<u8>, String>,
) -> DeliveredProfile {
    let (block, error) = match block {
        Ok(block) => (block.into(), String::new()),
        Err(error) => (Bytes::new(), error),
    };
    DeliveredProfile { event: event.into(), engine: engine.into(), error, block }
}

/// A block in the form that [`profile`] takes.
pub(super) fn encode(block: &Block) -> Result<Vec<u8>, String> {
    block.encode().map_err(|error| error.to_string())
}

/// A file as the profiled program wrote it.
pub(super) fn original(extension: &str, data: Bytes) -> DeliveredFile {
    DeliveredFile { extension: extension.into(), data }
}

/// Gives a result its container's timeline between two times, as far as the flight recorder has it.
pub(super) async fn add_timeline(
    node: &Node,
    cgroup: CgroupId,
    [start, end]: [Timestamp; 2],
    delivery: &mut Delivery,
) {
    node.catch_up(end).await;
    let replays = node.recorder.replay(vec![cgroup], start, end).await;
    replays.iter().flatten().for_each(|(_, replay)| attach(&replay.timeline, delivery));
}

fn attach(timeline: &Timeline, delivery: &mut Delivery) {
    match timeline.encode() {
        Ok(bytes) => delivery.timeline = bytes.into(),
        Err(error) => delivery.notes.push(format!("it has no timeline: {error}")),
    }
}
