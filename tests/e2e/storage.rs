//! The store: duplicates, refusals, retention, and what crashes and bad disks leave behind.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_proto::v1::Batch;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_rig::{Collector, wait_until};
use serde_json::Value;
use tonic::Code;

use crate::batches::{BINARY, PERIOD, batch, block, block_ending, push, store, wide_block};

const HOUR: Duration = Duration::from_secs(3600);

fn segments(collector: &Collector) -> Vec<PathBuf> {
    objects(collector, "segments")
}

fn objects(collector: &Collector, folder: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(collector.data_dir().join("objects").join(folder));
    let mut paths: Vec<_> = files.into_iter().flatten().map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths
}

fn numbered(sequence: u64, batch: Batch) -> Batch {
    Batch { spool_id: vec![7; 16].into(), sequence, ..batch }
}

/// A mark survives a crash, and a refusal advances it as a stored batch does.
#[test]
fn settled_numbers_are_duplicates() {
    let mut collector = Collector::start(BINARY).unwrap();
    let good = batch(&block(&[], &[("f", 1)]));
    push(&collector, numbered(1, good.clone())).unwrap();
    let refusal = push(&collector, numbered(2, Batch::default())).unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
    collector.kill().unwrap();
    collector.restart().unwrap();
    let outcomes =
        [1, 2, 3].map(|n| push(&collector, numbered(n, good.clone())).unwrap().outcome());
    assert_eq!(outcomes, [Outcome::Duplicate, Outcome::Duplicate, Outcome::Stored]);
    assert_eq!(collector.total("cpu").unwrap(), 2 * PERIOD);
    assert!(segments(&collector).len() <= 2, "a duplicate's segment is not kept");
}

/// A batch from a wrong clock is refused with its time, and leaves retention alone.
#[test]
fn far_off_times_are_refused() {
    let collector = Collector::start(BINARY).unwrap();
    for (end, part) in
        [(Timestamp::UNIX_EPOCH, "--retention"), (Timestamp::now() + 48 * HOUR, "ahead")]
    {
        let refusal = push(&collector, batch(&block_ending(end, &[], &[("f", 1)]))).unwrap_err();
        assert!(refusal.message().contains(part), "{refusal}");
    }
}

/// A small batch that would inflate past the limit is refused by that limit's name.
#[test]
fn batch_that_inflates_too_far_is_refused() {
    let collector = Collector::start(BINARY).unwrap();
    let names: Vec<String> = (0..2100).map(|n| format!("{n:016000}")).collect();
    let swollen = batch(&block(&[], &names.iter().map(|name| (&**name, 1)).collect::<Vec<_>>()));
    assert!(push(&collector, swollen).unwrap_err().message().contains("inflated bytes in a batch"));
}

/// Data older than `--retention` goes, with its series.
#[test]
fn old_data_is_deleted() {
    let mut collector = Collector::start(BINARY).unwrap();
    let old = block_ending(Timestamp::now() - 2 * HOUR, &[("workload", "old")], &[("f", 1)]);
    store(&collector, &old);
    store(&collector, &block(&[("workload", "new")], &[("f", 2)]));
    collector.terminate().unwrap();
    collector.restart_with(&["--retention", "1h"]).unwrap();
    let total = || collector.query_between("cpu", "1d", "now").map(|it| it["total"].clone());
    wait_until("the old data to go", || Ok(total()? == 2 * PERIOD)).unwrap();
    assert!(!collector.get("/api/v1/series?from=1d").unwrap().1.contains("old"));
}

