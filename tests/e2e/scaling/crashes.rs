//! Collectors under load, while they are killed and their back ends are stopped.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::Ordering;
use std::sync::{Arc, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use pilotlight_rig::{Collector, Postgres, S3, output_of, wait_until};
use serde_json::Value;

use super::senders::{Senders, Tally};
use crate::batches::BINARY;

const SHORT_RUN: usize = 6;
const SENDERS: u8 = 8;
/// How long a kill waits for a collector to be caught compacting.
const COMPACTION_TIMEOUT: Duration = Duration::from_secs(12);

/// Every stack's total is exactly what was sent. `PILOTLIGHT_TEST_KILLS=50` is the full run.
#[test]
fn totals_survive_kills_and_outages() {
    let kills = kills();
    let (mut postgres, mut s3) = (Postgres::start().unwrap(), S3::start().unwrap());
    let mut collectors =
        [(); 3].map(|()| Collector::start_shared(BINARY, &postgres, &s3, &[]).unwrap());
    let load = Load::start(&collectors);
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
        load.progress();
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
        in_compaction += usize::from(load.kill(&mut collectors, kill));
    }
    load.check(&collectors, in_compaction);
}

/// The same for one collector, with SQLite and a directory.
#[test]
fn totals_survive_kills_of_a_lone_collector() {
    let mut collectors = [Collector::start(BINARY).unwrap()];
    let load = Load::start(&collectors);
    let mut in_compaction = 0;
    for kill in 0..kills() {
        load.progress();
        in_compaction += usize::from(load.kill(&mut collectors, kill));
    }
    load.check(&collectors, in_compaction);
}

fn kills() -> usize {
    std::env::var("PILOTLIGHT_TEST_KILLS").map_or(SHORT_RUN, |it| it.parse().unwrap())
}

/// Senders at work on a thread of their own.
struct Load {
    senders: Arc<Senders>,
    sending: JoinHandle<Vec<()>>,
}

impl Load {
    fn start(collectors: &[Collector]) -> Self {
        let addresses = Vec::from_iter(collectors.iter().map(Collector::url));
        let senders = Arc::new(Senders::default());
        let sending = std::thread::spawn({
            let senders = senders.clone();
            let runtime = soak::sender::runtime().unwrap();
            move || runtime.block_on(join_all((0..SENDERS).map(|n| senders.send(n, &addresses))))
        });
        let load = Self { senders, sending };
        wait_until("a batch to leave out stacks", || Ok(load.tally().shortened > 0)).unwrap();
        load
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.senders.tally.lock().unwrap()
    }

    fn progress(&self) {
        let enough = self.tally().settled + 2 * u64::from(SENDERS);
        wait_until("more batches to be stored", || Ok(self.tally().settled >= enough)).unwrap();
    }

    /// Kills one and starts it again. Says whether it was compacting.
    fn kill(&self, collectors: &mut [Collector], number: usize) -> bool {
        let compacting = (number % 2 == 1).then(|| caught_compacting(collectors)).flatten();
        let victim = compacting.unwrap_or_else(|| {
            let victim = number % collectors.len();
            let busy = || collectors[victim].metric("pilotlight_collector_pending_batches");
            wait_until("a batch to be under way", || Ok(busy()? > 0.0)).unwrap();
            victim
        });
        collectors[victim].kill().and_then(|()| collectors[victim].restart()).unwrap();
        // Half-way too, nothing acknowledged is missing, and nothing is there twice.
        let least = self.tally().settled_total;
        let total = stored(&collectors[(victim + 1) % collectors.len()], "cpu").values().sum();
        assert!(
            (least..=self.tally().offered_total).contains(&total),
            "{total} after kill {number}"
        );
        compacting.is_some()
    }

    fn check(self, collectors: &[Collector], in_compaction: usize) {
        self.senders.draining.store(true, Ordering::Relaxed);
        wait_until("the senders to drain", || Ok(self.sending.is_finished())).unwrap();
        self.sending.join().unwrap();

        let (kills, tally) = (kills(), self.senders.tally.lock().unwrap());
        let check = || {
            for (([workload, thread], sent), collector) in
                tally.offered.iter().zip(collectors.iter().cycle())
            {
                let selector = format!("cpu{{workload={workload:?}, thread={thread:?}}}");
                assert!(stored(collector, &selector) == *sent, "the stacks of {selector} differ");
                assert_eq!(stored(collector, "cpu").values().sum::<u64>(), tally.offered_total);
            }
            let mut verify = collectors[0].client(&["store", "verify", "--data-dir"]);
            eprint!("{}", output_of(verify.arg(collectors[0].data_dir())).unwrap());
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
            "{kills} kills, {in_compaction} in compaction; {} batches, {} without known stacks, \
            {} failed tries, {} duplicates",
            tally.settled, tally.shortened, tally.failures, tally.duplicates
        );
    }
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
    while started.elapsed() < COMPACTION_TIMEOUT {
        if let Some(found) = collectors.iter().position(is_compacting) {
            return Some(found);
        }
        std::thread::sleep(Duration::from_millis(3));
    }
    None
}

/// Nanoseconds by stack, from an answer with no warnings.
fn stored(collector: &Collector, selector: &str) -> BTreeMap<String, u64> {
    let query = ["query", selector, "--from", "11d", "--format", "json"];
    let output = collector.client(&query).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    let stack = |it: &Value| {
        let frames = it["frames"].as_array().unwrap().iter().map(|frame| frame.as_str().unwrap());
        (frames.collect::<Vec<_>>().join(";"), it["value"].as_u64().unwrap())
    };
    answer["stacks"].as_array().unwrap().iter().map(stack).collect()
}
