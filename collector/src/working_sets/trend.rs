//! Tells steady growth, from which a time can be foretold, from all other shapes of a line.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::query::{Timeline, Timelines};

const LEAST_POINTS: usize = 9;
const LEAST_SECONDS: f64 = 300.0;
/// A line is flat if it stays within this share of its level, or within `FLAT_BYTES`.
const FLAT_SHARE: f64 = 0.01;
const FLAT_BYTES: f64 = (2 << 20) as f64;
/// Of the variance, so much must be explained by a straight line.
const LEAST_R_SQUARED: f64 = 0.9;
/// Each third of a steady line grows within this factor of the whole's pace.
const MAX_PACE_RATIO: f64 = 2.0;
/// Nothing is foretold that is further off than so many times the time watched.
const HORIZON: f64 = 100.0;

/// A recorded step of a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Point {
    /// The middle of the step.
    pub(crate) time: Timestamp,
    pub(crate) bytes: f64,
}

/// `steady` is growth at one pace, `flat` is next to no change, and `uneven` is any other change.
/// `unknown` is a line of under five minutes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "MemoryShape")]
pub(super) enum Shape {
    Steady,
    Flat,
    Uneven,
    Unknown,
}

/// The straight line through some points, by least squares.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fit {
    pub(super) bytes_per_second: f64,
    /// Where it is at the time of the last point.
    end: Point,
    watched_seconds: f64,
    r_squared: f64,
}

pub(crate) fn points(found: &Timelines, line: &Timeline) -> Vec<Point> {
    let point = |(rate, step): (&Option<f64>, u32)| {
        Some(Point { time: found.from + found.step * step + found.step / 2, bytes: (*rate)? })
    };
    line.rates.iter().zip(0..).filter_map(point).collect()
}

/// A restarted container has the same labels, so a fall by half is all that shows its restart. The
/// step that holds the fall has a part of each life, and can spread the fall over two steps.
pub(crate) fn since_restart(points: &[Point]) -> &[Point] {
    let has_fallen = |&index: &usize| {
        let before = &points[index.saturating_sub(2)..index];
        before.iter().any(|earlier| points[index].bytes < earlier.bytes / 2.0)
    };
    &points[(0..points.len()).rfind(has_fallen).unwrap_or(0)..]
}

/// There is a fit only for a steady line. Growth may have begun lately, so it is enough that the
/// later half is steady, if that has passed all earlier levels. A tooth of a saw has not.
pub(super) fn judge(points: &[Point]) -> (Shape, Option<Fit>) {
    let (earlier, later) = points.split_at(points.len() / 2);
    let is_new_high = |last: &Point| earlier.iter().all(|point| point.bytes < last.bytes);
    match (judge_whole(points), judge_whole(later)) {
        ((Shape::Uneven, _), steady @ (Shape::Steady, _))
            if later.last().is_some_and(is_new_high) =>
        {
            steady
        }
        (whole, _) => whole,
    }
}

fn judge_whole(points: &[Point]) -> (Shape, Option<Fit>) {
    let whole = Fit::of(points).filter(|fit| fit.watched_seconds >= LEAST_SECONDS);
    let Some(whole) = whole.filter(|_| points.len() >= LEAST_POINTS) else {
        return (Shape::Unknown, None);
    };
    let levels = || points.iter().map(|point| point.bytes);
    let most = levels().fold(0.0, f64::max);
    if most - levels().fold(most, f64::min) <= FLAT_BYTES.max(FLAT_SHARE * most) {
        return (Shape::Flat, None);
    }
    // A jump, or a cache that has filled, can fit a straight line well. Its thirds do not.
    let keeps_pace = |third: usize| {
        let part = &points[third * points.len() / 3..(third + 1) * points.len() / 3];
        Fit::of(part).is_some_and(|fit| {
            let ratio = fit.bytes_per_second / whole.bytes_per_second;
            (1.0 / MAX_PACE_RATIO..=MAX_PACE_RATIO).contains(&ratio)
        })
    };
    let is_steady = whole.bytes_per_second > 0.0
        && whole.r_squared >= LEAST_R_SQUARED
        && (0..3).all(keeps_pace);
    if is_steady { (Shape::Steady, Some(whole)) } else { (Shape::Uneven, None) }
}

