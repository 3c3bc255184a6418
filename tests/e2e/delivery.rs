//! The real uplink and a real collector: nothing is lost or counted twice.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use pilotlight_agent::uplink::{Config, Uplink};
use pilotlight_client::connection;
use pilotlight_profile::Completeness;
use pilotlight_proto::v1;
use pilotlight_rig::{Collector, Proxy, output_of, wait_for, wait_until};
use prometheus_client::registry::Registry;
use tempfile::tempdir;
use tokio::runtime::Runtime;

use crate::batches::{BINARY, block};

/// An uplink that runs in the background.
pub(crate) struct Node {
    uplink: Uplink,
    registry: Registry,
    runtime: Runtime,
}

impl Node {
    fn start(collector: &Collector, state_dir: &Path) -> Self {
        Self::start_for(collector.url().parse().unwrap(), state_dir)
    }

    pub(crate) fn start_for(collector: connection::Collector, state_dir: &Path) -> Self {
        let (runtime, mut registry) = (Runtime::new().unwrap(), Registry::default());
        let config = Config {
            collector,
            node: "node-1".into(),
            state_dir: state_dir.to_owned(),
            spool_bytes: 64 << 20,
        };
        let uplink = runtime.block_on(async { Uplink::start(config, &mut registry) }).unwrap();
        Self { uplink, registry, runtime }
    }

    /// Each batch has a stack of its own, so that a loss and a double cannot cancel out.
    pub(crate) fn send(&self, sent: &mut BTreeMap<String, u64>) {
        let (stack, count) = (format!("main;batch_{}", sent.len()), sent.len() as u64 + 1);
        self.send_bytes(block(&[], &[(&stack, count)]).encode().unwrap());
        sent.insert(stack, count);
    }

    fn send_bytes(&self, bytes: Vec<u8>) {
        self.runtime.block_on(self.uplink.send(bytes));
    }

    pub(crate) fn metric(&self, name: &str) -> u64 {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
        let prefix = format!("uplink_{name} ");
        text.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
    }

    pub(crate) fn drain(&self) {
        wait_until("the spool to empty", || Ok(self.metric("spool_batches") == 0)).unwrap();
    }

    fn close(self) {
        self.runtime.block_on(self.uplink.close());
    }
}

fn stored(collector: &Collector) -> BTreeMap<String, u64> {
    counts(&mut collector.client(&["query"]))
}

/// What a `query` command finds, by stack.
pub(crate) fn counts(query: &mut Command) -> BTreeMap<String, u64> {
    let folded = output_of(query.args(["--format", "folded"])).unwrap();
    let lines = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    lines.map(|(stack, count)| (stack.to_owned(), count.parse().unwrap())).collect()
}

/// The collector is killed again and again while three agents have batches on their way.
#[test]
fn kill_in_mid_stream_loses_and_doubles_nothing() {
    let mut collector = Collector::start(BINARY).unwrap();
    let states = [(); 3].map(|()| tempdir().unwrap());
    let nodes = states.each_ref().map(|state| Node::start(&collector, state.path()));
    let mut sent = BTreeMap::new();
    let waiting = || nodes.iter().map(|node| node.metric("spool_batches")).sum::<u64>();
    let mut kills_in_mid_stream = 0;
    collector.kill().unwrap();
    for round in 0..12 {
        for node in &nodes {
            (node.metric("spool_batches")..200).for_each(|_| node.send(&mut sent));
        }
        let before = waiting();
        collector.restart().unwrap();
        // A finer wait than the rig's, or the spools would empty before the kill.
        let started = Instant::now();
        while waiting() + 20 + round > before {
            assert!(started.elapsed() < Duration::from_secs(120), "nothing was acknowledged");
            sleep(Duration::from_millis(1));
        }
        collector.kill().unwrap();
        kills_in_mid_stream += u32::from(waiting() > 0);
    }
    assert!(kills_in_mid_stream > 6);
    collector.restart().unwrap();
    nodes.iter().for_each(Node::drain);
    assert_eq!(stored(&collector), sent);
}

/// A load balancer chooses the other collector each time, with batches always on their way.
#[test]
fn renewed_streams_lose_and_double_nothing() {
    let collectors = [(); 2].map(|()| Collector::start(BINARY).unwrap());
    let balancer = Proxy::start(collectors[0].address()).unwrap();
    let address: connection::Collector = balancer.address().to_string().parse().unwrap();
    let state = tempdir().unwrap();
    let node =
        Node::start_for(address.with_max_stream_age(Duration::from_millis(100)), state.path());
    let mut sent = BTreeMap::new();
    for collector in collectors.iter().cycle().take(6) {
        balancer.redirect(collector.address());
        let before = stored(collector).len();
        wait_until("the agent to move", || {
            (0..10).for_each(|_| node.send(&mut sent));
            Ok(stored(collector).len() > before)
        })
        .unwrap();
    }
    node.drain();
    // The two share no store, so a batch that was sent to both would be listed twice.
    let mut all = Vec::from_iter(collectors.iter().flat_map(stored));
    all.sort();
    assert_eq!(all, Vec::from_iter(sent));
    assert_eq!(node.metric("failures_total"), 0);
}

