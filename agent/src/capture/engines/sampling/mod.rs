//! Profiles containers. Each `target` follows a `plan`, which gives its events to eBPF or to its JVM.

mod plan;
mod target;

use futures_util::future::join_all;
use pilotlight_proto::capture::{self, Event};
use pilotlight_proto::v1::{Fault, Order};

use self::plan::Plan;
use super::{Engine, ebpf};
use crate::capture::supervisor::{Run, hand_in};
use crate::capture::{Key, Node, containers};
use crate::discovery::Listed;

pub(in crate::capture) struct Sampling {
    events: Vec<Event>,
    /// The one that was asked for.
    engine: capture::Engine,
}

impl Engine for Sampling {
    type Target = Listed;

    fn for_order(order: &Order) -> Option<Self> {
        let events = order.events.iter().map(|name| Event::named(name)).collect::<Option<_>>()?;
        Some(Self { events, engine: capture::Engine::named(&order.engine)? })
    }

    fn find(node: &Node, id: &str) -> Result<Listed, Fault> {
        containers::find(&node.listing.borrow(), id)
    }

    async fn record(&self, run: &Run<'_>, targets: Vec<(Key, Listed)>) {
        // Every plan comes first, so that all targets begin together and share their streams.
        let plans = Vec::from_iter(targets.iter().map(|(_, listed)| self.plan(run.node, listed)));
        let plans = join_all(plans).await;
        let (ebpf, sampling) =
            ebpf::start(run.node.streams.clone(), run.terms.frequency, run.terms.duration);
        let capturing = async move {
            let ebpf = &ebpf;
            let capture = |((key, listed), plan): ((Key, Listed), Plan)| async move {
                let delivery = target::capture(run, self, ebpf, key, &listed, plan).await;
                hand_in(run.node, key, delivery).await;
            };
            join_all(Vec::from_iter(targets.into_iter().zip(plans).map(capture))).await;
        };
        tokio::join!(capturing, sampling);
    }
}

impl Sampling {
    async fn plan(&self, node: &Node, listed: &Listed) -> Plan {
        let has_jvm = Plan::depends_on_jvm(&self.events, self.engine)
            && node.jvms.has_jvm(&listed.target).await;
        Plan::new(&self.events, self.engine, has_jvm)
    }
}
