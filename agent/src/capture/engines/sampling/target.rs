//! Captures one container: starts its engines, watches over it, and says what came of it.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use pilotlight_profile::{Block, time};
use pilotlight_proto::capture::{Cause, Engine, Event};
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{DeliveredProfile, Delivery, Fault};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Sampling;
use super::plan::{Plan, falls_back};
use crate::capture::engines::ebpf::Ebpf;
use crate::capture::engines::jvm::{self, Missing};
use crate::capture::engines::{Outcome, Partial, add_timeline, encode, probes, profile};
use crate::capture::supervisor::{Run, Terms, now};
use crate::capture::{Key, audit, containers};
use crate::discovery::Listed;

/// Long enough for a run's other targets to ask for the same stream.
const WITH_THE_OTHERS: Duration = Duration::from_millis(5);
/// Long enough for those that first had to hear from their JVMs.
const WITH_OTHER_JVMS: Duration = Duration::from_millis(300);
const LIFE_POLL: Duration = Duration::from_millis(250);
/// A JVM ends a moment before its container does.
const EXIT_LAG: Duration = Duration::from_secs(1);

/// One container's part of a running capture.
struct Capture<'a> {
    run: &'a Run<'a>,
    asked: &'a Sampling,
    ebpf: &'a Ebpf,
    key: Key,
    listed: &'a Listed,
    stop: CancellationToken,
    times: watch::Sender<Times>,
}

/// When the sampling began and ended, in Unix nanoseconds. Each is 0 until then.
#[derive(Clone, Copy, Default)]
struct Times {
    started: i64,
    ended: i64,
}

/// Captures one container. The caller adds which capture, target and node the delivery is for.
pub(super) async fn capture(
    run: &Run<'_>,
    asked: &Sampling,
    ebpf: &Ebpf,
    key: Key,
    listed: &Listed,
    plan: Plan,
) -> Delivery {
    let stop = CancellationToken::new();
    let capture = Capture { run, asked, ebpf, key, listed, stop, times: watch::Sender::default() };
    let (outcome, fault) = capture.supervise(&plan).await;
    capture.mark_ended();
    let Times { started: started_unix_nanos, ended: ended_unix_nanos } = *capture.times.borrow();
    let mut delivery = Delivery { started_unix_nanos, ended_unix_nanos, ..Delivery::default() };
    // Nothing leaves the node of a pod that has opted out meanwhile.
    let refusals = [Cause::OptedOut.name(), Cause::LeftOut.name()];
    if fault.as_ref().is_some_and(|fault| refusals.contains(&&*fault.cause)) {
        return Delivery { fault, ..delivery };
    }
    delivery.fault = fault.or_else(|| run.terms.late.clone());
    let Outcome { mut profiles, mut notes, originals, .. } = outcome;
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
    profiles.sort_by_key(|(event, ..)| asked.events.iter().position(|asked| asked == event));
    let encoded = tokio::task::spawn_blocking(|| profiles.into_iter().map(delivered).collect());
    delivery =
        Delivery { profiles: encoded.await.unwrap_or_default(), notes, originals, ..delivery };
    if started_unix_nanos != 0 {
        let [start, end] = [started_unix_nanos, ended_unix_nanos].map(time::timestamp);
        let start = start.checked_sub(run.terms.look_back).unwrap_or(start);
        add_timeline(run.node, listed.cgroup, [start, end], &mut delivery).await;
    }
    delivery
}

fn delivered((event, engine, block): (Event, Engine, Result<Block, String>)) -> DeliveredProfile {
    let engine = if engine == Engine::Auto { "" } else { engine.name() };
    profile(event.name(), engine, block.and_then(|block| encode(&block)))
}