/// A minute's batches wait on disk, and arrive by themselves when the collector is back.
#[test]
fn outage_of_a_minute_loses_and_doubles_nothing() {
    let (mut collector, state) = (Collector::start(BINARY).unwrap(), tempdir().unwrap());
    let (node, mut sent) = (Node::start(&collector, state.path()), BTreeMap::new());
    node.send(&mut sent);
    node.drain();
    collector.kill().unwrap();
    for _ in 0..60 {
        node.send(&mut sent);
        sleep(Duration::from_secs(1));
    }
    assert_eq!((node.metric("spool_batches"), node.metric("connected")), (60, 0));
    collector.restart().unwrap();
    node.drain();
    assert_eq!(stored(&collector), sent);
}

/// What one run spooled the next one sends, and a spool restored from a copy counts once.
#[test]
fn restarted_uplink_resumes_and_repeats_count_once() {
    let (mut collector, state) = (Collector::start(BINARY).unwrap(), tempdir().unwrap());
    assert!(collector.terminate().unwrap().success());
    let (node, mut sent) = (Node::start(&collector, state.path()), BTreeMap::new());
    (0..5).for_each(|_| node.send(&mut sent));
    node.close();
    let files = fs::read_dir(state.path().join("spool")).unwrap().map(|file| file.unwrap().path());
    let copy: Vec<_> = files.map(|path| (fs::read(&path).unwrap(), path)).collect();

    collector.restart().unwrap();
    for _ in 0..2 {
        copy.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        let node = Node::start(&collector, state.path());
        node.drain();
        // No wait here: closing must flush.
        node.send(&mut sent);
        node.close();
        assert_eq!(stored(&collector), sent);
    }
    let duplicates = r#"pilotlight_collector_batches_total{outcome="duplicate"}"#;
    assert_eq!(collector.metric(duplicates).unwrap(), 5.0);
}

/// A batch that can never be stored is counted at both ends, and those behind it go through.
#[test]
fn refused_batch_does_not_block_the_spool() {
    let (collector, state) = (Collector::start(BINARY).unwrap(), tempdir().unwrap());
    let (node, mut sent) = (Node::start(&collector, state.path()), BTreeMap::new());
    node.send_bytes(b"not a block".to_vec());
    node.send(&mut sent);
    node.drain();
    assert_eq!(stored(&collector), sent);
    assert_eq!(node.metric(r#"dropped_batches_total{reason="refused"}"#), 1);
    let refused = r#"pilotlight_collector_batches_total{outcome="refused"}"#;
    assert_eq!(collector.metric(refused).unwrap(), 1.0);
}

/// `targets` shows what an agent reports, with the shares and the main reason's remedy.
#[test]
fn reported_targets_are_listed() {
    let (collector, state) = (Collector::start(BINARY).unwrap(), tempdir().unwrap());
    let node = Node::start(&collector, state.path());
    let target = |container: &str, completeness: Completeness| v1::Target {
        labels: [("container".into(), container.into())].into(),
        container_id: "c0ffee".into(),
        files_at_fault: vec!["libz.so".into()],
        completeness: Some(completeness.into()),
    };
    let lossy = Completeness {
        accounted_nanos: 10_000_000_000,
        sampled_nanos: 8_000_000_000,
        samples: 800,
        frames: 8000,
        lost: [("ring_full".into(), 200)].into(),
        ..Completeness::default()
    };
    node.uplink.report(vec![target("web", lossy), target("idle\x1b", Completeness::default())]);
    let listed = || Ok(collector.targets()?["targets"].get(1).cloned());
    let web = wait_for("the targets", listed).unwrap();
    assert_eq!((&web["node"], &web["container_id"]), (&"node-1".into(), &"c0ffee".into()));
    assert_eq!(web["completeness"]["sampled"], 0.8);
    let table = output_of(&mut collector.client(&["targets"])).unwrap();
    let rows = r"NODE    CONTAINER   SAMPLED  WHOLE  NAMED  REASON
node-1  idle\u{1b}        -      -      -  -
node-1  web           80.0%   100%   100%  ring_full in libz.so
";
    assert!(table.starts_with(rows), "{table}");
    assert!(table.contains(pilotlight_profile::reasons::RING_FULL.remedy), "{table}");
}

/// An agent that is cut off is silent at once, and one that ends is stopped. Its targets stay.
#[test]
fn agent_that_is_gone_stays_listed_and_says_so() {
    let (collector, state) = (Collector::start(BINARY).unwrap(), tempdir().unwrap());
    let wait_for_state = |state: &str| {
        wait_until(state, || Ok(collector.targets()?["targets"][0]["state"] == state)).unwrap();
    };
    let start = || {
        let node = Node::start(&collector, state.path());
        let completeness = Some(v1::Completeness::default());
        node.uplink.report(vec![v1::Target { completeness, ..Default::default() }]);
        wait_for_state("running");
        node
    };
    drop(start());
    wait_for_state("silent");
    start().close();
    assert_eq!(collector.targets().unwrap()["agents"][0]["state"], "stopped");
    let printed = collector.client(&["targets"]).output().unwrap();
    let [table, notes] =
        [printed.stdout, printed.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(table.contains("node-1  stopped"), "{table}");
    assert!(notes.contains("the agent on node-1 has stopped: it was last heard"), "{notes}");
}
