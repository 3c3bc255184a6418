//! Every node sends a batch every ten seconds, on a stream of its own, as an agent does.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use pilotlight_profile::Labels;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::{NodeReport, Target};
use soak::sender::{self, AgentStream};
use tokio::time::{Instant, sleep_until};

use crate::batch::{self, Encoded};
use crate::fleet::{BATCH_SAMPLES, CONTAINERS, Fleet, INTERVAL_SECONDS, Replica};
use crate::subject::{self, Subject};
use crate::{in_parallel, mebibytes, quantile};

/// So many nodes run the same 30 workloads, and share a pool of batches.
const ALIKE: usize = 50;
/// Each is sent once in 20 s, by another node each time.
const POOL: usize = 100;
const INTERVAL: Duration = Duration::from_secs(INTERVAL_SECONDS as u64);

fn replicas(fleet: &Fleet, node: usize) -> impl Iterator<Item = Replica> {
    (0..CONTAINERS).map(move |container| {
        let slot = node / ALIKE * CONTAINERS + container;
        let number = slot / fleet.workloads * ALIKE + node % ALIKE;
        Replica { workload: slot % fleet.workloads, number, node }
    })
}

/// What a node's containers do in ten seconds.
pub(crate) fn node_batch(fleet: &Fleet, node: usize, seed: usize) -> Result<Encoded> {
    let share = |(index, replica): (usize, Replica)| {
        (replica.workload, (BATCH_SAMPLES + index) / CONTAINERS)
    };
    let slices: Vec<_> = replicas(fleet, node).enumerate().map(share).collect();
    Encoded::new(&batch::draw(fleet, seed, &slices))
}

pub(crate) fn labels(fleet: &Fleet, node: usize, second: i64) -> Vec<Labels> {
    replicas(fleet, node).map(|replica| replica.labels(replica.pod(second))).collect()
}

pub(crate) fn run(binary: &Path, fleet: &Fleet, seconds: u64) -> Result<()> {
    eprintln!("store-bench: encoding a pool of batches");
    let size = fleet.nodes.div_ceil(ALIKE) * POOL;
    let pool = in_parallel(size, |index| node_batch(fleet, index / POOL * ALIKE, index))?;
    let subject = Subject::start(binary)?;
    let url = subject.collector.url();
    let send_all = |run: Range<Instant>| {
        let nodes = (0..fleet.nodes).map(|node| send(&url, fleet, &pool, node, run.clone()));
        anyhow::Ok(sender::runtime()?.block_on(try_join_all(nodes))?.concat())
    };
    println!("\n## Ingest\n\n| | |\n|---|---|");
    let first = first_sight(&subject, send_all)?;
    println!("| | |\n| **then, for {seconds} s** | |");
    eprintln!("store-bench: sending for {seconds} s");
    let cpu_before = subject.cpu()?;
    let before = subject.threads()?;
    let own_cpu = || subject::cpu_in("/proc/self".into()).unwrap_or_default().1;
    let (start, own_before, mut threads) = (Instant::now(), own_cpu(), BTreeMap::new());
    let end = start + Duration::from_secs(seconds);
    let (mut waits, worst_lag) = std::thread::scope(|scope| {
        let sending = scope.spawn(|| send_all(start..end));
        let mut worst_lag = None::<f64>;
        while !sending.is_finished() {
            std::thread::sleep(Duration::from_millis(500));
            threads.extend(subject.threads()?);
            if let Ok(lag) = subject.gauge("compaction_lag_seconds") {
                worst_lag = Some(worst_lag.unwrap_or(0.0).max(lag));
            }
        }
        anyhow::Ok((sending.join().expect("sending does not panic")?, worst_lag))
    })?;
    let (elapsed, all_cpu) = (start.elapsed().max(end - start), subject.cpu()? - cpu_before);
    let cores = |cpu: Duration| format!("{:.2} cores", cpu.div_duration_f64(elapsed));
    let mut by_name = BTreeMap::<_, Duration>::new();
    for (thread, (name, cpu)) in &threads {
        let cpu = cpu.saturating_sub(before.get(thread).map_or(Duration::ZERO, |it| it.1));
        *by_name.entry(name.trim_end_matches(|c: char| !c.is_alphabetic())).or_default() += cpu;
    }
    let compacting = by_name.iter().filter(|(name, _)| name.starts_with("compact"));
    let compacting: Duration = compacting.map(|(_, cpu)| *cpu).sum();
    let by_name: Vec<_> =
        by_name.iter().map(|(name, cpu)| format!("`{name}` {}", cores(*cpu))).collect();
    let mean = |of: fn(&Encoded) -> usize| pool.iter().map(of).sum::<usize>() / pool.len();
    let figure = |value: Option<f64>| value.map_or("not reported".into(), |it| format!("{it:.0}"));
    let due = (fleet.nodes as u64 * seconds).div_ceil(INTERVAL.as_secs());

    println!(
        "| a batch | {CONTAINERS} containers, {BATCH_SAMPLES} samples, {} distinct stacks, {} with \
         prefixes, {} bytes |",
        mean(|it| it.rows),
        mean(|it| it.nodes),
        mean(|it| it.bytes.len())
    );
    let rate = waits.len() as f64 / elapsed.as_secs_f64();
    println!("| batches stored | {} of {due} that were due: {rate:.1} a second |", waits.len());
    let [median, high, worst] = [0.5, 0.99, 1.0].map(|share| quantile(&mut waits, share));
    println!(
        "| from due to acknowledged | median {median:.0?}, p99 {high:.0?}, worst {worst:.0?} |"
    );
    println!("| CPU, all but compaction | {} |", cores(all_cpu.saturating_sub(compacting)));
    println!("| CPU, compaction | {} |", cores(compacting));
    println!("| CPU by thread | {} |", by_name.join(", "));
    println!("| CPU of the load | {} |", cores(own_cpu() - own_before));
    println!("| peak RSS | {} |", mebibytes(subject.collector.peak_rss_bytes()?));
    println!(
        "| compaction at the end | backlog {}, lag {} s (at worst {} s) |",
        figure(subject.gauge("compaction_backlog").ok()),
        figure(subject.gauge("compaction_lag_seconds").ok()),
        figure(worst_lag)
    );
    check_total(&subject, first + waits.len())
}

