//! Carries out an order for Go's own profiles.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pilotlight_proto::capture::Cause;
use pilotlight_proto::go::{ENGINE, GoEvent};
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{
    DeliveredFile, DeliveredProfile, Delivery, Fault, Order, OrderedTarget, Progress,
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::run::{Terms, hand_in, lost_in_restart};
use super::target::now;
use super::{Key, Node, audit, containers};
use crate::clock;
use crate::discovery::Listed;
use crate::scrape::{Endpoint, Failure};
use crate::usage::{self, CpuMeter};

/// After a cancel, how long the profiles that take no time may still take.
const LAST_CHANCE: Duration = Duration::from_secs(5);

struct Run<'a> {
    node: &'a Node,
    /// CPU is first, so that the others are of the end of its time.
    events: Vec<GoEvent>,
    terms: Result<Terms, Fault>,
    cancel: CancellationToken,
}

/// Ends by itself, with a result in the outbox for every target.
pub(super) async fn run(
    node: Arc<Node>,
    capture: u64,
    mut order: Order,
    cancel: CancellationToken,
) {
    let place = node.places.try_acquire();
    // Only a CPU profile can be too late.
    if !order.events.iter().any(|name| name == GoEvent::Cpu.name()) {
        order.age_nanos = 0;
    }
    let mut terms = Terms::timing(&order).and_then(|terms| terms.admit(&node, place.is_ok()));
    let events =
        order.events.iter().map(|name| GoEvent::named(name)).collect::<Result<Vec<_>, _>>();
    let mut events = events.unwrap_or_else(|_| {
        terms = Err(Cause::EngineFailed.fault("the agent does not know this event (upgrade it)"));
        Vec::new()
    });
    events.sort_by_key(|&event| event != GoEvent::Cpu);
    tracing::info!(id = order.capture_id, targets = order.targets.len(), "taking a Go capture");
    let (run, asked) = (&Run { node: &node, events, terms, cancel }, &order.events);
    let all = order.targets.iter().map(|target| async move {
        let key = Key { capture, index: target.index };
        let delivery = run.capture(key, target, asked).await;
        let failed = |fault| Delivery { fault: Some(fault), ..Delivery::default() };
        hand_in(run.node, key, delivery.unwrap_or_else(failed)).await;
    });
    join_all(all).await;
}

impl Run<'_> {
    async fn capture(
        &self,
        key: Key,
        target: &OrderedTarget,
        asked: &[String],
    ) -> Result<Delivery, Fault> {
        if target.begun {
            return Err(lost_in_restart());
        }
        let terms = self.terms.as_ref().map_err(Fault::clone)?;
        let (endpoint, listed) = self.find(target)?;
        let started_unix_nanos = now();
        let progress = Progress {
            capture_id: key.capture_id(),
            target: key.index,
            state: State::Sampling.into(),
            started_unix_nanos,
        };
        self.node.progress.send_modify(|all| _ = all.insert(key, progress));
        let mut taken = Vec::new();
        for &event in &self.events {
            let grace = if event == GoEvent::Cpu { Duration::ZERO } else { LAST_CHANCE };
            let result = tokio::select! {
                result = self.take(&endpoint, listed.as_ref(), event, terms.duration) => result,
                fault = self.interruption(grace) => Err(fault),
            };
            taken.push((event, result));
        }
        taken.sort_by_key(|(event, _)| asked.iter().position(|name| name == event.name()));

        let mut delivery =
            Delivery { started_unix_nanos, ended_unix_nanos: now(), ..Delivery::default() };
        match self.find(target) {
            // Nothing leaves the node of a pod that has opted out meanwhile.
            Err(fault) if fault.cause != Cause::ContainerGone.name() => return Err(fault),
            Err(gone) if taken.iter().any(|it| it.1.is_err()) => delivery.fault = Some(gone),
            _ => {}
        }
        for (event, result) in taken {
            let mut profile = DeliveredProfile {
                event: event.to_string(),
                engine: ENGINE.into(),
                ..DeliveredProfile::default()
            };
            match result {
                Ok(Taken { block, file, note }) => {
                    profile.block = block.into();
                    delivery
                        .originals
                        .push(DeliveredFile { extension: "pprof".into(), data: file });
                    delivery.notes.extend(note);
                }
                Err(fault) => {
                    profile.error.clone_from(&fault.message);
                    delivery.fault.get_or_insert(fault);
                }
            }
            delivery.profiles.push(profile);
        }
        Ok(Delivery { fault: delivery.fault.or_else(|| terms.late.clone()), ..delivery })
    }

    fn find(&self, target: &OrderedTarget) -> Result<(Endpoint, Option<Listed>), Fault> {
        let gone = || Cause::ContainerGone.fault("the program has stopped, or its pod was deleted");
        match self.node.go.find(&target.container_id).ok_or_else(gone)? {
            (_, Some(Listed { exclusion: Some(why), .. })) => Err(containers::refusal(why)),
            (_, Some(listed)) if !containers::is_running(&listed) => Err(gone()),
            (endpoint, listed) => Ok((endpoint.map_err(|failure| failure.fault())?, listed)),
        }
    }

    async fn take(
        &self,
        endpoint: &Endpoint,
        listed: Option<&Listed>,
        event: GoEvent,
        duration: Duration,
    ) -> Result<Taken, Fault> {
        let fault = |failure: Failure| failure.fault();
        let since = clock::now();
        let meter = listed.map(|listed| CpuMeter::start(&listed.target.directory));
        let file = self.node.go.fetch(endpoint, event, duration).await.map_err(fault)?;
        let used = meter.and_then(|meter| meter.used());
        let until = clock::now();
        let parsed = self.node.go.parse(event, file.clone(), move |mut block| {
            clock::adopt(&mut block, since, until);
            used.into_iter().for_each(|used| usage::account(&mut block, used));
            let is_empty = block.slices.iter().all(|slice| slice.samples.is_empty());
            let if_empty = event.if_empty().filter(|_| is_empty).map(String::from);
            let note = audit::check(&block, event.name()).map(|note| note.or(if_empty));
            Ok((block.encode().map_err(Failure::unreadable)?, note))
        });
        let (block, note) = parsed.await.map_err(fault)?;
        Ok(Taken { block, file, note: note.map_err(|error| Cause::EngineFailed.fault(error))? })
    }

    async fn interruption(&self, grace: Duration) -> Fault {
        let (cause, what) = tokio::select! {
            () = self.cancel.cancelled() => (Cause::Cancelled, "the capture was cancelled"),
            () = self.node.stopping.cancelled() => (Cause::AgentStopped, "the agent was stopped"),
        };
        sleep(grace).await;
        cause.fault(format!("{what}, and Go gives a profile only at its end"))
    }
}

struct Taken {
    block: Vec<u8>,
    file: bytes::Bytes,
    note: Option<String>,
}
