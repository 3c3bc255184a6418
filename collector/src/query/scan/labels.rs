//! Which samples a scan's conditions on their labels leave, and in which group each is.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use pilotlight_compact::Run;
use pilotlight_profile::sample_labels::{IDS, OTHER, OTHER_LABELS, PerSet};
use pilotlight_profile::table::Table;
use pilotlight_profile::waits::{WAIT, Wait};
use pilotlight_profile::{BlockError, Conditions, SampleLabels, Selector, Series, Slice, labels};

use super::{Needs, idle, sources};
use crate::memory;
use crate::mutex::Mutex;
use crate::query::{QueryError, Result};
use crate::store::{LabelKinds, is_told_by};
use crate::text::some_of;

/// The start of the note which says that a label's lightest values were folded into one.
pub(crate) const FOLDED: &str = "may be too low for some values of";

/// What a query asks of samples' labels.
#[derive(Debug)]
pub(super) struct LabelQuery {
    selector: Selector,
    by: Vec<String>,
    leaves_out_idle: bool,
    /// As in [`Needs`].
    sample_labels: bool,
    whole_containers: bool,
    /// The values of `by` that samples were seen to have. The first has none.
    groups: Mutex<Table<SampleLabels>>,
    /// The labels in the query of which some values were folded in what was read.
    folded: Mutex<BTreeSet<String>>,
}

/// What a [`LabelQuery`] asks of the samples of one series, or of one whole partition.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq)]
pub(super) struct Rule {
    /// The conditions that its samples have to meet.
    conditions: Conditions,
    /// Whether its samples go to groups by their labels.
    is_split: bool,
    /// Whether only samples that have IDs count, which blocks of their own hold.
    pub(super) of_spans: bool,
    /// Whether it may have samples from the first release, which kept IDs with the rest, and all
    /// labels under the names that they came with.
    pub(super) has_older_labels: bool,
    /// How many of the query's labels its samples may have.
    pub(super) known_labels: usize,
    /// Whether its samples may be idle waits, which do not count.
    pub(super) drops_idle: bool,
    /// Whether its samples are to be labelled as idle, which only their series is.
    pub(super) marks_idle: bool,
}

/// What a rule leaves of a part.
#[derive(Clone, Debug, Default)]
pub(super) struct Shares {
    pub(super) value: u128,
    /// By the number of the group. It is empty unless the rule splits.
    pub(super) by_group: Vec<(u32, u128)>,
}

/// A rule, applied to the sets of labels that one block has.
#[derive(Debug)]
pub(super) struct Sieve {
    /// By the numbers of the sets.
    pub(super) wanted: Vec<bool>,
    groups: Vec<u32>,
}

impl Rule {
    /// Whether every sample counts, and all alike.
    pub(super) fn is_plain(self) -> bool {
        self.conditions.is_empty() && !self.is_split && !self.drops_idle
    }
}

impl LabelQuery {
    pub(super) fn new(selector: &Selector, needs: Needs<'_>) -> Self {
        Self {
            selector: selector.clone(),
            by: needs.by.iter().map(|&name| name.to_owned()).collect(),
            leaves_out_idle: idle::is_left_out(selector),
            sample_labels: needs.sample_labels,
            whole_containers: needs.whole_containers,
            groups: Mutex::new(vec![SampleLabels::default()].into()),
            folded: Mutex::default(),
        }
    }

