//! The ticks of an interval one by one, and which of them used up a quota.

use pilotlight_agent_ebpf::maps::Tick;

/// One tick of a tally.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimedTick {
    /// `CLOCK_MONOTONIC`.
    pub(crate) time_nanos: u64,
    pub(crate) thread: u32,
    /// An index into the tally's stacks.
    pub(crate) row: u32,
    /// Whether its cgroup was throttled later in the same period of the scheduler.
    pub(crate) is_throttled: bool,
}

/// Gives [`TimedTick::is_throttled`] for each tick, which it may first put in another order. The
/// kernel counts a period as throttled when it ends, so a tick in a later period shows it.
pub(super) fn find_throttled(ticks: &mut [Tick]) -> Vec<bool> {
    let mut found = vec![false; ticks.len()];
    if ticks.iter().all(|tick| tick.throttled_periods == 0) {
        return found;
    }
    ticks.sort_unstable_by_key(|tick| (tick.key.target.cgroup, tick.time_nanos));
    for at in (1..ticks.len()).rev() {
        let (tick, next) = (&ticks[at - 1], &ticks[at]);
        let periods = next.periods.wrapping_sub(tick.periods);
        let throttled = next.throttled_periods.wrapping_sub(tick.throttled_periods);
        found[at - 1] = tick.key.target == next.key.target
            && if periods == 0 { found[at] } else { (1..=periods).contains(&throttled) };
    }
    found
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable as _;

    use super::*;

    /// Period 8 and the last before the counters wrap are throttled. What follows the last tick is not known.
    #[test]
    fn ticks_before_a_throttling_are_marked() {
        let sums = [(7, 3), (8, 3), (8, 3), (12, 4), (u16::MAX, 4), (0, 5), (0, 5)];
        let tick = |((periods, throttled_periods), time_nanos)| Tick {
            periods,
            throttled_periods,
            time_nanos,
            ..Tick::zeroed()
        };
        let mut ticks = Vec::from_iter(sums.into_iter().zip(0..).map(tick));
        assert_eq!(find_throttled(&mut ticks), [false, true, true, false, true, false, false]);
    }
}
