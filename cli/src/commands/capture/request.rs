//! The flags that say what to capture.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::SignedDuration;
use pilotlight_client::cluster::proxies::{self, Route};
use pilotlight_profile::time::parse_duration;
use pilotlight_proto::capture::ALL_NAMESPACES;
use pilotlight_proto::go::{self, Component, GoEvent};
pub(super) use pilotlight_proto::v1::start_rounds_request::Request as Asked;
use pilotlight_proto::v1::{Capture, StartCaptureRequest, StartGoCaptureRequest};

use crate::flags::client::UserFlags;
use crate::flags::values::positive_duration;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Targets: the containers that pass all of these that are given")]
pub(super) struct RequestFlags {
    /// In this namespace [default: the kubeconfig context's; with no kubeconfig, the only one that has
    /// a match]
    #[arg(short, long, env = "PILOTLIGHT_CAPTURE_NAMESPACE", value_name = "NAME", value_parser = filled)]
    namespace: Option<String>,
    /// In every namespace, whatever -n says
    #[arg(short = 'A', long, env = "PILOTLIGHT_CAPTURE_ALL_NAMESPACES", value_parser = clap::builder::BoolishValueParser::new(), conflicts_with_all = ["component", "service"])]
    all_namespaces: bool,
    /// In pods with these labels, as for kubectl: 'app=web,tier in (a,b),!canary'
    #[arg(short = 'l', long, env = "PILOTLIGHT_CAPTURE_SELECTOR", value_parser = filled)]
    selector: Option<String>,
    /// In one of these pods
    #[arg(long, env = "PILOTLIGHT_CAPTURE_POD", value_name = "NAMES", value_delimiter = ',', value_parser = filled)]
    pod: Vec<String>,
    /// With this name; under containerd outside Kubernetes, that is its ID
    #[arg(short, long, env = "PILOTLIGHT_CAPTURE_CONTAINER", value_name = "NAME", value_parser = filled)]
    container: Option<String>,
    /// On one of these nodes
    #[arg(long, env = "PILOTLIGHT_CAPTURE_NODE", value_name = "NAMES", value_delimiter = ',', value_parser = filled)]
    node: Vec<String>,

    /// In place of pods, any of kube-apiserver, kube-scheduler, kube-controller-manager, kubelet
    /// and etcd
    #[arg(long, env = "PILOTLIGHT_CAPTURE_COMPONENT", value_name = "NAMES", value_delimiter = ',', value_parser = Component::named, help_heading = GO, conflicts_with_all = ["namespace", "selector", "pod", "container", "service", "port"])]
    component: Vec<Component>,
    /// Fetch from /debug/pprof on this port, by the name or number that the pods declare
    #[arg(long, env = "PILOTLIGHT_CAPTURE_PORT", value_parser = filled, help_heading = GO)]
    port: Option<String>,
    /// The pods behind this Service, which is looked up with your kubeconfig
    #[arg(long, env = "PILOTLIGHT_CAPTURE_SERVICE", value_name = "NAME", value_parser = filled, help_heading = GO, requires = "port")]
    service: Option<String>,
    /// Fetch through the API server with your kubeconfig, with no agent and no collector
    #[arg(long, env = "PILOTLIGHT_CAPTURE_VIA_APISERVER", value_parser = clap::builder::BoolishValueParser::new(), help_heading = GO)]
    pub(super) via_apiserver: bool,

