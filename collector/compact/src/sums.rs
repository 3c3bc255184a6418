//! Adds up runs that share a dictionary, for compaction and for queries.

use pilotlight_profile::time::timestamp;
use pilotlight_profile::{BlockError, Profile, Sample};

use crate::run::{self, Header, Row};
use crate::{Dictionary, Run};

/// A count and a value for each key.
#[derive(Debug)]
pub struct Sums {
    header: Option<Header>,
    /// That of the first run.
    period: u64,
    /// The samples that are each worth `period`, which in a CPU profile are all.
    counts: Vec<u64>,
    /// The count and the value of the rest. It is empty until there are any.
    others: Vec<(u64, u128)>,
}

impl Sums {
    pub fn new(keys: usize) -> Self {
        Self { header: None, period: 0, counts: vec![0; keys], others: Vec::new() }
    }

    /// The most that it takes, whatever is added.
    pub fn memory_bytes(&self) -> usize {
        self.counts.len() * (size_of::<u64>() + size_of::<(u64, u128)>())
    }

    pub fn add(&mut self, run: &Run<'_>) -> Result<(), BlockError> {
        self.cover(&run.header);
        run.for_each(self.counts.len(), |row| self.add_row(row))
    }

    fn cover(&mut self, header: &Header) {
        if self.header.is_none() {
            self.period = header.period;
        }
        header.add_to(&mut self.header);
    }

    #[inline]
    fn add_row(&mut self, Row { key, count, value }: Row) {
        let sum = &mut self.counts[key as usize];
        match sum.checked_add(count) {
            Some(more) if value == u128::from(count) * u128::from(self.period) => *sum = more,
            _ => self.add_other(key as usize, count, value),
        }
    }

    #[cold]
    fn add_other(&mut self, key: usize, count: u64, value: u128) {
        self.others.resize(self.counts.len(), (0, 0));
        let sum = &mut self.others[key];
        *sum = (sum.0.saturating_add(count), sum.1.saturating_add(value));
    }

    /// Adds the samples to a profile, with the stacks that their keys stand for.
    pub fn merge_into(
        self,
        profile: &mut Profile,
        mut dictionary: Dictionary,
    ) -> Result<(), BlockError> {
        let Some(Header { start, end, period, completeness }) = &self.header else { return Ok(()) };
        if self.counts.len() > dictionary.keys.len() {
            return Err(BlockError::Corrupt("its dictionary is older than it is"));
        }
        profile.cover(timestamp(*start), timestamp(*end), *period, completeness);
        let stacks = std::mem::take(&mut dictionary.stacks);
        let samples = self.rows().map(|Row { key, count, value }| {
            let (stack, labels) = dictionary.keys[key as usize];
            Sample { stack, count, value, labels: dictionary.labels(labels) }
        });
        match dictionary.has_distinct_keys() {
            true => profile.merge_distinct(stacks, samples, self.rows().count()),
            false => profile.merge_samples(&stacks, samples),
        }
        Ok(())
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = Row> + Clone {
        let row = |(key, &count): (u32, &u64)| {
            let others = self.others.get(key as usize).copied().unwrap_or_default();
            let value = (u128::from(count) * u128::from(self.period)).saturating_add(others.1);
            Row { key, count: count.saturating_add(others.0), value }
        };
        (0..).zip(&self.counts).map(row).filter(|row| row.count > 0 || row.value > 0)
    }

    /// As one run, if any was added.
    pub(super) fn encode(&self) -> Option<Vec<u8>> {
        Some(run::encode(self.header.as_ref()?, self.rows()))
    }
}
