//! The two clocks: the kernel's for order and length, and the wall clock for labelling intervals.

use jiff::{SignedDuration, Timestamp};
use rustix::time::ClockId;

/// The clock of eBPF's and perf's timestamps.
pub(crate) fn monotonic_nanos() -> u64 {
    let now = rustix::time::clock_gettime(ClockId::Monotonic);
    now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec.cast_unsigned()
}

/// The start of an interval that lasted `nanos` and ended at `end`, after one that ended at `last`.
///
/// Intervals meet exactly while the clocks agree. If the wall clock was set, or the machine slept,
/// the interval keeps its true length and takes its place from the wall clock as it is now.
pub(super) fn interval_start(last: Timestamp, end: Timestamp, nanos: u64) -> Timestamp {
    const TOLERANCE: SignedDuration = SignedDuration::from_millis(100);
    let start = end.checked_sub(SignedDuration::from_nanos(nanos.cast_signed())).unwrap_or(end);
    if last <= end && start.duration_since(last).abs() < TOLERANCE { last } else { start }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A wall clock that jumps an hour either way gives no interval of an hour, and none below zero.
    #[test]
    fn interval_keeps_its_length_when_the_clock_jumps() {
        let at = |millis: i64| Timestamp::from_millisecond(1_800_000_000_000 + millis).unwrap();
        let ten_seconds = 10_000_000_000;
        assert_eq!(interval_start(at(0), at(10_001), ten_seconds), at(0));
        assert_eq!(interval_start(at(0), at(3_610_000), ten_seconds), at(3_600_000));
        assert_eq!(interval_start(at(0), at(-3_590_000), ten_seconds), at(-3_600_000));
    }
}
