//! Lays slices out as a compacted block, with their totals.

use std::collections::BTreeMap;

use pilotlight_profile::sample_labels::keep_heaviest;
use pilotlight_profile::{BlockError, SampleLabels};
use pilotlight_report::ownership::Spending;

use crate::functions::{KeyOwners, Tally};
use crate::labels::LabelSets;
use crate::run::{self, Adder, Row};
use crate::section::{self, MALFORMED, Sections};
use crate::{
    BlockLabels, Bucket, BucketFunctions, Dictionary, Extent, Index, Outline, Period, Run,
    SectionRange, SliceEntry, Tier, Version,
};

/// A query for one series inflates about this much of the others.
const CHUNK_BYTES: usize = 128 << 10;

/// A finished block.
#[derive(Debug)]
pub struct Compacted {
    pub tier: Tier,
    pub bytes: Vec<u8>,
    pub outline: Outline,
    /// Holds [`Costliest`](crate::Costliest). It is empty if the outline has no functions.
    pub costliest: Vec<u8>,
}

/// What a block is written with.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan<'a> {
    pub(super) tier: Tier,
    /// Every key in its runs is below this.
    pub(super) keys: usize,
    /// By the numbers in its runs.
    pub(super) sets: &'a [SampleLabels],
    /// Whether labels stay however many values they have.
    pub(super) keeps_all_labels: bool,
    /// With these it gets totals and lists of functions, which a block that is soon merged goes without.
    pub(super) owners: Option<&'a KeyOwners>,
    /// It goes into the block.
    pub(super) own_dictionary: Option<&'a Dictionary>,
}

/// The slices of one block.
#[derive(Debug, Default)]
pub(super) struct Writer {
    entries: Vec<SliceEntry>,
    runs: Vec<u8>,
}

/// What is gathered from the buckets of all periods.
struct Gathered<'a> {
    samples: u64,
    values_by_labels: Vec<Vec<(u32, u128)>>,
    functions: Option<(Tally<'a>, Vec<Costs<'a>>)>,
}

/// Functions with their self values.
type Costs<'a> = Vec<(&'a str, Spending)>;

impl Writer {
    /// `write` appends the slice's run.
    pub(super) fn push<T>(
        &mut self,
        mut entry: SliceEntry,
        write: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        let start = self.runs.len();
        let written = write(&mut self.runs);
        entry.run = start..self.runs.len();
        entry.coverage.join();
        self.entries.push(entry);
        written
    }

    pub(super) fn entries(&self) -> &[SliceEntry] {
        &self.entries
    }

    pub(super) fn run(&self, entry: &SliceEntry) -> &[u8] {
        &self.runs[entry.run.clone()]
    }

    pub(super) fn run_bytes(&self) -> usize {
        self.runs.len()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<SliceEntry>() + self.runs.capacity()
    }

    pub(super) fn finish(self, plan: Plan<'_>) -> Result<Compacted, BlockError> {
        let (mut writer, sets) = self.with_own_sets(plan)?;
        let mut sections = Sections::new()?;
        let dictionary =
            plan.own_dictionary.map(|own| own.encode(Extent::default())).transpose()?;
        let dictionary = dictionary.map(|bytes| {
            sections.bytes = bytes;
            SectionRange { offset: 0, length: sections.bytes.len() as u64 }
        });
        let period = |entry: &SliceEntry| match plan.tier {
            Tier::Joined => Tier::Recent.window(entry.time).start,
            _ => 0,
        };
        writer.entries.sort_by_key(|entry| (period(entry), entry.series, entry.time));
        let mut adder = plan.owners.map(|_| Adder::new(plan.keys));
        let functions = plan.owners.map(|owners| (Tally::new(owners), Vec::new()));
        let mut gathered = Gathered { samples: 0, values_by_labels: Vec::new(), functions };
        let (mut periods, mut totals, mut least_bytes) = (Vec::new(), Vec::new(), 0);
        for entries in writer.entries.chunk_by(|a, b| period(a) == period(b)) {
            let first_bucket = gathered.values_by_labels.len();
            let by_bucket = by_bucket(entries, plan.tier);
            let mut buckets = Vec::new();
            for entries in &by_bucket {
                gathered.add(
                    entries.iter().map(|entry| writer.run(entry)),
                    plan.keys,
                    sets.len(),
                )?;
                let parts = entries.iter().map(|each| ([each.time; 2], each.value, &each.coverage));
                buckets.push(Bucket::of(parts));
            }
            let mut bytes: usize = entries.iter().map(|entry| entry.run.len()).sum();
            let mut total = None;
            if let Some(adder) = &mut adder {
                // A minute of a workload's pods has too few stacks in common to be worth a total.
                if !plan.tier.is_as_sent() {
                    let mut add_up = |all: &Vec<&SliceEntry>| {
                        adder.add_up(all.iter().map(|entry| writer.run(entry)))
                    };
                    let runs = by_bucket.iter().map(&mut add_up).collect::<Result<Vec<_>, _>>()?;
                    if saves(runs.iter().map(Vec::len).sum(), &mut bytes) {
                        for (bucket, run) in buckets.iter_mut().zip(runs) {
                            bucket.total = Some(sections.add(&run)?);
                        }
                    }
                }
                let run = adder.add_up(entries.iter().map(|entry| writer.run(entry)))?;
                total = saves(run.len(), &mut bytes).then(|| sections.add(&run)).transpose()?;
                totals.push(run);
            }
            least_bytes += bytes;
            let index = writer.write_chunks(entries, &mut sections)?;
            periods.push(Period::new(index, total, first_bucket, buckets));
        }
        let Gathered { samples, values_by_labels, functions: lists } = gathered;
        let (mut total, mut functions, mut costliest) = (None, None, Vec::new());
        if let (Some(mut adder), Some((mut tally, lists))) = (adder, lists) {
            let run = adder.add_up(totals.iter().map(Vec::as_slice))?;
            let is_worth_it = periods.len() > 1 && saves(run.len(), &mut least_bytes);
            total = is_worth_it.then(|| sections.add(&run)).transpose()?;
            Run::decode(&run, Version::Second)?
                .for_each(plan.keys, |row| tally.add(row.key, row.value))?;
            costliest = tally.take_stored()?;
            functions = Some(sections.add(&section::encode(&BucketFunctions::new(lists)))?);
        }
        let labels = (sets.len() > 1).then_some(BlockLabels { sets, buckets: values_by_labels });
        let labels = labels.map(|labels| sections.add(&section::encode(&labels))).transpose()?;
        let (version, keys) = (Version::Second, plan.keys);
        let outline =
            Outline { version, keys, samples, dictionary, labels, functions, total, periods };
        Ok(Compacted { tier: plan.tier, bytes: sections.bytes, outline, costliest })
    }

