//! Times flame graphs of the large workload, and the overview of all.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::batch::{self, Encoded, PERIOD};
use crate::fleet::{Fleet, INTERVAL_SECONDS, LARGE, PODS, Replica, workload_name};
use crate::history::{Coarse, DAY, Detail, HOUR, MINUTE, lasting_pod, load_coarse};
use crate::subject::{Answer, Subject};
use crate::{in_parallel, mebibytes, quantile};

const RUNS: usize = 20;
/// Ranges end at a random second in the last so many.
const JITTER: i64 = 10 * MINUTE;
const HEADER: &str = "| query | fresh process: median | p95 | same process: median | p95 | peak RSS \
                      | answer |\n|---|--:|--:|--:|--:|--:|--:|";

pub(crate) fn one_workload(binary: &Path, fleet: &Fleet) -> Result<()> {
    const HOURS: Coarse = Coarse { step: HOUR, slices: 3 };
    const PERIODS: Coarse = Coarse { step: JITTER, slices: 3 };
    eprintln!("store-bench: loading 30 days");
    let mut subject = Subject::start(binary)?;
    let end = Timestamp::now().as_second() / JITTER * JITTER;
    let hour_of = |second| second / HOUR * HOUR;
    // The last rollout was half a day ago, and there was one on each day before.
    let rollouts = Vec::from_iter((0..=30).rev().map(|day| hour_of(end) - DAY / 2 - day * DAY));
    // The hour's query and the day's cut through these, which are as agents would have sent them.
    let detailed = [end - DAY - JITTER..end - DAY, end - HOUR - JITTER..end];
    let mut cuts = BTreeSet::from_iter(rollouts.iter().copied());
    for Range { start, end } in detailed.clone() {
        cuts.extend([hour_of(start), start, end, hour_of(end + HOUR - 1)]);
    }
    cuts.insert(hour_of(end - 30 * DAY - JITTER));
    cuts.retain(|&cut| (hour_of(end - 30 * DAY - JITTER)..=end).contains(&cut));
    let mut sent = 0;
    for &[from, to] in Vec::from_iter(cuts).array_windows() {
        let program = [LARGE, rollouts.partition_point(|&time| time <= from)];
        if detailed.iter().any(|span| span.contains(&from)) {
            let detail = Detail::draw(fleet, program, PODS, ((to - from) / MINUTE) as usize)?;
            detail.load(&subject, from)?;
            sent += detail.samples();
        } else {
            let coarse = if from % HOUR == 0 && to % HOUR == 0 { HOURS } else { PERIODS };
            sent += load_coarse(&subject, fleet, program, from..to, coarse)?;
        }
    }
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
    let threads = format!("cpu{{workload=\"{}\", thread=~\"pool-.*\"}}", workload_name(LARGE));
    for (name, selector, seconds, pods) in [
        ("an hour", &workload, HOUR, PODS),
        ("a day", &workload, DAY, PODS),
        ("30 days", &workload, 30 * DAY, PODS),
        ("one pod's hour", &pod, HOUR, 1),
        ("a day, selected by thread", &threads, DAY, PODS),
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
    eprintln!("store-bench: loading two days of {} workloads", fleet.workloads);
    let mut subject = Subject::start(binary)?;
    let end = Timestamp::now().as_second() / HOUR * HOUR;
    let load = |workload| {
        let hours = Coarse { step: HOUR, slices: if workload == LARGE { 2 } else { 13 } };
        load_coarse(&subject, fleet, [workload, 0], end - 52 * HOUR..end, hours)
    };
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

pub(crate) fn labels(binary: &Path, fleet: &Fleet) -> Result<()> {
    const PODS_A_WORKLOAD: usize = 5000;
    eprintln!("store-bench: loading {} series", fleet.workloads * PODS_A_WORKLOAD);
    let mut subject = Subject::start(binary)?;
    let end = Timestamp::now().as_second();
    let drawn = Encoded::new(&batch::draw(fleet, [0, 0], &vec![(1, 1); PODS_A_WORKLOAD]))?;
    for workload in 0..fleet.workloads {
        let place = |number: usize| {
            let replica = Replica { workload, number, node: number % fleet.nodes };
            let start = end - DAY + number as i64 * (DAY - HOUR) / PODS_A_WORKLOAD as i64;
            (replica.labels(replica.pod(start), 0), start, start + INTERVAL_SECONDS)
        };
        subject.push(drawn.placed((0..PODS_A_WORKLOAD).map(place))?)?;
    }
    subject.settle()?;
    println!("\n## Labels among {} series\n\n{HEADER}", fleet.workloads * PODS_A_WORKLOAD);
    let has = |text: &'static str| {
        move |body: &[u8]| {
            ensure!(String::from_utf8_lossy(body).contains(text), "the answer lacks {text}");
            Ok(())
        }
    };
    let range = (DAY + HOUR, end);
    time(
        &mut subject,
        "the first 1,000 values of every label",
        ("labels", "cpu"),
        range,
        has("service-0-"),
    )?;
    let of_one = format!("cpu{{workload=\"{}\"}}", workload_name(1));
    time(&mut subject, "the same for one workload", ("labels", &of_one), range, has("service-1-"))?;
    for (label, text) in [("node", "node-0"), ("pod", "service-0-")] {
        let ask = |subject: &Subject, from: i64, to: i64| {
            let request = json!({"name": label, "start": from * 1000, "end": to * 1000});
            subject.ask_as_grafana("LabelValues", &request)
        };
        time_with(&mut subject, &format!("Grafana's values of `{label}`"), ask, range, has(text))?;
    }
    Ok(())
}

fn time(
    subject: &mut Subject,
    name: &str,
    (route, selector): (&str, &str),
    range: (i64, i64),
    check: impl Fn(&[u8]) -> Result<()>,
) -> Result<()> {
    let ask = |subject: &Subject, from: i64, to: i64| {
        subject.ask(
            route,
            &[("query", selector), ("from", &from.to_string()), ("to", &to.to_string())],
        )
    };
    time_with(subject, name, ask, range, check)
}

/// Prints a row. Each range is asked of a process that has just started, and then others of one
/// that has not.
fn time_with(
    subject: &mut Subject,
    name: &str,
    ask: impl Fn(&Subject, i64, i64) -> Result<Answer>,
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
            let answer = ask(subject, to - seconds, to)?;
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
    // Only the detailed times have their nodes.
    let is_of_nodes =
        |it: &Value| it.as_str().is_some_and(|it| it.starts_with("only part of this time"));
    ensure!(warnings.iter().all(is_of_nodes), "the answer has warnings: {warnings:?}");
    answer["total"].as_u64().context("the answer has no total")
}
