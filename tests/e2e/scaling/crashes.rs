//! Three collectors under load, while they are killed and their back ends are stopped.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use pilotlight_rig::{Collector, Postgres, S3, output_of, wait_until};
use serde_json::Value;

use super::senders::{Senders, WORKLOADS};
use crate::batches::BINARY;

const SHORT_RUN: usize = 6;
const SENDERS: u8 = 8;
/// How long a kill waits for a collector to be caught compacting.
const AMBUSH: Duration = Duration::from_secs(12);

/// Every stack's total is exactly what was sent. `PILOTLIGHT_TEST_KILLS=50` is the full run.
#[test]
fn totals_survive_kills_and_outages() {
    let kills: usize =
        std::env::var("PILOTLIGHT_TEST_KILLS").map_or(SHORT_RUN, |it| it.parse().unwrap());
    let (mut postgres, mut s3) = (Postgres::start().unwrap(), S3::start().unwrap());
    let mut collectors =
        [(); 3].map(|()| Collector::start_shared(BINARY, &postgres, &s3, &[]).unwrap());
    let addresses = collectors.each_ref().map(|collector| collector.url().parse().unwrap());
    let senders = Arc::new(Senders::default());
    let sending = std::thread::spawn({
        let senders = senders.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        move || runtime.block_on(join_all((0..SENDERS).map(|n| senders.send(n, &addresses))))
    });
    let tally = || senders.tally.lock().unwrap();
    let progress = || {
        let enough = tally().settled + 2 * u64::from(SENDERS);
        wait_until("more batches to be stored", || Ok(tally().settled >= enough)).unwrap();
    };
    let all_are = |collectors: &[Collector], status: u16, part: &str| {
        let is = |it: &Collector| {
            it.get("/readyz").is_ok_and(|it| it.0 == status && it.1.contains(part))
        };
        let all = || {
            std::thread::scope(|scope| {
                let asked: Vec<_> = collectors.iter().map(|it| scope.spawn(|| is(it))).collect();
                asked.into_iter().all(|answer| answer.join().unwrap())
            })
        };
        wait_until(&format!("/readyz to say {part}"), || Ok(all())).unwrap();
    };

    let mut in_compaction = 0;
    for kill in 0..kills {
        progress();
        if kill == kills / 3 {
            postgres.stop().unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| assert_eq!(collectors[0].get("/api/v1/flamegraph").unwrap().0, 503));
                all_are(&collectors, 503, "catalog");
            });
            postgres.restart().unwrap();
            all_are(&collectors, 200, "ok");
        } else if kill == kills * 2 / 3 {
            s3.stop().unwrap();
            all_are(&collectors, 503, "object store");
            s3.restart().unwrap();
            all_are(&collectors, 200, "ok");
        }
        let victim = match (kill % 2 == 1).then(|| caught_compacting(&collectors)).flatten() {
            Some(victim) => {
                in_compaction += 1;
                victim
            }
            None => {
                let busy = || collectors[kill % 3].metric("pilotlight_collector_pending_batches");
                wait_until("a batch to be under way", || Ok(busy()? > 0.0)).unwrap();
                kill % 3
            }
        };
        collectors[victim].kill().and_then(|()| collectors[victim].restart()).unwrap();
        // Half-way too, nothing acknowledged is missing, and nothing is there twice.
        let least = tally().settled_total;
        let total = stored(&collectors[(victim + 1) % 3], "cpu").values().sum();
        assert!((least..=tally().offered_total).contains(&total), "{total} after kill {kill}");
    }
    senders.draining.store(true, Ordering::Relaxed);
    wait_until("the senders to drain", || Ok(sending.is_finished())).unwrap();
    sending.join().unwrap();

    let tally = tally();
    let check = || {
        for (collector, workload) in collectors.iter().zip(WORKLOADS) {
            let stacks = stored(collector, &format!("cpu{{workload={workload:?}}}"));
            assert!(stacks == tally.offered[workload], "the stacks of {workload} differ");
            assert_eq!(stored(collector, "cpu").values().sum::<u64>(), tally.offered_total);
        }
        eprint!("{}", output_of(&mut collectors[0].client(&["store", "verify"])).unwrap());
    };
    check();
    if kills > SHORT_RUN {
        // The claims of the dead take a minute to lapse, and what follows another.
        let started = Instant::now();
        while collectors[0].metric("pilotlight_collector_compaction_backlog").unwrap() > 0.0 {
            assert!(started.elapsed() < Duration::from_secs(300), "compaction never ends");
            std::thread::sleep(Duration::from_millis(500));
        }
        check();
    }
    eprintln!(
        "{kills} kills, {in_compaction} in compaction; {} batches, {} failed tries, {} duplicates",
        tally.settled, tally.failures, tally.duplicates
    );
}

/// The first collector that is seen with a compaction thread at work.
fn caught_compacting(collectors: &[Collector]) -> Option<usize> {
    let is_compacting = |collector: &Collector| {
        let threads = fs::read_dir(format!("/proc/{}/task", collector.pid().unwrap())).unwrap();
        let mut states =
            threads.flatten().flat_map(|it| fs::read_to_string(it.path().join("stat")));
        states.any(|state| state.contains("(compact") && state.contains(") R "))
    };
    let started = Instant::now();
    while started.elapsed() < AMBUSH {
        if let Some(found) = collectors.iter().position(is_compacting) {
            return Some(found);
        }
        std::thread::sleep(Duration::from_millis(3));
    }
    None
}

/// Nanoseconds by stack, from an answer with no warnings.
fn stored(collector: &Collector, selector: &str) -> BTreeMap<String, u64> {
    let query = ["query", selector, "--from", "7d", "--format", "json"];
    let output = collector.client(&query).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    let stack = |it: &Value| {
        let frames = it["frames"].as_array().unwrap().iter().map(|frame| frame.as_str().unwrap());
        (frames.collect::<Vec<_>>().join(";"), it["value"].as_u64().unwrap())
    };
    answer["stacks"].as_array().unwrap().iter().map(stack).collect()
}
