//! Damage, limits, and what must not be deleted.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::FutureExt;
use tempfile::TempDir;

use super::*;
use crate::store::Retention;
use crate::store::catalog::{Change, ListedBlock};

async fn site() -> (Site, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (Site::open(directory.path(), &Backends::default()).await, directory)
}

async fn files(site: &Site, directory: &TempDir, folder: &str) -> Vec<PathBuf> {
    site.store.delete_garbage(timestamp(site.now)).await.unwrap();
    let files = fs::read_dir(directory.path().join("objects").join(folder)).into_iter().flatten();
    files.map(|file| file.unwrap().path()).collect()
}

fn work(workload: &str, end: i64, count: u64) -> [Sent; 1] {
    [Sent::new("cpu", &[("workload", workload)], end, &[("main;f", count)])]
}

/// Whichever object is damaged, queries and `verify` name it, the rest is served and compacted,
/// and nothing is lost once the object is restored.
#[tokio::test]
async fn damaged_object_is_named_and_kept() {
    for (folder, index) in [("segments", 0), ("blocks", 0), ("blocks", 1)] {
        let (mut site, directory) = site().await;
        site.send(None, &work("a", START, 1)).await;
        if folder == "blocks" {
            site.compact().await;
        }
        let path = files(&site, &directory, folder).await.remove(index);
        let (good, name) = (fs::read(&path).unwrap(), path.file_name().unwrap().to_str().unwrap());
        fs::write(&path, vec![7; good.len()]).unwrap();
        site.send(None, &work("b", START, 20)).await;
        site.now += 9 * DAY;
        site.compact().await;

        let (folded, warnings) = site.query(&select("cpu", 0, site.now)).await;
        assert_eq!(folded["main;f"], 200);
        assert!(warnings[0].contains(name), "{warnings:?}");
        assert!(site.store.verify().await.unwrap().problems[0].contains(name));
        assert_eq!(site.total(r#"cpu{workload="b"}"#).await, 200);

        fs::write(&path, good).unwrap();
        site.now += HOUR;
        site.compact().await;
        assert_eq!(site.total("cpu").await, 210);
        assert_eq!(Vec::from_iter(site.tiers().await.into_keys()), ["1h", "stacks"]);
    }
}

/// A workload whose dictionary is lost gets a new one, and its new data is whole.
#[tokio::test]
async fn lost_dictionary_is_replaced() {
    let (mut site, directory) = site().await;
    site.send(None, &work("a", START, 1)).await;
    site.compact().await;
    files(&site, &directory, "blocks").await.iter().for_each(|it| fs::remove_file(it).unwrap());
    site.now += DAY;
    site.send(None, &work("a", site.now, 5)).await;
    site.compact().await;
    assert_eq!(site.store.catalog.backlog(site.now).await.unwrap().0, 0);
    let (folded, warnings) = site.query(&select("cpu", START + HOUR, site.now)).await;
    assert_eq!((folded["main;f"], warnings.len()), (50, 0));
}

/// So does one that is busy, whose known stacks have gone on referring to the lost dictionary.
#[tokio::test]
async fn lost_dictionary_is_forgotten() {
    let (mut site, directory) = site().await;
    site.send(None, &work("a", START, 1)).await;
    site.compact().await;
    files(&site, &directory, "blocks").await.iter().for_each(|it| fs::remove_file(it).unwrap());
    let mut answers = Vec::new();
    for _ in 0..2 {
        let (since, [mut sent]) = (site.now - MINUTE, work("a", site.now, 2));
        sent.counts.push(("main;g".into(), 4));
        site.send(None, &[sent]).await;
        site.compact().await;
        let (folded, warnings) = site.query(&select("cpu", since, site.now)).await;
        answers.push((folded.values().sum::<u128>(), warnings.len()));
    }
    assert_eq!(answers, [(40, 1), (60, 0)]);
}

/// A block cannot come to share a dictionary that retention has just deleted.
#[tokio::test]
async fn block_needs_its_dictionary() {
    let (mut site, _directory) = site().await;
    site.send(None, &work("a", START, 1)).await;
    site.compact().await;
    let (catalog, now) = (&site.store.catalog, timestamp(site.now));
    let row = catalog.oldest(i64::MIN).await.unwrap()[0].block.unwrap();
    site.store.expire(Retention::new(Duration::ZERO, 0), now).await.unwrap();
    let new_blocks = vec![ListedBlock { row, outline: Vec::new(), costliest: Vec::new() }];
    assert!(!catalog.apply(&Change { new_blocks, ..Change::default() }, now).await.unwrap());
}

/// What compaction replaces stays until the queries that began before it have ended.
#[tokio::test]
async fn nothing_is_deleted_under_a_query() {
    let (mut site, directory) = site().await;
    site.send(None, &work("a", START, 1)).await;
    let segment = files(&site, &directory, "segments").await.remove(0);
    let earlier = site.store.begin_reading();
    site.compact().await;
    let mut deleting = site.store.delete_garbage(timestamp(site.now)).boxed();
    assert!(tokio::time::timeout(Duration::from_millis(500), &mut deleting).await.is_err());
    assert!(segment.exists());
    assert_eq!(site.total("cpu").await, 10, "a later query is not held up");
    drop(earlier);
    deleting.await.unwrap();
    assert!(!segment.exists());
}

/// A batch that would add a series past the limit is refused, and others go on until some expire.
#[tokio::test]
async fn active_series_are_limited() {
    let (mut site, _directory) = site().await;
    site.limit_series(2);
    let mut outcomes = Vec::new();
    for workload in ["a", "b", "c", "a"] {
        outcomes.push(site.send(None, &work(workload, START, 1)).await);
    }
    assert_eq!(outcomes, [Outcome::Stored, Outcome::Stored, Outcome::Refused, Outcome::Stored]);
    site.now += 16 * MINUTE;
    assert_eq!(site.send(None, &work("c", site.now, 1)).await, Outcome::Stored);
    assert_eq!(site.total("cpu").await, 40);
}

/// Stacks that never recur do not crowd new data out of a store that is at its size.
#[tokio::test]
async fn size_limit_frees_dictionaries_too() {
    let (mut site, _directory) = site().await;
    let retention = Retention::new(Duration::MAX, 200_000);
    for round in 1..40u64 {
        let name = |n: u64| format!("{:x}", (round << 20 | n).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let [mut sent] = work("a", site.now, 1);
        sent.counts = (0..1000).map(|n| (name(n), 1)).collect();
        site.send(None, &[sent]).await;
        let since = site.now - MINUTE;
        site.now += 10 * MINUTE;
        site.compact().await;
        site.store.expire(retention, timestamp(site.now)).await.unwrap();
        assert!(site.store.catalog.footprint_bytes().await.unwrap() <= retention.bytes);
        assert_eq!(site.query(&select("cpu", since, site.now)).await.0.len(), 1000, "{round}");
    }
}

/// Successive pods of one size are that size, and pods side by side add up, in every tier.
#[tokio::test]
async fn level_is_an_average() {
    let (mut site, _directory) = site().await;
    let pod = |name: String, end| Sent::new("inuse_space", &[("pod", &name)], end, &[("f", 100)]);
    let pods = (0..100)
        .flat_map(|n| ["a", "b"].map(|it| pod(format!("{it}{n}"), START - n * 30 * SECOND)));
    site.send(None, &pods.collect::<Vec<_>>()).await;
    for wait in [0, 0, 2 * HOUR, 9 * DAY] {
        assert_eq!(site.total(r#"inuse_space{pod=~"a.*"}"#).await, 1000);
        assert_eq!(site.total("inuse_space").await, 2000);
        site.now += wait;
        site.compact().await;
    }
}

/// Compacted data still counts once when two sources have it, with or without a workload label.
/// Imports are found only by their source, or where nothing live is selected.
#[tokio::test]
async fn one_source_is_taken_for_each_workload() {
    let (mut site, _directory) = site().await;
    for (name, value, source, count) in [
        ("workload", "web", "ebpf", 1),
        ("workload", "web", "push", 2),
        ("workload", "db", "push", 4),
        ("container", "x", "ebpf", 8),
        ("container", "x", "import", 16),
        ("container", "y", "import", 32),
    ] {
        let labels = [(name, value), ("source", source)];
        site.send(None, &[Sent::new("cpu", &labels, START, &[("f", count)])]).await;
    }
    site.compact().await;
    let (folded, warnings) = site.query(&select("cpu", 0, site.now)).await;
    assert_eq!((folded["f"], warnings.len()), (130, 2));
    assert_eq!(site.total(r#"cpu{source="import"}"#).await, 480);
    assert_eq!(site.total(r#"cpu{container="y"}"#).await, 320);
    assert_eq!(site.total(r#"cpu{source="push"}"#).await, 60);
}

/// Time whose data has been deleted is not taken for time in which nothing ran.
#[tokio::test]
async fn deleted_time_is_not_recorded() {
    let (mut site, _directory) = site().await;
    for hours in [2i64, 1] {
        let slice = |index: i64| work("a", START - hours * HOUR + (index + 1) * 10 * SECOND, 1);
        site.send(None, &Vec::from_iter((0..360).flat_map(slice))).await;
    }
    site.store
        .expire(Retention::new(Duration::from_secs(3600), u64::MAX), timestamp(START))
        .await
        .unwrap();
    let merged = site.querier.merge(&select("cpu", 0, START)).await.unwrap();
    assert_eq!(
        (merged.profile.total(), merged.profile.reading().recorded_seconds),
        (3600, Some(3600.0))
    );
}