    /// Any of cpu, offcpu, wall and leaks; for Java also alloc, lock and itimer; from Go cpu, heap, mutex,
    /// block and goroutine [default: cpu; of the past alone, cpu,offcpu]
    #[arg(short, long, env = "PILOTLIGHT_CAPTURE_EVENT", value_name = "EVENTS", value_delimiter = ',', value_parser = filled, help_heading = SAMPLING)]
    event: Vec<String>,
    /// How long to sample, from 1s to 10m [default: 30s; with --last, not at all]
    #[arg(short, long, env = "PILOTLIGHT_CAPTURE_DURATION", value_parser = positive_duration, help_heading = SAMPLING)]
    duration: Option<Duration>,
    /// Save what has just happened, up to 5m back; with -d, the timeline begins so much earlier
    #[arg(long, env = "PILOTLIGHT_CAPTURE_LAST", value_name = "DURATION", value_parser = positive_duration, help_heading = SAMPLING, conflicts_with_all = ["component", "port"])]
    last: Option<Duration>,
    /// How long ago the time of --last ended [default: now]
    #[arg(long, env = "PILOTLIGHT_CAPTURE_AGO", value_name = "DURATION", value_parser = parse_duration, help_heading = SAMPLING, requires = "last")]
    ago: Option<Duration>,
    /// Samples a second, up to 999 [default: the engine's; 99 for eBPF]
    #[arg(long, env = "PILOTLIGHT_CAPTURE_FREQUENCY", value_name = "HZ", value_parser = crate::flags::values::frequency, help_heading = SAMPLING)]
    frequency: Option<u32>,
    /// What the probes for leaks may cost a process, as a share of its CPU time [default: 10%]
    #[arg(long, env = "PILOTLIGHT_CAPTURE_BUDGET", value_name = "PERCENT", value_parser = crate::flags::values::budget, help_heading = SAMPLING)]
    budget: Option<u32>,
    /// auto, ebpf, async-profiler or jfr
    #[arg(long, env = "PILOTLIGHT_CAPTURE_ENGINE", default_value = "auto", value_parser = filled, help_heading = SAMPLING)]
    engine: String,
    /// Why, to be stored with the capture
    #[arg(long, env = "PILOTLIGHT_CAPTURE_REASON", value_name = "TEXT", help_heading = SAMPLING)]
    reason: Option<String>,
    /// Who asks, to be stored with the capture [default: USER@HOST]
    #[arg(long, env = "PILOTLIGHT_CAPTURE_REQUESTED_BY", value_name = "NAME", help_heading = SAMPLING)]
    requested_by: Option<String>,
}

const USUAL_DURATION: Duration = Duration::from_secs(30);
const GO: &str = "Go's own profiles";
const SAMPLING: &str = "Sampling";

/// Refuses an empty value: `-l "$UNSET"` must not widen a capture to every pod.
fn filled(text: &str) -> Result<String, String> {
    let text = Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    text.ok_or_else(|| "it is empty (give it a value, or leave it out)".into())
}

impl RequestFlags {
    fn is_go(&self) -> bool {
        !self.component.is_empty() || self.port.is_some()
    }

    fn is_of_the_past(&self) -> bool {
        self.last.is_some() && self.duration.is_none()
    }

    /// The events to ask for. An empty list leaves the choice to the collector.
    fn events(&self) -> Vec<String> {
        let is_usual = self.event.is_empty() && !self.is_of_the_past();
        if is_usual { vec![GoEvent::Cpu.to_string()] } else { self.event.clone() }
    }

    /// The time that its profiles are of. Of Go's profiles only that of the CPU takes time.
    pub(super) fn duration(&self) -> Duration {
        let has_cpu = self.events().iter().any(|name| GoEvent::named(name) == Ok(GoEvent::Cpu));
        let asked = self.duration.or(self.last).unwrap_or(USUAL_DURATION);
        if self.is_go() && !has_cpu { Duration::from_secs(1) } else { asked }
    }

    /// The namespace to ask for: empty if the collector is to find it, and for components.
    async fn namespace(&self, client: &UserFlags) -> Result<String> {
        let has_kubeconfig = client.goes_through_kubernetes() || self.via_apiserver;
        Ok(match &self.namespace {
            _ if self.all_namespaces => ALL_NAMESPACES.into(),
            Some(namespace) => namespace.clone(),
            None if has_kubeconfig && self.component.is_empty() => {
                client.cluster.client().await?.default_namespace().into()
            }
            None => String::new(),
        })
    }

