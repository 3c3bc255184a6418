//! Why a profile is not complete, and what to do about it.

/// One way in which samples are lost, stacks cut or frames left unnamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason {
    /// In snake_case. It is stored, and is a label in metrics, so it never changes.
    pub name: &'static str,
    pub cause: &'static str,
    pub remedy: &'static str,
}

/// Lost.
pub const RING_FULL: Reason = Reason {
    name: "ring_full",
    cause: "new stacks came faster than the agent read them",
    remedy: "give the agent more CPU, or lower --frequency",
};

/// Never counted by an agent: it stands for CPU time that no sample and no loss explains.
pub const NOT_SAMPLED: Reason = Reason {
    name: "not_sampled",
    cause: "the cgroup used CPU time in which no sampling tick fell",
    remedy: "look at a longer range, or raise --frequency",
};

const ALL: &[Reason] = &[RING_FULL, NOT_SAMPLED];

/// The reason of that name, unless it comes from a newer agent.
pub fn find(name: &str) -> Option<&'static Reason> {
    ALL.iter().find(|reason| reason.name == name)
}