    /// Those that it selects or splits by.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let implied = self.leaves_out_idle.then_some(WAIT);
        self.selector.labels().chain(self.by.iter().map(String::as_str)).chain(implied)
    }

    /// Whether it takes the labels of a partition's series to answer.
    pub(super) fn needs_series(&self, partition: &Series, kinds: &LabelKinds) -> bool {
        self.names()
            .any(|name| !is_told_by(&partition.labels, name) && !kinds.is_only_on_samples(name))
    }

    /// `kinds` are those of the series' partition.
    pub(super) fn rule(&self, series: &Series, kinds: &LabelKinds) -> Result<Rule> {
        if self.whole_containers {
            return Ok(Rule::default());
        }
        let is_open = |name: &str| {
            kinds.may_be_on_samples(name) && labels::label(&series.labels, name).is_empty()
        };
        let is_id = |name: &&str| IDS.contains(name) && kinds.is_only_on_samples(name);
        if let Some(id) =
            self.selector.labels().filter(is_id).find(|id| self.selector.allows(id, ""))
        {
            return Err(QueryError::Unfit(format!(
                "{id} finds the samples of spans, and cannot leave any out \
                (select it with = or =~, or take it out of the selector)"
            )));
        }
        Ok(Rule {
            conditions: self.selector.conditions_on(is_open),
            is_split: self.by.iter().any(|name| is_open(name)),
            of_spans: self.names().any(|name| is_id(&name)),
            has_older_labels: kinds.has_unlisted(),
            known_labels: self.names().filter(|name| kinds.may_be_on_samples(name)).count(),
            drops_idle: self.leaves_out_idle && is_open(WAIT) && sources::source(series) != "ebpf",
            marks_idle: self.sample_labels && idle::is_idle_series(series),
        })
    }

    /// The labels that the samples in a group have in common.
    pub(super) fn group(&self, number: u32) -> SampleLabels {
        self.groups.lock()[number as usize].clone()
    }

    /// The group of the samples that have these labels, unless they do not count.
    fn judge(&self, rule: Rule, set: &SampleLabels) -> Option<u32> {
        let renamed = rule.has_older_labels.then(|| SampleLabels::conventional(set.iter()));
        let set = renamed.as_ref().unwrap_or(set);
        if set.iter().any(|(_, value)| value == OTHER) {
            let may_hide = |name: &&str| match set.get(name) {
                "" => !set.get(OTHER_LABELS).is_empty() && *name != OTHER_LABELS,
                value => value == OTHER && self.selector.required().all(|it| it != (name, OTHER)),
            };
            let is_asked = |name: &&str| {
                let conditions = self.selector.conditions_on(|other| other == *name);
                !(conditions & rule.conditions).is_empty()
                    || rule.is_split && self.by.iter().any(|by| by == name)
            };
            self.folded
                .lock()
                .extend(self.names().filter(may_hide).filter(is_asked).map(String::from));
        }
        if !(self.selector.failed_by(set) & rule.conditions).is_empty()
            || rule.of_spans && !set.has_ids()
            || rule.drops_idle && set.get(WAIT) == Wait::Idle.name()
        {
            return None;
        }
        if !rule.is_split {
            return Some(0);
        }
        let shared = set.filtered(|name| self.by.iter().any(|by| by == name));
        let bytes = 4 * shared.memory_bytes();
        let mut groups = self.groups.lock();
        let known = groups.len();
        let number = groups.intern(shared);
        // A failure ends the walk after this block.
        _ = memory::keep((groups.len() - known) * bytes);
        Some(number)
    }

    /// `None` if it leaves nothing.
    pub(super) fn sieve(&self, rule: Rule, sets: &[SampleLabels]) -> Option<Sieve> {
        let judged = Vec::from_iter(sets.iter().map(|set| self.judge(rule, set)));
        let wanted = Vec::from_iter(judged.iter().map(Option::is_some));
        let groups = judged.into_iter().filter(|_| rule.is_split).map(Option::unwrap_or_default);
        wanted.contains(&true).then(|| Sieve { wanted, groups: groups.collect() })
    }

    /// Takes out of a slice the samples that do not count, and gives the shares of the rest.
    pub(super) fn sift(&self, rule: Rule, slice: &mut Slice) -> Shares {
        let mut groups = PerSet::new(|set: &SampleLabels| self.judge(rule, set));
        slice.samples.retain(|sample| groups.of(&sample.labels).is_some());
        let values = slice.samples.iter().map(|it| (groups.of(&it.labels).unwrap_or(0), it.value));
        Shares::of(values, rule.is_split)
    }

    pub(super) fn notes(&self, has_spans: bool) -> impl Iterator<Item = String> {
        let folded = self.folded.lock().clone();
        let folded = (!folded.is_empty()).then(|| {
            format!(
                "{FOLDED} {}: for part of the time, the lightest values became {OTHER}, as samples \
                had too many values or combinations of labels (give them fewer)",
                some_of(folded)
            )
        });
        let id = self.by.iter().find(|name| has_spans && IDS.contains(&name.as_str()));
        let spans =
            id.map(|id| format!("by {id}, it shows only the last day's samples inside spans"));
        folded.into_iter().chain(spans)
    }
}

impl Shares {
    fn of(values: impl Iterator<Item = (u32, u128)>, is_split: bool) -> Self {
        let (mut sum, mut by_group) = (0u128, BTreeMap::<u32, u128>::new());
        for (group, value) in values {
            sum = sum.saturating_add(value);
            if is_split {
                by_group
                    .entry(group)
                    .and_modify(|it| *it = it.saturating_add(value))
                    .or_insert(value);
            }
        }
        Self { value: sum, by_group: by_group.into_iter().collect() }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.by_group)
    }
}

impl Sieve {
    /// Takes the number of each set that a part has, with its value.
    pub(super) fn shares<'a>(&self, values: impl Iterator<Item = &'a (u32, u128)>) -> Shares {
        let wanted = values.filter(|(set, _)| self.wanted[*set as usize]);
        let group = |set: u32| self.groups.get(set as usize).copied().unwrap_or(0);
        Shares::of(wanted.map(|&(set, value)| (group(set), value)), !self.groups.is_empty())
    }

    pub(super) fn shares_of_run(&self, run: Run<'_>) -> Result<Shares, BlockError> {
        Ok(self.shares(run.filtered(&self.wanted).values_by_labels()?.iter()))
    }

    /// Whether it leaves every sample, and all in the first group.
    pub(super) fn leaves_all(&self) -> bool {
        !self.wanted.contains(&false) && self.groups.iter().all(|&group| group == 0)
    }
}

/// What a scan keeps of one block's labels.
#[derive(Debug, Default)]
pub(super) struct Sieves {
    /// For each rule that leaves anything.
    pub(super) by_rule: HashMap<Rule, Sieve>,
    /// If the block's partition is whole, the shares of each of its buckets and of each period.
    pub(super) buckets: Vec<Shares>,
    pub(super) periods: Vec<Shares>,
}

impl Sieves {
    pub(super) fn memory_bytes(&self) -> usize {
        let sieves = self.by_rule.values().map(|it| 128 + it.wanted.len() + 4 * it.groups.len());
        let shares = self.buckets.iter().chain(&self.periods).map(Shares::memory_bytes);
        size_of::<Self>() + sieves.chain(shares).sum::<usize>()
    }
}
