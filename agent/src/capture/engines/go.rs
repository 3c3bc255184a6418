//! Fetches Go's own profiles.

use std::time::Duration;

use futures_util::future::join_all;
use pilotlight_client::go::Failure;
use pilotlight_proto::capture::Cause;
use pilotlight_proto::go::{ENGINE, GoEvent};
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{Delivery, Fault, Order};
use tokio::time::sleep;

use super::{Engine, original, profile};
use crate::capture::supervisor::{Run, failed, hand_in, now};
use crate::capture::{Key, Node, audit, containers};
use crate::clock;
use crate::discovery::Listed;
use crate::scrape::Endpoint;
use crate::usage::{self, CpuMeter};

/// After a cancel, how long the profiles that take no time may still take.
const LAST_CHANCE: Duration = Duration::from_secs(5);

pub(in crate::capture) struct Go {
    /// In the order in which they were asked for.
    events: Vec<GoEvent>,
}

/// A port that serves `/debug/pprof`.
pub(in crate::capture) struct Program {
    id: String,
    endpoint: Endpoint,
    /// A component may run outside any container.
    container: Option<Listed>,
}

impl Engine for Go {
    type Target = Program;

    fn for_order(order: &Order) -> Option<Self> {
        let events = order.events.iter().map(|name| GoEvent::named(name).ok());
        Some(Self { events: events.collect::<Option<_>>()? })
    }

    fn takes_time(&self) -> bool {
        self.events.contains(&GoEvent::Cpu)
    }

    fn find(node: &Node, id: &str) -> Result<Program, Fault> {
        let gone = || Cause::ContainerGone.fault("the program has stopped, or its pod was deleted");
        match node.go.find(id).ok_or_else(gone)? {
            (_, Some(Listed { exclusion: Some(why), .. })) => Err(containers::refusal(why)),
            (_, Some(listed)) if !containers::is_running(&listed) => Err(gone()),
            (endpoint, container) => {
                let endpoint = endpoint.map_err(|failure| failure.fault())?;
                Ok(Program { id: id.to_owned(), endpoint, container })
            }
        }
    }

    async fn record(&self, run: &Run<'_>, targets: Vec<(Key, Program)>) {
        let capture = |(key, program): (Key, Program)| async move {
            let delivery = self.capture(run, key, &program).await;
            hand_in(run.node, key, delivery.unwrap_or_else(failed)).await;
        };
        join_all(Vec::from_iter(targets.into_iter().map(capture))).await;
    }
}

impl Go {
    async fn capture(&self, run: &Run<'_>, key: Key, program: &Program) -> Result<Delivery, Fault> {
        let started_unix_nanos = now();
        run.report(key, State::Sampling, started_unix_nanos);
        // CPU is first, so that the others are of the end of its time.
        let mut events = self.events.clone();
        events.sort_by_key(|&event| event != GoEvent::Cpu);
        let mut taken = Vec::new();
        for event in events {
            let grace = if event == GoEvent::Cpu { Duration::ZERO } else { LAST_CHANCE };
            let result = tokio::select! {
                result = program.take(run, event) => result,
                fault = interruption(run, grace) => Err(fault),
            };
            taken.push((event, result));
        }
        taken.sort_by_key(|(event, _)| self.events.iter().position(|asked| asked == event));

        let mut delivery =
            Delivery { started_unix_nanos, ended_unix_nanos: now(), ..Delivery::default() };
        match Self::find(run.node, &program.id) {
            // Nothing leaves the node of a pod that has opted out meanwhile.
            Err(fault) if fault.cause != Cause::ContainerGone.name() => return Err(fault),
            Err(gone) if taken.iter().any(|(_, result)| result.is_err()) => {
                delivery.fault = Some(gone)
            }
            _ => {}
        }
        for (event, result) in taken {
            let block = match result {
                Ok(Taken { block, file, note }) => {
                    delivery.originals.push(original("pprof", file));
                    delivery.notes.extend(note);
                    Ok(block)
                }
                Err(fault) => {
                    delivery.fault.get_or_insert_with(|| fault.clone());
                    Err(fault.message)
                }
            };
            delivery.profiles.push(profile(event.name(), ENGINE, block));
        }
        Ok(Delivery { fault: delivery.fault.or_else(|| run.terms.late.clone()), ..delivery })
    }
}

impl Program {
    async fn take(&self, run: &Run<'_>, event: GoEvent) -> Result<Taken, Fault> {
        let fault = |failure: Failure| failure.fault();
        let since = clock::now();
        let meter = self.container.as_ref().map(|listed| CpuMeter::start(&listed.target.directory));
        let file =
            run.node.go.fetch(&self.endpoint, event, run.terms.duration).await.map_err(fault)?;
        let used = meter.and_then(|meter| meter.used());
        let until = clock::now();
        let parsed = run.node.go.parse(event, file.clone(), move |mut block| {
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
}

async fn interruption(run: &Run<'_>, grace: Duration) -> Fault {
    let (cause, what) = run.interrupted().await;
    sleep(grace).await;
    cause.fault(format!("{what}, and Go gives a profile only at its end"))
}

struct Taken {
    block: Vec<u8>,
    file: bytes::Bytes,
    note: Option<String>,
}