    /// The request and, for a Service with no selector, the route to it through the API server.
    pub(super) async fn request(&self, client: &UserFlags) -> Result<(Asked, Option<Route>)> {
        let named = [&self.namespace, &self.selector, &self.container, &self.service];
        ensure!(
            named.iter().any(|flag| flag.is_some())
                || !(self.pod.is_empty() && self.node.is_empty() && self.component.is_empty()),
            "nothing is chosen (pass -n, -l, --pod, -c, --node, --service or --component; \
             `targets` lists what there is)"
        );
        let mut capture = StartCaptureRequest {
            namespace: self.namespace(client).await?,
            selector: self.selector.clone().unwrap_or_default(),
            pods: self.pod.clone(),
            container: self.container.clone().unwrap_or_default(),
            nodes: self.node.clone(),
            events: self.events(),
            duration: spelled(Some(self.duration()).filter(|_| !self.is_of_the_past()))?,
            last: spelled(self.last)?,
            ago: spelled(self.ago)?,
            frequency: self.frequency.unwrap_or_default(),
            budget_percent: self.budget.unwrap_or_default(),
            engine: self.engine.clone(),
            requested_by: self.requested_by.clone().unwrap_or_else(whoami),
            reason: self.reason.clone().unwrap_or_default(),
        };
        let events = self.events().into_iter().map(|name| GoEvent::named(&name));
        if !self.is_go() {
            ensure!(
                !self.via_apiserver && events.flatten().all(|event| event == GoEvent::Cpu),
                "Go's own profiles need --component, or the pods' pprof port as --port"
            );
            return Ok((Asked::Capture(capture), None));
        }
        ensure!(
            self.frequency.is_none()
                && ["auto", go::ENGINE].contains(&&*self.engine.to_lowercase()),
            "Go takes its own profiles (leave out --engine and --frequency)"
        );
        let events = events.collect::<Result<BTreeSet<_>, _>>().map_err(anyhow::Error::msg)?;
        capture.events = events.iter().map(GoEvent::to_string).collect();
        let (mut port, mut route) = (self.port.clone().unwrap_or_default().to_lowercase(), None);
        if let Some(service) = &self.service {
            let (api, namespace) = (client.cluster.client().await?, self.namespace.as_deref());
            let behind = proxies::behind(&api, namespace, service, &port).await?;
            ensure!(
                self.via_apiserver || !behind.selector.is_empty(),
                "the Service {service} has no selector (pass --via-apiserver, or choose pods)"
            );
            route = behind.selector.is_empty().then_some(behind.route);
            let selectors = [behind.selector].into_iter().chain(self.selector.clone());
            capture.selector = Vec::from_iter(selectors).join(",");
            (capture.namespace, port) = (behind.namespace, behind.port);
        }
        let components = BTreeSet::from_iter(&self.component);
        let components = components.into_iter().map(Component::to_string).collect();
        let request = StartGoCaptureRequest { capture: Some(capture), components, port };
        Ok((Asked::GoCapture(request), route))
    }
}

/// As a request has it: empty for none.
fn spelled(duration: Option<Duration>) -> Result<String> {
    let signed = duration.map(SignedDuration::try_from).transpose()?;
    Ok(signed.map(|duration| format!("{duration:#}")).unwrap_or_default())
}

/// Such as `30s`, `the last 120s` or `20s that ended 60s earlier`.
pub(super) fn length(capture: &Capture) -> String {
    let [duration, last, ago] =
        [capture.duration_nanos, capture.last_nanos, capture.ago_nanos].map(Duration::from_nanos);
    match (capture.is_of_the_past(), last.is_zero(), ago.is_zero()) {
        (true, _, true) => format!("the last {last:?}"),
        (true, _, false) => format!("{last:?} that ended {ago:?} earlier"),
        (false, true, _) => format!("{duration:?}"),
        (false, false, _) => format!("{duration:?} and {last:?} before"),
    }
}

fn whoami() -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", rustix::system::uname().nodename().to_string_lossy())
}

/// Such as `cpu, wall for 30s in 3 containers`.
pub(super) fn describe(capture: &Capture) -> String {
    let events =
        capture.request.as_ref().map(|request| request.events.join(", ")).unwrap_or_default();
    let (duration, count) = (length(capture), capture.targets.len());
    let plural = if count == 1 { "" } else { "s" };
    match (go::is_go(capture), events.contains("cpu")) {
        (false, _) => format!("{events} for {duration} in {count} container{plural}"),
        (true, true) => format!("{events} for {duration} from {count} Go program{plural}"),
        (true, false) => format!("{events} from {count} Go program{plural}"),
    }
}
