//! Carries out one order with any engine: admits it, finds its targets, and takes their results.

use std::sync::Arc;
use std::time::Duration;

use pilotlight_proto::capture::{Cause, DEFAULT_BUDGET_PERCENT, MAX_BUDGET_PERCENT, MAX_FREQUENCY};
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{Delivery, Fault, Order, Progress};
use tokio_util::sync::CancellationToken;

use super::engines::Engine;
use super::{Key, MAX_CAPTURES, Node};

/// An order that is older than this is carried out only for what is left of its time.
const MAX_DELAY: Duration = Duration::from_secs(2);

/// How long, and how often, an order's targets are sampled.
#[derive(Debug)]
pub(super) struct Terms {
    pub(super) frequency: Option<u32>,
    pub(super) duration: Duration,
    pub(super) budget_percent: u32,
    /// How much earlier than the sampling a timeline begins.
    pub(super) look_back: Duration,
    /// Set if the duration is less than was asked for.
    pub(super) late: Option<Fault>,
}

/// An order that is being carried out.
pub(super) struct Run<'a> {
    pub(super) node: &'a Node,
    pub(super) terms: Terms,
    cancel: CancellationToken,
}

impl Terms {
    fn of(order: &Order, takes_time: bool) -> Result<Self, Fault> {
        if order.cancelled {
            return Err(Cause::Cancelled.fault("the capture was cancelled before it began"));
        }
        let [mut duration, age] = [order.duration_nanos, order.age_nanos].map(Duration::from_nanos);
        let mut late = None;
        if takes_time && age > MAX_DELAY {
            let fault = Cause::Late.fault(format!(
                "the agent heard of the capture {} s late (check its link to the collector)",
                age.as_secs()
            ));
            duration = duration.checked_sub(age).ok_or_else(|| fault.clone())?;
            late = Some(fault);
        }
        let frequency = (order.frequency > 0).then_some(order.frequency.min(MAX_FREQUENCY));
        let budget_percent = match order.budget_percent {
            0 => DEFAULT_BUDGET_PERCENT,
            asked => asked.min(MAX_BUDGET_PERCENT),
        };
        Ok(Self {
            frequency,
            duration,
            budget_percent,
            look_back: Duration::from_nanos(order.last_nanos),
            late,
        })
    }
}

impl Run<'_> {
    /// Tells the collector how far a target has got.
    pub(super) fn report(&self, key: Key, state: State, started_unix_nanos: i64) {
        let progress = Progress {
            capture_id: key.capture_id(),
            target: key.index,
            state: state.into(),
            started_unix_nanos,
        };
        self.node.progress.send_modify(|all| _ = all.insert(key, progress));
    }

    /// Resolves when all targets have to stop, with the cause and the start of a sentence about it.
    pub(super) async fn interrupted(&self) -> (Cause, &'static str) {
        tokio::select! {
            () = self.cancel.cancelled() => (Cause::Cancelled, "the capture was cancelled"),
            () = self.node.stopping.cancelled() => (Cause::AgentStopped, "the agent was stopped"),
        }
    }
}

/// Ends by itself, with a result in the outbox for every target.
pub(super) async fn run<E: Engine>(
    node: Arc<Node>,
    capture: u64,
    order: Order,
    cancel: CancellationToken,
) {
    let node = &*node;
    let permit = node.permits.try_acquire();
    let admitted = admit::<E>(node, &order, permit.is_ok());
    let mut targets = Vec::new();
    for ordered in &order.targets {
        let key = Key { capture, index: ordered.index };
        let found = match &admitted {
            _ if ordered.begun => Err(Cause::AgentStopped
                .fault("the agent was restarted during the capture, and lost it (capture again)")),
            Err(fault) => Err(fault.clone()),
            Ok(_) => E::find(node, &ordered.container_id),
        };
        match found {
            Ok(target) => targets.push((key, target)),
            Err(fault) => hand_in(node, key, failed(fault)).await,
        }
    }
    if let Ok((engine, terms)) = admitted
        && !targets.is_empty()
    {
        tracing::info!(id = order.capture_id, targets = targets.len(), "taking a capture");
        engine.record(&Run { node, terms, cancel }, targets).await;
    }
}

fn admit<E: Engine>(node: &Node, order: &Order, has_permit: bool) -> Result<(E, Terms), Fault> {
    let engine = E::for_order(order).ok_or_else(|| {
        Cause::EngineFailed.fault("the agent does not know this event or engine (upgrade it)")
    })?;
    let terms = Terms::of(order, engine.takes_time())?;
    if node.stopping.is_cancelled() {
        return Err(Cause::AgentStopped.fault("the agent was stopping (capture again)"));
    }
    has_permit.then_some((engine, terms)).ok_or_else(|| {
        Cause::NodeBusy.fault(format!(
            "the node is at its limit of {MAX_CAPTURES} captures at once (wait, or cancel one)"
        ))
    })
}

/// The result of a target of which nothing was recorded.
pub(super) fn failed(fault: Fault) -> Delivery {
    Delivery { fault: Some(fault), ..Delivery::default() }
}

/// Puts a target's result in the outbox.
pub(super) async fn hand_in(node: &Node, key: Key, delivery: Delivery) {
    let delivery = Delivery {
        capture_id: key.capture_id(),
        target: key.index,
        node: node.name.clone(),
        clock_origin: node.clock.origin().encode().into(),
        ..delivery
    };
    node.outbox.put(key, delivery).await;
    node.progress.send_if_modified(|progress| {
        progress.remove(&key);
        false
    });
}

/// In Unix nanoseconds, by the agent's clock.
pub(super) fn now() -> i64 {
    pilotlight_profile::time::nanos(crate::clock::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A prompt agent samples for the whole duration, and a late one only until the others end.
    #[test]
    fn late_order_gets_the_time_that_is_left() {
        let after = |seconds: u64| {
            let age_nanos = seconds * 1_000_000_000;
            let order = Order { duration_nanos: 10_000_000_000, age_nanos, ..Order::default() };
            Terms::of(&order, true).map(|terms| (terms.duration.as_secs(), terms.late.is_some()))
        };
        assert_eq!([after(1), after(6)], [Ok((10, false)), Ok((4, true))]);
        assert_eq!(after(11).unwrap_err().cause, "late");
    }
}
