//! The named samples of one interval with their times and threads, packed for the flight recorder.

use std::ops::Range;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::waits::Wait;
use pilotlight_profile::{SampleLabels, StackId};

use crate::target::CgroupId;

/// The target, the labels and the kind of wait, which many moments share.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
pub(crate) struct Source {
    pub(crate) cgroup: CgroupId,
    pub(crate) labels: SampleLabels,
    /// `None` for ticks.
    pub(crate) wait: Option<Wait>,
}

/// A tick, or a part of a wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    /// An index into [`Moments::sources`].
    pub(crate) source: u32,
    /// In the interval's block.
    pub(crate) stack: StackId,
    pub(crate) thread: u32,
    /// How many of its like it stands for.
    pub(crate) weight: f32,
    /// From its end to the interval's.
    age_micros: i32,
    length_micros: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Moments {
    pub(crate) start: Timestamp,
    pub(crate) end: Timestamp,
    /// That end by `CLOCK_MONOTONIC`.
    pub(crate) end_nanos: u64,
    pub(crate) sources: IndexSet<Source, RandomState>,
    pub(crate) all: Vec<Moment>,
}

impl Moment {
    pub(crate) fn value_nanos(&self) -> f64 {
        1000.0 * f64::from(self.length_micros) * f64::from(self.weight)
    }
}

impl Moments {
    pub(crate) fn source(&mut self, source: Source) -> u32 {
        self.sources.insert_full(source).0 as u32
    }

    /// `nanos` are by `CLOCK_MONOTONIC`. Of a wait that is longer than an hour, the end is kept.
    pub(crate) fn add(
        &mut self,
        (source, stack): (u32, StackId),
        thread: u32,
        nanos: Range<u64>,
        weight: f32,
    ) {
        let age_micros = (self.end_nanos.wrapping_sub(nanos.end).cast_signed() / 1000) as i32;
        let micros = nanos.end.saturating_sub(nanos.start).div_ceil(1000);
        let length_micros = micros.try_into().unwrap_or(u32::MAX);
        // A wait can be far shorter than a microsecond, and stand for a great many.
        let weight = weight * (nanos.end - nanos.start) as f32 / (1000 * micros.max(1)) as f32;
        self.all.push(Moment { source, stack, thread, weight, age_micros, length_micros });
    }

    pub(crate) fn time_of(&self, moment: &Moment) -> Range<Timestamp> {
        let end = self.end - SignedDuration::from_micros(moment.age_micros.into());
        end - SignedDuration::from_micros(moment.length_micros.into())..end
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let of_source = |source: &Source| 2 * size_of::<Source>() + source.labels.memory_bytes();
        self.sources.iter().map(of_source).sum::<usize>() + size_of_val(&*self.all)
    }
}
