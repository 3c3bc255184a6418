//! Random ingest, resend, compaction, retention and queries, against a plain sum in memory.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::TryStreamExt;
use pilotlight_profile::Labels;
use pilotlight_profile::labels::label;
use pilotlight_report::analysis::StackFilter;
use pilotlight_rig::{Postgres, S3};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::query::WarmUp;
use crate::rights::Namespaces;
use crate::store::Retention;
use crate::store::block_objects::{BLOCKS, SEGMENTS};

const MILLI: i64 = 1_000_000;
const RETENTION: Retention = Retention::new(Duration::from_secs(12 * 86_400), u64::MAX);
/// Those of levels come last.
const SELECTORS: [&str; 13] = [
    "cpu",
    r#"cpu{thread="main"}"#,
    r#"cpu{thread!="main", endpoint=~"/.*"}"#,
    r#"cpu{endpoint="", workload="web"}"#,
    r#"cpu{endpoint!="/pay", pod=~"p.*"}"#,
    r#"cpu{span_id="00000000000000a1"}"#,
    r#"cpu{workload="web"}"#,
    r#"cpu{pod="p_1%"}"#,
    r#"cpu{workload!="db", pod=~"p.*"}"#,
    r#"cpu{workload=""}"#,
    "inuse_space",
    r#"inuse_space{thread="pool-N"}"#,
    r#"inuse_space{workload="web", pod!="p0"}"#,
];

/// What the model adds a sample up by, from its stack and all of its labels.
type Key = fn(&str, &Labels) -> String;

