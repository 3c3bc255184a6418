//! What the bounds delete, and what they must not.

use std::fs;
use std::time::Duration;

use pilotlight_rig::{Postgres, S3};

use super::*;
use crate::store::{Bounds, MaxSize, Retention};

const MONTH: Duration = Duration::from_secs(30 * 86_400);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

fn size_bound(bytes: u64) -> Retention {
    Retention::new(Duration::MAX, bytes)
}

fn work(workload: &str, end: i64) -> [Sent; 1] {
    [Sent::new("cpu", &[("workload", workload)], end, &[("main;f", 1)])]
}

impl Site {
    /// As a collector does when it starts, by the real clock.
    async fn start_with(&self, bounds: Bounds) {
        self.store.adopt_bounds(bounds).await.unwrap();
        self.store.expire(self.store.retention(), Timestamp::now()).await.unwrap();
    }

    async fn samples(&self, selector: &str) -> u64 {
        let (folded, _) = self.query(&select(selector, 0, nanos(Timestamp::MAX))).await;
        folded.values().sum::<u128>() as u64 / PERIOD
    }

    async fn held_bytes(&self) -> u64 {
        self.store.held_bytes(timestamp(self.now)).await.unwrap()
    }
}

/// A store that has no bounds, and more than the default allows, is kept until a flag decides.
#[tokio::test]
async fn old_data_without_bounds_waits_for_a_flag() {
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    site.now = nanos(Timestamp::now());
    for days in [0, 100, 400] {
        site.send(None, &work("a", site.now - days * DAY)).await;
    }
    for (retention, samples, undecided) in
        [(None, 3, 1), (None, 3, 1), (Some(YEAR), 2, 0), (None, 2, 0)]
    {
        site.start_with(Bounds { retention, ..Bounds::default() }).await;
        assert_eq!(site.samples("cpu").await, samples);
        assert_eq!(site.store.metrics.undecided_bounds.get(), undecided);
    }
}

/// The real clock is years ahead of the one under which this store was last used.
#[tokio::test]
async fn clock_that_is_years_ahead_deletes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    for days in [0, 29, 31] {
        site.send(None, &work("a", START - days * DAY)).await;
    }
    for _ in 0..2 {
        site.start_with(Bounds { retention: Some(MONTH), ..Bounds::default() }).await;
        assert_eq!(site.samples("cpu").await, 2, "only what was too old by the earlier clock goes");
        site.store.save_clock().await.unwrap();
        site.now = nanos(Timestamp::now());
        site.send(None, &[Sent::new("wall", &[], site.now, &[("f", 1)])]).await;
    }
}

