//! Senders that keep each batch until some collector has acknowledged it, as agents do.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pilotlight_client::connection;
use pilotlight_proto::v1::Batch;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::ingest_service_client::IngestServiceClient;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use crate::batches::{PERIOD, batch, block_ending};

pub(super) const WORKLOADS: [&str; 3] = ["cart", "search", "web"];
/// Ages that belong to each tier.
const AGE_HOURS: [i64; 4] = [0, 3, 5, 4 * 24];

#[derive(Debug, Default)]
pub(super) struct Tally {
    /// Nanoseconds by workload and stack, of all that has been offered.
    pub(super) offered: BTreeMap<&'static str, BTreeMap<String, u64>>,
    pub(super) offered_total: u64,
    pub(super) settled_total: u64,
    pub(super) settled: u64,
    /// Batches that a collector stored without living to say so.
    pub(super) duplicates: u64,
    pub(super) failures: u64,
}

#[derive(Debug, Default)]
pub(super) struct Senders {
    pub(super) tally: Mutex<Tally>,
    pub(super) draining: AtomicBool,
}

impl Senders {
    /// Sends until it is told to drain, and has no batch left.
    pub(super) async fn send(&self, sender: u8, collectors: &[connection::Collector]) {
        let mut random = SmallRng::seed_from_u64(sender.into());
        let mut sequence = 0;
        while !self.draining.load(Ordering::Relaxed) {
            sequence += 1;
            let (batch, total) = self.draw(sender, &mut random);
            let batch = Batch { spool_id: vec![sender; 16].into(), sequence, ..batch };
            let outcome = loop {
                let collector = &collectors[random.random_range(..collectors.len())];
                if let Ok(connection) = collector.connect().await {
                    match IngestServiceClient::new(connection).push(batch.clone()).await {
                        Ok(ack) => break ack.into_inner().outcome(),
                        Err(status) => assert_ne!(status.code(), tonic::Code::InvalidArgument),
                    }
                    self.tally.lock().unwrap().failures += 1;
                }
                sleep(Duration::from_millis(20)).await;
            };
            {
                let mut tally = self.tally.lock().unwrap();
                (tally.settled, tally.settled_total) =
                    (tally.settled + 1, tally.settled_total + total);
                tally.duplicates += u64::from(outcome == Outcome::Duplicate);
            }
            sleep(Duration::from_millis(random.random_range(0..100))).await;
        }
    }

    fn draw(&self, sender: u8, random: &mut SmallRng) -> (Batch, u64) {
        let workload = WORKLOADS[random.random_range(..WORKLOADS.len())];
        let age = SignedDuration::from_hours(AGE_HOURS[random.random_range(..AGE_HOURS.len())]);
        let stack = |_| {
            let [a, b, count] = [8, 60, 1000].map(|most| random.random_range(1..=most));
            (format!("main;outer{a};inner{b}"), count)
        };
        let stacks: Vec<(String, u64)> = (0..40).map(stack).collect();
        let (mut tally, mut total) = (self.tally.lock().unwrap(), 0);
        for (stack, count) in &stacks {
            *tally.offered.entry(workload).or_default().entry(stack.clone()).or_default() +=
                count * PERIOD;
            total += count * PERIOD;
        }
        tally.offered_total += total;
        let pod = format!("{workload}-{sender}");
        let labels = [("namespace", "shop"), ("workload", workload), ("pod", &pod)];
        let counts: Vec<_> = stacks.iter().map(|(stack, count)| (&**stack, *count)).collect();
        (batch(&block_ending(Timestamp::now() - age, &labels, &counts)), total)
    }
}
