//! Which call paths a patch has clearly more of than the rest of its timeline.
//!
//! A patch has few samples, so most of its stacks exceed their average by chance. A path counts only
//! if a Poisson count with the rest's rate would hardly ever be so high. The page does the same for
//! offline reports, in `collector/ui/src/patch/novelty.ts`.

use pilotlight_profile::PrefixTree;

/// Fewer samples than this prove nothing.
const MIN_SAMPLES: f64 = 2.5;
/// How many times its expected count a path must have.
const MIN_RATIO: f64 = 2.0;
/// The log-likelihood ratio that chance reaches about once in 100,000 paths.
const MIN_SURPRISE: f64 = 9.0;
/// A path is striking if this share of it is new, which is eight times its usual rate.
const STRIKING_SHARE: f64 = 0.875;
/// If striking paths have this part of all that is new, the others are dropped. Ordinary requests
/// come in bursts, so in any patch some are at a few times their average.
const STRIKING_PART: f64 = 0.25;

/// The samples of one path, without its callees'.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) inside: f64,
    pub(super) outside: f64,
}

impl Counts {
    fn is_surprising(self, scale: f64) -> bool {
        let Self { inside, outside } = self;
        // A path that the rest lacks could still have had one sample there.
        let expected = (outside + 1.0) * scale;
        inside >= MIN_SAMPLES
            && inside >= MIN_RATIO * expected
            && inside * (inside / expected).ln() - (inside - expected) >= MIN_SURPRISE
    }

    fn add(&mut self, other: Self) {
        self.inside += other.inside;
        self.outside += other.outside;
    }
}

/// For each path, the share of its time in the patch that is new. `scale` is the patch's length
/// over the rest's.
pub(super) fn new_shares(tree: &PrefixTree<u32>, counts: Vec<Counts>, scale: f64) -> Vec<f64> {
    // Callees first. What is new in them is taken out of their callers' remainders.
    let mut own = vec![None; counts.len()];
    let mut totals = counts.clone();
    let mut remainders = counts;
    for path in (0..own.len()).rev() {
        let total = totals[path];
        let remainder = remainders[path];
        let usual = remainder.outside * scale;
        // The callees of one new function need not each prove it again.
        let goes_along = remainder.inside > MIN_RATIO * usual && total.is_surprising(scale);
        let is_new = goes_along || remainder.is_surprising(scale);
        own[path] = is_new.then(|| 1.0 - usual / remainder.inside);
        if let Some(row) = path.checked_sub(1) {
            let caller = tree[row].0.0 as usize;
            totals[caller].add(total);
            remainders[caller].add(if is_new { Counts::default() } else { remainder });
        }
    }
    let new_samples = |least: f64| -> f64 {
        let shares = own.iter().map(|share| share.filter(|&share| share >= least).unwrap_or(0.0));
        shares.zip(&remainders).map(|(share, remainder)| share * remainder.inside).sum()
    };
    if new_samples(STRIKING_SHARE) >= STRIKING_PART * new_samples(0.0) {
        own.iter_mut().for_each(|share| _ = share.take_if(|share| *share < STRIKING_SHARE));
    }
    let mut shares = vec![own[0].unwrap_or(0.0)];
    for ((caller, _), own) in tree.iter().zip(&own[1..]) {
        shares.push(own.unwrap_or(shares[caller.0 as usize]));
    }
    shares
}
