//! The later steps of compaction: from a workload's blocks to fewer and coarser ones.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::{BlockError, meter};

use crate::functions::KeyOwners;
use crate::labels::LabelSets;
use crate::run::{self, Adder, Row};
use crate::section::MALFORMED;
use crate::writer::{Plan, Writer};
use crate::{
    Compacted, Dictionary, KeyLabels, Outline, Run, SliceEntry, StoredDictionary, Tier, Version,
};

/// Rewrites blocks of one partition against one dictionary.
#[derive(Debug)]
pub struct Merger {
    dictionary: Dictionary,
    /// If the dictionary is of the first version. That release kept every label, and so do its blocks.
    key_labels: Option<KeyLabels>,
    now: i64,
    has_new_stacks: bool,
    sets: LabelSets,
    /// By tier and window.
    slices: BTreeMap<(Tier, i64), Writer>,
}

/// What a [`Merger`] has made.
#[derive(Debug)]
pub struct Merged {
    /// One for each tier and window that has slices.
    pub blocks: Vec<Compacted>,
    /// As it has grown.
    pub dictionary: Dictionary,
    /// For each of its keys, whether the blocks have it.
    pub used: Vec<bool>,
}

impl Merger {
    pub fn new(mut stored: StoredDictionary, now: i64) -> Result<Self, BlockError> {
        Ok(Self {
            key_labels: stored.take_key_labels(),
            dictionary: stored.whole()?,
            now,
            has_new_stacks: false,
            sets: LabelSets::default(),
            slices: BTreeMap::new(),
        })
    }

    /// Takes a whole block, which shares this dictionary or has its own.
    pub fn add(&mut self, tier: Tier, outline: &Outline, block: &[u8]) -> Result<(), BlockError> {
        let (mut new_keys, mut own_labels) = (None, None);
        if let Some(mut own) = outline.own_dictionary(block)? {
            own_labels = own.take_key_labels();
            let own = own.whole()?;
            // Its copy, and the rows of a run while they are given their new keys.
            meter::charge(2 * own.memory_bytes() + 2 * own.key_count() * size_of::<Row>())?;
            new_keys =
                Some(self.dictionary.absorb(&own, &key_order(outline, block, own.key_count())?));
            self.has_new_stacks = true;
        }
        let key_labels = if new_keys.is_some() { &own_labels } else { &self.key_labels };
        let mut recoder = Recoder::new(outline, block, key_labels.as_ref(), &mut self.sets)?;
        recoder.new_keys = new_keys;
        outline.for_each_run(block, |entry, run| {
            // A clock that is behind must not claim a resolution that the data has lost.
            let tier = tier.aged(entry.time, self.now);
            let writer = self.slices.entry((tier, tier.window(entry.time).start)).or_default();
            recoder.push(entry, &run, writer)
        })
    }

    pub fn dictionary(&self) -> &Dictionary {
        &self.dictionary
    }

    /// A bound on what it takes, from now until it has finished and its dictionary is encoded.
    pub fn peak_bytes(&self) -> usize {
        let dictionary = self.dictionary.memory_bytes() * (1 + usize::from(self.has_new_stacks));
        let key_labels = self.key_labels.as_ref().map_or(0, KeyLabels::memory_bytes);
        let entries: usize = self.slices.values().map(|writer| writer.entries().len()).sum();
        let runs: usize = self.slices.values().map(Writer::run_bytes).sum();
        let per_key = self.dictionary.key_count() * (size_of::<Row>() + 16);
        let labels = key_labels + 3 * self.sets.memory_bytes();
        dictionary + labels + per_key + 3 * entries * size_of::<SliceEntry>() + runs * 5 / 2
    }

    pub fn finish(self) -> Result<Merged, BlockError> {
        let Self { dictionary, key_labels, sets, slices, .. } = self;
        let keys = dictionary.key_count();
        let mut adder = Adder::new(keys);
        let mut used = vec![false; keys];
        let mut writers = Vec::new();
        for ((tier, _), slices) in slices {
            let writer = join(slices, tier, &mut adder)?;
            for entry in writer.entries() {
                let run = Run::decode(writer.run(entry), Version::Second)?;
                run.for_each(keys, |row| used[row.key as usize] = true)?;
            }
            writers.push((tier, writer));
        }
        drop(adder);
        let owners = KeyOwners::new(&dictionary.stacks, &dictionary.keys, &used);
        let finish = |(tier, writer): (Tier, Writer)| {
            writer.finish(Plan {
                tier,
                keys,
                sets: sets.all(),
                keeps_all_labels: key_labels.is_some(),
                owners: (tier != Tier::Spans).then_some(&owners),
                own_dictionary: None,
            })
        };
        let blocks = writers.into_iter().map(finish).collect::<Result<_, _>>()?;
        Ok(Merged { blocks, dictionary, used })
    }
}

