//! The capabilities that the agent uses, and what each is for.

use rustix::thread::CapabilitySet;

use super::Error;

#[derive(Debug)]
pub(crate) struct Need {
    name: &'static str,
    purpose: &'static str,
    /// Whether sampling is impossible without it, and not just poorer.
    pub(crate) essential: bool,
    any_of: CapabilitySet,
}

const fn or_admin(capability: CapabilitySet) -> CapabilitySet {
    capability.union(CapabilitySet::SYS_ADMIN)
}

static NEEDS: [Need; 6] = [
    Need {
        name: "CAP_BPF",
        purpose: "load the eBPF programs",
        essential: true,
        any_of: or_admin(CapabilitySet::BPF),
    },
    Need {
        name: "CAP_PERFMON",
        purpose: "sample every CPU",
        essential: true,
        any_of: or_admin(CapabilitySet::PERFMON),
    },
    Need {
        name: "CAP_SYS_PTRACE",
        purpose: "see which files other processes have mapped",
        essential: false,
        any_of: CapabilitySet::SYS_PTRACE,
    },
    Need {
        name: "CAP_CHECKPOINT_RESTORE",
        purpose: "open programs that were deleted or replaced",
        essential: false,
        any_of: or_admin(CapabilitySet::CHECKPOINT_RESTORE),
    },
    Need {
        name: "CAP_DAC_READ_SEARCH",
        purpose: "read the programs of other users",
        essential: false,
        any_of: CapabilitySet::DAC_READ_SEARCH.union(CapabilitySet::DAC_OVERRIDE),
    },
    Need {
        name: "CAP_SYSLOG",
        purpose: "name kernel frames",
        essential: false,
        any_of: CapabilitySet::SYSLOG,
    },
];

pub(crate) fn held() -> CapabilitySet {
    rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

/// What this process lacks.
pub(crate) fn missing() -> Vec<&'static Need> {
    let held = held();
    NEEDS.iter().filter(|need| !held.intersects(need.any_of)).collect()
}

impl std::fmt::Display for Need {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { name, purpose, .. } = self;
        write!(f, "cannot {purpose} without {name} (run as root, or add the capability)")
    }
}

/// Fails if sampling is impossible.
pub(crate) fn require_essential() -> Result<(), Error> {
    let essential = missing().into_iter().filter(|need| need.essential).map(|need| need.name);
    match essential.collect::<Vec<_>>() {
        none if none.is_empty() => Ok(()),
        some => Err(Error::Capabilities(some.join(" and "))),
    }
}
