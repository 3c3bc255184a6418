//! Which of the series that match a selector may be added up. The same work can arrive by several
//! sources, and must count once.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::meter::OverBudget;
use pilotlight_profile::{ProfileType, Selector, Series};

use super::Scan;
use crate::text::some_of;
use crate::{memory, store};

/// The best source comes first.
const SOURCES: [&str; 3] = ["ebpf", "scrape", "push"];

impl Scan {
    pub(super) fn choose_sources(&mut self, selector: &Selector) -> Result<(), OverBudget> {
        self.keep_one_unit(selector);
        if !selector.names("source") {
            self.keep_imports_apart();
            self.prefer_better_sources()?;
        }
        Ok(())
    }

    pub(super) fn series(&self, member: usize) -> &Series {
        &self.scope.members[member].series
    }

    fn keep(&mut self, wanted: impl Fn(&Series) -> bool) {
        for (member, counts_from) in self.scope.members.iter().zip(&mut self.counts_from) {
            *counts_from = counts_from.filter(|_| wanted(&member.series));
        }
    }

    fn has_samples(&self, member: usize) -> bool {
        self.counts_from[member].is_some() && self.tally.members[member].value > 0
    }

    /// Keeps the series of one unit: the type's own, if any series has it.
    fn keep_one_unit(&mut self, selector: &Selector) {
        let own = ProfileType::named(selector.type_name()).unit;
        let units = self.present().map(|member| self.series(member).profile_type.unit.clone());
        let mut units = BTreeSet::from_iter(units);
        let unit = units.take(&own).or_else(|| units.pop_first()).unwrap_or(own);
        self.keep(|series| series.profile_type.unit == unit);
        self.notes.extend(units.first().map(|other| {
            format!(
                "shows the series in {unit} and leaves out those in {other} (select them by label)"
            )
        }));
        self.profile_type.unit = unit;
    }

    /// A file was recorded at another time or place, so it is no part of what is running.
    fn keep_imports_apart(&mut self) {
        let with_samples = self.present().filter(|&member| self.has_samples(member));
        let kinds = BTreeSet::from_iter(with_samples.map(|member| is_import(self.series(member))));
        let Some(&of_imports) = kinds.first() else { return };
        self.keep(|series| is_import(series) == of_imports);
        if kinds.len() > 1 {
            self.notes.push(
                r#"leaves imported files out of live data (select source="import" to see them)"#
                    .into(),
            );
        }
    }

    /// A series is left out for the time in which a better source has samples of the same work.
    fn prefer_better_sources(&mut self) -> Result<(), OverBudget> {
        let is_series =
            |member: usize| self.scope.whole(self.members()[member].partition).is_none();
        let is_counted = |&member: &usize| self.counts_from[member].is_some() && is_series(member);
        let counted = Vec::from_iter((0..self.scope.members.len()).filter(is_counted));
        let all = Vec::from_iter(counted.iter().map(|&member| self.series(member)));
        let mut superseded = HashMap::<_, Coverage>::new();
        let mut choices = BTreeMap::<(&str, &str), BTreeSet<String>>::new();
        for Rivals { mut worse, mut better } in rivals(&all)? {
            // A source that lacks a label would give all of its samples for `!=`, and none for `=`.
            let known_labels = |&index: &usize| match self.has_samples(counted[index]) {
                true => self.members()[counted[index]].rule.known_labels,
                false => 0,
            };
            if worse.iter().map(known_labels).max() > better.iter().map(known_labels).max() {
                std::mem::swap(&mut worse, &mut better);
            }
            let left = source(all[worse[0]]);
            let worse = Vec::from_iter(worse.into_iter().map(|index| counted[index]));
            let with_samples = worse.iter().filter(|&&member| self.has_samples(member));
            let owns = with_samples.map(|&member| &self.tally.members[member].covered);
            let is_any_untimed = owns.clone().any(Coverage::is_empty);
            let mut own = Coverage::default();
            owns.for_each(|covered| own.add(covered));
            own.join();
            let mut coverage = Coverage::default();
            for better in better {
                let sampled = &self.tally.members[counted[better]].sampled;
                coverage.add(sampled);
                let overlaps = is_any_untimed && !sampled.is_empty()
                    || own.intervals().any(|time| sampled.millis_within(&time) > 0);
                if overlaps {
                    let sources = (source(all[better]), left);
                    choices.entry(sources).or_default().insert(full_name(all[better]));
                }
            }
            coverage.join();
            for member in worse {
                let before = superseded.entry(member).or_default();
                before.add(&coverage);
                before.join();
            }
        }
        let note = |((taken, left), workloads): ((&str, &str), BTreeSet<String>)| {
            format!(
                "took source={taken:?} for {} where both have data, so that nothing counts twice \
                 (select source={left:?} to see that one)",
                some_of(workloads)
            )
        };
        let notes = Vec::from_iter(choices.into_iter().map(note));
        self.notes.extend(notes);
        self.superseded = superseded;
        Ok(())
    }
}

