//! Picks the changes that explain all others. One slow function also moves each of its callers up,
//! and everything else down. So the best explanation is taken, its stacks are set aside, and the
//! rest is tested again.

use super::cost::Scale;
use super::forest::Forest;
use super::noise::{self, Test};
use super::{Change, Standard, path};

const MAX_CAUSES: usize = 12;
/// The rest has moved as one if later causes explain less than this part of what the first does.
const ALIKE: f64 = 0.1;
/// Less than this share may keep its cost by chance, when the load has fallen as it got slower.
const LEAST_STEADY_SHARE: f64 = 1.0 / 3.0;

/// The best test of one round of the search.
#[derive(Debug)]
struct Cause {
    test: Test,
    /// For each node, whether its stack was still to be explained in that round.
    kept: Vec<bool>,
    may_be_traffic: bool,
}

/// The search for the causes of one comparison, with what it has found.
pub(super) struct Search<'a> {
    pub(super) forest: &'a Forest,
    pub(super) standard: &'a Standard,
    scales: Vec<Scale>,
    /// The tests of all the stacks. They share the chance of a false alarm.
    pub(super) tests: Vec<Test>,
    causes: Vec<Cause>,
    /// The scale by which some of the work has kept its cost, so that the sides' sizes compare.
    scale: Option<Scale>,
}

impl<'a> Search<'a> {
    pub(super) fn new(forest: &'a Forest, standard: &'a Standard, scales: Vec<Scale>) -> Self {
        let tests = noise::test(forest, &vec![true; forest.nodes.len()], standard);
        let mut search = Self { forest, standard, scales, tests, causes: Vec::new(), scale: None };
        search.causes = search.find(None);
        search.weigh_costs();
        search
    }

    /// Finds one cause after another. With a scale, only what that bears out can be one.
    fn find(&self, scale: Option<Scale>) -> Vec<Cause> {
        let mut causes = Vec::new();
        let mut pending = vec![vec![true; self.forest.nodes.len()]];
        while let Some(kept) = pending.pop().filter(|_| causes.len() < MAX_CAUSES) {
            let mut tests = if causes.is_empty() {
                self.tests.clone()
            } else {
                noise::test(self.forest, &kept, self.standard)
            };
            tests.retain(|test| scale.is_none_or(|scale| scale.bears_out(test)));
            let Some(test) = self.best(&tests) else { continue };
            let inside = self.forest.stacks_of(test.part);
            pending.push(only(&kept, &inside, false));
            let is_serving = self.load().is_some_and(|load| load.is_serving(&test));
            if is_serving && !test.part.is_own {
                // More requests must not hide what got slower in each of them.
                pending.push(only(&kept, &inside, true));
            }
            let is_steady = self.load().is_some_and(|load| load.is_steady(&test));
            causes.push(Cause { test, kept, may_be_traffic: is_serving || is_steady });
        }
        causes
    }

    /// How a pod's load has changed, if traffic may have done that.
    fn load(&self) -> Option<Scale> {
        self.scales.first().copied().filter(|_| self.standard.traffic_varies)
    }

    fn best(&self, tests: &[Test]) -> Option<Test> {
        let stands_out = |test: &&Test| {
            self.corrected_p_value(test) <= self.standard.false_alarms
                && test.points_among_kept().abs() >= self.standard.least_points
        };
        let found: Vec<_> = tests.iter().filter(stands_out).collect();
        let most = found.iter().map(|test| test.explained).fold(0.0, f64::max);
        // Where the data cannot choose, growth goes before what it displaced, and a function's own
        // code before its wrappers.
        let rank = |test: &&Test| {
            let depth = self.forest.functions[test.part.function].depth;
            (test.growth() > 0.0, test.part.is_own, (test.explained * 1e3) as u64, depth)
        };
        found.into_iter().filter(|test| is_as_good(test, most)).max_by_key(rank).copied()
    }

    /// A cause whose cost has not moved with its share is none: the rest has moved. So the search is
    /// made again among what really costs more or less.
    fn weigh_costs(&mut self) {
        let compares = |scale: &Scale| {
            self.steady_share(*scale) >= LEAST_STEADY_SHARE
                || self.reported().any(|cause| scale.is_steady(&cause.test))
                || self.causes.iter().any(|cause| scale.rest_is_steady(&cause.test))
        };
        let Some(scale) = self.scales.iter().copied().find(compares) else { return };
        if self.reported().any(|cause| !scale.bears_out(&cause.test)) {
            let mut by_cost = self.find(Some(scale));
            if self.standard.traffic_varies && !self.is_better(&by_cost, scale) {
                return;
            }
            for cause in &mut by_cost {
                let is_known = self.causes.iter().any(|known| known.test.part == cause.test.part);
                cause.may_be_traffic |=
                    self.standard.traffic_varies && !is_known && cause.test.growth() > 0.0;
            }
            self.causes = by_cost;
        }
        self.scale = Some(scale);
    }

    /// The share of the new side in functions whose own code costs what it did.
    fn steady_share(&self, scale: Scale) -> f64 {
        let steady = self.tests.iter().filter(|test| test.part.is_own && scale.is_steady(test));
        steady.map(|test| test.shares[1]).sum()
    }