/// A block's keys by their labels, and then the commonest first. A run stores the gaps between the
/// keys of each set of labels, which are small if keys are numbered in this order.
fn key_order(outline: &Outline, block: &[u8], keys: usize) -> Result<Vec<u32>, BlockError> {
    let mut uses = vec![(0, 0u32); keys];
    outline.for_each_run(block, |_, run| {
        run.for_each(keys, |row| {
            let (labels, rows) = &mut uses[row.key as usize];
            (*labels, *rows) = (row.labels, rows.saturating_add(1));
        })
    })?;
    let mut order = Vec::from_iter(0..keys as u32);
    order.sort_by_key(|&key| (uses[key as usize].0, Reverse(uses[key as usize].1)));
    Ok(order)
}

/// Makes one slice of those that a series has in one step of the tier. Slices that are as they were
/// sent keep their times, and only the parts of one that was split are joined.
fn join(slices: Writer, tier: Tier, adder: &mut Adder) -> Result<Writer, BlockError> {
    let step =
        |entry: &SliceEntry| if tier.is_as_sent() { entry.time } else { tier.bucket(entry.time) };
    let mut entries = Vec::from_iter(slices.entries());
    entries.sort_by_key(|entry| (step(entry), entry.series, entry.time));
    let is_joined =
        |pair: &[&SliceEntry]| (step(pair[0]), pair[0].series) == (step(pair[1]), pair[1].series);
    if tier.is_as_sent() && !entries.windows(2).any(is_joined) {
        return Ok(slices);
    }
    let mut joined = Writer::default();
    for in_step in entries.chunk_by(|a, b| step(a) == step(b)) {
        // One time for all, so that no range cuts a bucket. A lone import keeps its own.
        let times = in_step.iter().map(|entry| entry.time);
        let (first, last) = times.fold((i64::MAX, i64::MIN), |(a, b), t| (a.min(t), b.max(t)));
        for series in in_step.chunk_by(|a, b| a.series == b.series) {
            let mut entry = SliceEntry { time: first.midpoint(last), ..series[0].clone() };
            if let [only] = series {
                joined.push(entry, |bytes| bytes.extend_from_slice(slices.run(only)));
                continue;
            }
            for other in &series[1..] {
                entry.value = entry.value.saturating_add(other.value);
                entry.coverage.add(&other.coverage);
            }
            let run = adder.add_up(series.iter().map(|entry| slices.run(entry)))?;
            joined.push(entry, |bytes| bytes.extend_from_slice(&run));
        }
    }
    Ok(joined)
}

/// Gives the runs of one block the keys and the numbers of labels that another has.
struct Recoder<'a> {
    keys: usize,
    new_keys: Option<Vec<u32>>,
    /// The new number of each of the block's sets.
    numbers: Vec<u32>,
    key_labels: Option<&'a KeyLabels>,
    sets: &'a mut LabelSets,
    rows: Vec<Row>,
}

impl<'a> Recoder<'a> {
    fn new(
        outline: &Outline,
        block: &[u8],
        key_labels: Option<&'a KeyLabels>,
        sets: &'a mut LabelSets,
    ) -> Result<Self, BlockError> {
        let numbers = match outline.labels_in(block)? {
            Some(labels) => labels.sets.iter().map(|set| sets.number(set)).collect(),
            None => vec![0],
        };
        let key_labels =
            key_labels.filter(|all| outline.version == Version::First && !all.is_empty());
        Ok(Self { keys: outline.keys, new_keys: None, numbers, key_labels, sets, rows: Vec::new() })
    }

    fn push(
        &mut self,
        entry: &SliceEntry,
        run: &Run<'_>,
        to: &mut Writer,
    ) -> Result<(), BlockError> {
        let mut entry = entry.clone();
        if entry.coverage.is_empty() {
            entry.coverage = Coverage::of(run.header.start, run.header.end);
        }
        if self.new_keys.is_none() && self.key_labels.is_none() {
            return to.push(entry, |bytes| run.copy(&self.numbers, bytes));
        }
        self.rows.clear();
        run.for_each(self.new_keys.as_ref().map_or(self.keys, Vec::len), |row| {
            self.rows.push(row)
        })?;
        for row in &mut self.rows {
            row.labels = match self.key_labels {
                Some(labels) => labels.of(row.key).map_or(0, |set| self.sets.number(set)),
                None => *self.numbers.get(row.labels as usize).ok_or(MALFORMED)?,
            };
            row.key = self.new_keys.as_ref().map_or(row.key, |keys| keys[row.key as usize]);
        }
        run::fold(&mut self.rows);
        to.push(entry, |bytes| run::encode(&run.header, &self.rows, bytes));
        Ok(())
    }
}

/// A block of the first version as one of today's, in which its labels can be selected by. It has
/// the same keys, and no dictionary.
pub fn with_labels(
    tier: Tier,
    outline: &Outline,
    block: &[u8],
    key_labels: &KeyLabels,
) -> Result<Compacted, BlockError> {
    let (mut sets, mut writer) = (LabelSets::default(), Writer::default());
    let mut recoder = Recoder::new(outline, block, Some(key_labels), &mut sets)?;
    outline.for_each_run(block, |entry, run| recoder.push(entry, &run, &mut writer))?;
    meter::charge(2 * (writer.memory_bytes() + sets.memory_bytes()))?;
    writer.finish(Plan {
        tier,
        keys: outline.keys,
        sets: sets.all(),
        keeps_all_labels: true,
        owners: None,
        own_dictionary: None,
    })
}
