//! The store as a whole, on a clock that the tests set.

mod bounds;
mod budget;
mod faults;
mod fixtures;
mod labels;
mod marks;
mod model;
mod orphans;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use pilotlight_profile::offer::{Assembly, Offered, has_stand_ins};
use pilotlight_profile::time::{TimeRange, nanos, timestamp};
use pilotlight_profile::{
    Block, Completeness, ContainerCounters, ProfileType, Sample, SampleLabels, Series, Slice,
};
use pilotlight_proto::v1::ack::Outcome;
use prometheus_client::registry::Registry;

use super::catalog::{SeriesCache, SeriesLimits};
use super::compaction::Worker;
use super::{Backends, Committed, Contents, PendingBatch, Position, Store, address};
use crate::metrics::Metrics;
use crate::query::{Detail, Querier, Selection};

const SECOND: i64 = 1_000_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// A midnight.
const START: i64 = 20_000 * DAY;
const PERIOD: u64 = 10;

/// Values by stack, written `root;leaf`.
type Folded = BTreeMap<String, u128>;

/// One slice, as it is sent.
#[derive(Clone, Debug)]
struct Sent {
    series: Series,
    start: i64,
    end: i64,
    counts: Vec<(String, u64)>,
    /// Those of its first samples.
    sample_labels: Vec<SampleLabels>,
}

impl Sent {
    fn new(name: &str, labels: &[(&str, &str)], end: i64, counts: &[(&str, u64)]) -> Self {
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let series = Series { profile_type: ProfileType::named(name), labels };
        let counts = counts.iter().map(|&(stack, count)| (stack.into(), count)).collect();
        Self { series, start: end - 10 * SECOND, end, counts, sample_labels: Vec::new() }
    }

    fn with(self, sets: &[&[(&str, &str)]]) -> Self {
        let sample_labels =
            sets.iter().map(|pairs| SampleLabels::of_pairs(pairs.to_vec())).collect();
        Self { sample_labels, ..self }
    }

    fn samples(&self) -> impl Iterator<Item = (&String, u64, SampleLabels)> {
        let sets =
            self.sample_labels.iter().cloned().chain(std::iter::repeat(SampleLabels::default()));
        self.counts.iter().zip(sets).map(|((stack, count), labels)| (stack, *count, labels))
    }
}

struct Site {
    store: Arc<Store>,
    querier: Querier,
    worker: Worker,
    series_cache: SeriesCache,
    now: i64,
    /// Whether batches leave out the stacks that the store has, and how many have done so.
    offers: bool,
    assembled: usize,
}

impl Site {
    async fn open(directory: &Path, backends: &Backends) -> Self {
        let metrics = Metrics::register(&mut Registry::default());
        let store = Arc::new(Store::open(directory, backends, metrics.clone()).await.unwrap());
        let querier = Querier::new(
            store.clone(),
            crate::symbols::Symbols::new(store.clone(), None, None),
            metrics,
            crate::rights::Caller::unrestricted(),
        );
        let series_cache =
            SeriesCache::new(SeriesLimits::default(), store.memory.series_cache_bytes);
        let worker = Worker::start(store.memory.compaction_bytes);
        Self { store, querier, worker, series_cache, now: START, offers: false, assembled: 0 }
    }

    fn limit_series(&mut self, of_source: u64) {
        self.series_cache =
            SeriesCache::new(SeriesLimits { of_source, ..SeriesLimits::default() }, 1 << 20);
    }

    async fn send(&mut self, position: Option<Position>, slices: &[Sent]) -> Outcome {
        let mut block = Block::default();
        for sent @ Sent { series, start, end, .. } in slices {
            let sample = |(stack, count, labels): (&String, u64, _)| {
                let stack = block.stacks.named(stack.split(';'));
                Sample { stack, count, value: (count * PERIOD).into(), labels }
            };
            let samples = sent.samples().map(sample).collect();
            let (series, start, end) = (series.clone(), timestamp(*start), timestamp(*end));
            let completeness = Completeness { samples: 1, ..Completeness::default() };
            block.slices.push(Slice {
                series,
                start,
                end,
                period: PERIOD,
                completeness,
                counters: ContainerCounters::new(),
                samples,
            });
        }
        if self.offers {
            block = self.assemble(block);
            self.assembled += usize::from(has_stand_ins(&block));
        }
        self.send_block(position, &block).await
    }

    /// What is stored of a block that an agent offers.
    fn assemble(&self, block: Block) -> Block {
        let (offered, offer) = Offered::new(block);
        let find = |series: &Series, fingerprints: &[u64]| {
            let known = self.store.known.lock().get(address(series).partition);
            known.map(|known| known.find_all(fingerprints)).unwrap_or_default()
        };
        let assembly = Assembly::new(offer, find).unwrap();
        let supplement = assembly.missing().map(|missing| offered.supplement(missing));
        assembly.complete(supplement.unwrap_or_default()).unwrap()
    }

    async fn send_block(&mut self, position: Option<Position>, block: &Block) -> Outcome {
        let contents = Some(Contents::new(block.encode().unwrap().into(), block));
        let batches = [PendingBatch { position, contents, refusals: Vec::new() }];
        match self
            .store
            .commit(&batches, &mut self.series_cache, timestamp(self.now))
            .await
            .unwrap()[0]
        {
            Committed::Settled(outcome) => outcome,
            Committed::OverLimit(_) => Outcome::Refused,
        }
    }

    /// Does all that is due, and all that then comes due within a few minutes.
    async fn compact(&mut self) {
        for _ in 0..3 {
            self.now += 61 * SECOND;
            while self.store.split_segments(&self.worker, self.now).await.unwrap() {}
            while self.store.merge_blocks(&self.worker, self.now).await.unwrap() {}
        }
    }

    async fn query(&self, selection: &Selection) -> (Folded, Vec<String>) {
        let merged = self.querier.merge(selection).await.unwrap();
        let rendered = merged.render(|profile, warnings| {
            let mut folded = Folded::new();
            for sample in profile.samples() {
                let frames = profile.stacks().walk(sample.stack);
                let mut names: Vec<_> =
                    frames.map(|id| profile.stacks().get(id).function).collect();
                names.reverse();
                *folded.entry(names.join(";")).or_default() += sample.value;
            }
            Ok((folded, warnings))
        });
        rendered.await.unwrap()
    }

    /// Over all time, with no warning but of inexact times or sparse readings.
    async fn total(&self, selector: &str) -> u128 {
        let (folded, warnings) = self.query(&select(selector, 0, nanos(Timestamp::MAX))).await;
        let is_on_times = |it: &String| it.contains("exact times") || it.contains("cover little");
        assert!(warnings.iter().all(is_on_times), "{warnings:?}");
        folded.values().sum()
    }

    /// The bytes in each tier that has any, in a store with no problem.
    async fn tiers(&self) -> BTreeMap<&'static str, u64> {
        let report = self.store.verify().await.unwrap();
        assert_eq!(report.problems, [""; 0]);
        report.tiers.iter().filter(|it| it.bytes > 0).map(|it| (it.name, it.bytes)).collect()
    }
}

fn select(selector: &str, from: i64, to: i64) -> Selection {
    let range = TimeRange { from: timestamp(from), to: timestamp(to) };
    Selection { selector: selector.parse().unwrap(), range }
}
