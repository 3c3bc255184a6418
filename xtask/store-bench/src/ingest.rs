//! What the fleet's batches cost a collector, and a bucket.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pilotlight_rig::S3;
use tokio::time::Instant;

use crate::batch::{self, Encoded};
use crate::fleet::{BATCH_SAMPLES, CONTAINERS, Fleet};
use crate::history::{DAY, HOUR};
use crate::nodes::{INTERVAL, Nodes};
use crate::subject::{self, Subject};
use crate::{mebibytes, quantile};

const FIRST_SPACING: Duration = Duration::from_millis(30);

pub(crate) fn run(binary: &Path, fleet: &Fleet, seconds: u64) -> Result<()> {
    eprintln!("store-bench: encoding a pool of batches");
    let nodes = Nodes::draw(fleet, fleet.nodes)?;
    let mut subject = Subject::start(binary)?;
    let url = subject.collector.url();
    println!("\n## Ingest\n\n| | |\n|---|---|");
    let first = first_sight(&subject, &nodes)?;
    println!("| **the first {first} batches** | |");
    println!("| CPU, with compaction | {:.1?} a batch |", subject.cpu()? / first.max(1) as u32);

    println!("| | |\n| **then, for {seconds} s** | |");
    eprintln!("store-bench: sending for {seconds} s");
    let (cpu_before, before) = (subject.cpu()?, subject.threads()?);
    let own_cpu = || subject::cpu_in("/proc/self".into()).unwrap_or_default().1;
    let (start, own_before, mut threads) = (Instant::now(), own_cpu(), BTreeMap::new());
    let end = start + Duration::from_secs(seconds);
    let (delivered, worst_lag) = std::thread::scope(|scope| {
        let sending = scope.spawn(|| nodes.send(&url, start..end, INTERVAL));
        let mut worst_lag = 0f64;
        while !sending.is_finished() {
            std::thread::sleep(Duration::from_millis(500));
            threads.extend(subject.threads()?);
            worst_lag = worst_lag.max(subject.gauge("compaction_lag_seconds")?);
        }
        anyhow::Ok((sending.join().expect("sending does not panic")?, worst_lag))
    })?;
    let (elapsed, all_cpu) = (start.elapsed().max(end - start), subject.cpu()? - cpu_before);
    let cores = |cpu: Duration| format!("{:.2} cores", cpu.div_duration_f64(elapsed));
    let compacting = threads.iter().filter(|(_, (name, _))| name.starts_with("compact"));
    let since = |(thread, (_, cpu)): (_, &(_, Duration))| {
        cpu.saturating_sub(before.get(thread).map_or(Duration::ZERO, |it| it.1))
    };
    let compacting: Duration = compacting.map(since).sum();

    let pool = &nodes.pool;
    let mean =
        |of: fn(&Encoded) -> usize| pool.iter().map(|it| of(&it.whole)).sum::<usize>() / pool.len();
    println!(
        "| a batch | {CONTAINERS} containers, {BATCH_SAMPLES} samples, {} distinct stacks, {} with \
         prefixes, {} bytes |",
        mean(|it| it.rows),
        mean(|it| it.nodes),
        mean(|it| it.bytes.len())
    );
    let (count, due) =
        (delivered.len(), (nodes.count as u64 * seconds).div_ceil(INTERVAL.as_secs()));
    let rate = count as f64 / elapsed.as_secs_f64();
    println!("| batches stored | {count} of {due} that were due: {rate:.1} a second |");
    let bytes = delivered.iter().map(|it| it.bytes).sum::<usize>();
    println!(
        "| on the wire | {:.1} bytes a sample |",
        bytes as f64 / (count * BATCH_SAMPLES) as f64
    );
    let mut waits = Vec::from_iter(delivered.iter().map(|it| it.wait));
    let [median, high, worst] = [0.5, 0.99, 1.0].map(|share| quantile(&mut waits, share));
    println!(
        "| from due to acknowledged | median {median:.0?}, p99 {high:.0?}, worst {worst:.0?} |"
    );
    println!("| CPU, all but compaction | {} |", cores(all_cpu.saturating_sub(compacting)));
    println!("| CPU, compaction | {} |", cores(compacting));
    println!("| CPU of the load | {} |", cores(own_cpu() - own_before));
    println!("| peak RSS | {} |", mebibytes(subject.collector.peak_rss_bytes()?));
    let lag = subject.gauge("compaction_lag_seconds")?;
    println!("| compaction's lag | {lag:.0} s at the end, and {worst_lag:.0} s at worst |");
    subject.settle()?;
    check_total(&subject, first + count)?;

    println!("| | |\n| **with the clock put forward** | |");
    let samples = ((first + count) * BATCH_SAMPLES) as f64;
    for (name, ahead) in [("ten minutes", HOUR / 4), ("an hour", 3 * HOUR), ("a week", 9 * DAY)] {
        subject.skip_ahead(ahead)?;
        subject.settle()?;
        let (cpu, tiers) = (cores(subject.cpu()?), subject.tiers()?);
        let stacks = tiers.get("stacks").copied().unwrap_or(0) as f64 / samples;
        let blocks = tiers.values().sum::<u64>() as f64 / samples - stacks;
        println!(
            "| the merges after {name} | {cpu}, and then {blocks:.2} bytes a sample in blocks and \
            {stacks:.2} in dictionaries |"
        );
    }
    Ok(())
}

/// Counts PUTs as the bucket does.
pub(crate) fn bucket(binary: &Path, fleet: &Fleet, seconds: u64) -> Result<()> {
    println!("\n## A bucket, for {seconds} s\n");
    println!(
        "| nodes | batches a second | PUTs a second | deletions a second |\n|--:|--:|--:|--:|"
    );
    for count in [10, fleet.nodes] {
        let (nodes, s3) = (Nodes::draw(fleet, count)?, S3::start()?);
        let mut environment = s3.environment();
        environment.push(("PILOTLIGHT_OBJECT_STORE".into(), s3.url()));
        let subject = Subject::start_in(binary, environment)?;
        first_sight(&subject, &nodes)?;
        let requests = || {
            let deletions = s3.requests("deleteobject")? + s3.requests("deletemultipleobjects")?;
            anyhow::Ok([s3.requests("putobject")?, deletions])
        };
        let (before, start) = (requests()?, Instant::now());
        let delivered = nodes.send(
            &subject.collector.url(),
            start..start + Duration::from_secs(seconds),
            INTERVAL,
        )?;
        let (after, elapsed) = (requests()?, start.elapsed().as_secs_f64().max(seconds as f64));
        let [batches, puts, deletions] =
            [delivered.len() as f64, after[0] - before[0], after[1] - before[1]]
                .map(|it| it / elapsed);
        println!("| {count} | {batches:.1} | {puts:.2} | {deletions:.2} |");
    }
    Ok(())
}

/// Has each node send once to the empty store, whose every stack is new. Gives how many batches.
fn first_sight(subject: &Subject, nodes: &Nodes<'_>) -> Result<usize> {
    eprintln!("store-bench: sending each node's first batch, and waiting for compaction");
    // Whole batches take several times the work, so these come as when agents are rolled out.
    let (start, length) = (Instant::now(), INTERVAL.max(FIRST_SPACING * nodes.count as u32));
    let batches = nodes.send(&subject.collector.url(), start..start + length, length)?.len();
    subject.settle().map(|_| batches)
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
