//! Adds up a scan's stacks by pod and by interval, which a comparison needs to tell noise.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use pilotlight_compact::{Dictionary, MILLISECOND, Run};
use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::time::nanos;
use pilotlight_profile::{Block, BlockError, Fraction, Sample, Slice};
use pilotlight_report::diff::{Cell, Side, SideAdder};

use super::scan::{Apart, Grain, Member, Needs, Part, RunSink, Scan, Sink, WarmUp};
use super::{Querier, Result, Selection};
use crate::memory;

/// More pods than this are put in groups.
const POD_GROUPS: u32 = 12;
const INTERVALS: i64 = 8;

/// Which cell each slice goes to.
struct Grid {
    /// The group of each member's pod, if that has samples.
    groups: Vec<Option<u32>>,
    span: Range<i64>,
    to_total: Fraction,
    /// When each member ran in each cell. A slice may come in pieces, and must count once.
    times: BTreeMap<(Cell, usize), Coverage>,
}

impl Grid {
    fn new(scan: &Scan) -> Self {
        let with_samples = scan.present().filter(|&member| scan.life(member).is_some());
        let pods = BTreeSet::from_iter(with_samples.map(|member| scan.members()[member].pod()));
        let groups = BTreeMap::from_iter(pods.into_iter().zip((0..POD_GROUPS).cycle()));
        let group = |member: &Member| groups.get(&member.pod()).copied();
        Self {
            groups: scan.members().iter().map(group).collect(),
            span: span(scan),
            to_total: scan.recorded_for_all().to_total(),
            times: BTreeMap::new(),
        }
    }

    fn add(&mut self, adder: &mut SideAdder<'_>, part: &Part, slice: &mut Slice) {
        let Some(pod) = self.groups[part.member] else { return };
        let length = (self.span.end - self.span.start) / INTERVALS + 1;
        let interval = ((part.time - self.span.start) / length).clamp(0, INTERVALS - 1) as u32;
        self.to_total.scale(&mut slice.samples);
        let cell = Cell { pod, interval };
        let time = Coverage::of(nanos(slice.start), nanos(slice.end));
        self.times.entry((cell, part.member)).or_default().add_lasting(&time);
        adder.add_samples(cell, slice);
    }
}

/// From the first slice with samples to just after the last.
fn span(scan: &Scan) -> Range<i64> {
    let lives = || scan.present().filter_map(|member| scan.life(member));
    let (start, last) = (lives().map(|life| life.0).min(), lives().map(|life| life.1).max());
    start.unwrap_or(0)..last.map_or(0, |last| last + 1)
}

struct Split {
    scan: Arc<Scan>,
    grid: Grid,
    side: Side,
    dictionary: Dictionary,
    /// Of the runs that share it. They are added together, so that each stack is copied once.
    pending: Vec<(Part, Slice)>,
    pending_samples: usize,
}

impl Split {
    const MAX_PENDING_SAMPLES: usize = 200_000;

    fn add_pending(&mut self) {
        let mut adder = self.side.adder(self.dictionary.stacks());
        for (part, mut slice) in self.pending.drain(..) {
            self.grid.add(&mut adder, &part, &mut slice);
        }
        self.pending_samples = 0;
    }
}

impl RunSink for Split {
    fn take_dictionary(&mut self, dictionary: Dictionary) -> bool {
        self.add_pending();
        self.dictionary = dictionary;
        true
    }

    fn add_run(&mut self, run: &Run<'_>, part: &Part) -> Result<(), BlockError> {
        let slice = self.dictionary.slice(run, self.scan.members()[part.member].series.clone())?;
        // A slice's labels weigh about as much as this many samples.
        self.pending_samples += slice.samples.len() + 32;
        self.pending.push((part.clone(), slice));
        if self.pending_samples > Self::MAX_PENDING_SAMPLES {
            self.add_pending();
        }
        Ok(())
    }
}

impl Sink for Split {
    fn add_block(&mut self, mut block: Block, parts: &[Part]) {
        let mut adder = self.side.adder(&block.stacks);
        for (slice, part) in block.slices.iter_mut().zip(parts) {
            self.grid.add(&mut adder, part, slice);
        }
    }

    fn memory_bytes(&self) -> usize {
        // Each may become a row of the side too.
        let pending_bytes = self.pending_samples * 2 * size_of::<Sample>();
        self.side.memory_bytes()
            + self.dictionary.memory_bytes()
            + pending_bytes
            + 128 * self.grid.times.len()
    }
}

impl Querier {
    /// From the first slice with samples to just after the last. It reads no stacks.
    pub(crate) async fn span(&self, selection: &Selection) -> Result<Range<i64>> {
        let needs = Needs { apart: Apart::All, ..Needs::default() };
        self.scan(selection, needs, async |scan| Ok(span(&scan))).await
    }

    /// One side of a comparison, and what was left out of it.
    pub(crate) async fn split(
        &self,
        selection: &Selection,
        warm_up: WarmUp,
    ) -> Result<(Side, Vec<String>)> {
        let needs = Needs { apart: Apart::All, warm_up, ..Needs::default() };
        let split = self.scan(selection, needs, async |scan| {
            let empty = Split {
                scan: scan.clone(),
                grid: Grid::new(&scan),
                side: Side::new(scan.profile_type.clone()),
                dictionary: Dictionary::default(),
                pending: Vec::new(),
                pending_samples: 0,
            };
            let mut split = scan.feed_runs(empty, Grain::Series).await?;
            let finish = move || {
                split.add_pending();
                for ((cell, _), mut time) in split.grid.times {
                    time.join();
                    split.side.add_time(cell, time.millis().saturating_mul(MILLISECOND as u64));
                }
                split.side
            };
            let (side, _) = memory::blocking(finish).await?;
            Ok((side, scan.finish(&self.metrics).1))
        });
        let (side, warnings) = split.await?;
        // Itself, and what it takes to judge it or to encode it.
        memory::keep(4 * side.memory_bytes())?;
        Ok((side, warnings))
    }
}
