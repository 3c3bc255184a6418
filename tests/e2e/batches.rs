//! Batches with known totals, for the tests of the collector and its clients.

use std::time::Duration;

use jiff::Timestamp;
use pilotlight_client::connection::{self, Connection};
use pilotlight_profile::{
    Block, Completeness, ContainerCounters, ProfileType, Sample, Series, Slice, Stacks,
};
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::agent_service_client::AgentServiceClient;
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::v1::control_service_client::ControlServiceClient;
use pilotlight_proto::v1::ingest_service_client::IngestServiceClient;
use pilotlight_proto::v1::{
    Ack, AgentMessage, Batch, Container, Delivery, Hello, Inventory, NodeReport,
};
use pilotlight_rig::Collector;
use tokio::runtime::Builder;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_pilotlight");
pub(crate) const PERIOD: u64 = 10_000_000;

/// Ten seconds of CPU samples that have just ended. Stacks are written `root;leaf`.
pub(crate) fn block(labels: &[(&str, &str)], counts: &[(&str, u64)]) -> Block {
    block_ending(Timestamp::now(), labels, counts)
}

pub(crate) fn block_ending(
    end: Timestamp,
    labels: &[(&str, &str)],
    counts: &[(&str, u64)],
) -> Block {
    let mut stacks = Stacks::default();
    let sample = |&(stack, count): &(&str, u64)| {
        Sample::new(stacks.named(stack.split(';')), count, (count * PERIOD).into())
    };
    let labels = labels.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let slice = Slice {
        series: Series { profile_type: ProfileType::cpu(), labels },
        start: end - Duration::from_secs(10),
        end,
        period: PERIOD,
        completeness: Completeness::default(),
        counters: ContainerCounters::new(),
        samples: counts.iter().map(sample).collect(),
    };
    Block { stacks, slices: vec![slice] }
}

/// One sample under each of many names that do not compress: about 10 bytes each, encoded.
pub(crate) fn wide_block(end: Timestamp, labels: &[(&str, &str)], names: u64) -> Block {
    let name =
        |n: u64| format!("{:x}", (n + 1).wrapping_pow(7).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let names: Vec<String> = (0..names).map(name).collect();
    block_ending(end, labels, &names.iter().map(|name| (&**name, 1)).collect::<Vec<_>>())
}

pub(crate) fn batch(block: &Block) -> Batch {
    Batch { payload: Some(Payload::Block(block.encode().unwrap().into())), ..Batch::default() }
}

/// Makes one gRPC call.
pub(crate) fn call<T>(collector: &Collector, call: impl AsyncFnOnce(Connection) -> T) -> T {
    let address: connection::Collector = collector.url().parse().unwrap();
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { call(address.connect().await.unwrap()).await })
}

pub(crate) fn push(collector: &Collector, batch: Batch) -> tonic::Result<Ack> {
    let pushed =
        call(collector, async |channel| IngestServiceClient::new(channel).push(batch).await);
    pushed.map(tonic::Response::into_inner)
}

pub(crate) fn store(collector: &Collector, block: &Block) {
    push(collector, batch(block)).unwrap();
}

/// Hands over a capture's result as an agent does, and gives the capture's ID.
pub(crate) fn deliver(collector: &Collector, delivery: Delivery) -> String {
    let id = delivery.capture_id.clone();
    let once = futures_util::stream::iter([delivery]);
    call(collector, async |to| ControlServiceClient::new(to).deliver(once).await).unwrap();
    id
}

/// Stands in for the agent of `node`, which reports once and hangs up.
pub(crate) fn report(collector: &Collector, node: &str, report: NodeReport) {
    let hello = Kind::Hello(Hello { node: node.into(), version: "0.1.0".into() });
    let messages = [hello, Kind::Report(report)].map(|kind| AgentMessage { kind: Some(kind) });
    let ended = call(collector, async |to| {
        let mut client = AgentServiceClient::new(to);
        client.attach(futures_util::stream::iter(messages)).await?.into_inner().message().await
    });
    assert_eq!(ended.unwrap(), None);
}

/// A report of containers that a capture could choose.
pub(crate) fn offering(containers: Vec<Container>) -> NodeReport {
    let inventory = Some(Inventory { containers, endpoints: Vec::new() });
    NodeReport { inventory, ..NodeReport::default() }
}
