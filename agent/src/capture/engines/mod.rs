//! The ways to record a capture.
//!
//! An order is for one [`Engine`]. [`sampling`] profiles containers, and gives each of their events to
//! [`ebpf`] or to a [`jvm`]. [`go`] fetches the profiles that Go programs take themselves.

mod ebpf;
pub(super) mod go;
pub(super) mod jvm;
pub(super) mod sampling;

use pilotlight_proto::v1::{Fault, Order};

use super::supervisor::Run;
use super::{Key, Node};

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
