//! How finely blocks tell time, by their age.

use std::ops::Range;

// Lengths of time in nanoseconds, as blocks and the catalog keep times.
pub const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1000 * MILLISECOND;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// How long samples can be found by their span and their trace.
pub const SPANS_KEPT_FOR: i64 = DAY + HOUR;

/// How finely a block tells time. A block only moves down this list. All times are Unix nanoseconds.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Slices as they were sent, in blocks of ten minutes.
    Recent,
    /// The same in blocks of an hour, whose outlines have minutes.
    Joined,
    /// Minutes, in blocks of an hour. Only blocks from the first release are here.
    Minutes,
    /// Hours, in blocks of a day.
    Hours,
    /// As `Recent`, but a second copy of the samples that have span IDs, which the others lack.
    Spans,
}

impl Tier {
    /// Those that data passes through.
    pub const AGES: [Self; 3] = [Self::Recent, Self::Joined, Self::Hours];
    /// In the order of their numbers in the catalog.
    const NUMBERED: [Self; 5] =
        [Self::Recent, Self::Minutes, Self::Hours, Self::Joined, Self::Spans];

    pub fn number(self) -> i64 {
        Self::NUMBERED.iter().take_while(|&&tier| tier != self).count() as i64
    }

    pub fn of_number(number: i64) -> Option<Self> {
        Self::NUMBERED.get(usize::try_from(number).ok()?).copied()
    }

    /// The tier in which its data from `time` belongs by now.
    pub fn aged(self, time: i64, now: i64) -> Self {
        let reached = Self::AGES.into_iter().rfind(|tier| tier.begins(time) <= now);
        reached.map_or(self, |reached| reached.max(self))
    }

    /// When data from `time` is due in this tier: once the whole of its block is old enough.
    pub fn begins(self, time: i64) -> i64 {
        self.window(time).end.saturating_add(match self {
            Self::Recent | Self::Spans => 2 * MINUTE,
            Self::Joined | Self::Minutes => HOUR,
            Self::Hours => 7 * DAY,
        })
    }

    /// The times that share a block with `time`.
    pub fn window(self, time: i64) -> Range<i64> {
        let length = match self {
            Self::Recent | Self::Spans => 10 * MINUTE,
            Self::Joined | Self::Minutes => HOUR,
            Self::Hours => DAY,
        };
        let start = time.saturating_sub(time.rem_euclid(length));
        start..start.saturating_add(length)
    }

    /// Whether its slices have the times that they were sent with.
    pub const fn is_as_sent(self) -> bool {
        matches!(self, Self::Recent | Self::Joined | Self::Spans)
    }

    /// The finest step in which its slices can be drawn.
    pub const fn resolution(self) -> i64 {
        if self.is_as_sent() { 10 * SECOND } else { self.bucket_length() }
    }

    /// The step of its outlines.
    pub const fn bucket_length(self) -> i64 {
        match self {
            Self::Recent | Self::Spans => 10 * SECOND,
            Self::Joined | Self::Minutes => MINUTE,
            Self::Hours => HOUR,
        }
    }

    /// The number of the step of its outlines that holds `time`.
    pub fn bucket(self, time: i64) -> i64 {
        time.div_euclid(self.bucket_length())
    }
}
