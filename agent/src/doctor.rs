//! Checks a node by trying what the agent does, and says how to mend what is missing.

use std::fmt::Display;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::thread::CapabilitySet;
use rustix::time::{ClockId, clock_gettime};
use tokio::task::spawn_blocking;

use crate::access::{self, Trial};
use crate::record::{Measure, Recorded, Recording, Sampled, Subject};
use crate::sys::{btf, privileges};
use crate::target::Targets;
use crate::{discovery, symbols};

/// The trial spins for this much of its own CPU time, at a rate that gives about 100 samples.
const TRIAL: Duration = Duration::from_millis(500);
const TRIAL_FREQUENCY: u32 = 199;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Good,
    /// The agent runs, and its profiles lack something.
    Poor,
    /// The agent cannot run, or cannot read the stacks that it is there for.
    Bad,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub subject: &'static str,
    pub verdict: Verdict,
    /// What was found and, unless it is good, the remedy.
    pub detail: String,
}

impl Finding {
    fn of(subject: &'static str, otherwise: Verdict, found: Result<String, impl Display>) -> Self {
        match found {
            Ok(detail) => Self { subject, verdict: Verdict::Good, detail },
            Err(error) => Self { subject, verdict: otherwise, detail: error.to_string() },
        }
    }
}

pub async fn examine(config: &discovery::Config) -> Vec<Finding> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let machine = system.machine().to_string_lossy();
    let btf = btf::running_kernel().map(|_| format!("Linux {release} on {machine}, with BTF"));
    let mut findings = vec![Finding::of("kernel", Verdict::Bad, btf)];
    let missing = privileges::missing();
    findings.extend(missing.iter().map(|need| {
        let verdict = if need.essential { Verdict::Bad } else { Verdict::Poor };
        Finding { subject: "capabilities", verdict, detail: need.to_string() }
    }));
    if missing.is_empty() {
        let detail = "all are held".into();
        findings.push(Finding { subject: "capabilities", verdict: Verdict::Good, detail });
    }
    if findings.iter().all(|finding| finding.verdict != Verdict::Bad) {
        findings.push(Finding::of("sampling", Verdict::Bad, trial().await));
    }
    let visible = symbols::check_kernel_addresses().map(|()| "kernel frames can be named".into());
    findings.push(Finding::of("kernel symbols", Verdict::Poor, visible));

    let hierarchy = discovery::find_hierarchy(&config.cgroup_root);
    let has_hierarchy = hierarchy.is_ok();
    let mount = hierarchy.map(|at| format!("v2 at {}", at.display()));
    findings.push(Finding::of("cgroups", Verdict::Bad, mount));
    let mut targets = Targets::new();
    if has_hierarchy {
        // `up` and `record` do without a runtime, unless they are told where to find one.
        let is_needed = !config.sockets.is_empty()
            || !config.runtimes.is_empty()
            || config.host_root != Path::new("/");
        let runtimes;
        (targets, runtimes) = discovery::survey(config).await;
        let has_one = runtimes.iter().any(Result::is_ok);
        findings.extend(runtimes.into_iter().map(|found| {
            let is_spare = has_one && config.sockets.is_empty();
            let is_bad = matches!(found, Err(discovery::Error::NoPods)) || (is_needed && !is_spare);
            Finding::of("runtime", if is_bad { Verdict::Bad } else { Verdict::Poor }, found)
        }));
    }
    findings.push(other_processes(&targets));
    findings
}

/// Profiles this process for a moment, which tries the programs, the events and the readers.
async fn trial() -> Result<String, String> {
    let subject = Subject::process(std::process::id());
    let recording =
        Recording::start(&subject, Measure::Time(Sampled::Cpu), TRIAL_FREQUENCY, None).await;
    // On a new thread, as a stack that is longer than a copy is cut until its tables are built.
    let spin = || {
        let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
        let began = Instant::now();
        let until = cpu_time().unwrap_or_default() + TRIAL;
        while cpu_time().is_ok_and(|used| used < until) && began.elapsed() < 50 * TRIAL {}
    };
    let recorded = recording
        .map_err(|error| error.to_string())?
        .until(async { spawn_blocking(spin).await })
        .await;
    let (Recorded { profile, .. }, _) = recorded.map_err(|error| error.to_string())?;
    let completeness = profile.completeness();
    let samples = completeness.samples;
    let whole = completeness.whole().unwrap_or(0.0);
    let found = format!("a trial took {samples} samples, {:.0}% of them whole", 100.0 * whole);
    match completeness.main_reason() {
        _ if whole >= 0.5 => Ok(found),
        Some(reason) => Err(format!("{found}: {} ({})", reason.cause, reason.remedy)),
        None => Err(format!("{found} (the kernel's cpu-clock does not tick; is this a sandbox?)")),
    }
}

/// The trial of sampling reads only this process, which no policy hides from itself.
fn other_processes(targets: &Targets) -> Finding {
    let trial = Trial::run(targets);
    let Trial { tried, denied } = trial;
    let may_trace = privileges::held().contains(CapabilitySet::SYS_PTRACE);
    let (verdict, detail) = if trial.is_mostly_denied() || (tried == 0 && !may_trace) {
        (Verdict::Bad, access::cause_of_denial().into())
    } else if denied > 0 {
        (Verdict::Poor, format!("for {denied} of {tried}: {}", access::cause_of_denial()))
    } else if tried == 0 {
        (Verdict::Good, "no other container runs, so none was tried".into())
    } else {
        (Verdict::Good, format!("other containers' can be read; tried: {tried}"))
    };
    Finding { subject: "processes", verdict, detail }
}
