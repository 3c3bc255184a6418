//! Nodes as their collector sees them: each waits for orders on one stream, and offers a batch every
//! ten seconds on another. A tenth of the stacks in each batch have never been seen.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use pilotlight_profile::offer::Offered;
use pilotlight_profile::{Block, FrameRow, Labels, Slice};
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::control_service_client::ControlServiceClient;
use pilotlight_proto::v1::{Container, Inventory, NodeReport, TakeOrdersRequest, Target, Wanted};
use rand::seq::IndexedRandom;
use soak::sender::{self, AgentStream};
use tokio::time::{Instant, sleep_until};

use crate::batch::{self, Encoded, Place};
use crate::fleet::{BATCH_SAMPLES, CONTAINERS, Fleet, INTERVAL_SECONDS, Replica};
use crate::in_parallel;

pub(crate) const INTERVAL: Duration = Duration::from_secs(INTERVAL_SECONDS as u64);
/// So many nodes run the same 30 workloads, and take turns with so many batches.
const ALIKE: usize = 50;
/// One stack in so many is new.
const NEW_EVERY: usize = 10;

pub(crate) struct Nodes<'a> {
    fleet: &'a Fleet,
    pub(crate) count: usize,
    pub(crate) pool: Vec<Drawn>,
}

/// What a node's containers do in ten seconds.
pub(crate) struct Drawn {
    pub(crate) whole: Encoded,
    offered: Offered,
    offer: Block,
}

/// One batch that was stored.
#[derive(Clone, Copy)]
pub(crate) struct Delivered {
    /// From when it was due.
    pub(crate) wait: Duration,
    /// Of the blocks in its messages.
    pub(crate) bytes: usize,
}

impl<'a> Nodes<'a> {
    pub(crate) fn draw(fleet: &'a Fleet, count: usize) -> Result<Self> {
        let draw = |node| {
            let share = |(index, replica): (usize, Replica)| {
                (replica.workload, (BATCH_SAMPLES + index) / CONTAINERS)
            };
            let slices: Vec<_> = replicas(fleet, node).enumerate().map(share).collect();
            let block = batch::draw(fleet, [node, 0], &slices);
            let whole = Encoded::new(&block)?;
            let (offered, offer) = Offered::new(block);
            Ok(Drawn { whole, offered, offer })
        };
        Ok(Self { fleet, count, pool: in_parallel(count.next_multiple_of(ALIKE), draw)? })
    }

    /// Each node sends at the `interval`. Batches that are late at the end are not sent.
    pub(crate) fn send(
        &self,
        url: &str,
        run: Range<Instant>,
        interval: Duration,
    ) -> Result<Vec<Delivered>> {
        let nodes = (0..self.count).map(|node| self.send_as(url, node, run.clone(), interval));
        Ok(sender::runtime()?.block_on(try_join_all(nodes))?.concat())
    }