/// Past `--max-size`, the oldest data makes room for the newest.
#[test]
fn store_stays_below_its_size() {
    let collector = Collector::start_with(BINARY, &["--max-size", "1MB"]).unwrap();
    for name in (0..12).map(|number| number.to_string()) {
        store(&collector, &wide_block(Timestamp::now(), &[("workload", &name)], 20_000));
    }
    let size = |path: &PathBuf| fs::metadata(path).map_or(0, |file| file.len());
    let all = || [segments(&collector), objects(&collector, "blocks")].concat();
    wait_until("the store to shrink", || Ok(all().iter().map(size).sum::<u64>() <= 1_000_000))
        .unwrap();
    assert_eq!(collector.total(r#"cpu{workload="0"}"#).unwrap(), 0);
    assert_eq!(collector.total(r#"cpu{workload=~"10|11"}"#).unwrap(), 40_000 * PERIOD);
}

/// Objects that never reached the catalog, and those that were half written, are removed.
#[test]
fn orphans_are_reclaimed() {
    let mut collector = Collector::start(BINARY).unwrap();
    store(&collector, &block(&[], &[("f", 1)]));
    collector.kill().unwrap();
    let mut orphans = Vec::new();
    for folder in ["segments", "blocks"].map(|name| collector.data_dir().join("objects").join(name))
    {
        fs::create_dir_all(&folder).unwrap();
        orphans.extend(["00000000000000aa", "00000000000000bb#1"].map(|name| folder.join(name)));
    }
    let [marker, foreign] =
        ["generation#7", "notes#1"].map(|name| collector.data_dir().join("objects").join(name));
    orphans.push(marker);
    let elsewhere = tempfile::tempdir().unwrap();
    let linked = elsewhere.path().join("notes#2");
    std::os::unix::fs::symlink(&elsewhere, orphans[0].with_file_name("link")).unwrap();
    let files = orphans.iter().chain([&foreign, &linked]);
    files.for_each(|file| fs::write(file, "left behind").unwrap());
    collector.restart().unwrap();
    wait_until("the orphans to go", || Ok(!orphans.iter().any(|it| it.exists()))).unwrap();
    assert!(foreign.exists() && linked.exists());
    assert_eq!(collector.total("cpu").unwrap(), PERIOD);
}

/// Late data is compacted by itself, and `store verify` passes until an object is damaged.
#[test]
fn verify_reads_a_running_collectors_store() {
    let collector = Collector::start(BINARY).unwrap();
    store(&collector, &block_ending(Timestamp::now() - 220 * HOUR, &[], &[("f", 3)]));
    let directory = collector.data_dir();
    let verify = || {
        let arguments = ["store", "verify", "--format", "json", "--data-dir"];
        let output = collector.client(&arguments).arg(&directory).output().unwrap();
        (output.status.success(), serde_json::from_slice::<Value>(&output.stdout).unwrap())
    };
    wait_until("the hourly tier", || Ok(verify().1["tiers"][3]["samples"] == 3)).unwrap();
    assert!(verify().0);
    objects(&collector, "blocks").iter().for_each(|path| _ = fs::write(path, "damaged"));
    let (passed, report) = verify();
    assert_eq!((passed, report["problems"].as_array().unwrap().len()), (false, 2), "{report}");
}

/// Segments are not taken for orphans, and deleted, because their catalog has gone missing.
#[test]
fn lost_catalog_stops_the_start() {
    let mut collector = Collector::start(BINARY).unwrap();
    store(&collector, &block(&[], &[("f", 1)]));
    collector.terminate().unwrap();
    fs::remove_file(collector.data_dir().join("catalog.db")).unwrap();
    assert!(collector.restart().unwrap_err().to_string().contains("no catalog"));
    assert_eq!(segments(&collector).len(), 1);
}

/// A corrupt block is named and the rest is served. Queries that do not need it never read it.
#[test]
fn corrupt_block_is_named_and_left_out() {
    let collector = Collector::start(BINARY).unwrap();
    store(&collector, &block(&[("pod", "a")], &[("f", 1)]));
    let damaged = segments(&collector).remove(0);
    store(&collector, &block(&[("pod", "b")], &[("f", 2)]));
    let mut bytes = fs::read(&damaged).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&damaged, bytes).unwrap();
    let notes = |selector| {
        assert_eq!(collector.total(selector).unwrap(), 2 * PERIOD);
        String::from_utf8(collector.client(&["query", selector]).output().unwrap().stderr).unwrap()
    };
    assert!(notes("cpu").contains(damaged.file_name().unwrap().to_str().unwrap()));
    assert_eq!(notes(r#"cpu{pod="b"}"#), "");
}

/// On a full disk a batch fails in a way that has it sent again, and queries still work.
#[test]
fn full_disk_refuses_writes_and_answers_queries() {
    let directory = tempfile::tempdir().unwrap();
    let (script, disk) = (directory.path().join("on-tmpfs"), directory.path().join("disk"));
    let disk = disk.to_str().unwrap();
    fs::create_dir(disk).unwrap();
    let inner = format!(r#"mount -t tmpfs -o size=4m none "{disk}" && exec "$0" "$@""#);
    fs::write(&script, format!("#!/bin/sh\nexec unshare -rm sh -c '{inner}' '{BINARY}' \"$@\"\n"))
        .unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let collector = Collector::start_with(&script, &["--data-dir", disk]).unwrap();
    let one = batch(&block(&[], &[("f", 1)]));
    push(&collector, numbered(1, one.clone())).unwrap();

    let filler = format!("/proc/{}/root{disk}/filler", collector.pid().unwrap());
    fs::write(&filler, vec![1; 4 << 20]).unwrap_err();
    let failure = push(&collector, numbered(2, one.clone())).unwrap_err();
    assert!(failure.code() == Code::Unavailable && failure.message().contains("room"), "{failure}");
    assert_eq!(collector.total("cpu").unwrap(), PERIOD);

    // With room for the segment alone, it is the catalog's transaction that fails.
    let file = fs::File::options().write(true).open(&filler).unwrap();
    file.set_len(file.metadata().unwrap().len() - 4096).unwrap();
    let failure = push(&collector, numbered(2, one.clone())).unwrap_err();
    assert!(failure.message().contains("catalog"), "{failure}");
    assert_eq!(collector.total("cpu").unwrap(), PERIOD);

    file.set_len(0).unwrap();
    assert_eq!(push(&collector, numbered(2, one)).unwrap().outcome(), Outcome::Stored);
    assert_eq!(collector.total("cpu").unwrap(), 2 * PERIOD);
}