impl Capture<'_> {
    /// Runs the engines, and gives the reason if they ended early.
    async fn supervise(&self, plan: &Plan) -> (Outcome, Option<Fault>) {
        let mut engines = pin!(async {
            let ebpf = self.with_ebpf(&plan.ebpf, WITH_THE_OTHERS);
            let (mut outcome, more) = tokio::join!(self.with_jvm(&plan.jvm), ebpf);
            outcome.add(more);
            outcome
        });
        let mut interruption = pin!(self.interruption());
        let mut clock = pin!(self.clock());
        let mut fault = None;
        let mut over = false;
        let outcome = loop {
            tokio::select! {
                outcome = &mut engines => break outcome,
                found = &mut interruption, if fault.is_none() => {
                    fault = Some(found);
                    self.stop.cancel();
                }
                () = &mut clock, if !over => over = true,
            }
        };
        if fault.is_none() && outcome.partial == Some(Partial::JvmGone) {
            self.mark_ended();
            fault = timeout(EXIT_LAG, interruption).await.ok();
        }
        // What happens to a container once its profiles are whole is no fault of theirs.
        let fault = outcome.partial.map(|partial| {
            let cause =
                if partial == Partial::TooLarge { Cause::TooLarge } else { Cause::CutShort };
            fault.unwrap_or_else(|| cause.fault(partial.to_string()))
        });
        (outcome, fault)
    }

    /// Resolves when there is a reason to stop before the time is over.
    async fn interruption(&self) -> Fault {
        loop {
            let (cause, what) = tokio::select! {
                interrupted = self.run.interrupted() => interrupted,
                () = sleep(LIFE_POLL) => {
                    let listing = self.run.node.listing.borrow();
                    match listing.iter().find(|listed| listed.cgroup == self.listed.cgroup) {
                        Some(Listed { exclusion: Some(why), .. }) => return containers::refusal(*why),
                        Some(listed) if containers::is_running(listed) => continue,
                        _ => (Cause::ContainerGone, "the container stopped or its pod was deleted"),
                    }
                }
            };
            return cause.fault(match self.times.borrow().started {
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
        _ = self.times.subscribe().wait_for(|times| times.started != 0).await;
        _ = timeout(self.run.terms.duration, self.stop.cancelled()).await;
        self.mark_ended();
        self.report(State::Finishing);
    }

    fn mark_started(&self) {
        if self.times.borrow().started == 0 {
            self.times.send_modify(|times| times.started = now());
            self.report(State::Sampling);
        }
    }

    fn mark_ended(&self) {
        if matches!(*self.times.borrow(), Times { started: 1.., ended: 0 }) {
            self.times.send_modify(|times| times.ended = now());
        }
    }

    fn report(&self, state: State) {
        self.run.report(self.key, state, self.times.borrow().started);
    }

    async fn with_ebpf(&self, events: &[Event], gather_time: Duration) -> Outcome {
        let sample = |&event| async move {
            let on_start = || self.mark_started();
            match event {
                Event::Leaks => probes::record(self.run, self.listed, &self.stop, on_start).await,
                _ => self.ebpf.sample(event, self.listed, gather_time, &self.stop, on_start).await,
            }
        };
        let mut outcome = Outcome::default();
        for sampled in join_all(Vec::from_iter(events.iter().map(sample))).await {
            outcome.add(sampled);
        }
        outcome
    }

    /// eBPF takes over, as soon as that is known, the events that no JVM engine can give.
    async fn with_jvm(&self, events: &[Event]) -> Outcome {
        if events.is_empty() {
            return Outcome::default();
        }
        let engine = self.asked.engine;
        let Terms { frequency, duration, .. } = self.run.terms;
        let request = jvm::Request { events: events.to_vec(), engine, frequency, duration };
        let (tell, told) = oneshot::channel::<Missing>();
        let recording = async {
            let mut tell = Some(tell);
            let started = |missing| {
                self.mark_started();
                _ = tell.take().map(|tell| tell.send(missing));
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
            let mut outcome = self.with_ebpf(&events, WITH_OTHER_JVMS).await;
            let note = |(event, why)| format!("eBPF recorded {event} in place of the JVM: {why}");
            outcome.notes.extend(missing.into_iter().map(note));
            outcome
        };
        let (recorded, stand_in) = tokio::join!(recording, standing_in);
        let mut outcome = recorded.unwrap_or_else(|error| Outcome {
            profiles: events.iter().map(|&event| (event, engine, Err(error.to_string()))).collect(),
            partial: matches!(error, jvm::Error::Gone).then_some(Partial::JvmGone),
            ..Outcome::default()
        });
        outcome
            .profiles
            .retain(|(event, ..)| stand_in.profiles.iter().all(|(other, ..)| other != event));
        outcome.add(stand_in);
        outcome
    }
}
