//! A store deletes only what it was told to, says so, and keeps its files to its owner.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_rig::{Collector, output_of, wait_until};
use serde_json::Value;

use crate::batches::{BINARY, PERIOD, block, block_ending, store, wide_block};

const DAY: Duration = Duration::from_secs(86_400);
const ORPHANS: &str = "pilotlight_collector_orphan_objects";

fn restart(collector: &mut Collector, flags: &[&str]) {
    collector.terminate().unwrap();
    collector.restart_with(flags).unwrap();
}

/// Waits until the collector has held the store against its bounds.
fn wait_for_retention(collector: &Collector) {
    let measured = || Ok(collector.metric("pilotlight_collector_store_bytes")? > 0.0);
    wait_until("a pass of retention", measured).unwrap();
}

/// The paths that `find` prints.
fn find(directory: &Path, conditions: &[&str]) -> Vec<PathBuf> {
    let found = output_of(Command::new("find").arg(directory).args(conditions)).unwrap();
    found.lines().map(PathBuf::from).collect()
}

/// A start without the flags deletes nothing. One with a lower bound does, and says so in the log
/// and to each query that reaches back that far.
#[test]
fn store_remembers_its_bounds() {
    let flags = ["--retention", "365d", "--capture-retention", "36h", "--max-size", "1GiB"];
    let mut collector = Collector::start_with(BINARY, &flags).unwrap();
    store(&collector, &block_ending(Timestamp::now() - 100 * DAY, &[], &[("f", 1)]));
    restart(&mut collector, &[]);
    wait_for_retention(&collector);
    store(&collector, &block_ending(Timestamp::now() - 50 * DAY, &[], &[("f", 2)]));
    let total = |it: &Collector| it.query_between("cpu", "200d", "now").unwrap()["total"].clone();
    assert_eq!(total(&collector), 3 * PERIOD);
    let kept = "keeps profiles for 365d and captures for 36h, up to 1.0 GiB";
    assert_eq!(collector.stderr().matches(kept).count(), 2);
    assert!(!collector.stderr().contains("to keep within"));

    restart(&mut collector, &["--retention", "60d"]);
    wait_until("the log line", || Ok(collector.stderr().contains("to keep within --retention")))
        .unwrap();
    assert_eq!(total(&collector), 2 * PERIOD);
    for (from, is_noted) in [("200d", true), ("55d", false)] {
        let notes = collector.client(&["query", "--from", from]).output().unwrap().stderr;
        let notes = String::from_utf8(notes).unwrap();
        assert_eq!(notes.contains("deleted to keep within the collector's --retention"), is_noted);
    }
}

/// `30` may be meant as days, and `6M` as months.
#[test]
fn retention_that_can_be_misread_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    for flag in ["--retention", "--capture-retention"] {
        for (value, advice) in [("30", "like 30d"), ("6M", "months or minutes")] {
            let mut collector = Command::new(BINARY);
            collector.args(["collector", flag, value, "--data-dir"]).arg(directory.path());
            let output = collector.output().unwrap();
            assert!(String::from_utf8(output.stderr).unwrap().contains(advice), "{flag} {value}");
            assert_eq!(output.status.code(), Some(2));
        }
    }
}

/// Even one object that an older catalog lacks is kept, through restarts and beside new data. The
/// newest catalog finds it again, and only a command deletes what that one lacks in turn.
#[test]
fn older_catalog_deletes_nothing() {
    let mut collector = Collector::start(BINARY).unwrap();
    let (directory, backups) = (collector.data_dir(), tempfile::tempdir().unwrap());
    let catalog = directory.join("catalog.db");
    for name in ["older", "newest"] {
        wait_until("a sweep", || Ok(directory.join("objects/generation").exists())).unwrap();
        if name == "newest" {
            store(&collector, &block(&[], &[("f", 1)]));
            wait_for_retention(&collector);
        }
        collector.terminate().unwrap();
        fs::copy(&catalog, backups.path().join(name)).unwrap();
        if name == "older" {
            collector.restart().unwrap();
        }
    }
    let run = |collector: &Collector, arguments: &[&str]| {
        let output =
            collector.client(arguments).arg("--data-dir").arg(&directory).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        (output.stdout, String::from_utf8(output.stderr).unwrap())
    };
    let orphans = |collector: &Collector| {
        let (report, _) = run(collector, &["store", "verify", "--format", "json"]);
        serde_json::from_slice::<Value>(&report).unwrap()["orphans"]["objects"].as_u64().unwrap()
    };

    fs::copy(backups.path().join("older"), &catalog).unwrap();
    let lacking = orphans(&collector);
    assert!(lacking > 0);
    for stored in 1..=2 {
        collector.restart().unwrap();
        wait_until("the report", || Ok(collector.metric(ORPHANS)? == lacking as f64)).unwrap();
        store(&collector, &block(&[], &[("g", 10)]));
        assert_eq!(collector.total("cpu").unwrap(), stored * 10 * PERIOD);
        assert!(run(&collector, &["store", "delete-orphans"]).1.contains("deleted 0 orphans"));
        collector.terminate().unwrap();
    }
    assert!(collector.stderr().contains("pilotlight store delete-orphans"));

    fs::copy(backups.path().join("newest"), &catalog).unwrap();
    let lacking = orphans(&collector);
    let (_, said) = run(&collector, &["store", "delete-orphans"]);
    assert!(lacking > 0 && said.contains(&format!("deleted {lacking} orphan")), "{said}");
    assert_eq!(orphans(&collector), 0);
    collector.restart().unwrap();
    assert_eq!(collector.total("cpu").unwrap(), PERIOD);
}

