//! Times flame graphs of the large workload, and the overview of all.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::batch::PERIOD;
use crate::fleet::{Fleet, LARGE, PODS, workload_name};
use crate::history::{Coarse, DAY, Detail, HOUR, MINUTE, lasting_pod, load_coarse};
use crate::subject::Subject;
use crate::{in_parallel, mebibytes, quantile};

const RUNS: usize = 20;
/// Ranges end at a random second in the last so many.
const JITTER: i64 = 10 * MINUTE;
const HEADER: &str = "| query | fresh process: median | p95 | same process: median | p95 | peak RSS \
                      | answer |\n|---|--:|--:|--:|--:|--:|--:|";

pub(crate) fn one_workload(binary: &Path, fleet: &Fleet) -> Result<()> {
    const HOURS: Coarse = Coarse { step: HOUR, slices: 12, pool: 4 };
    const MINUTES: Coarse = Coarse { step: MINUTE, slices: 30, pool: 4 };
    eprintln!("store-bench: loading 30 days");
    let detail = Detail::draw(fleet, LARGE, PODS, ((HOUR + JITTER) / MINUTE) as usize)?;
    let mut subject = Subject::start(binary)?;
    let end = Timestamp::now().as_second() / MINUTE * MINUTE;
    let (detailed, hour_of) = (end - HOUR - JITTER, |second| second / HOUR * HOUR);
    // The day's query cuts through these hours.
    let cut = hour_of(end - DAY - JITTER)..hour_of(end - DAY) + HOUR;
    let mut sent = detail.samples();
    for (span, coarse) in [
        (hour_of(end - 30 * DAY - JITTER)..cut.start, HOURS),
        (cut.clone(), MINUTES),
        (cut.end..hour_of(detailed), HOURS),
        (hour_of(detailed)..detailed, MINUTES),
    ] {
        sent += load_coarse(&subject, fleet, LARGE, span, coarse)?;
    }
    detail.load(&subject, detailed)?;
    eprintln!("store-bench: waiting for compaction");
    let (settled, peak) = (subject.settle()?, mebibytes(subject.collector.peak_rss_bytes()?));

    let workload = format!("cpu{{workload=\"{}\"}}", workload_name(LARGE));
    let pod = format!("cpu{{pod=\"{}\"}}", lasting_pod(LARGE));
    let stored = total(&subject.ask("flamegraph", &[("query", &workload), ("from", "35d")])?.body)?;
    ensure!(stored == sent * PERIOD, "{} ns were sent, but {stored} are stored", sent * PERIOD);
    let (from, to) = ((end - HOUR).to_string(), end.to_string());
    let hour = [("query", &*workload), ("from", &from), ("to", &to), ("format", "pprof")];
    let hour = pilotlight_profile::read::pprof(&subject.ask("profile", &hour)?.body)?;
    println!("\n## Flame graphs of one workload\n");
    println!(
        "{sent} samples in 30 days, which the store's total equals. The last hour has {} distinct \
         stacks. Compaction ended {settled:.0?} after loading, with a peak RSS of {peak}.\n\n{HEADER}",
        hour.slices.iter().map(|slice| slice.samples.len()).max().unwrap_or(0)
    );
    for (name, selector, seconds, pods) in [
        ("an hour", &workload, HOUR, PODS),
        ("a day", &workload, DAY, PODS),
        ("30 days", &workload, 30 * DAY, PODS),
        ("one pod's hour", &pod, HOUR, 1),
    ] {
        // An answer that is quick because it is short must not pass.
        let expected = (seconds * 40 / 3) as f64 * pods as f64 * PERIOD as f64;
        let check = |body: &[u8]| {
            let share = total(body)? as f64 / expected;
            ensure!((0.95..1.05).contains(&share), "{name} has {share:.2} of its samples");
            Ok(())
        };
        time(&mut subject, name, ("flamegraph", selector), (seconds, end), check)?;
    }
    Ok(())
}

pub(crate) fn overview(binary: &Path, fleet: &Fleet) -> Result<()> {
    const HOURS: Coarse = Coarse { step: HOUR, slices: 13, pool: 1 };
    eprintln!("store-bench: loading a day of {} workloads", fleet.workloads);
    let mut subject = Subject::start(binary)?;
    let end = Timestamp::now().as_second() / HOUR * HOUR;
    let load = |workload| load_coarse(&subject, fleet, workload, end - 26 * HOUR..end, HOURS);
    let sent: u64 = in_parallel(fleet.workloads, load)?.iter().sum();
    eprintln!("store-bench: waiting for compaction");
    let settled = subject.settle()?;
    println!("\n## The overview of {} workloads\n", fleet.workloads);
    println!("{sent} samples. Compaction ended {settled:.0?} after loading.\n\n{HEADER}");
    let check = |body: &[u8]| {
        let names_one = String::from_utf8_lossy(body).contains("\"service-");
        ensure!(names_one, "the overview names no workload");
        Ok(())
    };
    time(&mut subject, "a day", ("overview", "cpu"), (DAY, end), check)
}

/// Prints a row. Each range is asked of a process that has just started, and then others of one
/// that has not.
fn time(
    subject: &mut Subject,
    name: &str,
    (route, selector): (&str, &str),
    (seconds, end): (i64, i64),
    check: impl Fn(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(seconds as u64);
    let (mut cells, mut peak, mut size) = (String::new(), 0, 0);
    for fresh in [true, false] {
        let mut times = Vec::new();
        for _ in 0..RUNS {
            if fresh {
                subject.restart()?;
            }
            let to = end - random.random_range(1..JITTER);
            let (from, to) = ((to - seconds).to_string(), to.to_string());
            let answer =
                subject.ask(route, &[("query", selector), ("from", &from), ("to", &to)])?;
            check(&answer.body)?;
            times.push(answer.time);
            (peak, size) = (peak.max(subject.collector.peak_rss_bytes()?), answer.body.len());
        }
        for share in [0.5, 0.95] {
            cells += &format!(" {:.0} ms |", quantile(&mut times, share).as_secs_f64() * 1000.0);
        }
    }
    println!("| {name} |{cells} {} | {} |", mebibytes(peak), mebibytes(size as u64));
    Ok(())
}

fn total(flame_graph: &[u8]) -> Result<u64> {
    let answer: Value = serde_json::from_slice(flame_graph)?;
    let warnings = answer["warnings"].as_array().map_or(&[][..], Vec::as_slice);
    ensure!(warnings.is_empty(), "the answer has warnings: {warnings:?}");
    answer["total"].as_u64().context("the answer has no total")
}
