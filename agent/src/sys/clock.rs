//! The monotonic clock.

use rustix::time::ClockId;

/// The clock of eBPF's and perf's timestamps.
pub(crate) fn monotonic_nanos() -> u64 {
    let now = rustix::time::clock_gettime(ClockId::Monotonic);
    now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec.cast_unsigned()
}