    async fn send_as(
        &self,
        url: &str,
        node: usize,
        run: Range<Instant>,
        interval: Duration,
    ) -> Result<Vec<Delivered>> {
        // Nodes that are alike take turns with the others.
        let turn = node % ALIKE * self.count.div_ceil(ALIKE) + node / ALIKE;
        let mut due = run.start + interval.mul_f64((turn % self.count) as f64 / self.count as f64);
        sleep_until(due).await;
        let name = format!("node-{node}");
        let mut stream = AgentStream::open(url, name.clone(), "bench").await?;
        let mut control = ControlServiceClient::new(sender::connect(url).await?);
        let mut orders = control.take_orders(TakeOrdersRequest { node: name }).await?.into_inner();
        let listening =
            tokio::spawn(async move { while let Ok(Some(_)) = orders.message().await {} });
        let spool_id = rand::random::<[u8; 16]>();
        let (mut delivered, mut reported) = (Vec::new(), Vec::new());
        while due.max(Instant::now()) < run.end {
            sleep_until(due).await;
            let second = (Timestamp::now() - due.elapsed()).as_second();
            let labels = replicas(self.fleet, node).map(|it| it.labels(it.pod(second), 0));
            let labels = Vec::from_iter(labels);
            stream.send(Kind::Report(report(&labels, labels != reported))).await?;
            reported.clone_from(&labels);

            let drawn = &self.pool[node / ALIKE * ALIKE + (node + delivered.len()) % ALIKE];
            let places =
                labels.into_iter().map(|labels| (labels, second - INTERVAL_SECONDS, second));
            let places = Vec::from_iter(places);
            let (new, mut bytes) = (rand::random_range(..NEW_EVERY), 0);
            let mut batch = |block: Vec<u8>| {
                bytes += block.len();
                sender::batch(&spool_id, delivered.len() as u64 + 1, block)
            };
            let offer = Kind::Offer(batch(drawn.offer(&places, new)?));
            let answer = |wanted: &Wanted| {
                Ok(match wanted.stacks.is_empty() {
                    true => Kind::Batch(batch(drawn.whole.placed(places.clone())?)),
                    false => Kind::Supplement(batch(drawn.supplement(&wanted.stacks, new)?)),
                })
            };
            let ack = stream.exchange(offer, answer).await?;
            ensure!(ack.outcome() == Outcome::Stored, "a batch was not stored: {ack:?}");
            delivered.push(Delivered { wait: due.elapsed(), bytes });
            due += interval;
        }
        ensure!(!listening.is_finished(), "the collector ended a node's stream of orders");
        Ok(delivered)
    }
}

impl Drawn {
    /// The stacks whose numbers leave the remainder `new` get fingerprints that no store has.
    fn offer(&self, places: &[Place], new: usize) -> Result<Vec<u8>> {
        let mut offer = self.offer.clone();
        let frame = |(&row, number): (&FrameRow, usize)| match number % NEW_EVERY == new {
            true => FrameRow { address: rand::random(), ..row },
            false => row,
        };
        offer.stacks.frames = Vec::from_iter(offer.stacks.frames.iter().zip(1..).map(frame)).into();
        let place = |(slice, at): (Slice, &Place)| batch::slice(at.clone(), slice.samples);
        offer.slices = offer.slices.into_iter().zip(places).map(place).collect();
        Ok(offer.encode()?)
    }

    /// Each new stack goes on from its own into two of its frames.
    fn supplement(&self, missing: &[u8], new: usize) -> Result<Vec<u8>> {
        let Block { mut stacks, mut slices } = self.offered.supplement(missing);
        let samples = slices.iter_mut().flat_map(|slice| &mut slice.samples);
        for sample in samples.filter(|sample| sample.count as usize % NEW_EVERY == new) {
            let frames = Vec::from_iter(stacks.walk(sample.stack));
            for &frame in frames.sample(&mut rand::rng(), 2) {
                sample.stack = stacks.push(sample.stack, frame);
            }
        }
        Ok(Block { stacks, slices }.encode()?)
    }
}

fn replicas(fleet: &Fleet, node: usize) -> impl Iterator<Item = Replica> {
    (0..CONTAINERS).map(move |container| {
        let slot = node / ALIKE * CONTAINERS + container;
        let number = slot / fleet.workloads * ALIKE + node % ALIKE;
        Replica { workload: slot % fleet.workloads, number, node }
    })
}

fn report(containers: &[Labels], has_changed: bool) -> NodeReport {
    let id = |labels: &Labels| format!("{:0>64}", labels["pod"]);
    let target = |labels: &Labels| Target {
        container_id: id(labels),
        labels: labels.clone(),
        completeness: Some(Default::default()),
        ..Target::default()
    };
    let container = |labels: &Labels| {
        let [namespace, pod, name, image, workload] =
            ["namespace", "pod", "container", "image", "workload"].map(|name| labels[name].clone());
        Container { id: id(labels), namespace, pod, name, image, workload, ..Container::default() }
    };
    let inventory = || Inventory {
        containers: containers.iter().map(container).collect(),
        endpoints: Vec::new(),
    };
    let targets = containers.iter().map(target).collect();
    NodeReport { targets, inventory: has_changed.then(inventory), ..NodeReport::default() }
}
