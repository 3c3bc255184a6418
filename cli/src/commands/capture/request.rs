//! The flags that say what to capture.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::SignedDuration;
use pilotlight_proto::v1::{Capture, StartCaptureRequest};

use crate::flags::positive_duration;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Targets: the containers that pass all of these that are given")]
pub(super) struct RequestFlags {
    /// In this namespace [default: in any]
    #[arg(short, long, env = "PILOTLIGHT_CAPTURE_NAMESPACE", value_name = "NAME", value_parser = filled)]
    namespace: Option<String>,
    /// In pods with these labels, as for kubectl: 'app=web,tier in (a,b),!canary'
    #[arg(short = 'l', long, env = "PILOTLIGHT_CAPTURE_SELECTOR", value_parser = filled)]
    selector: Option<String>,
    /// In one of these pods
    #[arg(long, env = "PILOTLIGHT_CAPTURE_POD", value_name = "NAMES", value_delimiter = ',', value_parser = filled)]
    pod: Vec<String>,
    /// With this name; outside Kubernetes, with this ID
    #[arg(short, long, env = "PILOTLIGHT_CAPTURE_CONTAINER", value_name = "NAME", value_parser = filled)]
    container: Option<String>,
    /// On one of these nodes
    #[arg(long, env = "PILOTLIGHT_CAPTURE_NODE", value_name = "NAMES", value_delimiter = ',', value_parser = filled)]
    node: Vec<String>,

    /// Any of cpu, offcpu and wall, and for Java alloc, lock and itimer, with commas between them
    #[arg(short, long, env = "PILOTLIGHT_CAPTURE_EVENT", value_name = "EVENTS", value_delimiter = ',', default_value = "cpu", value_parser = filled, help_heading = SAMPLING)]
    event: Vec<String>,
    /// How long to sample, from 1s to 10m
    #[arg(short, long, env = "PILOTLIGHT_CAPTURE_DURATION", default_value = "30s", value_parser = positive_duration, help_heading = SAMPLING)]
    duration: Duration,
    /// Samples a second, up to 999 [default: the engine's; 99 for eBPF]
    #[arg(long, env = "PILOTLIGHT_CAPTURE_FREQUENCY", value_name = "HZ", value_parser = crate::agent_flags::frequency, help_heading = SAMPLING)]
    frequency: Option<u32>,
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

const SAMPLING: &str = "Sampling";

/// `-l "$UNSET"` must not widen a capture to every pod.
fn filled(text: &str) -> Result<String, String> {
    let text = Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    text.ok_or_else(|| "it is empty (give it a value, or leave it out)".into())
}

impl RequestFlags {
    pub(super) fn request(self) -> Result<StartCaptureRequest> {
        let Self { namespace, selector, pod: pods, container, node: nodes, .. } = self;
        let named = [&namespace, &selector, &container].iter().any(|flag| flag.is_some());
        ensure!(
            named || !pods.is_empty() || !nodes.is_empty(),
            "nothing is chosen (pass -n, -l, --pod, -c or --node; `targets` lists what there is)"
        );
        Ok(StartCaptureRequest {
            namespace: namespace.unwrap_or_default(),
            selector: selector.unwrap_or_default(),
            pods,
            container: container.unwrap_or_default(),
            nodes,
            events: self.event,
            duration: format!("{:#}", SignedDuration::try_from(self.duration)?),
            frequency: self.frequency.unwrap_or_default(),
            engine: self.engine,
            requested_by: self.requested_by.unwrap_or_else(whoami),
            reason: self.reason.unwrap_or_default(),
        })
    }
}

fn whoami() -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", rustix::system::uname().nodename().to_string_lossy())
}

/// Such as `cpu, wall for 30s in 3 containers`.
pub(super) fn describe(capture: &Capture) -> String {
    let events = capture.request.as_ref().map(|it| it.events.join(", ")).unwrap_or_default();
    let (duration, count) = (Duration::from_nanos(capture.duration_nanos), capture.targets.len());
    format!("{events} for {duration:?} in {count} container{}", if count == 1 { "" } else { "s" })
}
