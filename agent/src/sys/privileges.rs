//! The capabilities that the agent uses, and what each is for.

use rustix::thread::CapabilitySet;

use super::Error;

/// A capability that the agent uses.
#[derive(Debug)]
pub(crate) struct Need {
    name: &'static str,
    purpose: &'static str,
    /// Whether sampling is impossible without it, and not just poorer.
    pub(crate) essential: bool,
    any_of: CapabilitySet,
}

pub(crate) fn held() -> CapabilitySet {
    rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

/// The capabilities that this process lacks.
pub(crate) fn missing() -> Vec<Need> {
    use CapabilitySet as Cap;

    let essential = |name, any_of, purpose| Need { name, purpose, essential: true, any_of };
    let useful = |name, any_of, purpose| Need { name, purpose, essential: false, any_of };
    let may_restore = Cap::CHECKPOINT_RESTORE | Cap::SYS_ADMIN;
    let may_read = Cap::DAC_READ_SEARCH | Cap::DAC_OVERRIDE;
    let needs = [
        essential("CAP_BPF", Cap::BPF | Cap::SYS_ADMIN, "load the eBPF programs"),
        essential("CAP_PERFMON", Cap::PERFMON | Cap::SYS_ADMIN, "sample every CPU"),
        useful("CAP_SYS_PTRACE", Cap::SYS_PTRACE, "see which files other processes have mapped"),
        useful(
            "CAP_CHECKPOINT_RESTORE",
            may_restore,
            "open programs that were deleted or replaced",
        ),
        useful("CAP_DAC_READ_SEARCH", may_read, "read the programs of other users"),
        useful("CAP_SYSLOG", Cap::SYSLOG, "name kernel frames"),
    ];
    let held = held();
    needs.into_iter().filter(|need| !held.intersects(need.any_of)).collect()
}

impl std::fmt::Display for Need {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { name, purpose, .. } = self;
        write!(f, "cannot {purpose} without {name} (run as root, or add the capability)")
    }
}

/// Fails if sampling is impossible.
pub(crate) fn require_essential() -> Result<(), Error> {
    let names: Vec<_> =
        missing().iter().filter(|need| need.essential).map(|need| need.name).collect();
    if names.is_empty() { Ok(()) } else { Err(Error::Capabilities(names.join(" and "))) }
}
