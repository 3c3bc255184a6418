//! Adds up the runs that share a dictionary, for a query.

use pilotlight_profile::debug_files::NamedStacks;
use pilotlight_profile::table::{IndexMap, IndexSet};
use pilotlight_profile::time::timestamp;
use pilotlight_profile::{
    BlockError, Merging, Profile, Sample, SampleLabels, StackId, Stacks, meter,
};

use crate::run::{Header, Row};
use crate::{Run, StoredDictionary};

/// A count and a value for each key, and for each set of labels that the runs come with.
#[derive(Debug)]
pub struct Sums {
    header: Option<Header>,
    /// That of the first run.
    period: u64,
    /// The samples that have no labels and are each worth `period`, which in a CPU profile are all.
    counts: Vec<u64>,
    /// The count and the value of the rest that have none. It is empty until there are any.
    others: Vec<(u64, u128)>,
    sets: IndexSet<SampleLabels>,
    set_bytes: usize,
    /// By key, and by index into `sets`.
    labelled: IndexMap<(u32, u32), (u64, u128)>,
}

/// The stacks that some [`Sums`] have, and their samples.
#[derive(Debug)]
pub struct Summed {
    pub stacks: Stacks,
    sums: Sums,
    keys: Vec<u32>,
    /// One for each of `keys`.
    of_key: Vec<StackId>,
    is_distinct: bool,
}

impl Sums {
    pub fn new(keys: usize) -> Self {
        Self {
            header: None,
            period: 0,
            counts: vec![0; keys],
            others: Vec::new(),
            sets: IndexSet::default(),
            set_bytes: 0,
            labelled: IndexMap::default(),
        }
    }

    /// Without labels, it is the most that it takes whatever is added.
    pub fn memory_bytes(&self) -> usize {
        let plain = self.counts.len() * (size_of::<u64>() + size_of::<(u64, u128)>());
        plain + self.labelled.capacity() * 64 + self.sets.capacity() * 32 + self.set_bytes
    }

    pub fn add(&mut self, run: &Run<'_>) -> Result<(), BlockError> {
        if self.header.is_none() {
            self.period = run.header.period;
        }
        run.header.add_to(&mut self.header);
        if let Some(left) = run.add_counts(self.period, &mut self.counts)? {
            left.into_iter().for_each(|row| self.add_other(row));
            return Ok(());
        }
        // The number in its block of the last row's labels, and their index here.
        let mut last = (0, self.intern(run.labels(0)));
        run.for_each(self.counts.len(), |row| {
            if row.labels != last.0 {
                last = (row.labels, self.intern(run.labels(row.labels)));
            }
            match last.1 {
                None => self.add_plain(row),
                Some(set) => add(self.labelled.entry((row.key, set)).or_default(), row),
            }
        })
    }

    fn intern(&mut self, labels: SampleLabels) -> Option<u32> {
        let bytes = Some(labels.memory_bytes()).filter(|_| !labels.is_empty())?;
        let (index, is_new) = self.sets.insert_full(labels);
        self.set_bytes += if is_new { bytes } else { 0 };
        Some(index as u32)
    }

    #[inline]
    fn add_plain(&mut self, row: Row) {
        let sum = &mut self.counts[row.key as usize];
        match sum.checked_add(row.count) {
            Some(more) if row.value == u128::from(row.count) * u128::from(self.period) => {
                *sum = more
            }
            _ => self.add_other(row),
        }
    }

    #[cold]
    fn add_other(&mut self, row: Row) {
        self.others.resize(self.counts.len(), (0, 0));
        add(&mut self.others[row.key as usize], row);
    }

    /// The count and the value of a key's samples that have no labels.
    #[inline]
    fn plain(&self, key: u32) -> (u64, u128) {
        let count = self.counts[key as usize];
        let others = self.others.get(key as usize).copied().unwrap_or_default();
        let value = u128::from(count) * u128::from(self.period);
        (count.saturating_add(others.0), value.saturating_add(others.1))
    }

    /// Finds the stacks that its keys stand for.
    pub fn with_stacks(self, dictionary: StoredDictionary) -> Result<Summed, BlockError> {
        let used = (0..self.counts.len() as u32).filter(|&key| self.plain(key) != (0, 0));
        let mut keys = Vec::from_iter(used);
        meter::charge(size_of_val(&*keys))?;
        if !self.labelled.is_empty() {
            keys.extend(self.labelled.keys().map(|&(key, _)| key));
            keys.sort_unstable();
            keys.dedup();
        }
        let is_distinct = dictionary.has_distinct_stacks();
        let (stacks, of_key) = dictionary.select(&keys)?;
        Ok(Summed { stacks, sums: self, keys, of_key, is_distinct })
    }
}

fn add(sum: &mut (u64, u128), row: Row) {
    *sum = (sum.0.saturating_add(row.count), sum.1.saturating_add(row.value));
}

impl Summed {
    /// Takes the named copy of its stacks in their place.
    pub fn take_names(&mut self, NamedStacks { stacks, copies }: NamedStacks) {
        self.stacks = stacks;
        self.of_key.iter_mut().for_each(|stack| *stack = copies[stack.0 as usize]);
        self.is_distinct = false;
    }

    /// Gives a profile all that is known of the runs but their samples.
    pub fn cover(&self, profile: &mut Profile) {
        if let Some(Header { start, end, period, completeness, .. }) = &self.sums.header {
            profile.cover(timestamp(*start), timestamp(*end), *period, completeness);
        }
    }

    pub fn merge_into(mut self, profile: &mut Profile, how: Merging) {
        self.cover(profile);
        let stacks = std::mem::take(&mut self.stacks);
        let how = if how == Merging::Distinct && !self.is_distinct { Merging::Any } else { how };
        profile.merge_table(stacks, self.samples(), how);
    }

    /// Two may have the same stack and labels, with a dictionary of the first version or once named.
    pub fn samples(&self) -> impl Iterator<Item = Sample> + Clone {
        let Self { sums, keys, of_key, .. } = self;
        let plain = keys.iter().zip(of_key).map(|(&key, &stack)| {
            let (count, value) = sums.plain(key);
            Sample::new(stack, count, value)
        });
        let labelled = sums.labelled.iter().map(|(&(key, set), &(count, value))| {
            let stack = of_key[keys.partition_point(|&other| other < key)];
            Sample { stack, count, value, labels: sums.sets[set as usize].clone() }
        });
        plain.chain(labelled).filter(|sample| sample.count > 0 || sample.value > 0)
    }
}
