//! Adds up a scan's stacks by pod and by interval, which a comparison needs to tell noise.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use pilotlight_compact::{Dictionary, MILLISECOND, Run};
use pilotlight_profile::coverage::Coverage;
use pilotlight_profile::time::{nanos, timestamp};
use pilotlight_profile::{Block, BlockError, Fraction, Sample, Slice};
use pilotlight_report::diff::{Cell, Side, SideAdder};

use super::scan::{Apart, Grain, Member, Needs, Part, RunSink, Scan, Sink, WarmUp};
use super::{Querier, Result, Selection};
use crate::memory;
use crate::store::recording_node;

/// More pods than this are put in groups.
const POD_GROUPS: u32 = 12;
const INTERVALS: i64 = 8;

/// Where one member's slices go.
#[derive(Clone, Debug)]
struct Lane {
    /// The group of its pod.
    group: u32,
    /// A number that all the series of its container share.
    container: usize,
    /// Its parts count only in this time.
    counted: Range<i64>,
}

/// Which cell each slice goes to.
struct Grid {
    /// For each member, unless its pod has no samples.
    lanes: Vec<Option<Lane>>,
    span: Range<i64>,
    to_total: Fraction,
    /// When each container ran in each cell. A slice may come in pieces, and must count once.
    times: BTreeMap<(Cell, usize), Coverage>,
}

impl Grid {
    fn new(scan: &Scan) -> Self {
        let with_samples = scan.present().filter(|&member| scan.life(member).is_some());
        let pods = BTreeSet::from_iter(with_samples.map(|member| scan.members()[member].pod()));
        let groups = BTreeMap::from_iter(pods.into_iter().zip((0..POD_GROUPS).cycle()));
        let containers = containers(scan);
        let lane = |member: &Member| {
            Some(Lane {
                group: *groups.get(&member.pod())?,
                container: containers[&Vec::from_iter(member.container_labels())],
                counted: i64::MIN..i64::MAX,
            })
        };
        Self {
            lanes: scan.members().iter().map(lane).collect(),
            span: span(scan),
            to_total: scan.recorded_for_all().to_total(),
            times: BTreeMap::new(),
        }
    }

    /// The same cells for the `waits` of the containers in the scan that it was made for. They count
    /// from a container's first CPU time there to its last.
    fn for_waits(self, running: &Scan, waits: &Scan) -> Self {
        let containers = containers(running);
        let lane = |member: &Member| {
            let own = *containers.get(&Vec::from_iter(member.container_labels()))?;
            let (first, last) = running.life(own)?;
            Some(Lane { counted: first..last + 1, ..self.lanes[own].clone()? })
        };
        let lanes = waits.members().iter().map(lane).collect();
        Self { lanes, ..self }
    }

    /// The cell of a part that counts, which then has this time.
    fn place(&mut self, part: &Part, time: &Coverage) -> Option<Cell> {
        let lane = self.lanes[part.member].as_ref()?;
        if !lane.counted.contains(&part.time) {
            return None;
        }
        let length = (self.span.end - self.span.start) / INTERVALS + 1;
        let interval = ((part.time - self.span.start) / length).clamp(0, INTERVALS - 1) as u32;
        let cell = Cell { pod: lane.group, interval };
        self.times.entry((cell, lane.container)).or_default().add_lasting(time);
        Some(cell)
    }

    fn add(&mut self, adder: &mut SideAdder<'_>, part: &Part, slice: &mut Slice) {
        let time = Coverage::of(nanos(slice.start), nanos(slice.end));
        let Some(cell) = self.place(part, &time) else { return };
        self.to_total.scale(&mut slice.samples);
        adder.add_samples(cell, slice);
    }
}

/// One member of each container, by its labels.
fn containers(scan: &Scan) -> BTreeMap<Vec<(&str, &str)>, usize> {
    scan.members().iter().map(|member| member.container_labels().collect()).zip(0..).collect()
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
        self.scan(selection, needs, async |scan| {
            self.fill(&scan, Grid::new(&scan), Side::new(scan.profile_type.clone())).await
        })
        .await
    }

    /// The same for waits, beside the CPU time of their containers and after those have warmed up.
    pub(crate) async fn split_waits(&self, selection: &Selection) -> Result<(Side, Vec<String>)> {
        let needs = Needs { apart: Apart::All, ..Needs::default() };
        let running = selection.of_containers("cpu", "")?;
        self.scan(&running, Needs { warm_up: WarmUp::LeftOut, ..needs }, async |running| {
            let waits = Scan::open(self, selection, needs).await?;
            let mut grid = Grid::new(&running);
            let mut side = Side::new(waits.profile_type.clone());
            let add = |part: Part| {
                // Where waits were not recorded, CPU time would say that there were none.
                let node = recording_node(&running.members()[part.member].series.labels);
                let is_watched = node.is_some_and(|node| waits.was_recorded(node, part.time));
                if part.is_in_range
                    && part.value > 0
                    && is_watched
                    && let Some(cell) = grid.place(&part, &part.coverage)
                {
                    let Range { start, end } = part.hull();
                    side.add_running(cell, [start, end].map(timestamp), part.value);
                }
            };
            running.for_each_part(Grain::Series, add).await?;
            self.fill(&waits, grid.for_waits(&running, &waits), side).await
        })
        .await
    }

    async fn fill(&self, scan: &Arc<Scan>, grid: Grid, side: Side) -> Result<(Side, Vec<String>)> {
        let empty = Split {
            scan: scan.clone(),
            grid,
            side,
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
        // Itself, and what it takes to judge it or to encode it.
        memory::keep(4 * side.memory_bytes())?;
        Ok((side, scan.finish(&self.metrics).1))
    }
}