    /// The same slices, and the sets that they have once only the heaviest values are kept.
    fn with_own_sets(self, plan: Plan<'_>) -> Result<(Self, Vec<SampleLabels>), BlockError> {
        let mut own = LabelSets::default();
        if plan.sets.len() <= 1 {
            return Ok((self, own.all().to_vec()));
        }
        let runs =
            || self.entries.iter().map(|entry| Run::decode(self.run(entry), Version::Second));
        let mut weights = vec![None; plan.sets.len()];
        for run in runs() {
            for (set, value) in run?.values_by_labels()? {
                let weight: &mut u128 =
                    weights.get_mut(set as usize).ok_or(MALFORMED)?.get_or_insert(0);
                *weight = weight.saturating_add(value);
            }
        }
        let used =
            || weights.iter().enumerate().filter_map(|(set, weight)| Some((set, (*weight)?)));
        let weighed = Vec::from_iter(used().map(|(set, weight)| (plan.sets[set].clone(), weight)));
        let limited = if plan.keeps_all_labels { None } else { keep_heaviest(&weighed) };
        if limited.is_none() && weighed.len() + usize::from(weights[0].is_none()) == plan.sets.len()
        {
            return Ok((self, plan.sets.to_vec()));
        }
        let mut numbers = vec![0; plan.sets.len()];
        for (index, (set, _)) in used().enumerate() {
            numbers[set] =
                own.number(limited.as_ref().map_or(&weighed[index].0, |all| &all[index]));
        }
        let (mut writer, mut rows) = (Self::default(), Vec::new());
        for (entry, run) in self.entries.iter().zip(runs()) {
            let run = run?;
            if limited.is_none() {
                writer.push(entry.clone(), |bytes| run.copy(&numbers, bytes))?;
                continue;
            }
            rows.clear();
            run.for_each(plan.keys, |row| {
                rows.push(Row { labels: numbers[row.labels as usize], ..row })
            })?;
            run::fold(&mut rows);
            writer.push(entry.clone(), |bytes| run::encode(&run.header, &rows, bytes));
        }
        Ok((writer, own.all().to_vec()))
    }

    /// Gives the place of their index.
    fn write_chunks(
        &self,
        entries: &[SliceEntry],
        sections: &mut Sections,
    ) -> Result<SectionRange, BlockError> {
        let (mut chunks, mut runs, mut first) = (Vec::new(), Vec::new(), 0);
        for (number, entry) in entries.iter().enumerate() {
            runs.extend_from_slice(self.run(entry));
            if runs.len() >= CHUNK_BYTES || number + 1 == entries.len() {
                chunks.push((sections.add(&runs)?, &entries[first..=number]));
                runs.clear();
                first = number + 1;
            }
        }
        sections.add(&Index::encode(&chunks))
    }
}

impl Gathered<'_> {
    /// Takes the runs of the next bucket, in a block with so many keys and sets.
    fn add<'r>(
        &mut self,
        runs: impl Iterator<Item = &'r [u8]>,
        keys: usize,
        sets: usize,
    ) -> Result<(), BlockError> {
        let mut values = BTreeMap::<u32, u128>::new();
        for run in runs {
            Run::decode(run, Version::Second)?.for_each_group(|group| {
                let sum = values.entry(group.labels).or_default();
                group.for_each(keys, |row| {
                    *sum = sum.saturating_add(row.value);
                    self.samples = self.samples.saturating_add(row.count);
                    if let Some((tally, _)) = &mut self.functions {
                        tally.add(row.key, row.value);
                    }
                })
            })?;
        }
        if values.last_key_value().is_some_and(|(&set, _)| set as usize >= sets) {
            return Err(MALFORMED);
        }
        self.values_by_labels.push(values.into_iter().collect());
        if let Some((tally, lists)) = &mut self.functions {
            lists.push(tally.take());
        }
        Ok(())
    }
}

fn by_bucket(entries: &[SliceEntry], tier: Tier) -> Vec<Vec<&SliceEntry>> {
    let mut buckets = BTreeMap::<_, Vec<_>>::new();
    entries
        .iter()
        .for_each(|entry| buckets.entry(tier.bucket(entry.time)).or_default().push(entry));
    buckets.into_values().collect()
}

/// Whether a total is enough smaller than the least that a query would read without it to be worth
/// storing too. If so, it is now that least.
fn saves(total_bytes: usize, least_bytes: &mut usize) -> bool {
    let saves = total_bytes * 3 <= *least_bytes * 2;
    if saves {
        *least_bytes = total_bytes;
    }
    saves
}
