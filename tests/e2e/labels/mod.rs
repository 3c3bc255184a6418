//! Sample labels, from programs that are not changed for them.

mod go;
mod thread_context;
mod threads;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use jiff::Timestamp;
use pilotlight_profile::{SampleLabels, read};
use pilotlight_rig::workloads::sources;
use pilotlight_rig::{Agent, Container, wait_for, wait_until};
use serde_json::Value;

use crate::cluster::Cluster;
use crate::recorded::BINARY;

/// A profile's samples: their frames from the root, their labels and their nanoseconds.
#[derive(Debug)]
struct Samples(Vec<(String, SampleLabels, u128)>);

impl Samples {
    /// From a command that prints pprof.
    fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let block = read::pprof(&output.stdout).unwrap();
        let timed = block.slices.iter().filter(|it| it.series.profile_type.name != "samples");
        let samples = timed.flat_map(|slice| &slice.samples).map(|sample| {
            let frames = block.stacks.walk(sample.stack).map(|id| block.stacks.get(id).function);
            let stack = frames.fold(String::new(), |callees, name| format!("{name};{callees}"));
            (stack, sample.labels.clone(), sample.value)
        });
        Self(samples.collect())
    }

    /// `arguments` are those of `record`.
    fn record(arguments: &[impl AsRef<OsStr>]) -> Self {
        let mut recorder = Command::new(BINARY);
        recorder.args(["record", "--format=pprof", "--frequency=499"]).args(arguments);
        Self::of(recorder.env_remove("DEBUGINFOD_URLS"))
    }

    fn filter(&self, keep: impl Fn(&str, &SampleLabels) -> bool) -> Self {
        Self(self.0.iter().filter(|(stack, labels, _)| keep(stack, labels)).cloned().collect())
    }

    fn in_function(&self, name: &str) -> Self {
        self.filter(|stack, _| stack.contains(&format!(";{name};")))
    }

    fn labelled(&self, name: &str, value: &str) -> Self {
        self.filter(|_, labels| labels.get(name) == value)
    }

    fn seconds(&self) -> f64 {
        self.0.iter().map(|(_, _, nanos)| *nanos as f64 / 1e9).sum()
    }

    /// The seconds under each value of a label. Samples that lack it are under the empty one.
    fn by(&self, name: &str) -> BTreeMap<String, f64> {
        let mut sums = BTreeMap::new();
        for (_, labels, nanos) in &self.0 {
            *sums.entry(labels.get(name).to_owned()).or_default() += *nanos as f64 / 1e9;
        }
        sums
    }

    /// There are samples, and all have this value.
    #[track_caller]
    fn assert_all(&self, name: &str, value: &str) {
        assert_eq!(Vec::from_iter(self.by(name).into_keys()), [value], "{name}: {self:?}");
    }
}

/// A node whose agent samples all the time.
struct Site {
    cluster: Cluster,
    agent: Agent,
}

impl Site {
    fn start(flags: &[&str]) -> Self {
        let cluster = Cluster::start();
        Self { agent: cluster.agent(&[&["--frequency", "499"], flags].concat()), cluster }
    }

    /// Runs a command of the host in a container, which sees `mounts` and the host's libraries.
    fn run(&self, id: &str, mounts: &[&Path], command: &[&str]) -> Container<'_> {
        let spec = self.cluster.node.container(id).with_host_libraries().mount(&sources());
        let spec = mounts.iter().fold(spec, |spec, path| spec.mount(path));
        spec.run("env", command).unwrap()
    }

    /// `matchers` are added to the container's, each with a comma before it.
    fn query(&self, container: &Container<'_>, matchers: &str, flags: &[&str]) -> Command {
        let selector = format!("cpu{{container={:?}{matchers}}}", container.id());
        self.cluster.collector.client(&[&["query", &selector], flags].concat())
    }

    fn samples(&self, container: &Container<'_>, matchers: &str, from: &str) -> Samples {
        Samples::of(&mut self.query(container, matchers, &["--from", from, "--format=pprof"]))
    }

    /// The seconds of CPU time under each value of a label, for one container.
    fn seconds_by(
        &self,
        label: &str,
        container: &Container<'_>,
        from: &str,
    ) -> BTreeMap<String, f64> {
        let flags = ["--from", from, "--by", label, "--format=json"];
        let output = self.query(container, "", &flags).output().unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let row = |row: &Value| {
            let value = row["labels"][label].as_str().unwrap_or_default().to_owned();
            (value, row["total"].as_f64().unwrap() / 1e9)
        };
        answer["rows"].as_array().into_iter().flatten().map(row).collect()
    }

    /// Waits until a container's samples have a value, and gives a time from which they all can.
    fn wait_for_value(&self, container: &Container<'_>, label: &str, value: &str) -> String {
        let has_value = || {
            assert!(!container.cgroup().is_empty()?, "{}", container.output()?);
            Ok(self.seconds_by(label, container, "1h").contains_key(value))
        };
        wait_until(&format!("{label}={value} in {}", container.id()), has_value).unwrap();
        let from = Timestamp::now().as_second() + 1;
        wait_until("that time", || Ok(Timestamp::now().as_second() > from)).unwrap();
        from.to_string()
    }
}

/// Of the seconds in `sums`, the two values have 75% and 25%, each to within 5 points.
#[track_caller]
fn assert_split(sums: impl Fn() -> BTreeMap<String, f64>, values: [&str; 2]) {
    // 1,200 samples put 5 points four standard deviations away.
    let enough = || Ok(Some(sums()).filter(|sums| sums.values().sum::<f64>() >= 2.4));
    let sums = wait_for("samples", enough).unwrap();
    let total: f64 = sums.values().sum();
    let shares = values.map(|value| 100.0 * sums.get(value).unwrap_or(&0.0) / total);
    eprintln!("{values:?}: {shares:.1?}");
    assert!((shares[0] - 75.0).abs() <= 5.0 && (shares[1] - 25.0).abs() <= 5.0, "{sums:?}");
}