    /// A function that got slower also keeps its cost if the pods get less done, as on a busy node.
    /// Then all the rest falls alike. So its growth is dropped only if speed-ups fit better.
    fn is_better(&self, by_cost: &[Cause], scale: Scale) -> bool {
        let (Some((first, later)), Some(instead)) = (self.causes.split_first(), by_cost.first())
        else {
            return false;
        };
        let drops_growth =
            self.reported().any(|cause| cause.test.growth() > 0.0 && !scale.bears_out(&cause.test));
        let explained_later: f64 = later.iter().map(|cause| cause.test.explained).sum();
        let is_uneven = explained_later >= ALIKE * first.test.explained
            && self.steady_share(scale) >= LEAST_STEADY_SHARE;
        let fits = is_uneven || is_as_good(&instead.test, first.test.explained);
        !drops_growth || (instead.test.growth() < 0.0 && fits)
    }

    /// The causes whose share of the whole side has moved too.
    fn reported(&self) -> impl Iterator<Item = &Cause> {
        let has_moved = |cause: &&Cause| {
            cause.test.points() * cause.test.growth().signum() >= self.standard.least_points
        };
        self.causes.iter().filter(has_moved)
    }

    /// The changes to report: growth first, and of each kind the largest first.
    pub(super) fn changes(&self) -> Vec<Change> {
        let mut causes = Vec::from_iter(self.reported());
        causes.sort_by(|a, b| b.test.points().abs().total_cmp(&a.test.points().abs()));
        causes.sort_by_key(|cause| cause.test.growth() < 0.0);
        let change = |cause: &Cause| Change {
            may_be_traffic: cause.may_be_traffic,
            ..self.change(&cause.test, &cause.kept)
        };
        causes.into_iter().map(change).collect()
    }

    /// The causes that cost less than they did, where the sides' sizes compare.
    fn speed_ups(&self) -> impl Iterator<Item = &Cause> {
        self.causes.iter().filter(|Cause { test, .. }| {
            test.growth() < 0.0 && self.scale.is_some_and(|scale| scale.bears_out(test))
        })
    }

    /// Of the functions whose shares grew by more than the limit, cause or not, the best attested.
    /// What a share gains from another function's speed-up does not count.
    pub(super) fn growth_over(&self, limit_points: f64) -> Option<Change> {
        let mut kept = vec![true; self.forest.nodes.len()];
        for cause in self.speed_ups() {
            let inside = only(&cause.kept, &self.forest.stacks_of(cause.test.part), true);
            kept = only(&kept, &inside, false);
        }
        // A function may have got slower within calls that got cheaper as a whole.
        let among_causes = self.reported().map(|cause| (cause.test, &cause.kept));
        let tests = noise::test(self.forest, &kept, self.standard);
        let tests = tests.into_iter().map(|test| (test, &kept)).chain(among_causes);
        let is_over = |test: &Test| {
            // A share that grows by exactly the limit must not pass it by a rounding error.
            test.points_among_kept().min(test.points()) > limit_points + 1e-9
                && !self.scale.is_some_and(|scale| scale.is_steady(test))
        };
        let over = tests.filter(|(test, _)| is_over(test));
        let (test, kept) = over.min_by(|a, b| a.0.p_value.total_cmp(&b.0.p_value))?;
        Some(self.change(&test, kept))
    }

    /// The chance that noise alone moves any function as far, by Bonferroni's correction.
    fn corrected_p_value(&self, test: &Test) -> f64 {
        (test.p_value * self.tests.len().max(1) as f64).min(1.0)
    }

    /// Its figures are of all the function's stacks, as a flame graph's are, unless those set aside
    /// hide the change.
    pub(super) fn change(&self, test: &Test, kept: &[bool]) -> Change {
        let sign = test.growth().signum();
        let whole = self.tests.iter().find(|whole| whole.part == test.part);
        let whole = whole.filter(|whole| whole.points() * sign >= self.standard.least_points);
        let [base_percent, new_percent] =
            whole.unwrap_or(test).of_side().map(|share| 100.0 * share);
        let path = path::entry(self.forest, test.part, sign, kept);
        Change {
            function: path.last().cloned().unwrap_or_default(),
            part: if test.part.is_own { "self" } else { "total" }.into(),
            base_percent,
            new_percent,
            points: new_percent - base_percent,
            confidence: 1.0 - self.corrected_p_value(test),
            path,
            may_be_traffic: self
                .load()
                .is_some_and(|load| load.is_steady(test) || load.is_serving(test)),
            ..Change::default()
        }
    }
}

/// Whether the data cannot choose between the test and one that explains this much.
fn is_as_good(test: &Test, explained: f64) -> bool {
    test.explained >= explained - (0.05 * explained).max(6.0)
}

/// The kept stacks that are inside, or those that are not.
fn only(kept: &[bool], inside: &[bool], which: bool) -> Vec<bool> {
    kept.iter().zip(inside).map(|(&kept, &inside)| kept && inside == which).collect()
}