/// Data from the future ages nothing, and is the first to make room.
#[tokio::test]
async fn data_from_the_future_pushes_nothing_out() {
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    site.send(None, &work("past", START - DAY)).await;
    site.send(None, &work("future", START + 3000 * DAY)).await;
    site.store.expire(Retention::new(MONTH, u64::MAX), timestamp(START)).await.unwrap();
    assert_eq!(site.samples("cpu").await, 2);
    site.store.expire(size_bound(site.held_bytes().await - 1), timestamp(START)).await.unwrap();
    assert_eq!((site.samples("cpu").await, site.total(r#"cpu{workload="past"}"#).await), (1, 10));
}

/// Whether their stacks are still in one object, or each in its own dictionary.
#[tokio::test]
async fn tenth_over_the_size_deletes_about_a_tenth() {
    for is_merged in [false, true] {
        let directory = tempfile::tempdir().unwrap();
        let mut site = Site::open(directory.path(), &Backends::default()).await;
        let workload = |index: u64| {
            let name =
                |n: u64| (index << 20 | n).wrapping_pow(7).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let [mut sent] = work(&index.to_string(), START + index as i64 * SECOND);
            sent.counts = (1..=1000).map(|n| (format!("{n}{:x}", name(n)), 1)).collect();
            sent
        };
        site.send(None, &Vec::from_iter((0..60).map(workload))).await;
        site.now += 2 * MINUTE;
        assert!(site.store.split_segments(&site.worker, site.now).await.unwrap());
        if is_merged {
            site.compact().await;
        }
        let bound = site.held_bytes().await * 10 / 11;
        site.store.expire(size_bound(bound), timestamp(site.now)).await.unwrap();
        let left = site.samples("cpu").await / 1000;
        assert!((53..=55).contains(&left), "{left} of 60 are left");
        assert!(site.held_bytes().await <= bound);
        assert_eq!(site.samples(r#"cpu{workload="59"}"#).await, 1000);
    }
}

/// A workload whose stacks are most of its size loses days in proportion, and the rest reads the same.
#[tokio::test]
async fn dictionary_shrinks_with_its_blocks() {
    let (postgres, s3) = (Postgres::start().unwrap(), S3::start().unwrap());
    for backends in [Backends::default(), Backends::of(&postgres, &s3)] {
        let directory = tempfile::tempdir().unwrap();
        let mut site = Site::open(directory.path(), &backends).await;
        let day = |day: u64| {
            let [mut sent] = work("a", START - (30 - day as i64) * DAY);
            let name = |n: u64| (day << 20 | n).wrapping_pow(7).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            sent.counts = (1..=1000).map(|n| (format!("{day}-{n}{:x}", name(n)), 1)).collect();
            sent.counts.push(("main;always".into(), 1));
            sent
        };
        site.send(None, &Vec::from_iter((0..20).map(day))).await;
        site.compact().await;
        let last_days = select("cpu", START - 25 * DAY - HOUR, START);
        let (before, _) = site.query(&last_days).await;

        let bound = site.held_bytes().await * 10 / 11;
        site.store.expire(size_bound(bound), timestamp(site.now)).await.unwrap();
        let left = site.samples("cpu").await / 1001;
        assert!((17..=18).contains(&left), "{left} of 20 days are left");
        assert!(site.held_bytes().await <= bound);
        assert_eq!(site.query(&last_days).await.0, before);

        // Compaction remembers the keys of the first day's stacks, which no longer stand for them.
        let again = Sent { start: site.now - 10 * SECOND, end: site.now, ..day(0) };
        site.send(None, std::slice::from_ref(&again)).await;
        site.compact().await;
        let (today, _) = site.query(&select("cpu", START - HOUR, site.now)).await;
        let sent = again.counts.into_iter().map(|(stack, _)| (stack, PERIOD.into()));
        assert_eq!(today, Folded::from_iter(sent));
        site.store.delete_garbage(timestamp(site.now + HOUR)).await.unwrap();
        assert!(site.tiers().await.contains_key("stacks"));
        assert_eq!(site.store.count_orphans().await.unwrap().objects, 0);
    }
}

/// Pods that come and go take no more than the size on disk, and one that comes back is found.
#[tokio::test]
async fn series_count_and_go_with_their_data() {
    const BOUND: u64 = 2 << 20;
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    let pod = |number: i64, end: i64| {
        let (name, node) = (format!("job-{number}"), "ip-10-0-12-34.eu-west-1.compute.internal");
        let image = "registry.example.com/shop/nightly-report:2026.01.31";
        let labels = [("workload", "job"), ("pod", &name), ("node", node), ("image", image)];
        Sent::new("cpu", &labels, end, &[("f", 1)])
    };
    // All within five minutes, for which a collector counts on the rows that it has written.
    for round in 0..12 {
        let pods = (round * 1000..(round + 1) * 1000).map(|number| pod(number, site.now));
        site.send(None, &Vec::from_iter(pods)).await;
        site.now += 11 * SECOND;
        assert!(site.store.split_segments(&site.worker, site.now).await.unwrap());
        site.store.expire(size_bound(BOUND), timestamp(site.now)).await.unwrap();
    }
    site.store.delete_garbage(timestamp(site.now)).await.unwrap();
    site.store.catalog.shrink().await.unwrap();
    let on_disk: u64 = [directory.path().to_owned(), directory.path().join("objects/blocks")]
        .iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap().map(Result::unwrap))
        .filter(|file| file.file_name() != "reserve")
        .map(|file| file.metadata().unwrap().len())
        .sum();
    assert!(on_disk <= BOUND + BOUND / 10, "{on_disk} bytes");
    let left = site.samples("cpu").await;
    assert!(left >= 3000, "{left} pods are left");
    assert_eq!(site.samples(r#"cpu{pod=~"job-.*"}"#).await, left, "each has its series");

    assert_eq!(site.samples(r#"cpu{pod="job-0"}"#).await, 0);
    site.send(None, &[pod(0, site.now)]).await;
    assert_eq!(site.samples(r#"cpu{pod="job-0"}"#).await, 1);
}

/// A bucket has no size until one is given, and what one collector is given holds for all.
#[tokio::test]
async fn collectors_share_their_bounds() {
    let (postgres, s3) = (Postgres::start().unwrap(), S3::start().unwrap());
    let (backends, directory) = (Backends::of(&postgres, &s3), tempfile::tempdir().unwrap());
    let mut first = Site::open(directory.path(), &backends).await;
    first.start_with(Bounds::default()).await;
    assert_eq!((first.store.retention().age, first.store.retention().bytes), (MONTH, u64::MAX));

    let second = Site::open(directory.path(), &backends).await;
    let max_size = Some(MaxSize::Bytes(1 << 30));
    second.start_with(Bounds { retention: Some(YEAR), max_size, ..Bounds::default() }).await;
    first.store.refresh_bounds(0).await.unwrap();
    let Retention { age, capture_age, bytes, .. } = first.store.retention();
    assert_eq!((age, capture_age, bytes), (YEAR, YEAR, 1 << 30));

    for end in [START - 3 * DAY, START] {
        let pod = |number: u32| {
            Sent::new("cpu", &[("pod", &format!("{end}-{number}"))], end, &[("f", 1)])
        };
        first.send(None, &Vec::from_iter((0..100).map(pod))).await;
    }
    first.compact().await;
    first.now += HOUR;
    let bound = first.held_bytes().await - 10_000;
    first.store.expire(size_bound(bound), timestamp(first.now)).await.unwrap();
    assert_eq!(first.samples(r#"cpu{pod=~".+"}"#).await, 100);
}
