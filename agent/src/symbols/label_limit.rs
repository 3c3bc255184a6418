//! Keeps the labels of one slice within their limits, whatever a program has put in them.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use pilotlight_profile::sample_labels::keep_heaviest;
use pilotlight_profile::{Sample, SampleLabels};

/// Turns the lightest values of a label that has too many into `[other]`. The total stays.
pub(super) fn limit_labels(samples: &mut Vec<Sample>) {
    let mut weights = IndexMap::<SampleLabels, u128, RandomState>::default();
    let weigh = |sample: &Sample| {
        let entry = weights.entry(sample.labels.clone());
        let index = entry.index();
        *entry.or_default() += sample.value;
        index
    };
    let indexes = Vec::from_iter(samples.iter().map(weigh));
    let Some(limited) = keep_heaviest(&Vec::from_iter(weights)) else { return };
    let mut sums = IndexMap::<_, (u64, u128), RandomState>::default();
    for (sample, index) in samples.drain(..).zip(indexes) {
        let (count, value) = sums.entry((sample.stack, &limited[index])).or_default();
        *count += sample.count;
        *value += sample.value;
    }
    for ((stack, labels), (count, value)) in sums {
        samples.push(Sample { stack, count, value, labels: labels.clone() });
    }
}
