//! Picks the changes that explain all others. One slow function also moves each of its callers up,
//! and everything else down. So the best explanation is taken, its stacks are set aside, and the
//! rest is tested again.

use super::forest::Forest;
use super::noise::{self, Test, Tests};
use super::{Change, Standard, path};

const MAX_CAUSES: usize = 12;
/// A pod's load has changed if it is this many times more, or less.
const LOAD_FACTOR: f64 = 1.2;
/// Calls that have this share, and all grow alike with the load, are the serving of requests.
const SERVING_SHARE: f64 = 0.6;

pub(super) struct Search<'a> {
    forest: &'a Forest<'a>,
    standard: &'a Standard,
    /// For each node, whether its stack is still to be explained.
    kept: Vec<bool>,
    /// The same, with only the effects of traffic set aside.
    at_equal_load: Vec<bool>,
    /// How many tests share the chance of a false alarm.
    tried: f64,
    pub(super) noise_points: f64,
    pub(super) notes: Vec<String>,
}

impl<'a> Search<'a> {
    pub(super) fn new(forest: &'a Forest<'a>, standard: &'a Standard) -> Self {
        let kept = vec![true; forest.nodes.len()];
        let (at_equal_load, notes) = (kept.clone(), Vec::new());
        Self { forest, standard, kept, at_equal_load, tried: 1.0, noise_points: 0.0, notes }
    }

    pub(super) fn causes(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        for round in 0..MAX_CAUSES {
            let Some(tests) = noise::test(self.forest, &self.kept, self.standard) else { break };
            if round == 0 {
                self.tried = tests.all.len().max(1) as f64;
                self.noise_points = 100.0 * tests.all.iter().map(|it| it.noise).fold(0.0, f64::max);
            }
            let Some(cause) = self.best(&tests) else { break };
            let inside = self.forest.stacks_of(cause.part);
            let name = &self.forest.functions[cause.part.function].name;
            let (is_steady, is_serving) =
                (self.is_steady(&cause, &tests), self.is_serving(&cause, &tests));
            if is_steady || is_serving {
                let what = if is_steady { "kept its cost" } else { "moved as a whole" };
                self.notes
                    .push(format!("taken as a change in traffic: {name} {what} as the load moved"));
                set_aside(&mut self.at_equal_load, &inside, is_steady);
            } else {
                let change = self.change(&cause, &tests, &self.kept);
                if change.points * cause.growth().signum() >= self.standard.least_points {
                    changes.push(change);
                }
            }
            set_aside(&mut self.kept, &inside, is_steady || !is_serving);
        }
        changes
    }

    /// Of the functions whose shares grew by more than the limit, cause or not, the best attested.
    pub(super) fn growth_over(&self, limit_points: f64) -> Option<Change> {
        let tests = noise::test(self.forest, &self.at_equal_load, self.standard)?;
        // A share that grows by exactly the limit must not pass it by a rounding error.
        let over = tests.all.iter().filter(|test| 100.0 * test.growth() > limit_points + 1e-9);
        let best = over.min_by(|a, b| a.chance.total_cmp(&b.chance))?;
        Some(self.change(best, &Tests { all: Vec::new(), kept: [1.0; 2] }, &self.at_equal_load))
    }

    fn best(&self, tests: &Tests) -> Option<Test> {
        let stands_out = |test: &&Test| {
            test.chance * self.tried <= self.standard.false_alarms
                && 100.0 * test.growth().abs() * tests.kept[1] >= self.standard.least_points
        };
        let found: Vec<_> = tests.all.iter().filter(stands_out).collect();
        let most = found.iter().map(|test| test.explained).fold(0.0, f64::max);
        let as_good =
            found.into_iter().filter(|test| test.explained >= most - (0.05 * most).max(6.0));
        // Where the data cannot choose, growth goes before what it displaced, and a function's own
        // code before its wrappers.
        let rank = |test: &&Test| {
            let depth = self.forest.functions[test.part.function].depth;
            let explained = (test.explained * 1e3) as u64;
            (!self.is_steady(test, tests), test.growth() > 0.0, test.part.is_own, explained, depth)
        };
        as_good.max_by_key(rank).copied()
    }

    /// The logarithm of the factor by which a pod's load has changed, if it has.
    fn load_change(&self, tests: &Tests) -> Option<f64> {
        let [base, new] = self.forest.sides.each_ref().map(|side| side.pace);
        let change = (new? * tests.kept[1] / (base? * tests.kept[0])).ln();
        (self.standard.traffic_varies && change.abs() >= LOAD_FACTOR.ln()).then_some(change)
    }

    /// Whether it costs what it did, as a timer's work does, while the load around it has changed.
    fn is_steady(&self, test: &Test, tests: &Tests) -> bool {
        let own_change = |load: f64| load + (test.shares[1] / test.shares[0]).ln();
        self.load_change(tests).is_some_and(|load| own_change(load).abs() < load.abs() / 3.0)
    }

    fn is_serving(&self, test: &Test, tests: &Tests) -> bool {
        !test.part.is_own
            && test.shares[0].max(test.shares[1]) * tests.kept[1] >= SERVING_SHARE
            && self.load_change(tests).is_some_and(|load| load * test.growth() > 0.0)
    }

    fn change(&self, test: &Test, tests: &Tests, kept: &[bool]) -> Change {
        let [base_percent, new_percent] =
            [0, 1].map(|side| 100.0 * test.shares[side] * tests.kept[side]);
        let path = path::entry(self.forest, test.part, test.growth().signum(), kept);
        Change {
            function: path.last().cloned().unwrap_or_default(),
            part: if test.part.is_own { "self" } else { "total" }.into(),
            base_percent,
            new_percent,
            points: new_percent - base_percent,
            confidence: 1.0 - (test.chance * self.tried).min(1.0),
            path,
            ..Change::default()
        }
    }
}

/// Stops keeping the stacks that are inside, or those that are not.
fn set_aside(kept: &mut [bool], inside: &[bool], which: bool) {
    kept.iter_mut().zip(inside).for_each(|(kept, &inside)| *kept &= inside != which);
}
