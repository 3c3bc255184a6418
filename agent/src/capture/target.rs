//! Captures one container: starts its engines, watches over it, and says what came of it.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use pilotlight_profile::Block;
use pilotlight_proto::capture::{Cause, Engine, Event};
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{DeliveredFile, DeliveredProfile, Delivery, Fault, Progress};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::plan::{Plan, falls_back};
use super::run::Run;
use super::{Key, audit, containers};
use crate::discovery::Listed;
use crate::runtimes::jvm::{self, Partial, Started};

/// Long enough for a run's other targets to ask for the same stream.
const WITH_THE_OTHERS: Duration = Duration::from_millis(5);
/// The same, for targets that first had to hear from their JVMs.
const WITH_OTHER_JVMS: Duration = Duration::from_millis(300);
const LIFE_POLL: Duration = Duration::from_millis(250);
/// A JVM ends a moment before its container does.
const EXIT_LAG: Duration = Duration::from_secs(1);

/// What some of a target's events came to.
#[derive(Default)]
struct Harvest {
    profiles: Vec<(Event, Engine, Result<Block, String>)>,
    notes: Vec<String>,
    originals: Vec<DeliveredFile>,
    /// Why an engine ended early.
    partial: Option<Partial>,
}

impl Harvest {
    fn add(&mut self, other: Self) {
        self.profiles.extend(other.profiles);
        self.notes.extend(other.notes);
        self.originals.extend(other.originals);
        self.partial = self.partial.or(other.partial);
    }
}

struct Capture<'a> {
    run: &'a Run<'a>,
    key: Key,
    listed: &'a Listed,
    stop: CancellationToken,
    /// When the sampling began and ended, in Unix nanoseconds. 0 until then.
    times: watch::Sender<(i64, i64)>,
}

/// The delivery lacks only its address.
pub(super) async fn capture(run: &Run<'_>, key: Key, listed: &Listed, plan: Plan) -> Delivery {
    let (stop, times) = Default::default();
    let capture = Capture { run, key, listed, stop, times };
    let (harvest, fault) = capture.supervise(&plan).await;
    capture.mark_ended();
    let (started_unix_nanos, ended_unix_nanos) = *capture.times.borrow();
    let mut delivery = Delivery { started_unix_nanos, ended_unix_nanos, ..Delivery::default() };
    match fault {
        // Nothing leaves the node of a pod that has opted out meanwhile.
        Some(fault)
            if [Cause::OptedOut, Cause::LeftOut].iter().any(|it| it.name() == fault.cause) =>
        {
            return Delivery { fault: Some(fault), ..delivery };
        }
        fault => delivery.fault = fault.or_else(|| run.terms.late.clone()),
    }
    let Harvest { mut profiles, mut notes, originals, .. } = harvest;
    for (event, _, profile) in &mut profiles {
        match profile.as_ref().map(|block| audit::check(block, event.name())) {
            Ok(Ok(note)) => notes.extend(note),
            Ok(Err(error)) => *profile = Err(error),
            Err(_) => {}
        }
    }
    let no_jvm = |&event: &Event| {
        let why =
            format!("{event} needs a JVM, and the container runs none (use cpu, offcpu or wall)");
        (event, Engine::Auto, Err(why))
    };
    profiles.extend(plan.impossible.iter().map(no_jvm));
    profiles.sort_by_key(|(event, ..)| run.terms.events.iter().position(|it| it == event));
    let encoded = tokio::task::spawn_blocking(|| profiles.into_iter().map(encode).collect());
    Delivery { profiles: encoded.await.unwrap_or_default(), notes, originals, ..delivery }
}

fn encode((event, engine, block): (Event, Engine, Result<Block, String>)) -> DeliveredProfile {
    let (block, error) = match block.and_then(|it| it.encode().map_err(|e| e.to_string())) {
        Ok(bytes) => (bytes, String::new()),
        Err(error) => (Vec::new(), error),
    };
    let engine = if engine == Engine::Auto { "" } else { engine.name() };
    DeliveredProfile { event: event.to_string(), engine: engine.into(), error, block: block.into() }
}