const BY_STACK: Key = |stack, _| stack.into();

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
        let ages = [20 * SECOND, 20 * SECOND, 20 * SECOND, 5 * MINUTE, 3 * HOUR, 11 * DAY];
        let age = *ages.choose(random).unwrap();
        let end = self.site.now - random.random_range(0..age);
        let mut labels = vec![("pod", *["p0", "p_1%", "pX1Y", "q"].choose(random).unwrap())];
        labels.extend([("workload", "web"), ("workload", "db")].get(random.random_range(0..3)));
        // A label that some series have, and the samples of others.
        let has_endpoint = labels[0].1 == "q" && random.random_bool(0.3);
        labels.extend(has_endpoint.then_some(("endpoint", "/pay")));
        let name = if random.random_bool(0.25) { "inuse_space" } else { "cpu" };
        let mut sent = Sent::new(name, &labels, end, &[]);
        sent.start = end - random.random_range(0..20 * SECOND);
        // A level that a range cuts is shared out, which `answers::` tests.
        if name != "cpu" {
            sent.start = sent.start.max(end - end % (10 * SECOND));
        }
        for _ in 0..random.random_range(0..12) {
            let depth = random.random_range(1..5);
            let names: Vec<_> =
                (0..depth).map(|_| *["a", "b", "c"].choose(random).unwrap()).collect();
            sent.counts.push((names.join(";"), random.random_range(1..200)));
            let pairs = [
                [("thread", "main"), ("thread", "pool-N")].get(random.random_range(0..3)),
                [("endpoint", "/pay"), ("endpoint", "/cart")]
                    .get(random.random_range(0..4))
                    .filter(|_| !has_endpoint),
                [("span_id", "00000000000000a1"), ("span_id", "00000000000000b2")]
                    .get(random.random_range(0..6)),
            ];
            sent.sample_labels
                .push(SampleLabels::of_pairs(pairs.into_iter().flatten().copied().collect()));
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
                self.site.offers = self.random.random_bool(0.7);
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
        self.whole_since = self.site.now - 12 * DAY + HOUR;
    }

    /// A range whose ends are as fine as data of its age still is.
    fn any_range(&mut self, max_age: i64) -> (i64, i64, i64) {
        let choices =
            [(HOUR, 1), (7 * DAY, 1), (HOUR, 10 * SECOND), (2 * DAY, MINUTE), (12 * DAY, HOUR)];
        let (age, grain) = *choices.choose(&mut self.random).unwrap();
        let age = age.min(max_age);
        let first = (self.site.now - age).max(self.whole_since);
        let mut ends = [0; 2].map(|_| self.random.random_range(first..self.site.now) / grain + 1);
        ends.sort_unstable();
        if self.random.random_bool(0.5) {
            ends[1] = self.site.now / grain + 1;
        }
        (ends[0] * grain, ends[1] * grain, grain)
    }

    /// What each stack stands for in a range, and for a level the milliseconds that `read` has of it.
    fn expected(&self, selection: &Selection, read: TimeRange, key: Key) -> (Folded, u128) {
        let [from, to] = [selection.range.from, selection.range.to].map(nanos);
        let (mut folded, mut covered) = (Folded::new(), BTreeSet::new());
        for sent in self.batches.iter().flat_map(|(_, slices)| slices) {
            let middle = sent.start + (sent.end - sent.start) / 2;
            let (start, end) = (sent.start / MILLI, sent.end / MILLI);
            let end = end.max(start + 1);
            let engulfs =
                (end - start) * MILLI > to - from && start * MILLI < to && end * MILLI > from;
            let selector = &selection.selector;
            let of_samples = ["thread", "endpoint", "span_id"];
            let is_named =
                |name: &str| of_samples.contains(&name) && !sent.series.labels.contains_key(name);
            let mut of_series = selector.labels().filter(|name| !is_named(name));
            let may_match = sent.series.profile_type.name == selector.type_name()
                && of_series.all(|name| selector.allows(name, label(&sent.series.labels, name)));
            if may_match && ((from..to).contains(&middle) || engulfs) {
                let mut weight = 1;
                if sent.series.profile_type.is_level() {
                    weight = (end - start) as u128;
                    let last = (nanos(read.to) + MILLI - 1) / MILLI;
                    covered.insert((start.max(nanos(read.from) / MILLI), end.min(last)));
                }
                for (stack, count, own) in sent.samples() {
                    let mut series = sent.series.clone();
                    series
                        .labels
                        .extend(own.iter().map(|(name, value)| (name.into(), value.into())));
                    if selector.matches(&series) {
                        *folded.entry(key(stack, &series.labels)).or_default() +=
                            u128::from(count * PERIOD) * weight;
                    }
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
        let selector = *SELECTORS.choose(&mut self.random).unwrap();
        let (from, to, grain) =
            self.any_range(if selector.contains("span_id") { DAY - HOUR } else { i64::MAX });
        let selection = select(
            if grain == 1 && !selector.starts_with("cpu") { "cpu" } else { selector },
            from,
            to,
        );
        let querier = &self.site.querier;
        let sum = |read: Option<TimeRange>, wanted: fn(&str) -> bool| {
            let (folded, millis) = self.expected(&selection, read.unwrap(), BY_STACK);
            let values = folded.iter().filter(|(stack, _)| wanted(stack));
            (values.map(|(_, value)| value).sum::<u128>() + millis / 2) / millis
        };
        let read = querier.merge(&selection).await.unwrap().profile.reading().range;
        let (folded, warnings) = self.site.query(&selection).await;
        let (expected, millis) = self.expected(&selection, read.unwrap(), BY_STACK);
        assert!(warnings.iter().all(|it| it.starts_with("the readings of")), "{warnings:?}");
        assert_eq!(folded.values().sum::<u128>(), sum(read, |_| true), "{selection:?}");
        if millis == 1 {
            assert_eq!(folded, expected, "{selection:?}");
            let series = querier.series(&selection).await.unwrap();
            assert_eq!(series.iter().map(|(_, total)| total).sum::<u128>(), folded.values().sum());
        }
        for (stack, value) in expected {
            assert!(
                folded.get(&stack).unwrap_or(&0).abs_diff(value / millis) <= 1,
                "{selection:?}"
            );
        }

        let step = Duration::from_nanos((to - from) as u64 / 4);
        let whole = querier.timelines(&selection, step, &[], 1).await.unwrap();
        let of_a =
            querier.function_timeline(&selection, step, "a", StackFilter::default()).await.unwrap();
        let wanted: [fn(&str) -> bool; 3] =
            [|_| true, |it| it.ends_with('a'), |it| it.contains('a')];
        let lines = [whole.lines.first(), of_a.lines.first(), of_a.lines.last()];
        for (line, wanted) in lines.into_iter().zip(wanted) {
            assert_eq!(line.map_or(0, |it| it.total), sum(read, wanted), "{selection:?}");
            if let Some(line) = line.filter(|_| millis == 1) {
                assert_eq!(line.points.iter().sum::<u128>(), line.total, "{selection:?}");
            }
        }
        let by_pod = querier.timelines(&selection, step, &["pod"], 2).await.unwrap();
        if millis == 1 {
            let lines = by_pod.lines.iter().chain(&by_pod.rest);
            assert_eq!(lines.map(|it| it.total).sum::<u128>(), sum(read, wanted[0]));
        }
        if millis == 1 {
            self.compare_labels(&selection, read.unwrap(), step).await;
        }
        // Where a range cuts a bucket, the bucket's list gives only an estimate.
        if grain > 1 && to - from > 20 * SECOND {
            let overview = querier.overview(&selection, step, 9, 3).await.unwrap();
            let cost_of_a = overview.functions.iter().find(|function| function.name == "a");
            let read = overview.workloads.reading.range;
            assert_eq!(cost_of_a.map_or(0, |it| it.self_value), sum(read, wanted[1]));
        }
    }

    /// Timelines by the labels of samples, and the labels in a download.
    async fn compare_labels(&self, selection: &Selection, read: TimeRange, step: Duration) {
        let key: Key =
            |_, labels| format!("{}|{}", label(labels, "thread"), label(labels, "endpoint"));
        let querier = &self.site.querier;
        let by = querier.timelines(selection, step, &["thread", "endpoint"], 20).await.unwrap();
        assert!(by.lines.iter().all(|line| line.points.iter().sum::<u128>() == line.total));
        let lines = by.lines.iter().filter(|line| line.total > 0);
        let found = Folded::from_iter(lines.map(|line| (key("", &line.labels), line.total)));
        assert_eq!(found, self.expected(selection, read, key).0, "{selection:?}");

        let mut found = Folded::new();
        for sample in
            querier.merge_with(selection, Detail::Labels, None).await.unwrap().profile.samples()
        {
            assert_eq!(sample.labels.has_ids(), selection.selector.names("span_id"));
            *found.entry(sample.labels.get("thread").into()).or_default() += sample.value;
        }
        let expected = self.expected(selection, read, |_, labels| label(labels, "thread").into());
        assert_eq!(found, expected.0, "{selection:?}");

        let (side, _) = querier.split(selection, WarmUp::Kept).await.unwrap();
        assert_eq!(side.to_profile().total(), found.values().sum(), "{selection:?}");
    }

    /// Once all is past its retention, nothing is left anywhere.
    async fn wind_down(&mut self) {
        self.site.compact().await;
        assert!(self.site.tiers().await.contains_key("1h"));
        assert!(self.site.store.metrics.compacted_samples.of("known").get() > 0);
        assert!(self.site.assembled > 0);
        self.site.now += 13 * DAY;
        self.expire().await;
        self.site.now += HOUR;
        self.expire().await;
        let store = &self.site.store;
        for folder in [SEGMENTS, BLOCKS] {
            assert_eq!(store.list(folder).try_collect::<Vec<_>>().await.unwrap(), []);
        }
        assert_eq!(store.catalog.footprint_bytes().await.unwrap(), 0);
        assert!(
            store
                .catalog
                .view(&Namespaces::All)
                .await
                .unwrap()
                .all_partitions()
                .await
                .unwrap()
                .is_empty()
        );
        let mut transaction = store.catalog.begin().await.unwrap();
        let count =
            "SELECT (SELECT COUNT(*) FROM label_names) + (SELECT COUNT(*) FROM label_values)";
        assert_eq!(
            sqlx::query_scalar::<_, i64>(count).fetch_one(&mut transaction).await.unwrap(),
            0
        );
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
