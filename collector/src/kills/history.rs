//! Chooses the continuous readings with which the state at a kill is compared.

use std::time::Duration;

use jiff::Timestamp;

use crate::working_sets::{MAX_SILENCE, Point, since_restart};

/// How far to look back, in turn, until there is growth to explain.
pub(super) const WINDOWS: [Duration; 3] =
    [Duration::from_mins(15), Duration::from_hours(2), Duration::from_hours(24)];
/// Growth by less than this share of the last working set does not explain a kill.
const LEAST_GROWTH: f64 = 0.1;
/// Levels that are within this share of the last working set are taken for equal.
const SAME_LEVEL: f64 = 0.01;

/// The steps that lie wholly between the container's last start and `killed`. An earlier kill is the
/// surest sign of a start.
pub(super) fn life(
    points: &[Point],
    step: Duration,
    earlier_kill: Option<Timestamp>,
    killed: Timestamp,
) -> Vec<Point> {
    let is_inside = |point: &&Point| {
        point.time + step / 2 <= killed
            && earlier_kill.is_none_or(|start| start <= point.time - step / 2)
    };
    let inside = Vec::from_iter(points.iter().filter(is_inside).copied());
    // Readings that ended long before the kill are of a container that had this name earlier.
    match inside.last() {
        Some(last) if last.time + 2 * step + MAX_SILENCE >= killed => since_restart(&inside).into(),
        _ => Vec::new(),
    }
}

/// The last time at which memory was at its lowest, if it has grown enough from there.
pub(super) fn onset(life: &[Point], last_bytes: f64) -> Option<Point> {
    let lowest = life.iter().map(|point| point.bytes).reduce(f64::min)?;
    let onset = life.iter().rfind(|point| point.bytes <= lowest + SAME_LEVEL * last_bytes)?;
    (last_bytes - onset.bytes >= LEAST_GROWTH * last_bytes).then_some(*onset)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_secs(30);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn line(levels: &[f64]) -> Vec<Point> {
        levels
            .iter()
            .zip(0..)
            .map(|(&bytes, step)| Point { time: at(30 * step + 15), bytes })
            .collect()
    }

    /// A flat start is passed over, and a container that was full all along has no onset.
    #[test]
    fn onset_is_where_growth_began() {
        let spike = line(&[40.0, 40.0, 40.5, 70.0, 90.0]);
        assert_eq!(onset(&spike, 100.0), Some(spike[2]));
        assert_eq!(onset(&line(&[95.0, 96.0, 97.0]), 100.0), None);
        assert_eq!(onset(&[], 100.0), None);
    }

    /// Nothing counts from before an earlier kill, from after this one, or from long ago.
    #[test]
    fn other_lives_are_left_out() {
        let all = line(&[50.0, 90.0, 60.0, 70.0, 80.0, 5.0]);
        assert_eq!(life(&all, STEP, None, at(160)), all[..5]);
        assert_eq!(life(&all, STEP, Some(at(50)), at(160)), all[2..5]);
        assert_eq!(life(&all, STEP, Some(at(155)), at(160)), []);
        assert_eq!(life(&all[..5], STEP, None, at(600)), []);
    }
}
