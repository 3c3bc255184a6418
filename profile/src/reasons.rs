//! Why a profile is not complete, and what to do about it.

/// One way in which samples are lost, stacks cut or frames left unnamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason {
    /// In snake_case. It is stored, and is a label in metrics, so it never changes.
    pub name: &'static str,
    pub cause: &'static str,
    pub remedy: &'static str,
}

/// Declares the constants, and lists them in `ALL`, so that none can be left out of [`find`].
macro_rules! reasons {
    ($($(#[$doc:meta])* pub const $name:ident: Reason = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: Reason = $value;)*
        const ALL: &[Reason] = &[$($name),*];
    };
}

reasons! {
    // Why samples are lost.
    pub const RING_FULL: Reason = Reason {
        name: "ring_full",
        cause: "new stacks came faster than the agent read them",
        remedy: "give the agent more CPU, or lower --frequency",
    };

    pub const THINNED: Reason = Reason {
        name: "thinned",
        cause: "the agent could not keep up, so it sampled less often and weighted each sample; totals are right, but less precise",
        remedy: "give the agent more CPU, or lower --frequency",
    };

    pub const SERIES_LIMIT: Reason = Reason {
        name: "series_limit",
        cause: "the collector refuses its new series, as its workload or source is at the limit of active series",
        remedy: "look for a label that has a new value in each profile, or opt short-lived pods out",
    };

    /// It can also cut stacks.
    pub const TOO_MANY_STACKS: Reason = Reason {
        name: "too_many_stacks",
        cause: "there were more distinct stacks or waiting threads than the agent has room for",
        remedy: "capture fewer containers or for less time, or lower --frequency or --interval",
    };

    // Why stacks are cut.
    pub const NOT_READY: Reason = Reason {
        name: "not_ready",
        cause: "the stack was sampled before its unwind tables or its runtime had been read, and could not be finished later",
        remedy: "this passes once a program has run for a while; if not, give the agent more CPU",
    };

    pub const TOO_DEEP: Reason = Reason {
        name: "too_deep",
        cause: "the stack has more than 512 frames, or 1,280 native ones under Python, and its outer ones are left out",
        remedy: "look for runaway recursion; the leaf end is right",
    };

    pub const JVM_TOO_DEEP: Reason = Reason {
        name: "jvm_too_deep",
        cause: "the stack is deeper than the JVM's recorder keeps, and its outer frames are left out",
        remedy: "use async-profiler, or start the JVM with -XX:FlightRecorderOptions=stackdepth=2048",
    };

    pub const NO_UNWIND_INFO: Reason = Reason {
        name: "no_unwind_info",
        cause: "some code has neither unwind tables nor frame pointers, or its table is over budget",
        remedy: "build with -fasynchronous-unwind-tables, turn on the JIT's frame pointers, or raise an agent's --table-budget",
    };

    pub const UNREADABLE_STACK: Reason = Reason {
        name: "unreadable_stack",
        cause: "a caller's address could not be read: the stack was switched or swapped out, or the unwind tables are wrong",
        remedy: "check assembly and coroutine code for .cfi directives",
    };

    pub const SWITCHED_STACK: Reason = Reason {
        name: "switched_stack",
        cause: "the callers are on a goroutine's or a virtual thread's own stack, which could not be found",
        remedy: "this is usual in the midst of a switch; for virtual threads, use a JDK whose libjvm.so has its symbols",
    };

    pub const UNKNOWN_CODE: Reason = Reason {
        name: "unknown_code",
        cause: "a return address is in no mapped code, as happens under a JIT that keeps no frame pointers",
        remedy: "turn on the JIT's frame pointers; run `pilotlight doctor` if there is no JIT",
    };

    pub const FOREIGN_CODE: Reason = Reason {
        name: "foreign_code",
        cause: "the process is a 32-bit one, whose own frames are not walked",
        remedy: "run a 64-bit build",
    };

    pub const HIDDEN_PROCESS: Reason = Reason {
        name: "hidden_process",
        cause: "the process is outside the agent's PID namespace",
        remedy: "run the agent in the node's PID namespace (hostPID: true)",
    };

    /// It can also leave frames unnamed.
    pub const UNREADABLE_FILE: Reason = Reason {
        name: "unreadable_file",
        cause: "a mapped file could not be opened or read as ELF, or was gone before the agent reached it",
        remedy: "run `pilotlight doctor` on the node",
    };

    // Why frames have no name.
    pub const NO_SYMBOLS: Reason = Reason {
        name: "no_symbols",
        cause: "a program or library is stripped of its symbols",
        remedy: "keep its symbol table, set DEBUGINFOD_URLS, or give its debug file to `pilotlight symbols upload`, after which queries have the names",
    };

    pub const JIT_CODE: Reason = Reason {
        name: "jit_code",
        cause: "the code was compiled at run time, and no file has its names",
        remedy: "have the JIT write a perf map, or use its own profiler for these frames",
    };

    pub const UNSUPPORTED_RUNTIME: Reason = Reason {
        name: "unsupported_runtime",
        cause: "this language, or this version or build of it, is not supported, so only its native frames are shown",
        remedy: "run a version that the manual lists, or push profiles from the language's own profiler",
    };

    pub const UNREADABLE_RUNTIME: Reason = Reason {
        name: "unreadable_runtime",
        cause: "a runtime's function could not be read from its process",
        remedy: "this is usual as a process starts or exits, and for functions that are freed within a second; if it lasts, run `pilotlight doctor`",
    };

    pub const KERNEL_HIDDEN: Reason = Reason {
        name: "kernel_hidden",
        cause: "the kernel hides the addresses of its symbols",
        remedy: "give the agent CAP_SYSLOG, and set kernel.kptr_restrict to 0 or 1",
    };

    // Why a Go profile could not be fetched.
    pub const UNREACHABLE: Reason = Reason {
        name: "unreachable",
        cause: "the Go program could not be reached, or did not answer",
        remedy: "check its port and any NetworkPolicy; a component may need --component-port, and etcd --etcd-cert",
    };

    pub const PROFILING_OFF: Reason = Reason {
        name: "profiling_off",
        cause: "profiling is switched off",
        remedy: "start a component with --profiling=true, a kubelet with enableProfilingHandler or etcd with --enable-pprof; a pod has to serve net/http/pprof on that port",
    };

    pub const FORBIDDEN: Reason = Reason {
        name: "forbidden",
        cause: "access to the profiles is forbidden",
        remedy: "grant get on /debug/pprof/*, or for a kubelet on nodes/proxy, as the chart does for its agent.go.components; pods are shown no credentials",
    };

    pub const UNAUTHORIZED: Reason = Reason {
        name: "unauthorized",
        cause: "the credentials were not accepted",
        remedy: "a component has to check tokens with the API server; pods are shown no credentials",
    };

    pub const CPU_PROFILE_RUNNING: Reason = Reason {
        name: "cpu_profile_running",
        cause: "a CPU profile is already running, and Go allows one at a time",
        remedy: "wait for it to end, or stop whatever else takes CPU profiles there",
    };

    pub const REDIRECTED: Reason = Reason {
        name: "redirected",
        cause: "the answer is a redirect, which is never followed",
        remedy: "serve /debug/pprof on that port itself",
    };

    pub const UNTRUSTED: Reason = Reason {
        name: "untrusted",
        cause: "the server is not known to be that component, so nothing was sent to it",
        remedy: "run it on the host or as a static pod in kube-system, or give it a certificate from the cluster's CA",
    };

    pub const NO_CREDENTIALS: Reason = Reason {
        name: "no_credentials",
        cause: "the agent cannot use its credentials",
        remedy: "mount the service account's token, and for etcd a client certificate and its key",
    };

    pub const NOT_A_PROFILE: Reason = Reason {
        name: "not_a_profile",
        cause: "the answer is not the Go profile that was asked for",
        remedy: "check that the port serves net/http/pprof",
    };

    pub const TOO_LARGE: Reason = Reason {
        name: "too_large",
        cause: "the profile is over the limit for one that is fetched",
        remedy: "fetch it by hand and import it",
    };

    pub const UNDECLARED_PORT: Reason = Reason {
        name: "undeclared_port",
        cause: "the port to scrape is not one that the pod declares",
        remedy: "add it to the container's ports, and name it in the annotation pilotlight.dev/port",
    };

    pub const BAD_ANNOTATION: Reason = Reason {
        name: "bad_annotation",
        cause: "the annotation pilotlight.dev/scrape cannot be read",
        remedy: "write true, or some of cpu, heap, mutex, block and goroutine",
    };

    // Why a Go program's heap cannot be read from its process.
    pub const HEAP_PROFILER_OFF: Reason = Reason {
        name: "heap_profiler_off",
        cause: "the Go program keeps no heap profile: its linker left the profiler out, or it has set MemProfileRate to 0",
        remedy: "import _ \"net/http/pprof\" anywhere in it, which needs no port; `resident` shows its memory meanwhile",
    };
    pub const UNSUPPORTED_HEAP: Reason = Reason {
        name: "unsupported_heap",
        cause: "the heap profile of this version or build of Go cannot be read from its process",
        remedy: "use a Go that the manual lists, or have the pod scraped",
    };
    pub const UNREADABLE_HEAP: Reason = Reason {
        name: "unreadable_heap",
        cause: "a Go program's heap profile could not be read from its process",
        remedy: "this is usual as a process exits; if it lasts, run `pilotlight doctor`",
    };

    /// Never counted by an agent: it stands for CPU time that no sample and no loss explains.
    pub const NOT_SAMPLED: Reason = Reason {
        name: "not_sampled",
        cause: "the cgroup used CPU time in which no sampling tick fell",
        remedy: "look at a longer range, or raise --frequency",
    };
}

/// The reason of that name, unless it comes from a newer agent.
pub fn find(name: &str) -> Option<&'static Reason> {
    ALL.iter().find(|reason| reason.name == name)
}
