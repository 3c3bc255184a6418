//! Checks that the agent may look into other containers' processes.
//!
//! Without that it still takes samples, but can neither walk nor name their stacks.

use std::fs::{self, File};
use std::io;
use std::time::Duration;

use rustix::thread::CapabilitySet;
use tokio::sync::watch;

use crate::health::Health;
use crate::sys::privileges;
use crate::target::{Target, Targets, processes_in};

/// How many containers are tried.
const MAX_TRIED: usize = 16;
/// A node's security policy can change with nothing else changing.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// What came of trying one process in each of some containers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trial {
    pub(crate) tried: usize,
    pub(crate) denied: usize,
}

impl Trial {
    pub(crate) fn run(targets: &Targets) -> Self {
        let containers = targets.values().filter(|target| target.is_profiled_container());
        let mut trial = Self::default();
        for is_denied in containers.filter_map(|target| is_denied(target)).take(MAX_TRIED) {
            trial.tried += 1;
            trial.denied += usize::from(is_denied);
        }
        trial
    }

    pub(crate) fn is_mostly_denied(self) -> bool {
        2 * self.denied > self.tried
    }
}

/// Whether a container's first process is hidden. `None` if it has none, or is the agent's own.
fn is_denied(target: &Target) -> Option<bool> {
    let pid = processes_in(&target.directory).ok()?.next()?;
    let cgroups = |process: &str| fs::read(format!("/proc/{process}/cgroup")).ok();
    if cgroups(&pid.to_string())? == cgroups("self")? {
        return None;
    }
    // Neither call touches the container's file system, which might not answer.
    let maps = File::open(format!("/proc/{pid}/maps"));
    match maps.and_then(|_| fs::read_link(format!("/proc/{pid}/root"))) {
        Ok(_) => Some(false),
        Err(error) => (error.kind() == io::ErrorKind::PermissionDenied).then_some(true),
    }
}

/// What denies this process the access, with the remedy.
pub(crate) fn cause_of_denial() -> &'static str {
    let label = fs::read_to_string("/proc/self/attr/current").unwrap_or_default();
    explain(privileges::held().contains(CapabilitySet::SYS_PTRACE), &label)
}

fn explain(may_trace: bool, security_label: &str) -> &'static str {
    if !may_trace {
        "other containers' stacks cannot be read without CAP_SYS_PTRACE (add the capability)"
    } else if security_label.contains("(enforce)") {
        "AppArmor hides other containers' processes, so their stacks cannot be read (run the agent \
         unconfined)"
    } else if security_label.contains("_t:") {
        "SELinux hides other containers' processes, so their stacks cannot be read (set \
         agent.seLinuxOptions.type to super_t on Bottlerocket, and elsewhere to spc_t)"
    } else {
        "the kernel hides other containers' processes, so their stacks cannot be read (run the \
         agent in the node's user namespace, and look for denials in the node's audit log)"
    }
}

/// Keeps the agent from being ready while most are denied. It tries again when the targets have
/// changed, and at most once in an `interval`.
pub(crate) async fn watch(
    mut targets: watch::Receiver<Targets>,
    interval: Duration,
    health: watch::Sender<Health>,
) {
    let mut last = None;
    loop {
        let current = targets.borrow_and_update().clone();
        let trial =
            tokio::task::spawn_blocking(move || Trial::run(&current)).await.unwrap_or_default();
        let denial = trial.is_mostly_denied().then(cause_of_denial);
        if let Some(cause) = denial.filter(|_| denial != last) {
            tracing::warn!("{cause}");
        }
        health.send_modify(|health| health.denial = denial);
        last = denial;
        tokio::time::sleep(interval).await;
        if trial.tried > 0 && trial.denied == 0 {
            _ = tokio::time::timeout(LONGEST_PAUSE, targets.changed()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The security module that confines the agent is told by the form of its label.
    #[test]
    fn denial_is_put_down_to_what_confines_the_agent() {
        for (label, cause) in [
            ("system_u:system_r:container_t:s0:c12,c40\0", "super_t"),
            ("cri-containerd.apparmor.d (enforce)\n", "AppArmor"),
            ("unconfined\n", "audit log"),
        ] {
            assert!(explain(true, label).contains(cause), "{label}");
            assert!(explain(false, label).contains("CAP_SYS_PTRACE"), "{label}");
        }
    }
}
