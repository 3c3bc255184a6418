//! 100 nodes. Each sends a batch every ten seconds, and keeps it until it is acknowledged.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use pilotlight_profile::sample_labels::THREAD;
use pilotlight_profile::{Block, Sample, SampleLabels};
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::{Ack, Batch};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::Run;
use crate::api::Api;
use crate::sender::{self, AgentStream};
use crate::stacks::{PERIOD, Program, labels, sample, slice};

const NODES: u32 = 100;
const INTERVAL: Duration = Duration::from_secs(10);
const CONTAINERS: u32 = 30;
const SERVICES: u32 = 60;
const NAMESPACES: u32 = 10;
const STACKS_A_SERVICE: u32 = 20_000;
/// About 4,000 in a batch.
const SAMPLES_A_CONTAINER: u32 = 133;
/// Pods that live for one batch. In 20 minutes that makes 204,000.
const JOBS_A_BATCH: u32 = 17;
const JOB_WORKLOADS: u32 = 100;
/// A batch that is not taken in this time fails the run.
const MAX_DELIVERY: Duration = Duration::from_secs(180);

/// The selector of one pod, which runs on the first node.
pub(crate) const ONE_POD: &str =
    r#"cpu{namespace="team-3", workload="service-3", pod="service-3-0"}"#;

/// What the nodes have sent, to check the store against.
#[derive(Debug, Default)]
pub(crate) struct Sent {
    /// By namespace and thread.
    nanos: BTreeMap<(String, String), u64>,
    /// The batches that left out stacks.
    shortened: u64,
    batches: u32,
    resends: u32,
    longest_wait: Duration,
}

impl Sent {
    /// Checks that all of it is stored, both by the blocks' totals and by their stacks.
    pub(crate) fn check(&self, api: &Api) -> Result<()> {
        for ((namespace, thread), &sent) in &self.nanos {
            let selector =
                format!(r#"cpu{{source="ebpf", namespace="{namespace}", thread="{thread}"}}"#);
            let timeline = api.json("timeline", &[("query", &selector), ("from", "3h")])?;
            let stored = [timeline["lines"][0]["total"].as_u64(), Some(api.total(&selector)?)];
            ensure!(stored == [Some(sent); 2], "{selector} sent {sent} ns, and has {stored:?}");
        }
        Ok(())
    }
}

impl fmt::Display for Sent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batches, resends, longest_wait, shortened, .. } = self;
        let jobs = batches * JOBS_A_BATCH;
        write!(
            f,
            "{batches} batches with {jobs} short-lived pods, and exact totals by thread; \
             {shortened} without known stacks; \
             {resends} sent again, and the latest stored {longest_wait:.1?} after it was due"
        )
    }
}

pub(crate) fn send(api: &Api, run: Run) -> Result<Sent> {
    let nodes = try_join_all((0..NODES).map(|node| send_as(&api.url, node, run)));
    let mut all = Sent::default();
    for sent in sender::runtime()?.block_on(nodes)? {
        sent.nanos
            .into_iter()
            .for_each(|(name, nanos)| *all.nanos.entry(name).or_default() += nanos);
        all.batches += sent.batches;
        all.resends += sent.resends;
        all.shortened += sent.shortened;
        all.longest_wait = all.longest_wait.max(sent.longest_wait);
    }
    Ok(all)
}

async fn send_as(url: &str, node: u32, run: Run) -> Result<Sent> {
    let mut sent = Sent::default();
    let mut random = SmallRng::seed_from_u64(node.into());
    let mut due = Instant::from_std(run.start) + INTERVAL * node / NODES;
    let spool_id = rand::random::<[u8; 16]>();
    let mut stream = None;
    while due.into_std() < run.end {
        sleep_until(due).await;
        sent.batches += 1;
        let block = draw(node, sent.batches, Timestamp::now() - due.elapsed(), &mut random);
        for slice in &block.slices {
            for sample in &slice.samples {
                let key =
                    (slice.series.labels["namespace"].clone(), sample.labels.get(THREAD).into());
                *sent.nanos.entry(key).or_default() += sample.count * PERIOD;
            }
        }
        let batch = sender::batch(&spool_id, sent.batches.into(), block.encode()?);
        drop(block);
        let deliver = async {
            loop {
                match offer(url, &mut stream, node, batch.clone()).await {
                    Ok(ack) => break ack,
                    Err(_) => (stream, sent.resends) = (None, sent.resends + 1),
                }
                sleep(Duration::from_secs(1)).await;
            }
        };
        let ack = timeout(MAX_DELIVERY, deliver).await.context("a batch was never acknowledged")?;
        ensure!(ack.outcome() != Outcome::Refused && ack.message.is_empty(), "{}", ack.message);
        sent.longest_wait = sent.longest_wait.max(due.elapsed());
        sent.shortened += stream.as_mut().map_or(0, |open| std::mem::take(&mut open.shortened));
        due += INTERVAL;
    }
    Ok(sent)
}

/// Sends a batch on the node's stream, which it opens if there is none.
async fn offer(
    url: &str,
    stream: &mut Option<AgentStream>,
    node: u32,
    batch: Batch,
) -> Result<Ack> {
    let stream = match stream {
        Some(open) => open,
        None => stream.insert(AgentStream::open(url, format!("node-{node}"), "soak").await?),
    };
    stream.deliver(batch).await
}

/// Low numbers are drawn most, so that a few stacks are hot and most are rare.
fn draw(node: u32, batch: u32, end: Timestamp, random: &mut SmallRng) -> Block {
    let mut block = Block::default();
    let threads = ["main", "worker-N"].map(|name| SampleLabels::of_pairs(vec![(THREAD, name)]));
    let node_name = format!("node-{node}");
    let mut add = |namespace: &str, workload: &str, pod: &str, samples: u32, stacks: u32| {
        let mut program = Program::new(workload);
        let draw = |_| {
            let number = f64::from(stacks).powf(random.random::<f64>()) as u32;
            let labels = threads[usize::from(random.random_bool(0.25))].clone();
            Sample { labels, ..sample(program.stack(number, &mut block.stacks)) }
        };
        let samples = (0..samples).map(draw).collect();
        let labels = labels(&[
            ("source", "ebpf"),
            ("node", &node_name),
            ("namespace", namespace),
            ("workload", workload),
            ("pod", pod),
            ("container", "main"),
            ("image", &format!("registry.example.com/{workload}:1.0.0")),
        ]);
        block.slices.push(slice(labels, end, samples));
    };
    for container in 0..CONTAINERS {
        let service = (node * CONTAINERS + container) % SERVICES;
        let workload = format!("service-{service}");
        let namespace = format!("team-{}", service % NAMESPACES);
        let pod = format!("{workload}-{node}");
        add(&namespace, &workload, &pod, SAMPLES_A_CONTAINER, STACKS_A_SERVICE);
    }
    for job in 0..JOBS_A_BATCH {
        let workload = format!("job-{}", (node + job) % JOB_WORKLOADS);
        add("batch", &workload, &format!("{workload}-{node}-{batch}"), 3, 50);
    }
    block
}