impl Fit {
    /// `None` for fewer than two points.
    fn of(points: &[Point]) -> Option<Self> {
        let [first, .., last] = points else { return None };
        let seconds = |point: &Point| point.time.duration_since(first.time).as_secs_f64();
        let mean =
            |of: &dyn Fn(&Point) -> f64| points.iter().map(of).sum::<f64>() / points.len() as f64;
        let mean_seconds = mean(&seconds);
        let mean_bytes = mean(&|point| point.bytes);
        let covariance =
            mean(&|point| (seconds(point) - mean_seconds) * (point.bytes - mean_bytes));
        let bytes_per_second = covariance / mean(&|point| (seconds(point) - mean_seconds).powi(2));
        let bytes = mean_bytes + bytes_per_second * (seconds(last) - mean_seconds);
        Some(Self {
            bytes_per_second,
            end: Point { time: last.time, bytes },
            watched_seconds: seconds(last),
            r_squared: bytes_per_second * covariance
                / mean(&|point| (point.bytes - mean_bytes).powi(2)),
        })
    }

    /// How long after `now` it reaches `limit_bytes`, unless that is too far off to say.
    pub(super) fn seconds_to(self, limit_bytes: u64, now: Timestamp) -> Option<f64> {
        let after_end = (limit_bytes as f64 - self.end.bytes) / self.bytes_per_second;
        let left = (after_end - now.duration_since(self.end.time).as_secs_f64()).max(0.0);
        (left <= HORIZON * self.watched_seconds).then_some(left.round())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: f64 = (1 << 20) as f64;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// So many points, 30 s apart, with levels in MiB.
    fn line(count: i32, level: impl Fn(f64) -> f64) -> Vec<Point> {
        let point =
            |step| Point { time: at(30 * i64::from(step)), bytes: MIB * level(f64::from(step)) };
        (0..count).map(point).collect()
    }

    /// 2 MiB a step leaves 42 steps from 158 MiB to 242 MiB, less the time since the last point.
    #[test]
    fn steady_growth_gives_the_time_left() {
        let (shape, fit) = judge(&line(30, |step| 100.0 + 2.0 * step));
        assert_eq!(shape, Shape::Steady);
        let left = |mebibytes: u64| fit.unwrap().seconds_to(mebibytes << 20, at(29 * 30 + 15));
        assert_eq!(
            [left(242), left(150), left(100_000)],
            [Some(42.0 * 30.0 - 15.0), Some(0.0), None]
        );
        let jittery = line(30, |step| 100.0 + 2.0 * step + 3.0 * (step % 2.0));
        assert_eq!(judge(&jittery).0, Shape::Steady);
        let (_, late) = judge(&line(30, |step| 100.0 + 4.0 * step.max(12.0)));
        assert_eq!(late.unwrap().seconds_to(256 << 20, at(29 * 30)), Some(10.0 * 30.0));
    }

    /// No time is foretold from a jump, a warm-up, a sawtooth, a fall or a few minutes.
    #[test]
    fn other_shapes_give_no_time() {
        for (name, points, expected) in [
            ("jump", line(30, |step| if step < 15.0 { 100.0 } else { 180.0 }), Shape::Uneven),
            ("warm-up", line(30, |step| 100.0 + 4.0 * step.min(22.0)), Shape::Uneven),
            ("last minutes", line(30, |step| 100.0 + 4.0 * step.max(24.0)), Shape::Uneven),
            ("two teeth", line(30, |step| 100.0 + 5.0 * (step % 15.0)), Shape::Uneven),
            ("sawtooth", line(30, |step| 100.0 + 5.0 * (step % 10.0)), Shape::Uneven),
            ("fall", line(30, |step| 200.0 - step), Shape::Uneven),
            ("flat", line(30, |step| 1000.0 + step / 10.0), Shape::Flat),
            ("constant", line(30, |_| 100.0), Shape::Flat),
            ("short", line(8, |step| 100.0 + 10.0 * step), Shape::Unknown),
            ("empty", Vec::new(), Shape::Unknown),
        ] {
            let (shape, fit) = judge(&points);
            assert_eq!((shape, fit.is_some()), (expected, false), "{name}");
        }
    }

    /// The life begins after the last fall, even one that is spread over two steps.
    #[test]
    fn restart_begins_a_new_life() {
        let life = |levels: &[f64]| {
            let all = line(levels.len() as i32, |step| levels[step as usize]);
            Vec::from_iter(since_restart(&all).iter().map(|point| point.bytes / MIB))
        };
        assert_eq!(life(&[90.0, 100.0, 60.0, 35.0, 40.0, 45.0]), [35.0, 40.0, 45.0]);
        assert_eq!(life(&[90.0, 100.0, 80.0]), [90.0, 100.0, 80.0]);
    }
}
