//! Holds each function's change against the noise that pods and intervals show.
//!
//! Shares are compared as angles, `2 asin √share`, where sampling alone has a variance of
//! `1 / samples` whatever the share.

use std::collections::BTreeMap;
use std::f64::consts::SQRT_2;

use super::Standard;
use super::forest::{Forest, Margins, Part, Weights};

/// What the noise of all functions together is worth in the estimate for one: a degree of freedom
/// for each test, within these bounds.
const POOLED_FREEDOM: [f64; 2] = [30.0, 100.0];
/// One comparison in twenty is further up than this many standard errors.
const ONE_IN_TWENTY: f64 = 1.645;
/// A share that moves this far is not put down to bursts or to differences between pods. Whole calls
/// come and go with a program's phases, so they must move further than a function's own code.
const LARGE_CHANGE_OF_CALLS: f64 = 0.15;
const LARGE_CHANGE_OF_OWN_CODE: f64 = 0.1;

/// The significance test of one [`Part`], among the stacks that no earlier cause has set aside.
#[derive(Clone, Copy, Debug)]
pub(super) struct Test {
    pub(super) part: Part,
    /// Of the kept stacks, in the base and in the new side.
    pub(super) shares: [f64; 2],
    /// The share of each side that the kept stacks have.
    pub(super) kept: [f64; 2],
    /// The chance that noise moves this one so far.
    pub(super) p_value: f64,
    /// How much of the difference between the sides it explains: the G statistic.
    pub(super) explained: f64,
    /// How far noise moves its share in one comparison of twenty.
    pub(super) noise: f64,
}

impl Test {
    pub(super) fn growth(&self) -> f64 {
        self.shares[1] - self.shares[0]
    }

    /// Its shares of the whole sides.
    pub(super) fn of_side(&self) -> [f64; 2] {
        [0, 1].map(|side| self.shares[side] * self.kept[side])
    }

    /// How far its share of the whole side has grown.
    pub(super) fn points(&self) -> f64 {
        let [base, new] = self.of_side();
        100.0 * (new - base)
    }

    /// The same, without what the stacks that were set aside did to it.
    pub(super) fn points_among_kept(&self) -> f64 {
        100.0 * self.growth() * self.kept[1]
    }
}

fn angle(share: f64) -> f64 {
    2.0 * share.clamp(0.0, 1.0).sqrt().asin()
}

/// How the groups of one kind, pods or intervals, differ within each side.
struct Spread {
    /// For each test, the squared deviations of the groups, weighted by their samples.
    squares: Vec<f64>,
    /// The degrees of freedom of `squares`.
    freedom: f64,
    /// What a unit of variance between groups adds to `squares`.
    scale: f64,
    /// What it adds to the variance of the difference between the sides.
    reach: f64,
}

/// For each group of a side, its samples and those of each test.
type Groups = Vec<(f64, Vec<f64>)>;

impl Spread {
    /// Where the sides' groups are `paired`, what a pair has in common is no noise.
    fn new(sides: &[Groups; 2], tested: &[(usize, [f64; 2])], paired: bool) -> Self {
        let mut spread =
            Self { squares: vec![0.0; tested.len()], freedom: 0.0, scale: 0.0, reach: 0.0 };
        let level = |group: usize, test: usize| {
            let ([base, new], shares) = (sides.each_ref().map(|side| &side[group]), tested[test].1);
            let usual = base.0 * shares[0] + new.0 * shares[1];
            (base.1[test] + new.1[test]) / usual.max(f64::MIN_POSITIVE)
        };
        for (number, side) in sides.iter().enumerate() {
            let used = || side.iter().enumerate().filter(|(_, group)| group.0 > 0.0);
            for (group, (size, amounts)) in used() {
                for (test, square) in spread.squares.iter_mut().enumerate() {
                    let level = if paired { level(group, test) } else { 1.0 };
                    let off = angle(amounts[test] / size) - angle(tested[test].1[number] * level);
                    *square += size * off * off;
                }
            }
            let all: f64 = side.iter().map(|group| group.0).sum();
            let concentration: f64 = side.iter().map(|group| (group.0 / all).powi(2)).sum();
            // The levels take up half of the freedom.
            let free = if paired { 0.5 } else { 1.0 };
            spread.freedom += free * (used().count() as f64 - 1.0);
            spread.scale += free * all * (1.0 - concentration);
            spread.reach += concentration;
        }
        spread
    }

    /// The variance between groups beyond that of sampling, which chance can make negative.
    fn excess(&self, test: usize) -> f64 {
        if self.freedom > 0.0 { (self.squares[test] - self.freedom) / self.scale } else { 0.0 }
    }
}

