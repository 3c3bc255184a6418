//! Random ingest, resend, compaction, retention and queries, against a plain sum in memory.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::TryStreamExt;
use pilotlight_rig::{Postgres, S3};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::store::Retention;
use crate::store::immutable::{BLOCKS, SEGMENTS};

const RETENTION: Retention = Retention::new(Duration::from_secs(6 * 86_400), u64::MAX);
const SELECTORS: [&str; 7] = [
    "cpu",
    r#"cpu{workload="web"}"#,
    r#"cpu{pod="p_1%"}"#,
    r#"cpu{workload!="db", pod=~"p.*"}"#,
    r#"cpu{workload=""}"#,
    "inuse_space",
    r#"inuse_space{workload="web", pod!="p0"}"#,
];

struct Model {
    site: Site,
    random: StdRng,
    batches: Vec<(Position, Vec<Sent>)>,
    /// Retention may have taken what is older.
    whole_since: i64,
}

impl Model {
    fn any_slice(&mut self) -> Sent {
        let random = &mut self.random;
        let age =
            *[20 * SECOND, 20 * SECOND, 5 * MINUTE, 3 * HOUR, 5 * DAY].choose(random).unwrap();
        let end = self.site.now - random.random_range(0..age);
        let mut labels = vec![("pod", *["p0", "p_1%", "pX1Y", "q"].choose(random).unwrap())];
        labels.extend([("workload", "web"), ("workload", "db")].get(random.random_range(0..3)));
        let name = if random.random_bool(0.25) { "inuse_space" } else { "cpu" };
        let mut sent = Sent::new(name, &labels, end, &[]);
        sent.start = end - random.random_range(0..20 * SECOND);
        for _ in 0..random.random_range(0..12) {
            let depth = random.random_range(1..5);
            let names: Vec<_> =
                (0..depth).map(|_| *["a", "b", "c"].choose(random).unwrap()).collect();
            sent.counts.push((names.join(";"), random.random_range(1..200)));
        }
        sent
    }

    async fn step(&mut self) {
        let (store, now) = (self.site.store.clone(), self.site.now);
        match self.random.random_range(0..20) {
            0..7 => {
                let slices: Vec<_> =
                    (0..self.random.random_range(1..9)).map(|_| self.any_slice()).collect();
                let spool = self.random.random_range(0..3);
                let position = Position { spool, sequence: self.batches.len() as i64 + 1 };
                assert_eq!(self.site.send(Some(position), &slices).await, Outcome::Stored);
                self.batches.push((position, slices));
            }
            7 => {
                if let Some((position, slices)) = self.batches.choose(&mut self.random) {
                    assert_eq!(self.site.send(Some(*position), slices).await, Outcome::Duplicate);
                }
            }
            8..11 => {
                let spans = [20 * SECOND, 2 * MINUTE, 2 * MINUTE, 20 * MINUTE, 2 * HOUR, 2 * DAY];
                let span = *spans.choose(&mut self.random).unwrap();
                self.site.now += self.random.random_range(0..span);
            }
            11 => self.site.compact().await,
            12..15 => {
                // The second of each pair takes over a claim, as if the first had stalled.
                let (worker, later) = (&self.site.worker, now + 61 * SECOND);
                let done = tokio::join!(
                    store.split_segments(worker, now),
                    store.split_segments(worker, later),
                    store.merge_blocks(worker, now),
                    store.merge_blocks(worker, later),
                );
                [done.0, done.1, done.2, done.3].into_iter().for_each(|done| _ = done.unwrap());
                self.site.now = later;
            }
            15 => self.expire().await,
            _ => self.compare().await,
        }
    }

    async fn expire(&mut self) {
        let (store, now) = (&self.site.store, timestamp(self.site.now));
        store.expire(RETENTION, now).await.unwrap();
        store.sweep(RETENTION, None, now).await.unwrap();
        store.delete_garbage(now).await.unwrap();
        self.whole_since = self.site.now - 6 * DAY + HOUR;
    }

    /// A range whose ends are as fine as data of its age still is.
    fn any_range(&mut self) -> (i64, i64, i64) {
        let choices = [(HOUR, 1), (HOUR, 10 * SECOND), (2 * DAY, MINUTE), (6 * DAY, HOUR)];
        let (age, grain) = *choices.choose(&mut self.random).unwrap();
        let first = (self.site.now - age).max(self.whole_since);
        let mut ends = [0; 2].map(|_| self.random.random_range(first..self.site.now) / grain + 1);
        ends.sort_unstable();
        if self.random.random_bool(0.5) {
            ends[1] = self.site.now / grain + 1;
        }
        (ends[0] * grain, ends[1] * grain, grain)
    }

