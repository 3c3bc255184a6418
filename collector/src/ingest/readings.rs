//! Works out the time that a pushed slice stands for, where its sender leaves that open.
//!
//! A query weighs a level by its slice's length, and divides by the time that any series covers. So
//! a series' slices must meet, and never overlap. A reading stands until the next is due:
//!
//! ```text
//! taken         1        2        3
//! stands for ---|--------+--------|--------|
//!             1          2            3
//! ```
//!
//! The second also fills the time since the first, for which no period was known.

use pilotlight_compact::{MILLISECOND, SECOND};
use pilotlight_profile::Slice;
use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::time::{nanos, timestamp};

use crate::store::{LastReading, LastReadings, SeriesId, SeriesReadings, address};

/// What a series' first reading stands for: the SDKs' usual time between pushes.
const USUAL_SPAN: i64 = 15 * SECOND;
/// After a longer gap, nothing is known of the time between two readings.
const MAX_GAP: i64 = 300 * SECOND;
/// How far past its own time a reading may stand before the next one has come.
const MAX_AHEAD: i64 = 60 * SECOND;

/// Of the stretches of time that a series' levels cover, so many are remembered.
const MAX_STRETCHES: usize = 256;

/// Which of a batch's slices are readings. The others keep their times.
#[derive(Clone, Copy, Debug)]
pub(super) enum Readings {
    /// An agent's blocks and imports state their times exactly.
    None,
    /// Plain stacks: levels that have no length.
    LevelsWithoutLength,
    /// Pyroscope's senders: all levels, and sums that have no length.
    LevelsAndAllWithoutLength,
}

impl Readings {
    fn has(self, slice: &Slice) -> bool {
        let is_level = slice.series.profile_type.is_level();
        let is_instant = slice.start == slice.end;
        match self {
            Self::None => false,
            Self::LevelsWithoutLength => is_level && is_instant,
            Self::LevelsAndAllWithoutLength => is_level || is_instant,
        }
    }

    /// The IDs of the series that have a reading among the slices.
    pub(super) fn series(self, slices: &[Slice]) -> Vec<SeriesId> {
        let readings = slices.iter().filter(|slice| self.has(slice));
        readings.map(|slice| address(&slice.series).series).collect()
    }

    /// Gives each reading its time, and brings `latest` up to date.
    pub(super) fn place(self, slices: &mut [Slice], latest: &mut LastReadings) {
        let mut readings: Vec<_> = slices.iter_mut().filter(|slice| self.has(slice)).collect();
        readings.sort_by_key(|slice| slice.end);
        for slice in readings {
            let id = address(&slice.series).series;
            let taken = nanos(slice.end);
            let is_near = |last: &LastReading| taken.abs_diff(last.taken) <= MAX_GAP as u64;
            let SeriesReadings { last: known, covered } = latest.entry(id).or_default();
            let last = known.filter(is_near);
            let is_newest = known.is_none_or(|known| taken >= known.taken);
            let reading = if !slice.series.profile_type.is_level() {
                sum(taken, last)
            } else if slice.start != slice.end {
                stated_level(nanos(slice.start), taken, last)
            } else if is_newest {
                level(taken, last)
            } else {
                late_level(taken, covered)
            };
            slice.start = timestamp(reading.start);
            slice.end = timestamp(reading.end);
            if is_newest {
                *known = Some(reading);
            }
            if slice.series.profile_type.is_level() {
                covered.add(&Coverage::of(reading.start, reading.end));
                covered.join();
                let oldest_kept = covered.intervals().nth_back(MAX_STRETCHES);
                if let Some(oldest_kept) = oldest_kept {
                    *covered = covered.within(&(oldest_kept.start..i64::MAX));
                }
            }
        }
    }
}

fn first(taken: i64) -> LastReading {
    LastReading { taken, gap: 0, start: taken.saturating_sub(USUAL_SPAN), end: taken }
}

/// Places a reading that is a difference. It covers the time since the one before.
fn sum(taken: i64, last: Option<LastReading>) -> LastReading {
    match last {
        Some(last) if last.taken == taken => last,
        Some(last) if last.taken < taken => {
            LastReading { taken, gap: taken - last.taken, start: last.taken, end: taken }
        }
        _ => first(taken),
    }
}

