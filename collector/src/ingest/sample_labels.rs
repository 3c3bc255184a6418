//! Gives the labels of samples the names that selectors use, and bounds their values.

use pilotlight_profile::labels::SERVICE;
use pilotlight_profile::meter::OverBudget;
use pilotlight_profile::sample_labels::{PerSet, keep_heaviest};
use pilotlight_profile::table::IndexMap;
use pilotlight_profile::{Labels, SampleLabels, Slice};

use crate::memory::Charge;
use crate::store::PARTITION_LABELS;

/// Says whether any has changed.
pub(super) fn normalise(slices: &mut [Slice]) -> Result<bool, OverBudget> {
    let mut held = Charge::default();
    let mut conventional = PerSet::new(|set: &SampleLabels| SampleLabels::conventional(set.iter()));
    let mut has_changed = false;
    for Slice { series, samples, .. } in slices {
        let mut weights = IndexMap::<SampleLabels, u128>::default();
        let mut indexes = Vec::new();
        for sample in samples.iter().filter(|sample| !sample.labels.is_empty()) {
            let index = weights.get_index_of(&sample.labels);
            let index = index.unwrap_or_else(|| weights.insert_full(sample.labels.clone(), 0).0);
            weights[index] = weights[index].saturating_add(sample.value);
            indexes.push(index);
        }
        // A tracer may give each sample a set of its own, which is then copied a few times.
        held.add(weights.keys().map(|set| 3 * set.memory_bytes()).sum())?;
        let rename = |(set, &weight)| (beside(&series.labels, conventional.of(set)), weight);
        let renamed = Vec::from_iter(weights.iter().map(rename));
        let sets = keep_heaviest(&renamed)
            .unwrap_or_else(|| renamed.into_iter().map(|(set, _)| set).collect());
        if weights.keys().ne(&sets) {
            has_changed = true;
            let labelled = samples.iter_mut().filter(|sample| !sample.labels.is_empty());
            labelled.zip(indexes).for_each(|(sample, index)| sample.labels = sets[index].clone());
        }
    }
    Ok(has_changed)
}

/// A series' own labels say where a sample is from, and no program can claim otherwise. As in
/// Prometheus, one of the same name and another value becomes `exported_NAME`.
fn beside(series: &Labels, set: &SampleLabels) -> SampleLabels {
    let is_taken = |name: &str| {
        name == SERVICE || PARTITION_LABELS.contains(&name) || series.contains_key(name)
    };
    if !set.iter().any(|(name, _)| is_taken(name)) {
        return set.clone();
    }
    let own = set.iter().filter(|&(name, value)| series.get(name).is_none_or(|same| same != value));
    let renamed = own.map(|(name, value)| {
        (if is_taken(name) { format!("exported_{name}") } else { name.into() }, value.into())
    });
    Labels::from_iter(renamed).into()
}