/// A tmpfs in a mount namespace of its own, which lasts as long as this does.
struct Volume {
    holder: Child,
    directory: tempfile::TempDir,
}

impl Volume {
    fn new(size: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let script =
            r#"mkdir disk && mount -t tmpfs -o "size=$0" none disk && : > mounted && exec cat"#;
        let mut holder = Command::new("unshare");
        holder.args(["-m", "sh", "-c", script, size]).current_dir(&directory);
        let holder = holder.stdin(Stdio::piped()).spawn().unwrap();
        wait_until("the mount", || Ok(directory.path().join("mounted").exists())).unwrap();
        Self { holder, directory }
    }

    /// Where it is in its namespace.
    fn path(&self) -> String {
        format!("{}/disk", self.directory.path().display())
    }

    /// A program that runs the binary in that namespace.
    fn binary(&self) -> PathBuf {
        let path = self.directory.path().join("in-namespace");
        let script =
            format!("#!/bin/sh\nexec nsenter -m -t {} '{BINARY}' \"$@\"\n", self.holder.id());
        fs::write(&path, script).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// Where it is for this process.
    fn outer_path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.path()).into()
    }

    fn used_mebibytes(&self) -> f64 {
        let files = find(&self.outer_path(), &["-type", "f"]).into_iter();
        let bytes: u64 = files.filter_map(|file| Some(fs::metadata(file).ok()?.len())).sum();
        bytes as f64 / f64::from(1 << 20)
    }

    fn fill(&self, name: &str) {
        let error = fs::write(self.outer_path().join(name), vec![1; 32 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        _ = self.holder.kill();
        _ = self.holder.wait();
    }
}

/// The size follows the volume. Once something else has filled that, a collector still starts and
/// makes room for new data, with no flag and with a lower size.
#[test]
fn collector_starts_on_a_full_volume() {
    let volume = Volume::new("20m");
    let data_dir = format!("--data-dir={}/store", volume.path());
    let mut collector = Collector::start_with(volume.binary(), &[&data_dir]).unwrap();
    let log = collector.stderr();
    let (before, _) = log.split_once(" MiB, which follows the volume").unwrap();
    let bound: f64 = before.rsplit(' ').next().unwrap().parse().unwrap();
    // The reserve, and the empty catalog with its log, are within the four fifths.
    let taken = bound + volume.used_mebibytes();
    assert!((15.7..16.3).contains(&taken), "{taken} MiB: {log}");
    for name in (0..30).map(|number| number.to_string()) {
        store(&collector, &wide_block(Timestamp::now(), &[("workload", &name)], 20_000));
    }
    for (round, flags) in
        [("first", vec![&*data_dir]), ("second", vec![&data_dir, "--max-size=2MB"])]
    {
        collector.terminate().unwrap();
        volume.fill(round);
        let logged = collector.stderr().len();
        collector.restart_with(&flags).unwrap();
        assert!(collector.stderr()[logged..].contains("to keep within --max-size"));
        store(&collector, &wide_block(Timestamp::now(), &[("workload", round)], 20_000));
        for workload in ["29", round] {
            let total = collector.total(&format!("cpu{{workload={workload:?}}}")).unwrap();
            assert_eq!(total, 20_000 * PERIOD, "{workload} in the {round} round");
        }
    }
}

/// New files are private, and those of an earlier release become so. A directory that holds other
/// things, or that is another user's as a volume's root is, stays as it is.
#[test]
fn store_is_private() {
    let mut collector = Collector::start(BINARY).unwrap();
    let directory = collector.data_dir();
    let open = || find(&directory, &["-ignore_readdir_race", "-perm", "/077"]);
    let loosen = || output_of(Command::new("chmod").args(["-R", "go+rX"]).arg(&directory)).unwrap();
    store(&collector, &block(&[], &[("f", 1)]));
    assert!(directory.join("catalog.db-wal").exists() && directory.join("catalog.db-shm").exists());
    assert_eq!(open(), [""; 0].map(PathBuf::from));

    collector.kill().unwrap();
    loosen();
    collector.restart().unwrap();
    assert_eq!(open(), [""; 0].map(PathBuf::from));

    let owner = fs::metadata(&directory).unwrap().uid();
    for is_shared in [false, true] {
        collector.terminate().unwrap();
        loosen();
        std::os::unix::fs::chown(&directory, Some(if is_shared { owner } else { 12_345 }), None)
            .unwrap();
        if is_shared {
            fs::File::create(directory.join("notes")).unwrap();
            fs::set_permissions(directory.join("notes"), Permissions::from_mode(0o600)).unwrap();
        }
        collector.restart().unwrap();
        assert_eq!(open(), [directory.as_path()]);
    }
    assert_eq!(collector.total("cpu").unwrap(), PERIOD);
}
