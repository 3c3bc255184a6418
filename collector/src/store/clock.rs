//! Measures the age of data so that a wrong clock deletes nothing.
//!
//! A clock that has jumped ahead looks the same as a long time in which no collector ran. Neither
//! counts towards any age. All times here are Unix nanoseconds.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Beyond this many, the oldest gap is forgotten.
const MAX_GAPS: usize = 1000;
const MIN_TOLERANCE: Duration = Duration::from_secs(5 * 60);
const MAX_TOLERANCE: Duration = Duration::from_secs(86_400);

/// What the wall clock has shown to the store's collectors.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Clock {
    last_seen: i64,
    /// The times that the clock has skipped, oldest first.
    gaps: Vec<Range<i64>>,
}

impl Clock {
    pub(super) fn last_seen_at(last_seen: i64) -> Self {
        Self { last_seen, gaps: Vec::new() }
    }

    /// Takes a reading, and the time by the monotonic clock since the one before. Gives the gap
    /// between the two, if that is long enough to matter to data that is kept for `age`.
    pub(super) fn observe(
        &mut self,
        now: i64,
        elapsed: Duration,
        age: Duration,
    ) -> Option<Range<i64>> {
        let expected = self.last_seen.saturating_add(in_nanos(elapsed));
        self.last_seen = now;
        // A clock that is set back takes back what it had last skipped.
        let set_back = expected.saturating_sub(now);
        if let Some(gap) = self.gaps.last_mut().filter(|_| set_back > in_nanos(MIN_TOLERANCE)) {
            gap.end = gap.end.saturating_sub(set_back);
        }
        self.gaps.retain_mut(|gap| {
            gap.end = gap.end.min(now);
            !gap.is_empty()
        });
        let tolerance = (age / 30).clamp(MIN_TOLERANCE, MAX_TOLERANCE);
        if now.saturating_sub(expected) <= in_nanos(tolerance) {
            return None;
        }
        if self.gaps.len() >= MAX_GAPS {
            self.gaps.remove(0);
        }
        self.gaps.push(expected..now);
        Some(expected..now)
    }

    /// How far back from the last reading `age` reaches, with the gaps on the way added.
    pub(super) fn stretch(&self, age: Duration) -> Duration {
        self.gaps.iter().rev().fold(age, |age, gap| {
            let reaches_gap = self.last_seen.saturating_sub(in_nanos(age)) < gap.end;
            let length = Duration::from_nanos(gap.end.abs_diff(gap.start));
            if reaches_gap { age.saturating_add(length) } else { age }
        })
    }
}

fn in_nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    /// Takes the clock's day and the days that have really passed, from day 100 on. Gives the
    /// oldest day that is kept after each reading, under a retention of 30 days.
    fn oldest_kept<const N: usize>(readings: [(i64, u32); N]) -> [i64; N] {
        let mut clock = Clock::last_seen_at(100 * in_nanos(DAY));
        readings.map(|(day, passed)| {
            clock.observe(day * in_nanos(DAY), passed * DAY, 30 * DAY);
            day - (clock.stretch(30 * DAY).as_secs() / DAY.as_secs()) as i64
        })
    }

    /// Running time and a short stop count in full.
    #[test]
    fn steady_clock_is_believed() {
        assert_eq!(oldest_kept([(110, 10), (111, 0)]), [80, 81]);
    }

    /// Data ages at the usual pace while the clock is years ahead, and after it is set right.
    #[test]
    fn jump_ahead_ages_nothing() {
        assert_eq!(oldest_kept([(4000, 0), (4005, 5), (106, 1), (140, 34)]), [70, 75, 76, 110]);
    }

    /// A long stop matters only until the data from before it has had its 30 days.
    #[test]
    fn long_stop_is_left_behind() {
        assert_eq!(oldest_kept([(160, 0), (189, 29), (191, 2)]), [70, 99, 161]);
    }
}
