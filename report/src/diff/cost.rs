//! What the sides' sizes add to their shares. A share also rises when the rest gets cheaper, and
//! only costs can tell that from a slowdown.

use super::noise::Test;
use super::{Side, Standard};

/// A cost has changed if it is this many times more, or less.
const CHANGE_FACTOR: f64 = 1.2;
/// Calls that have this share on both sides may be the serving of all requests.
const SERVING_SHARE: f64 = 0.5;

/// The logarithm of the factor by which the new side costs more than the base.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scale(f64);

impl Scale {
    /// For each second of a pod, if the sides have times. Files may also be of a fixed amount of
    /// work, so they have a scale for each run too.
    pub(super) fn candidates(sides: [&Side; 2], standard: &Standard) -> Vec<Self> {
        let by = |divisor: fn(&Side) -> Option<f64>| {
            let [base, new] = sides.map(|side| Some(side.total() / divisor(side)?));
            Some(Self((new? / base?).ln()))
        };
        let each_run = by(|side| Some(side.evidence().pods.into()));
        let each_run = each_run.filter(|_| !standard.traffic_varies);
        by(Side::pod_seconds).into_iter().chain(each_run).collect()
    }

    /// The same logarithm for what has these shares of the two sides.
    fn change(self, [base, new]: [f64; 2]) -> f64 {
        self.0 + (new / base).ln()
    }

    /// Whether `shares` cost about what they did, while the stacks of the test as a whole did not.
    fn kept_cost(self, shares: [f64; 2], test: &Test) -> bool {
        let tolerance = CHANGE_FACTOR.ln().min(self.change(test.kept).abs() / 2.0);
        self.change(shares).abs() < tolerance
    }

    /// Whether its share moved only because the cost of the rest did.
    pub(super) fn is_steady(self, test: &Test) -> bool {
        self.kept_cost(test.of_side(), test)
    }

    /// Whether the stacks beside it cost what they did.
    pub(super) fn rest_is_steady(self, test: &Test) -> bool {
        self.kept_cost([0, 1].map(|side| test.kept[side] - test.of_side()[side]), test)
    }

    /// Whether its cost went the way that its share did.
    pub(super) fn bears_out(self, test: &Test) -> bool {
        !self.is_steady(test) && self.change(test.of_side()) * test.growth() > 0.0
    }

    /// Whether it is most of the work and moved with the load, as the serving of requests does.
    pub(super) fn is_serving(self, test: &Test) -> bool {
        let load = self.change(test.kept);
        test.of_side().iter().all(|&share| share >= SERVING_SHARE)
            && load * test.growth() > 0.0
            && (load.abs() >= CHANGE_FACTOR.ln() || self.rest_is_steady(test))
    }
}