/// Indexes of series that may be the same work.
pub(super) struct Rivals {
    /// Of one source, and alike but for their other labels. A pusher's tag can make thousands.
    pub(super) worse: Vec<usize>,
    pub(super) better: Vec<usize>,
}

/// The series that have rivals in a better source: by pod where both name one, and otherwise by
/// workload.
pub(super) fn rivals(all: &[&Series]) -> Result<Vec<Rivals>, OverBudget> {
    let ranks = Vec::from_iter(all.iter().map(|series| rank(series)));
    let mut live = Vec::from_iter((0..all.len()).filter(|&index| !is_import(all[index])));
    // So each of the lists below has the better sources first.
    live.sort_by_key(|&index| ranks[index]);
    let mut by_pod = HashMap::<&str, Vec<usize>>::new();
    // Also by whether it names a pod.
    let mut by_name = HashMap::<(String, bool), Vec<usize>>::new();
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for &index in &live {
        let series = all[index];
        let place = ["pod", "namespace", "container"].map(|name| label(series, name));
        let [pod, ..] = place;
        for name in names(series) {
            by_name.entry((name, !pod.is_empty())).or_default().push(index);
        }
        if !pod.is_empty() {
            by_pod.entry(pod).or_default().push(index);
        }
        if ranks[index] != ranks[live[0]] {
            alike.entry((ranks[index], name(series), place)).or_default().push(index);
        }
    }
    let mut found = Vec::new();
    for ((rank, name, [pod, namespace, container]), worse) in alike {
        let named = |has_pod| by_name.get(&(name.to_owned(), has_pod));
        let with_pod = if pod.is_empty() { named(true) } else { by_pod.get(pod) };
        let agrees = |index: usize, name, own: &str| {
            let other = label(all[index], name);
            own.is_empty() || other.is_empty() || own == other
        };
        let lists = with_pod.into_iter().chain(named(false));
        let better = lists.flat_map(|list| list.iter().take_while(|&&index| ranks[index] < rank));
        let better = Vec::from_iter(better.copied().filter(|&index| {
            agrees(index, "namespace", namespace) && agrees(index, "container", container)
        }));
        if !better.is_empty() {
            memory::keep(size_of_val(&*better))?;
            found.push(Rivals { worse, better });
        }
    }
    Ok(found)
}

/// Tells which series may be among the [`rivals`] of some others, so that no more need be held.
pub(super) struct Candidates<'a> {
    pods: HashSet<&'a str>,
    names: HashSet<&'a str>,
}

impl<'a> Candidates<'a> {
    pub(super) fn against(worse: &[&'a Series]) -> Self {
        let pods = worse.iter().map(|series| label(series, "pod")).filter(|pod| !pod.is_empty());
        Self { pods: pods.collect(), names: worse.iter().map(|series| name(series)).collect() }
    }

    pub(super) fn have(&self, series: &Series) -> bool {
        self.pods.contains(label(series, "pod"))
            || names(series).iter().any(|name| self.names.contains(&**name))
    }
}

/// What a worse source may call a series' workload. Alloy calls it `namespace/container`.
fn names(series: &Series) -> BTreeSet<String> {
    let alloys = format!("{}/{}", label(series, "namespace"), label(series, "container"));
    BTreeSet::from([name(series).to_owned(), full_name(series), alloys])
}

pub(super) fn rank(series: &Series) -> (usize, &str) {
    let source = source(series);
    (SOURCES.iter().position(|&known| known == source).unwrap_or(SOURCES.len()), source)
}

pub(super) fn source(series: &Series) -> &str {
    label(series, "source")
}

pub(super) fn is_import(series: &Series) -> bool {
    source(series) == "import"
}

fn label<'a>(series: &'a Series, name: &str) -> &'a str {
    store::label(&series.labels, name)
}

/// Outside Kubernetes, a container or a service is a workload of its own.
fn name(series: &Series) -> &str {
    let names = ["workload", "pod", "container", "unit"].map(|name| label(series, name));
    names.into_iter().find(|name| !name.is_empty()).unwrap_or("(no workload)")
}

pub(super) fn full_name(series: &Series) -> String {
    match label(series, "namespace") {
        "" => name(series).to_owned(),
        namespace => format!("{namespace}/{}", name(series)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each tag held against each pod would be 20 million pairs.
    #[test]
    fn series_that_differ_by_a_tag_share_their_rivals() {
        let series = |source: &str, name: &str, number: usize| {
            let labels = [("source", source), ("workload", "web"), (name, &number.to_string())];
            let labels = labels.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
            Series { profile_type: ProfileType::cpu(), labels }
        };
        let tags = (0..20_000).map(|number| series("push", "tag", number));
        let all = Vec::from_iter(tags.chain((0..1000).map(|number| series("ebpf", "pod", number))));
        let found = rivals(&Vec::from_iter(&all)).unwrap();
        let [Rivals { worse, better }] = &found[..] else { panic!("{} groups", found.len()) };
        assert_eq!(*worse, Vec::from_iter(0..20_000));
        assert_eq!(*better, Vec::from_iter(20_000..21_000));
    }
}
