//! How finely blocks tell time, by their age.

use std::ops::Range;

// Lengths of time in nanoseconds, as blocks and the catalog keep times.
pub const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1000 * MILLISECOND;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// How finely a block tells time. The catalog holds the numbers. All times are Unix nanoseconds.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Slices as they were sent, in blocks of ten minutes.
    Recent = 0,
    /// Minutes, in blocks of an hour.
    Minutes = 1,
    /// Hours, in blocks of a day.
    Hours = 2,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Recent, Self::Minutes, Self::Hours];

    /// The tier in which data from `time` belongs.
    pub fn at(time: i64, now: i64) -> Self {
        let reached = Self::ALL.into_iter().rfind(|tier| tier.begins(time) <= now);
        reached.unwrap_or(Self::Recent)
    }

    /// When data from `time` is due in this tier: once the whole of its block is old enough.
    pub fn begins(self, time: i64) -> i64 {
        self.window(time).end.saturating_add([2 * MINUTE, HOUR, 2 * DAY][self as usize])
    }

    /// The times that share a block with `time`.
    pub fn window(self, time: i64) -> Range<i64> {
        let length = [10 * MINUTE, HOUR, DAY][self as usize];
        let start = time.saturating_sub(time.rem_euclid(length));
        start..start.saturating_add(length)
    }

    pub const fn resolution(self) -> i64 {
        [10 * SECOND, MINUTE, HOUR][self as usize]
    }

    /// The number of the step of its resolution that holds `time`.
    pub fn bucket(self, time: i64) -> i64 {
        time.div_euclid(self.resolution())
    }
}
