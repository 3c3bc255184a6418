//! Reads the counters of the containers that rules cover, and asks for the captures that are due.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::text::printable;
use pilotlight_profile::waits::Wait;
use pilotlight_proto::v1::rule_service_client::RuleServiceClient;
use pilotlight_proto::v1::{StartCaptureRequest, StartGoCaptureRequest};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};

use super::condition::Measure;
use super::growth::Growth;
use super::ledger::Ledger;
use super::{Rule, Rules, spelled};
use crate::discovery::{Listed, Listing};
use crate::metrics::register;
use crate::recorder::{FlightRecorder, REACH};
use crate::target::CgroupId;
use crate::uplink;
use crate::usage::{Cgroups, Cpu};

const TICK: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A capture's timeline begins this long before its rule's condition did, if the recorder reaches.
const BEFORE_THE_CAUSE: Duration = Duration::from_secs(60);
/// No rule fires while this many of their captures run, which leaves a place for a person's.
const MAX_RUNNING: usize = 2;

/// One rule on one container.
#[derive(Clone, Copy, Debug, Default)]
struct Track {
    cpu: Option<(Instant, Cpu)>,
    growth: Growth,
    above_since: Option<Instant>,
    /// Whether it has been logged that the budget holds the rule back.
    is_waiting: bool,
}

impl Track {
    /// Takes a reading, and gives the level if it has been above the rule's for long enough.
    fn advance(&mut self, rule: &Rule, watcher: &Watcher, listed: &Listed) -> Option<f64> {
        let Watcher { cgroups, recorder, .. } = watcher;
        let directory = &listed.target.directory;
        let measure = rule.when.measure;
        let now = Instant::now();
        if measure == Measure::Growth {
            let rate =
                self.growth.advance(now, cgroups.memory(directory)?.unreclaimable(), rule.lasting);
            self.is_waiting &= rate.is_some();
            return rate;
        }
        let reading = if measure == Measure::Memory {
            cgroups.memory_share(directory).map(|level| (now, level))
        } else if let Measure::Waits(class) = measure {
            let is_counted =
                |wait| class.map_or(!matches!(wait, Wait::Idle | Wait::Sleep), |it| it == wait);
            recorder.waiting_threads(listed.cgroup, is_counted).map(|level| (now, level))
        } else {
            let before =
                std::mem::replace(&mut self.cpu, cgroups.cpu(directory).map(|cpu| (now, cpu)));
            before.zip(self.cpu).and_then(|((then, before), (_, after))| {
                Some((then, measure.of_cpu(&before, &after, now - then)?))
            })
        };
        let Some((since, level)) = reading.filter(|&(_, level)| level > rule.when.above) else {
            (self.above_since, self.is_waiting) = (None, false);
            return None;
        };
        (now - *self.above_since.get_or_insert(since) >= rule.lasting).then_some(level)
    }
}