/// Tests every part that is large enough to have moved by the standard's least change.
pub(super) fn test(forest: &Forest, kept: &[bool], standard: &Standard) -> Vec<Test> {
    let [(base, base_size), (new, new_size)] =
        forest.sides.each_ref().map(|side| forest.amounts(&side.all, kept));
    let sizes = [base_size, new_size];
    if sizes.iter().any(|&size| size < 1.0) {
        return Vec::new();
    }
    let whole = forest.sides.each_ref().map(|side| side.samples);
    let is_tested = |&index: &usize| {
        let part = Part::at(index);
        let is_repeat = !part.is_own
            && [&base, &new].iter().all(|side| (side[index] - side[index + 1]).abs() < 1e-6);
        let share = (base[index] / whole[0]).max(new[index] / whole[1]);
        share * 100.0 >= standard.least_points
            && !is_repeat
            && !forest.functions[part.function].is_passed_over
    };
    let shares = |index: usize| (index, [base[index] / sizes[0], new[index] / sizes[1]]);
    let tested: Vec<_> = (0..base.len()).filter(is_tested).map(shares).collect();
    let grouped = |groups: fn(&Margins) -> &[Weights]| -> [Groups; 2] {
        let group = |weights| {
            let (amounts, size) = forest.amounts(weights, kept);
            (size, tested.iter().map(|&(index, _)| amounts[index]).collect())
        };
        forest.sides.each_ref().map(|side| groups(side).iter().map(group).collect())
    };
    let by_pod = grouped(|side| &side.pods);
    let pods = Spread::new(&by_pod, &tested, false);
    let intervals = Spread::new(&grouped(|side| &side.intervals), &tested, forest.is_side_by_side);

    // Runs differ by about the same part of each share, and that is this much of an angle.
    let mean = |[base, new]: [f64; 2]| (base * sizes[0] + new * sizes[1]) / (sizes[0] + sizes[1]);
    let binomial_variance = |shares| (mean(shares) * (1.0 - mean(shares))).max(0.0);
    // Whole calls and functions' own code do not differ alike, so each has a pool. Much smaller
    // functions are left out of it: their estimates are rough, and one deep stack gives many.
    let pool_of = |&(index, shares): &(usize, [f64; 2])| {
        (Part::at(index).is_own, binomial_variance(shares).max(1e-9).log2().floor() as i32)
    };
    let usual_in = |(is_own, size): (bool, i32)| {
        if pods.freedom == 0.0 {
            return standard.assumed_noise.powi(2);
        }
        let pools = tested.iter().map(pool_of).enumerate();
        let peers = pools.filter(|(_, pool)| pool.0 == is_own && pool.1 >= size - 1);
        let relative =
            |test: usize| pods.excess(test) / binomial_variance(tested[test].1).max(1e-9);
        typical(peers.map(|(test, _)| relative(test)).collect())
    };
    let mut usual = BTreeMap::new();
    let pooled_freedom = (tested.len() as f64).clamp(POOLED_FREEDOM[0], POOLED_FREEDOM[1]);

    let all = tested.iter().enumerate().map(|(test, &(index, shares))| {
        let usual =
            *usual.entry(pool_of(&(index, shares))).or_insert_with_key(|&pool| usual_in(pool));
        let between_pods = pods.excess(test).max(usual * binomial_variance(shares)) * pods.reach;
        let between = between_pods.max(intervals.excess(test) * intervals.reach);
        let large =
            if Part::at(index).is_own { LARGE_CHANGE_OF_OWN_CODE } else { LARGE_CHANGE_OF_CALLS };
        let is_large = (shares[1] - shares[0]).abs() * sizes[1] / whole[1] >= large;
        // A slowdown multiplies its function's bursts too, so it could hide in its own noise.
        let between = if is_large && is_unmatched(&by_pod, test, shares, large / 2.0) {
            0.0
        } else {
            between
        };
        let variance = 1.0 / sizes[0] + 1.0 / sizes[1] + between;
        // Only what is between groups is an estimate.
        let freedom = (pooled_freedom + pods.freedom) * (variance / between.max(1e-12)).powi(2);
        let errors = (angle(shares[1]) - angle(shares[0])).abs() / variance.sqrt();
        let divergence = |side: usize| sizes[side] * divergence(shares[side], mean(shares));
        Test {
            part: Part::at(index),
            shares,
            kept: [sizes[0] / whole[0], sizes[1] / whole[1]],
            p_value: p_value(errors, freedom),
            explained: 2.0 * (divergence(0) + divergence(1)),
            noise: ONE_IN_TWENTY * (variance * binomial_variance(shares)).sqrt(),
        }
    });
    all.collect()
}

/// Whether the side with the lower share has several pods, and none is within `margin` of the other's highest.
fn is_unmatched(pods: &[Groups; 2], test: usize, shares: [f64; 2], margin: f64) -> bool {
    let shares_of = |side: usize| {
        let used = pods[side].iter().filter(|(size, _)| *size > 0.0);
        used.map(|(size, amounts)| amounts[test] / size)
    };
    let low = usize::from(shares[0] > shares[1]);
    let highest = |side| shares_of(side).fold(0.0, f64::max);
    shares_of(low).count() > 1 && highest(1 - low) >= highest(low) + margin
}

/// The mean that the estimates would have without a few wild ones. With the four degrees of freedom
/// of three pods a side, three in five estimates of a variance fall below it.
fn typical(mut variances: Vec<f64>) -> f64 {
    variances.sort_by(f64::total_cmp);
    variances.get(variances.len() * 3 / 5).map_or(0.0, |variance| variance.max(0.0))
}

/// The Kullback–Leibler divergence of one share from another.
fn divergence(share: f64, from: f64) -> f64 {
    let term = |p: f64, q: f64| if p > 0.0 && q > 0.0 { p * (p / q).ln() } else { 0.0 };
    term(share, from) + term(1.0 - share, 1.0 - from)
}

/// Both tails of Student's t, by Wallace's approximation.
fn p_value(t: f64, freedom: f64) -> f64 {
    let normal = (freedom * (t * t / freedom).ln_1p()).sqrt();
    libm::erfc(normal * (8.0 * freedom + 1.0) / (8.0 * freedom + 3.0) / SQRT_2)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The approximation gives the chances in a table of Student's t to within a tenth.
    #[test]
    fn chances_agree_with_tables() {
        for (t, freedom, expected) in
            [(2.042, 30.0, 0.05), (3.646, 30.0, 0.001), (3.891, 1e9, 1e-4)]
        {
            assert!((p_value(t, freedom) / expected - 1.0).abs() < 0.1, "{}", p_value(t, freedom));
        }
    }
}