fn level(taken: i64, last: Option<LastReading>) -> LastReading {
    let Some(last) = last else { return first(taken) };
    match taken - last.taken {
        // Parts of one reading add up.
        0 => last,
        gap => {
            // One long gap is an outage, not a new period.
            let period = if last.gap == 0 { gap } else { gap.min(last.gap) };
            let end = (taken + period.min(MAX_AHEAD)).max(last.end + MILLISECOND);
            LastReading { taken, gap, start: last.end, end }
        }
    }
}

/// A level that is older than the series' newest fills the time between its neighbours. If another
/// already stands for its time, it is stored with next to no weight.
fn late_level(taken: i64, covered: &Coverage) -> LastReading {
    let before = covered.intervals().take_while(|stretch| stretch.start < taken).last();
    let after = covered.intervals().find(|stretch| stretch.start >= taken);
    let start = before.map(|stretch| stretch.end).filter(|&end| taken - end <= MAX_GAP);
    let end = after.map(|stretch| stretch.start).filter(|&start| start - taken <= MAX_GAP);
    match start.unwrap_or(taken - USUAL_SPAN) {
        start if start >= taken => LastReading { taken, gap: 0, start: taken, end: taken },
        start => LastReading { taken, gap: 0, start, end: end.unwrap_or(taken) },
    }
}

/// A level that states its own span reaches back over a gap. An overlap stays, as replicas that
/// share their labels add up by it.
fn stated_level(start: i64, end: i64, last: Option<LastReading>) -> LastReading {
    let start = last.map_or(start, |last| start.min(last.end));
    LastReading { taken: end, gap: last.map_or(0, |last| end - last.taken), start, end }
}

#[cfg(test)]
mod tests {
    use pilotlight_profile::{Completeness, ContainerCounters, Labels, ProfileType, Series};

    use super::*;

    /// The spans, in whole seconds, that one series' pushes are given.
    fn placed(name: &str, pushes: &[(i64, i64)]) -> Vec<(i64, i64)> {
        let mut latest = LastReadings::new();
        let place = |&(start, end): &(i64, i64)| {
            let mut slices = [Slice {
                series: Series { profile_type: ProfileType::named(name), labels: Labels::new() },
                start: timestamp(start * SECOND),
                end: timestamp(end * SECOND),
                period: 0,
                completeness: Completeness::default(),
                counters: ContainerCounters::new(),
                samples: Vec::new(),
            }];
            Readings::LevelsAndAllWithoutLength.place(&mut slices, &mut latest);
            (slices[0].start.as_second(), slices[0].end.as_second())
        };
        pushes.iter().map(place).collect()
    }

    fn instants(name: &str, times: &[i64]) -> Vec<(i64, i64)> {
        placed(name, &Vec::from_iter(times.iter().map(|&time| (time, time))))
    }

    /// Readings meet through a short outage, and begin anew after a long one.
    #[test]
    fn level_stands_until_the_next_within_the_bound() {
        assert_eq!(
            instants("goroutines", &[100, 110, 120, 300, 310, 1000]),
            [(85, 100), (100, 120), (120, 130), (130, 310), (310, 320), (985, 1000)]
        );
    }

    /// A late reading takes no time from the others, and two of one moment share theirs.
    #[test]
    fn late_and_simultaneous_levels_break_no_chain() {
        assert_eq!(
            instants("goroutines", &[100, 120, 110, 120, 140]),
            [(85, 100), (100, 140), (110, 110), (100, 140), (140, 160)]
        );
    }

    /// In whatever order they come, readings leave no gap and share no time.
    #[test]
    fn levels_meet_in_any_order() {
        for stride in [1, 7, 23, 59] {
            let times = Vec::from_iter((0..60).map(|n| 1000 + n * stride % 60 * 30));
            let mut spans = instants("goroutines", &times);
            spans.retain(|(start, end)| start < end);
            spans.sort_unstable();
            assert!(spans.windows(2).all(|pair| pair[0].1 == pair[1].0), "{stride}: {spans:?}");
        }
    }

    /// A level's own span is kept, with the gap before it.
    #[test]
    fn stated_level_reaches_back_over_a_gap() {
        let pushes = [(0, 10), (50, 60), (55, 65), (900, 910)];
        assert_eq!(placed("inuse_space", &pushes), [(0, 10), (10, 60), (55, 65), (900, 910)]);
    }

    /// A difference with no length covers the time since the one before, and no more.
    #[test]
    fn difference_covers_the_time_since_the_last() {
        assert_eq!(instants("alloc_space", &[100, 160, 220]), [(85, 100), (100, 160), (160, 220)]);
        assert_eq!(placed("alloc_space", &[(0, 10), (50, 60)]), [(0, 10), (50, 60)]);
    }
}