#[derive(Debug)]
pub(crate) struct Watcher {
    uplink: uplink::Config,
    cgroups: Cgroups,
    recorder: FlightRecorder,
    /// When each of the rules' captures ends.
    running: Vec<Instant>,
    firings: Family<[(&'static str, String); 2], Counter>,
}

impl Watcher {
    pub(crate) fn new(
        config: &uplink::Config,
        cgroups: Cgroups,
        recorder: FlightRecorder,
        registry: &mut Registry,
    ) -> Self {
        Self {
            uplink: config.clone(),
            cgroups,
            recorder,
            running: Vec::new(),
            firings: register(registry, "rule_firings", "Times that a rule was due, by outcome"),
        }
    }

    /// Runs for as long as it is polled, unless there are no rules.
    pub(crate) async fn run(mut self, rules: Rules, listing: watch::Receiver<Listing>) {
        let ledger_path = self.uplink.state_dir.join(crate::state::RULES);
        let mut ledger = Ledger::load(&ledger_path).await;
        let mut tracks = BTreeMap::<(usize, CgroupId), Track>::new();
        while !rules.rules.is_empty() {
            let containers = listing.borrow().clone();
            let earlier = std::mem::take(&mut tracks);
            let mut is_reachable = true;
            for (number, rule) in rules.rules.iter().enumerate() {
                for listed in containers.iter().filter(|listed| rule.covers(listed)) {
                    let key = (number, listed.cgroup);
                    let track =
                        tracks.entry(key).or_insert(earlier.get(&key).copied().unwrap_or_default());
                    let Some(level) = track.advance(rule, &self, listed) else { continue };
                    let [namespace, pod, container] = listed.names();
                    let subject = [&rule.name, namespace, pod, container].map(String::from);
                    let now = Timestamp::now().as_second().unsigned_abs();
                    self.running.retain(|&end| end > Instant::now());
                    if ledger.is_cooling(&subject, rule.cooldown, now) {
                        continue;
                    } else if ledger.fired_this_hour(now) >= rules.budget {
                        if !std::mem::replace(&mut track.is_waiting, true) {
                            tracing::info!(rule = rule.name, pod, "the node's budget is spent");
                            self.count(rule, "over_budget");
                        }
                    } else if is_reachable && self.running.len() < MAX_RUNNING {
                        is_reachable = self.fire(rule, listed, level).await;
                        if is_reachable {
                            ledger.add(subject, rule.cooldown, now);
                            save(&ledger, &ledger_path).await;
                        }
                    }
                }
            }
            sleep(TICK).await;
        }
    }

    /// Asks for the captures, and says whether the collector answered. If not, the rule is still
    /// due.
    async fn fire(&mut self, rule: &Rule, listed: &Listed, level: f64) -> bool {
        let mut has_answered = false;
        for request in requests(rule, listed, &self.uplink.node, level) {
            let takes = if request.port.is_empty() { rule.duration } else { Duration::ZERO };
            let answer = timeout(CALL_TIMEOUT, self.ask(request)).await;
            let pod = listed.label("pod");
            match answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer came"))) {
                Ok(id) => {
                    tracing::info!(rule = rule.name, pod, id, "a rule has started a capture");
                    self.running.push(Instant::now() + takes + TICK);
                    self.count(rule, "started");
                }
                Err(status) if status.code() == Code::Unavailable => {
                    self.count(rule, "unreachable");
                    break;
                }
                Err(status) => {
                    let cause = printable(&self.uplink.collector.explain(&status)).into_owned();
                    tracing::warn!(rule = rule.name, pod, "a rule's capture was refused: {cause}");
                    self.count(rule, "refused");
                }
            }
            has_answered = true;
        }
        has_answered
    }

    async fn ask(&self, request: StartGoCaptureRequest) -> Result<String, Status> {
        let connection = self.uplink.collector.connect().await;
        let connection = connection.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(RuleServiceClient::new(connection).start_rule_capture(request).await?.into_inner().id)
    }

    fn count(&self, rule: &Rule, outcome: &str) {
        let labels = [("rule", rule.name.clone()), ("outcome", outcome.into())];
        self.firings.get_or_create(&labels).inc();
    }
}

async fn save(ledger: &Ledger, path: &Path) {
    if let Err(error) = ledger.save(path).await {
        tracing::warn!("cannot write {path:?}, so a restart would end the cool-downs: {error}");
    }
}

/// A request for the agent's engines and one for Go, as the rule has events for them.
fn requests(rule: &Rule, listed: &Listed, node: &str, level: f64) -> Vec<StartGoCaptureRequest> {
    let when = rule.when;
    let lasting = spelled(rule.lasting);
    let capture = StartCaptureRequest {
        namespace: listed.label("namespace").into(),
        pods: listed.target.labels.get("pod").cloned().into_iter().collect(),
        container: listed.label("container").into(),
        nodes: vec![node.into()],
        duration: format!("{}s", rule.duration.as_secs()),
        requested_by: format!("rule {}", rule.name),
        reason: format!("{when} for {lasting}, now at {}", when.measure.spelled(level)),
        ..StartCaptureRequest::default()
    };
    let port = match (&rule.port, &*listed.pod.ports) {
        (Some(port), _) => port.clone(),
        (None, [only]) => only.number.to_string(),
        (None, _) => "pprof".into(),
    };
    let look_back =
        (rule.lasting + BEFORE_THE_CAUSE).min(REACH.unsigned_abs().saturating_sub(rule.duration));
    let look_back = look_back.max(Duration::from_secs(1));
    let kinds = [(&rule.events, String::new()), (&rule.go_events, port)];
    let request = |(events, port): (&Vec<&str>, String)| {
        let events = events.iter().map(ToString::to_string).collect();
        let last =
            if port.is_empty() { format!("{}s", look_back.as_secs()) } else { String::new() };
        let capture = Some(StartCaptureRequest { events, last, ..capture.clone() });
        StartGoCaptureRequest { capture, port, components: Vec::new() }
    };
    kinds.into_iter().filter(|(events, _)| !events.is_empty()).map(request).collect()
}