    /// What each stack stands for in a range.
    fn expected(&self, selection: &Selection, from: i64, to: i64) -> (Folded, u128) {
        let (mut folded, mut covered) = (Folded::new(), BTreeSet::new());
        for sent in self.batches.iter().flat_map(|(_, slices)| slices) {
            let middle = sent.start + (sent.end - sent.start) / 2;
            if selection.selector.matches(&sent.series) && (from..to).contains(&middle) {
                let mut weight = 1;
                if sent.series.profile_type.name != "cpu" {
                    let start = sent.start / 1_000_000;
                    let end = (sent.end / 1_000_000).max(start + 1);
                    weight = (end - start) as u128;
                    covered.insert((start, end));
                }
                for (stack, count) in &sent.counts {
                    *folded.entry(stack.clone()).or_default() +=
                        u128::from(count * PERIOD) * weight;
                }
            }
        }
        let (mut millis, mut reached) = (0, 0);
        for (start, end) in covered {
            millis += (end - start.max(reached)).max(0);
            reached = reached.max(end);
        }
        (folded, millis.max(1) as u128)
    }

    async fn compare(&mut self) {
        let (from, to, grain) = self.any_range();
        let selection = select(SELECTORS.choose(&mut self.random).unwrap(), from, to);
        let sum = |from, to, wanted: fn(&str) -> bool| {
            let (folded, millis) = self.expected(&selection, from, to);
            let values = folded.iter().filter(|(stack, _)| wanted(stack));
            (values.map(|(_, value)| value).sum::<u128>() + millis / 2) / millis
        };
        let (folded, warnings) = self.site.query(&selection).await;
        let (expected, millis) = self.expected(&selection, from, to);
        assert_eq!(warnings, [""; 0]);
        assert_eq!(folded.values().sum::<u128>(), sum(from, to, |_| true), "{selection:?}");
        if millis == 1 {
            assert_eq!(folded, expected, "{selection:?}");
            let series = self.site.querier.series(&selection).await.unwrap();
            assert_eq!(series.iter().map(|it| it.total).sum::<u128>(), folded.values().sum());
        }
        for (stack, value) in expected {
            assert!(
                folded.get(&stack).unwrap_or(&0).abs_diff(value / millis) <= 1,
                "{selection:?}"
            );
        }
        if grain == 1 {
            return;
        }

        let (querier, step) = (&self.site.querier, Duration::from_nanos((to - from) as u64 / 4));
        let whole = querier.timelines(&selection, step, &[]).await.unwrap();
        let of_a = querier.function_timeline(&selection, step, "a").await.unwrap();
        let wanted: [fn(&str) -> bool; 3] =
            [|_| true, |it| it.ends_with('a'), |it| it.contains('a')];
        let lines = [whole.lines.first(), of_a.lines.first(), of_a.lines.last()];
        for (line, wanted) in lines.into_iter().zip(wanted) {
            assert_eq!(line.map_or(0, |it| it.total), sum(from, to, wanted), "{selection:?}");
            let step = whole.step.as_nanos() as i64;
            for (point, index) in line.iter().flat_map(|line| &line.points).zip(0..) {
                let start = nanos(whole.from) + index * step;
                assert_eq!(
                    *point,
                    sum(start.max(from), to.min(start + step), wanted),
                    "{selection:?}"
                );
            }
        }
        let by_pod = querier.timelines(&selection, step, &["pod".into()]).await.unwrap();
        if millis == 1 {
            assert_eq!(
                by_pod.lines.iter().map(|it| it.total).sum::<u128>(),
                sum(from, to, wanted[0])
            );
        }
        let costliest = querier.costliest_functions(&selection, 3).await.unwrap();
        let cost_of_a = costliest.iter().find(|function| function.name == "a");
        assert_eq!(cost_of_a.map_or(0, |it| it.self_value), sum(from, to, wanted[1]));
    }

    /// Once all is past its retention, nothing is left anywhere.
    async fn wind_down(&mut self) {
        self.site.compact().await;
        assert!(self.site.tiers().await.contains_key("1h"));
        assert!(self.site.store.metrics.compacted_samples("known").get() > 0);
        self.site.now += 7 * DAY;
        self.expire().await;
        self.site.now += HOUR;
        self.expire().await;
        let store = &self.site.store;
        for folder in [SEGMENTS, BLOCKS] {
            assert_eq!(store.list(folder).try_collect::<Vec<_>>().await.unwrap(), []);
        }
        assert_eq!(store.catalog.footprint_bytes().await.unwrap(), 0);
        assert!(store.catalog.view().await.unwrap().partitions(None).await.unwrap().is_empty());
    }
}

/// `PILOTLIGHT_TEST_SEED` picks another run.
async fn run(backends: &Backends, steps: usize) {
    let seed = std::env::var("PILOTLIGHT_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let directory = tempfile::tempdir().unwrap();
    let site = Site::open(directory.path(), backends).await;
    let mut model =
        Model { site, random: StdRng::seed_from_u64(seed), batches: Vec::new(), whole_since: 0 };
    for _ in 0..steps {
        model.step().await;
    }
    model.wind_down().await;
}

/// Every answer equals the model's, in a directory with SQLite.
#[tokio::test]
async fn local_store_agrees_with_the_model() {
    run(&Backends::default(), 600).await;
}

/// Every answer equals the model's, on S3 with PostgreSQL.
#[tokio::test]
async fn shared_store_agrees_with_the_model() {
    let (postgres, s3) = (Postgres::start().unwrap(), S3::start().unwrap());
    run(&Backends::of(&postgres, &s3), 300).await;
}
