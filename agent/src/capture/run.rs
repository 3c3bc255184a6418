//! Carries out one order: all of a capture's targets on this node, together.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pilotlight_proto::capture::{Cause, Engine, Event};
use pilotlight_proto::v1::{Delivery, Fault, Order};
use tokio_util::sync::CancellationToken;

use super::ebpf::{self, Ebpf};
use super::plan::Plan;
use super::{Key, MAX_CAPTURES, Node, containers, target};
use crate::discovery::Listed;

/// An order that is older than this is carried out only for what is left of its time.
const MAX_DELAY: Duration = Duration::from_secs(2);

/// What an order asks of each target.
#[derive(Debug)]
pub(super) struct Terms {
    pub(super) events: Vec<Event>,
    pub(super) engine: Engine,
    pub(super) frequency: Option<u32>,
    pub(super) duration: Duration,
    /// Set if the duration is less than was asked for.
    pub(super) late: Option<Fault>,
}

/// What the targets of a run share.
pub(super) struct Run<'a> {
    pub(super) node: &'a Node,
    pub(super) terms: Terms,
    pub(super) ebpf: Ebpf,
    pub(super) cancel: CancellationToken,
}

impl Terms {
    fn of(order: &Order) -> Result<Self, Fault> {
        let timing = Self::timing(order)?;
        let events = order.events.iter().map(|name| Event::named(name)).collect::<Option<_>>();
        let (events, engine) = events.zip(Engine::named(&order.engine)).ok_or_else(|| {
            Cause::EngineFailed.fault("the agent does not know this event or engine (upgrade it)")
        })?;
        Ok(Self { events, engine, ..timing })
    }

    /// All but the events and the engine.
    pub(super) fn timing(order: &Order) -> Result<Self, Fault> {
        if order.cancelled {
            return Err(Cause::Cancelled.fault("the capture was cancelled before it began"));
        }
        let [mut duration, age] = [order.duration_nanos, order.age_nanos].map(Duration::from_nanos);
        let mut late = None;
        if age > MAX_DELAY {
            let fault = Cause::Late.fault(format!(
                "the agent heard of the capture {} s late (check its link to the collector)",
                age.as_secs()
            ));
            duration = duration.checked_sub(age).ok_or_else(|| fault.clone())?;
            late = Some(fault);
        }
        let frequency = (order.frequency > 0).then_some(order.frequency);
        Ok(Self { events: Vec::new(), engine: Engine::Auto, frequency, duration, late })
    }

    pub(super) fn admit(self, node: &Node, has_place: bool) -> Result<Self, Fault> {
        if node.stopping.is_cancelled() {
            return Err(Cause::AgentStopped.fault("the agent was stopping (capture again)"));
        }
        has_place.then_some(self).ok_or_else(|| {
            Cause::NodeBusy.fault(format!(
                "the node is at its limit of {MAX_CAPTURES} captures at once (wait, or cancel one)"
            ))
        })
    }
}

/// Ends by itself, with a result in the outbox for every target.
pub(super) async fn run(node: Arc<Node>, capture: u64, order: Order, cancel: CancellationToken) {
    let node = &*node;
    let place = node.places.try_acquire();
    let terms = Terms::of(&order).and_then(|terms| terms.admit(node, place.is_ok()));
    let mut targets = Vec::new();
    for ordered in &order.targets {
        let key = Key { capture, index: ordered.index };
        let found = match &terms {
            _ if ordered.begun => Err(lost_in_restart()),
            Err(fault) => Err(fault.clone()),
            Ok(_) => containers::find(&node.listing.borrow(), &ordered.container_id),
        };
        match found {
            Ok(listed) => targets.push((key, listed)),
            Err(fault) => {
                hand_in(node, key, Delivery { fault: Some(fault), ..Delivery::default() }).await
            }
        }
    }
    let (Ok(terms), false) = (terms, targets.is_empty()) else { return };
    tracing::info!(id = order.capture_id, targets = targets.len(), "taking a capture");

    // Every plan comes first, so that all targets begin together and share their streams.
    let plans: Vec<_> = targets.iter().map(|(_, listed)| plan(node, &terms, listed)).collect();
    let plans = join_all(plans).await;
    let (ebpf, sampling) = ebpf::start(node.streams.clone(), terms.frequency, terms.duration);
    let capturing = async move {
        let run = &Run { node, terms, ebpf, cancel };
        let capture = |((key, listed), plan): ((Key, Listed), Plan)| async move {
            hand_in(node, key, target::capture(run, key, &listed, plan).await).await;
        };
        let all: Vec<_> = targets.into_iter().zip(plans).map(capture).collect();
        join_all(all).await;
    };
    tokio::join!(capturing, sampling);
}

async fn plan(node: &Node, terms: &Terms, listed: &Listed) -> Plan {
    let has_jvm = Plan::depends_on_jvm(&terms.events, terms.engine)
        && node.jvms.has_jvm(&listed.target).await;
    Plan::new(&terms.events, terms.engine, has_jvm)
}

pub(super) fn lost_in_restart() -> Fault {
    Cause::AgentStopped
        .fault("the agent was restarted during the capture, and lost it (capture again)")
}

pub(super) async fn hand_in(node: &Node, key: Key, delivery: Delivery) {
    let (capture_id, name) = (key.capture_id(), node.name.clone());
    let clock_origin = node.clock.origin().encode().into();
    let delivery = Delivery { capture_id, target: key.index, node: name, clock_origin, ..delivery };
    node.outbox.put(key, delivery).await;
    node.progress.send_if_modified(|progress| {
        progress.remove(&key);
        false
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A prompt agent samples for the whole duration, and a late one only until the others end.
    #[test]
    fn late_order_gets_the_time_that_is_left() {
        let after = |seconds: u64| {
            let (duration_nanos, age_nanos) = (10_000_000_000, seconds * 1_000_000_000);
            let order =
                Order { engine: "auto".into(), duration_nanos, age_nanos, ..Order::default() };
            Terms::of(&order).map(|terms| (terms.duration.as_secs(), terms.late.is_some()))
        };
        assert_eq!([after(1), after(6)], [Ok((10, false)), Ok((4, true))]);
        assert_eq!(after(11).unwrap_err().cause, "late");
    }
}
