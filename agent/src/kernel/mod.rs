//! What the agent has in the kernel: the eBPF programs, their maps, and the perf events that run them.

pub(crate) mod changes;
mod cpus;
mod filter;
#[cfg(test)]
mod old_verifier;
mod phase;
#[cfg(test)]
mod portability;
mod probes;
mod programs;
mod retyped;
mod scheduler;
mod streams;
mod syscalls;

pub(crate) use self::changes::Change;
pub(crate) use self::cpus::{Cpus, online as online_cpus};
pub(crate) use self::filter::Filter;
pub(crate) use self::probes::Probes;
pub(crate) use self::programs::{Kernel, LabelSourceMap, ProcessMap, RuntimeMap, TableMap};
pub(crate) use self::retyped::SharedMaps;
pub(crate) use self::scheduler::{Scheduler, WaitSampling};
pub(crate) use self::streams::AttachedStream;
pub(crate) use self::syscalls::{Plain, process_cpu_nanos};

pub(crate) fn period_nanos(frequency: u32) -> u64 {
    1_000_000_000 / u64::from(frequency.max(1))
}