/// Sends each batch of the pool to the empty store, whose every stack is new. Gives how many.
fn first_sight(
    subject: &Subject,
    send_all: impl Fn(Range<Instant>) -> Result<Vec<Duration>>,
) -> Result<usize> {
    eprintln!("store-bench: sending each batch once, and waiting for compaction");
    let start = Instant::now();
    let batches = send_all(start..start + INTERVAL * (POOL / ALIKE) as u32)?.len();
    let settled = subject.settle()?;
    let threads = subject.threads()?;
    let compacting = threads.values().filter(|(name, _)| name.starts_with("compact"));
    let each = compacting.map(|(_, cpu)| *cpu).sum::<Duration>() / batches.max(1) as u32;
    println!("| **the first {batches} batches** | |");
    println!("| compaction | {each:.1?} of CPU a batch, and done {settled:.0?} after the last |");
    println!("| peak RSS | {} |", mebibytes(subject.collector.peak_rss_bytes()?));
    Ok(batches)
}

/// Gives the time that each batch took from when it was due. Those that are late at the end are
/// not sent.
async fn send(
    url: &str,
    fleet: &Fleet,
    pool: &[Encoded],
    node: usize,
    run: Range<Instant>,
) -> Result<Vec<Duration>> {
    // Nodes that are alike take turns with the others.
    let turn = node % ALIKE * fleet.nodes.div_ceil(ALIKE) + node / ALIKE;
    let mut due = run.start + INTERVAL.mul_f64((turn % fleet.nodes) as f64 / fleet.nodes as f64);
    sleep_until(due).await;
    let mut stream = AgentStream::open(url, format!("node-{node}"), "bench").await?;
    let spool_id = rand::random::<[u8; 16]>();
    let mut waits = Vec::new();
    while due.max(Instant::now()) < run.end {
        sleep_until(due).await;
        let second = (Timestamp::now() - due.elapsed()).as_second();
        let labels = labels(fleet, node, second);
        let target = |labels: &Labels| Target {
            files_at_fault: Vec::new(),
            container_id: format!("{:0>64}", labels["pod"]),
            labels: labels.clone(),
            completeness: Some(Default::default()),
        };
        let targets = labels.iter().map(target).collect();
        stream.send(Kind::Report(NodeReport { targets, ..NodeReport::default() })).await?;
        let turn = node % ALIKE + waits.len() * ALIKE + waits.len() * ALIKE / POOL;
        let drawn = &pool[node / ALIKE * POOL + turn % POOL];
        let places = labels.into_iter().map(|labels| (labels, second - INTERVAL_SECONDS, second));
        let batch = sender::batch(&spool_id, waits.len() as u64 + 1, drawn.placed(places)?);
        let ack = stream.deliver(batch).await?;
        ensure!(ack.outcome() == Outcome::Stored, "a batch was not stored: {ack:?}");
        waits.push(due.elapsed());
        due += INTERVAL;
    }
    Ok(waits)
}

fn check_total(subject: &Subject, batches: usize) -> Result<()> {
    let answer = subject.ask("series", &[("query", "cpu"), ("from", "2h")])?;
    let answer: serde_json::Value = serde_json::from_slice(&answer.body)?;
    let series = answer["series"].as_array().context("the answer has no series")?;
    let stored: u64 = series.iter().filter_map(|series| series["total"].as_u64()).sum();
    let sent = (batches * BATCH_SAMPLES) as u64 * batch::PERIOD;
    ensure!(stored == sent, "{sent} ns were sent, but {stored} are stored");
    println!("| series | {}, whose totals equal what was sent |", series.len());
    Ok(())
}
