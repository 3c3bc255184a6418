//! The two clocks: the kernel's for order and length, and the agent's for labelling intervals.

use jiff::{SignedDuration, Timestamp};

use crate::sys::monotonic_nanos;

/// A time by both clocks.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) wall: Timestamp,
    pub(super) nanos: u64,
}

impl Moment {
    pub(super) fn now() -> Self {
        Self { wall: crate::clock::now(), nanos: monotonic_nanos() }
    }
}

/// The start of the interval between two moments, by the agent's clock.
///
/// Intervals meet exactly while the clocks agree. If the machine slept, the interval keeps its true
/// length and takes its place from the agent's clock as it is now.
pub(super) fn interval_start(began: Moment, ended: Moment) -> Timestamp {
    const TOLERANCE: SignedDuration = SignedDuration::from_millis(100);
    let (last, end, nanos) = (began.wall, ended.wall, ended.nanos - began.nanos);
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
        let began = Moment { wall: at(0), nanos: 0 };
        let start =
            |millis| interval_start(began, Moment { wall: at(millis), nanos: 10_000_000_000 });
        assert_eq!([10_001, 3_610_000, -3_590_000].map(start), [0, 3_600_000, -3_600_000].map(at));
    }
}
