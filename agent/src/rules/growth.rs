//! Tells memory that grows steadily from memory that rises and falls, or has taken one step.

use std::time::Duration;

use tokio::time::Instant;

/// The time that is judged is cut into so many parts.
const PARTS: usize = 4;
/// Each part's lowest level must be above that of the part before by this much of it,
const LEAST_SHARE: f64 = 0.005;
/// and by this many bytes.
const LEAST_BYTES: u64 = 1 << 20;

/// The lowest level in each of the last parts. A collector's garbage comes and goes above those.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Growth {
    /// The oldest first.
    floors: [Option<u64>; PARTS],
    /// When the current part began, and its lowest level so far.
    current: Option<(Instant, u64)>,
}

impl Growth {
    /// Takes a reading. If memory has grown throughout `length`, gives by how many bytes a minute.
    pub(super) fn advance(&mut self, now: Instant, bytes: u64, length: Duration) -> Option<f64> {
        let part = length / PARTS as u32;
        let (began, floor) = self.current.get_or_insert((now, bytes));
        if now - *began >= part {
            self.floors.rotate_left(1);
            self.floors[PARTS - 1] = Some(*floor);
            (*began, *floor) = (now, bytes);
        }
        *floor = bytes.min(*floor);
        let floors: Vec<u64> = self.floors.into_iter().collect::<Option<_>>()?;
        let rises = |&[before, after]: &[u64; 2]| {
            after >= before + LEAST_BYTES.max((before as f64 * LEAST_SHARE) as u64)
        };
        let is_growing = floors.array_windows().all(rises) && *floor >= floors[PARTS - 1];
        let minutes = (length - part).as_secs_f64() / 60.0;
        is_growing.then(|| (floors[PARTS - 1] - floors[0]) as f64 / minutes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In MiB a minute, the growth that is first found in ten minutes of levels, given by the second.
    fn found(mebibytes: impl Fn(u64) -> u64) -> Option<f64> {
        let (start, mut growth) = (Instant::now(), Growth::default());
        let rate = (0..600).step_by(5).find_map(|second| {
            let now = start + Duration::from_secs(second);
            growth.advance(now, mebibytes(second) << 20, Duration::from_secs(240))
        });
        rate.map(|bytes| bytes / f64::from(1 << 20))
    }

    #[test]
    fn only_a_floor_that_keeps_rising_is_growth() {
        assert_eq!(found(|second| 100 + second / 10), Some(6.0));
        assert_eq!(found(|second| 100 + second / 10 + second % 30), Some(6.0));
        assert_eq!(found(|second| 100 + second % 30), None);
        assert_eq!(found(|second| if second < 100 { 100 } else { 900 }), None);
        assert_eq!(found(|second| 100 + second.min(90)), None);
    }
}
