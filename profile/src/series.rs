//! Samples, and the series and intervals that they belong to.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::labels::{MAP_BYTES, PAIR_BYTES};
use crate::{Completeness, Labels, SampleLabels, StackId};

/// What a profile measures, and in which unit.
#[derive(Clone, Debug, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct ProfileType {
    #[serde(rename = "type")]
    pub name: String,
    pub unit: String,
}

impl ProfileType {
    pub fn cpu() -> Self {
        Self::named("cpu")
    }

    /// The type with the unit that Pilotlight gives it, which is `count` for a foreign one.
    pub fn named(name: &str) -> Self {
        let unit = match name {
            "cpu" | "offcpu" | "wall" | "lock" | "block" => "nanoseconds",
            "alloc_space" | "inuse_space" | "malloc_space" | "resident" | "leaks" => "bytes",
            _ => "count",
        };
        Self { name: name.into(), unit: unit.into() }
    }

    /// Whether its values say how much there was, and so are averaged over time, not added up.
    pub fn is_level(&self) -> bool {
        self.name.starts_with("inuse_") || ["goroutines", "resident"].contains(&&*self.name)
    }
}

/// One profile type of one thing that is profiled.
#[derive(Clone, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub profile_type: ProfileType,
    pub labels: Labels,
}

impl Series {
    /// What it has on the heap.
    pub fn memory_bytes(&self) -> usize {
        let pairs = self.labels.iter().map(|(name, value)| name.len() + value.len() + PAIR_BYTES);
        MAP_BYTES + PAIR_BYTES + pairs.sum::<usize>()
    }
}

/// A stack that was seen `count` times, worth `value` in all in the type's unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    pub stack: StackId,
    pub count: u64,
    pub value: u128,
    pub labels: SampleLabels,
}

impl Sample {
    pub fn new(stack: StackId, count: u64, value: u128) -> Self {
        Self { stack, count, value, labels: SampleLabels::default() }
    }
}

/// What a container's cgroup counted in an interval, by name. Each adds up over time and over series.
pub type ContainerCounters = BTreeMap<String, u64>;

/// One series in one interval. Its samples may repeat a stack, and there may be none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    pub series: Series,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The value of one sample, or 0 if they have none in common.
    pub period: u64,
    pub completeness: Completeness,
    pub counters: ContainerCounters,
    pub samples: Vec<Sample>,
}

impl Slice {
    /// A slice without labels or counters, which starts and ends at the Unix epoch.
    pub fn timeless(profile_type: ProfileType, period: u64, samples: Vec<Sample>) -> Self {
        Self {
            series: Series { profile_type, labels: Labels::new() },
            start: Timestamp::UNIX_EPOCH,
            end: Timestamp::UNIX_EPOCH,
            period,
            completeness: Completeness::default(),
            counters: ContainerCounters::new(),
            samples,
        }
    }

    /// The sum of its values.
    pub fn total(&self) -> u128 {
        self.samples.iter().fold(0, |total, sample| total.saturating_add(sample.value))
    }
}
