//! Senders that keep each batch until some collector has acknowledged it, as agents do.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::SampleLabels;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::ingest_service_client::IngestServiceClient;
use pilotlight_proto::v1::{Ack, Batch};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use soak::sender::{AgentStream, connect};
use tokio::time::sleep;

use crate::batches::{PERIOD, batch, block_ending};

pub(super) const WORKLOADS: [&str; 3] = ["cart", "search", "web"];
/// Ages that belong to each tier.
const AGE_HOURS: [i64; 4] = [0, 3, 5, 9 * 24];
pub(super) const THREADS: [&str; 2] = ["main", "pool-N"];

#[derive(Debug, Default)]
pub(super) struct Tally {
    /// Nanoseconds by workload and thread, and then by stack, of all that has been offered.
    pub(super) offered: BTreeMap<[&'static str; 2], BTreeMap<String, u64>>,
    pub(super) offered_total: u64,
    pub(super) settled_total: u64,
    pub(super) settled: u64,
    /// Batches that a collector stored without living to say so.
    pub(super) duplicates: u64,
    pub(super) failures: u64,
    /// Batches that were stored without the stacks that their collector knew.
    pub(super) shortened: u64,
}

#[derive(Debug, Default)]
pub(super) struct Senders {
    pub(super) tally: Mutex<Tally>,
    pub(super) draining: AtomicBool,
}

impl Senders {
    /// Sends until it is told to drain, and has no batch left.
    pub(super) async fn send(&self, sender: u8, collectors: &[String]) {
        let mut random = SmallRng::seed_from_u64(sender.into());
        let mut sequence = 0;
        while !self.draining.load(Ordering::Relaxed) {
            sequence += 1;
            let (batch, total) = self.draw(sender, &mut random);
            let batch = Batch { spool_id: vec![sender; 16].into(), sequence, ..batch };
            let outcome = loop {
                let collector = &collectors[random.random_range(..collectors.len())];
                let sent = match sender % 2 {
                    0 => push(collector, batch.clone()).await,
                    _ => self.offer(collector, sender, batch.clone()).await,
                };
                match sent {
                    Ok(ack) => break ack.outcome(),
                    Err(_) => self.tally.lock().unwrap().failures += 1,
                }
                sleep(Duration::from_millis(20)).await;
            };
            assert_ne!(outcome, Outcome::Refused);
            {
                let mut tally = self.tally.lock().unwrap();
                (tally.settled, tally.settled_total) =
                    (tally.settled + 1, tally.settled_total + total);
                tally.duplicates += u64::from(outcome == Outcome::Duplicate);
            }
            sleep(Duration::from_millis(random.random_range(0..100))).await;
        }
    }

    async fn offer(&self, collector: &str, sender: u8, batch: Batch) -> anyhow::Result<Ack> {
        let mut stream = AgentStream::open(collector, format!("node-{sender}"), "test").await?;
        let ack = stream.deliver(batch).await?;
        self.tally.lock().unwrap().shortened += stream.shortened;
        Ok(ack)
    }

    fn draw(&self, sender: u8, random: &mut SmallRng) -> (Batch, u64) {
        let workload = WORKLOADS[random.random_range(..WORKLOADS.len())];
        let age = SignedDuration::from_hours(AGE_HOURS[random.random_range(..AGE_HOURS.len())]);
        // Names that do not compress make a batch large enough to be offered. A few are new each time.
        let stack = |_| {
            let names = if random.random_bool(0.98) { 600 } else { u64::MAX };
            let [a, b, count] = [4, names, 1000].map(|most| random.random_range(1..=most));
            let name = u128::from(b).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
            (
                format!("main;outer{a};f{name:x}"),
                count,
                THREADS[random.random_range(..THREADS.len())],
            )
        };
        let stacks: Vec<(String, u64, &str)> = (0..300).map(stack).collect();
        let (mut tally, mut total) = (self.tally.lock().unwrap(), 0);
        for &(ref stack, count, thread) in &stacks {
            *tally
                .offered
                .entry([workload, thread])
                .or_default()
                .entry(stack.clone())
                .or_default() += count * PERIOD;
            total += count * PERIOD;
        }
        tally.offered_total += total;
        let pod = format!("{workload}-{sender}");
        let labels = [("namespace", "shop"), ("workload", workload), ("pod", &pod)];
        let counts: Vec<_> = stacks.iter().map(|(stack, count, _)| (&**stack, *count)).collect();
        let mut block = block_ending(Timestamp::now() - age, &labels, &counts);
        for (sample, (.., thread)) in block.slices[0].samples.iter_mut().zip(&stacks) {
            sample.labels = SampleLabels::of_pairs(vec![("thread", thread)]);
        }
        (batch(&block), total)
    }
}

async fn push(collector: &str, batch: Batch) -> anyhow::Result<Ack> {
    let pushed = IngestServiceClient::new(connect(collector).await?).push(batch).await;
    assert!(pushed.as_ref().err().is_none_or(|it| it.code() != tonic::Code::InvalidArgument));
    Ok(pushed?.into_inner())
}
