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

/// The samples of one path, without its callees'.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) inside: f64,
    pub(super) outside: f64,
}

/// For each path, the share of its time in the patch that is new. `scale` is the patch's length
/// over the rest's.
pub(super) fn new_shares(tree: &PrefixTree<u32>, mut counts: Vec<Counts>, scale: f64) -> Vec<f64> {
    // Callees first. What they explain is not held against their callers.
    let mut own = vec![None; counts.len()];
    for path in (0..counts.len()).rev() {
        let Counts { inside, outside } = counts[path];
        // A path that the rest lacks could still have had one sample there.
        let expected = (outside + 1.0) * scale;
        if inside >= MIN_SAMPLES
            && inside >= MIN_RATIO * expected
            && inside * (inside / expected).ln() - (inside - expected) >= MIN_SURPRISE
        {
            own[path] = Some(1.0 - outside * scale / inside);
        } else if let Some(row) = path.checked_sub(1) {
            let caller = &mut counts[tree[row].0.0 as usize];
            caller.inside += inside;
            caller.outside += outside;
        }
    }
    let mut shares = vec![own[0].unwrap_or(0.0)];
    for ((caller, _), own) in tree.iter().zip(&own[1..]) {
        shares.push(own.unwrap_or(shares[caller.0 as usize]));
    }
    shares
}
