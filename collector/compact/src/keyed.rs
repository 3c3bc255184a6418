//! The samples of a block that is not compacted yet, whose stacks it left to a dictionary.

use std::collections::BTreeMap;

use pilotlight_profile::offer::StoredStack;
use pilotlight_profile::time::nanos;
use pilotlight_profile::{BlockError, SampleLabels, Slice, Stacks};

use crate::labels::LabelSets;
use crate::run::{self, Header, Row};
use crate::{Run, Version};

/// The samples of one slice whose stacks are in one dictionary, encoded as a run.
#[derive(Debug)]
pub struct KeyedSamples {
    pub dictionary: i64,
    /// Every key is below this.
    pub keys: usize,
    bytes: Vec<u8>,
    sets: Vec<SampleLabels>,
}

impl KeyedSamples {
    /// Takes them out of a slice, which keeps its completeness and its counters.
    pub fn take(stacks: &Stacks, slice: &mut Slice) -> Vec<Self> {
        let mut found = BTreeMap::<i64, (Vec<Row>, LabelSets)>::new();
        slice.samples.retain(|sample| {
            let Some(StoredStack { dictionary, key }) = StoredStack::at(stacks, sample.stack)
            else {
                return true;
            };
            let (rows, sets) = found.entry(dictionary).or_default();
            let labels = sets.number(&sample.labels);
            rows.push(Row { labels, key, count: sample.count, value: sample.value });
            false
        });
        let (start, end) = (nanos(slice.start), nanos(slice.end));
        let (completeness, counters) = Default::default();
        let header = Header { start, end, period: slice.period, completeness, counters };
        let encode = |(dictionary, (mut rows, sets)): (i64, (Vec<Row>, LabelSets))| {
            run::fold(&mut rows);
            let mut bytes = Vec::new();
            run::encode(&header, &rows, &mut bytes);
            let keys = rows.iter().map(|row| row.key as usize + 1).max().unwrap_or(0);
            Self { dictionary, keys, bytes, sets: sets.all().to_vec() }
        };
        found.into_iter().map(encode).collect()
    }

    pub fn run(&self) -> Result<Run<'_>, BlockError> {
        Ok(Run::decode(&self.bytes, Version::Second)?.labelled(&self.sets))
    }

    pub fn memory_bytes(&self) -> usize {
        let sets = self.sets.iter().map(|set| size_of_val(set) + set.memory_bytes());
        size_of::<Self>() + self.bytes.capacity() + sets.sum::<usize>()
    }
}