impl Capture<'_> {
    /// Runs the engines, and gives the reason if they ended early.
    async fn supervise(&self, plan: &Plan) -> (Harvest, Option<Fault>) {
        let mut engines = pin!(async {
            let ebpf = self.with_ebpf(&plan.ebpf, WITH_THE_OTHERS);
            let (mut harvest, more) = tokio::join!(self.with_jvm(&plan.jvm), ebpf);
            harvest.add(more);
            harvest
        });
        let (mut interruption, mut clock) = (pin!(self.interruption()), pin!(self.clock()));
        let (mut fault, mut over) = (None, false);
        let harvest = loop {
            tokio::select! {
                harvest = &mut engines => break harvest,
                found = &mut interruption, if fault.is_none() => {
                    fault = Some(found);
                    self.stop.cancel();
                }
                () = &mut clock, if !over => over = true,
            }
        };
        if fault.is_none() && harvest.partial == Some(Partial::JvmGone) {
            self.mark_ended();
            fault = timeout(EXIT_LAG, interruption).await.ok();
        }
        // What happens to a container once its profiles are whole is no fault of theirs.
        let fault = harvest.partial.map(|partial| {
            fault.unwrap_or_else(|| match partial {
                Partial::TooLarge => Cause::TooLarge.fault(partial.to_string()),
                _ => Cause::CutShort.fault(partial.to_string()),
            })
        });
        (harvest, fault)
    }

    /// Resolves when there is a reason to stop before the time is over.
    async fn interruption(&self) -> Fault {
        let Run { node, cancel, .. } = self.run;
        loop {
            let (cause, what) = tokio::select! {
                () = cancel.cancelled() => (Cause::Cancelled, "the capture was cancelled"),
                () = node.stopping.cancelled() => (Cause::AgentStopped, "the agent was stopped"),
                () = sleep(LIFE_POLL) => {
                    let listing = node.listing.borrow();
                    match listing.iter().find(|it| it.cgroup == self.listed.cgroup) {
                        Some(Listed { exclusion: Some(why), .. }) => return containers::refusal(*why),
                        Some(listed) if containers::is_running(listed) => continue,
                        _ => (Cause::ContainerGone, "the container stopped or its pod was deleted"),
                    }
                }
            };
            return cause.fault(match self.times.borrow().0 {
                0 => format!("{what} before the sampling began"),
                started => {
                    let (spent, all) = ((now() - started) as f64 / 1e9, self.run.terms.duration);
                    format!("{what} after {spent:.1} of {:.0} s", all.as_secs_f64())
                }
            });
        }
    }

    /// Reports when the sampling is over.
    async fn clock(&self) {
        _ = self.times.subscribe().wait_for(|times| times.0 != 0).await;
        _ = timeout(self.run.terms.duration, self.stop.cancelled()).await;
        self.mark_ended();
        self.report(State::Finishing);
    }

    fn mark_started(&self) {
        if self.times.borrow().0 == 0 {
            self.times.send_modify(|times| times.0 = now());
            self.report(State::Sampling);
        }
    }

    fn mark_ended(&self) {
        if matches!(*self.times.borrow(), (1.., 0)) {
            self.times.send_modify(|times| times.1 = now());
        }
    }

    fn report(&self, state: State) {
        let progress = Progress {
            capture_id: self.key.capture_id(),
            target: self.key.index,
            state: state.into(),
            started_unix_nanos: self.times.borrow().0,
        };
        self.run.node.progress.send_modify(|all| _ = all.insert(self.key, progress));
    }

    async fn with_ebpf(&self, events: &[Event], patience: Duration) -> Harvest {
        let mut sampling = Vec::new();
        for &event in events {
            let started = || self.mark_started();
            sampling.push(self.run.ebpf.sample(event, self.listed, patience, &self.stop, started));
        }
        let mut harvest = Harvest::default();
        for (&event, taken) in events.iter().zip(join_all(sampling).await) {
            if taken.as_ref().is_ok_and(|taken| !taken.whole) {
                harvest.partial = Some(Partial::Stopped);
            }
            harvest.profiles.push((event, Engine::Ebpf, taken.map(|taken| taken.block)));
        }
        harvest
    }

    /// eBPF takes over, as soon as that is known, the events that no JVM engine can give.
    async fn with_jvm(&self, events: &[Event]) -> Harvest {
        let mut harvest = Harvest::default();
        if events.is_empty() {
            return harvest;
        }
        let terms = &self.run.terms;
        let (engine, frequency, duration) = (terms.engine, terms.frequency, terms.duration);
        let request = jvm::Request { events: events.to_vec(), engine, frequency, duration };
        let (tell, told) = oneshot::channel::<Vec<(Event, String)>>();
        let recording = async {
            let mut tell = Some(tell);
            let started = |started: Started| {
                self.mark_started();
                _ = tell.take().map(|tell| tell.send(started.missing));
            };
            let jvms = &self.run.node.jvms;
            let recorded =
                jvms.record(&self.listed.target, request, started, self.stop.clone()).await;
            if let (Some(tell), Err(error)) = (tell, &recorded) {
                _ = tell.send(events.iter().map(|&event| (event, error.to_string())).collect());
            }
            recorded
        };
        let standing_in = async {
            let mut missing = told.await.unwrap_or_default();
            missing.retain(|(event, _)| falls_back(*event, engine) && !self.stop.is_cancelled());
            let events: Vec<_> = missing.iter().map(|(event, _)| *event).collect();
            let mut harvest = self.with_ebpf(&events, WITH_OTHER_JVMS).await;
            let note = |(event, why)| format!("eBPF recorded {event} in place of the JVM: {why}");
            harvest.notes.extend(missing.into_iter().map(note));
            harvest
        };
        let (recorded, stand_in) = tokio::join!(recording, standing_in);
        match recorded {
            Ok(jvm::Recorded { engine, profiles, notes, partial, original }) => {
                harvest
                    .profiles
                    .extend(profiles.into_iter().map(|(event, it)| (event, engine, it)));
                let file = |(extension, data): (&str, Vec<u8>)| DeliveredFile {
                    extension: extension.into(),
                    data: data.into(),
                };
                harvest.originals.extend(original.map(file));
                (harvest.notes, harvest.partial) = (notes, partial);
            }
            Err(error) => {
                harvest
                    .profiles
                    .extend(events.iter().map(|&it| (it, engine, Err(error.to_string()))));
                harvest.partial = match error {
                    jvm::Error::Gone => Some(Partial::JvmGone),
                    _ => None,
                };
            }
        }
        harvest.profiles.retain(|(event, ..)| stand_in.profiles.iter().all(|it| it.0 != *event));
        harvest.add(stand_in);
        harvest
    }
}

pub(super) fn now() -> i64 {
    crate::clock::now().as_nanosecond() as i64
}
