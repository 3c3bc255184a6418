//! Bounds the sets of labels among some samples. No sample is dropped, so totals hold.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{ENDPOINT, IDS, PROCESS, SampleLabels, THREAD};

/// The value that stands for all that were too light to keep.
pub const OTHER: &str = "[other]";
/// The label that stands for all labels that were too light to keep. Its value is [`OTHER`].
pub const OTHER_LABELS: &str = "other_labels";

/// The values of one label that are kept.
pub const MAX_VALUES: usize = 500;
const MAX_NAMES: usize = 32;
/// The combinations of values that are kept.
const MAX_SETS: usize = 4096;

/// What each of these distinct sets becomes, if any has to change. Each comes with its weight.
/// IDs are left as they are, and do not count.
pub fn keep_heaviest(sets: &[(SampleLabels, u128)]) -> Option<Vec<SampleLabels>> {
    let names = || HashSet::from_iter(sets.iter().flat_map(|(set, _)| set.names()));
    if sets.len() <= MAX_VALUES && names().len() <= MAX_NAMES {
        return None;
    }
    let pairs = || sets.iter().flat_map(|(set, weight)| set.iter().map(|pair| (pair, *weight)));
    let mut weights = BTreeMap::<&str, HashMap<&str, u128>>::new();
    for ((name, value), weight) in pairs().filter(|((name, _), _)| !IDS.contains(name)) {
        let sum = weights.entry(name).or_default().entry(value).or_default();
        *sum = sum.saturating_add(weight);
    }
    let mut labels = Vec::from_iter(weights.into_iter().map(Label::new));
    let is_small = sets.len() <= MAX_SETS && labels.len() <= MAX_NAMES;
    if is_small && labels.iter().all(|label| label.kept == label.ranks.len()) {
        return None;
    }
    labels.sort_by_key(|label| Reverse(label.weight));
    labels.truncate(MAX_NAMES);
    loop {
        let limited = Vec::from_iter(sets.iter().map(|(set, _)| limit(set, &labels)));
        let distinct = HashSet::from_iter(limited.iter().map(SampleLabels::without_ids));
        if distinct.len() <= MAX_SETS {
            return Some(limited);
        }
        // Labels that are present or absent in every combination are left with no value to lose.
        // Those that every view splits by are the last to lose any.
        let is_spared = |label: &Label<'_>| [ENDPOINT, THREAD, PROCESS].contains(&label.name);
        match labels.iter_mut().max_by_key(|it| (it.kept > 1 && !is_spared(it), it.kept)) {
            Some(widest) if widest.kept > 1 => widest.kept /= 2,
            _ => labels.truncate(labels.len() / 2),
        }
    }
}

struct Label<'a> {
    name: &'a str,
    weight: u128,
    /// Of each value but [`OTHER`], from 0 for the heaviest.
    ranks: HashMap<&'a str, usize>,
    kept: usize,
}

impl<'a> Label<'a> {
    fn new((name, weights): (&'a str, HashMap<&'a str, u128>)) -> Self {
        let weight = weights.values().fold(0u128, |sum, &weight| sum.saturating_add(weight));
        let mut values = Vec::from_iter(weights.into_iter().filter(|&(value, _)| value != OTHER));
        values.sort_unstable_by_key(|&(value, weight)| (Reverse(weight), value));
        let ranks = HashMap::from_iter(values.into_iter().map(|(value, _)| value).zip(0..));
        Self { name, weight, kept: ranks.len().min(MAX_VALUES), ranks }
    }
}

fn limit(set: &SampleLabels, labels: &[Label<'_>]) -> SampleLabels {
    let limited = |(name, value)| match labels.iter().find(|label| label.name == name) {
        Some(label) if label.ranks.get(value).is_some_and(|&rank| rank < label.kept) => {
            (name, value)
        }
        Some(_) => (name, OTHER),
        None if IDS.contains(&name) => (name, value),
        None => (OTHER_LABELS, OTHER),
    };
    SampleLabels::of_pairs(set.iter().map(limited).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limited(count: usize, pairs: impl Fn(usize) -> Vec<(String, String)>) -> Vec<SampleLabels> {
        let set =
            |number| (SampleLabels::from(crate::Labels::from_iter(pairs(number))), number as u128);
        keep_heaviest(&Vec::from_iter((0..count).map(set))).unwrap()
    }

    fn pair(name: impl ToString, value: impl ToString) -> (String, String) {
        (name.to_string(), value.to_string())
    }

    #[test]
    fn lightest_values_become_other_and_spare_the_other_labels() {
        let sets =
            limited(600, |n| vec![pair("user", n), pair("thread", n % 2), pair("span_id", n)]);
        for (number, set) in sets.iter().enumerate() {
            let user = if number < 100 { OTHER.to_owned() } else { number.to_string() };
            let expected = [user, (number % 2).to_string(), number.to_string()];
            assert_eq!(["user", "thread", "span_id"].map(|name| set.get(name)), expected);
        }
    }

    #[test]
    fn endpoints_outlast_other_labels() {
        let sets = limited(10_000, |n| vec![pair("endpoint", n % 200), pair("tenant", n / 200)]);
        assert!(sets.iter().all(|set| set.get("endpoint") != OTHER));
        assert_eq!(sets[0].get("tenant"), OTHER);
    }

    #[test]
    fn combinations_and_names_are_bounded() {
        let product = limited(10_000, |n| vec![pair("a", n % 100), pair("b", n / 100)]);
        let names = limited(10_000, |n| vec![pair(format!("n{n}"), "x")]);
        let flags = limited(10_000, |n| {
            (0..14)
                .filter(|bit| n >> bit & 1 == 1)
                .map(|bit| pair(format!("b{bit}"), "x"))
                .collect()
        });
        for sets in [&product, &names, &flags] {
            assert!(HashSet::from_iter(sets).len() <= MAX_SETS);
        }
        assert_eq!([product[9999].get("a"), product[9999].get("b")], ["99", "99"]);
        assert_eq!([names[9999].get("n9999"), names[0].get(OTHER_LABELS)], ["x", OTHER]);
    }
}
