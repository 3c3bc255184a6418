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

/// Lost or cut.
pub const TOO_MANY_STACKS: Reason = Reason {
    name: "too_many_stacks",
    cause: "there were more distinct stacks or waiting threads than the agent has room for",
    remedy: "capture fewer containers or for less time, or lower --frequency or --interval",
};

/// Cut.
pub const NOT_READY: Reason = Reason {
    name: "not_ready",
    cause: "the stack was sampled before its unwind tables were ready, and too little of it could be copied",
    remedy: "this passes once a program has run for a while; if not, give the agent more CPU",
};

/// Cut.
pub const TOO_DEEP: Reason = Reason {
    name: "too_deep",
    cause: "the stack has more than 512 frames, and its outer ones are left out",
    remedy: "look for runaway recursion; the leaf end is right",
};

/// Cut.
pub const JVM_TOO_DEEP: Reason = Reason {
    name: "jvm_too_deep",
    cause: "the stack is deeper than the JVM's recorder keeps, and its outer frames are left out",
    remedy: "use async-profiler, or start the JVM with -XX:FlightRecorderOptions=stackdepth=2048",
};

/// Cut.
pub const NO_UNWIND_INFO: Reason = Reason {
    name: "no_unwind_info",
    cause: "some code has neither unwind tables nor frame pointers, or its table is over budget",
    remedy: "build with -fasynchronous-unwind-tables, turn on the JIT's frame pointers, or raise --table-budget",
};

/// Cut.
pub const UNREADABLE_STACK: Reason = Reason {
    name: "unreadable_stack",
    cause: "a caller's address could not be read: the stack was switched or swapped out, or the unwind tables are wrong",
    remedy: "check assembly and coroutine code for .cfi directives",
};

/// Cut.
pub const UNKNOWN_CODE: Reason = Reason {
    name: "unknown_code",
    cause: "a return address is in no mapped code, as happens under a JIT that keeps no frame pointers",
    remedy: "turn on the JIT's frame pointers (-XX:+PreserveFramePointer); run `pilotlight doctor` if there is no JIT",
};

/// Cut.
pub const FOREIGN_CODE: Reason = Reason {
    name: "foreign_code",
    cause: "the process is a 32-bit one, whose own frames are not walked",
    remedy: "run a 64-bit build",
};

/// Cut.
pub const HIDDEN_PROCESS: Reason = Reason {
    name: "hidden_process",
    cause: "the process is outside the agent's PID namespace",
    remedy: "run the agent in the node's PID namespace (hostPID: true)",
};

/// Cut or unnamed.
pub const UNREADABLE_FILE: Reason = Reason {
    name: "unreadable_file",
    cause: "a mapped file could not be opened or read as ELF, or was gone before the agent reached it",
    remedy: "run `pilotlight doctor` on the node",
};

/// Unnamed.
pub const NO_SYMBOLS: Reason = Reason {
    name: "no_symbols",
    cause: "a program or library is stripped of its symbols",
    remedy: "keep its symbol table, add its debug file to the image, or set DEBUGINFOD_URLS",
};

/// Unnamed.
pub const JIT_CODE: Reason = Reason {
    name: "jit_code",
    cause: "the code was compiled at run time, and no file has its names",
    remedy: "use the runtime's own profiler for these frames",
};

/// Unnamed.
pub const KERNEL_HIDDEN: Reason = Reason {
    name: "kernel_hidden",
    cause: "the kernel hides the addresses of its symbols",
    remedy: "give the agent CAP_SYSLOG, and set kernel.kptr_restrict to 0 or 1",
};

/// Never counted by an agent: it stands for CPU time that no sample and no loss explains.
pub const NOT_SAMPLED: Reason = Reason {
    name: "not_sampled",
    cause: "the cgroup used CPU time in which no sampling tick fell",
    remedy: "look at a longer range, or raise --frequency",
};

const ALL: &[Reason] = &[
    RING_FULL,
    TOO_MANY_STACKS,
    NOT_READY,
    TOO_DEEP,
    JVM_TOO_DEEP,
    NO_UNWIND_INFO,
    UNREADABLE_STACK,
    UNKNOWN_CODE,
    FOREIGN_CODE,
    HIDDEN_PROCESS,
    UNREADABLE_FILE,
    NO_SYMBOLS,
    JIT_CODE,
    KERNEL_HIDDEN,
    NOT_SAMPLED,
];

/// The reason of that name, unless it comes from a newer agent.
pub fn find(name: &str) -> Option<&'static Reason> {
    ALL.iter().find(|reason| reason.name == name)
}
