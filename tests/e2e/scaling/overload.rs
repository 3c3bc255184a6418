//! More than a collector can take: too many agents, too large a message, too new a version.

use std::io::Write;
use std::process::Stdio;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use pilotlight_client::connection::{self, Connection};
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::agent_service_client::AgentServiceClient;
use pilotlight_proto::v1::batch::Payload;
use pilotlight_proto::v1::{Ack, AgentMessage, Batch, CollectorMessage, Hello};
use pilotlight_proto::{MAX_BATCH_BYTES, MAX_REQUEST_BYTES};
use pilotlight_rig::{Collector, Postgres, wait_until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tonic::{Code, Status, Streaming};

use crate::batches::{BINARY, PERIOD, batch, block, call, push};

/// A valid batch of one sample, padded with a section that readers skip.
fn padded(bytes: usize) -> Batch {
    let block = block(&[], &[("f", 1)]).encode().unwrap();
    let (sections, padding) = (block[6], (bytes - block.len() - 16) as u32);
    let (header, rest) = block.split_at(8 + 16 * usize::from(sections));
    let mut padded = header.to_vec();
    padded[6] += 1;
    padded.extend([99, padding, 0, 0].into_iter().flat_map(u32::to_le_bytes));
    padded.extend(crc32fast::hash(&padded).to_le_bytes());
    padded.extend(&rest[4..]);
    padded.resize(bytes, 0);
    Batch { payload: Some(Payload::Block(padded.into())), ..Batch::default() }
}

/// Sends one batch as an agent does, and gives the stream, which stays open, once it is settled.
async fn attach(
    to: Connection,
    node: usize,
    batch: Batch,
) -> tonic::Result<Streaming<CollectorMessage>> {
    let hello = Kind::Hello(Hello { node: format!("node-{node}"), version: String::new() });
    let spool_id = Bytes::copy_from_slice(&(node as u128).to_le_bytes());
    let kinds = [hello, Kind::Batch(Batch { spool_id, sequence: 1, ..batch })];
    let messages = stream::iter(kinds.map(|kind| AgentMessage { kind: Some(kind) }));
    let attached = AgentServiceClient::new(to).attach(messages.chain(stream::pending())).await;
    let mut replies = attached?.into_inner();
    replies.message().await?.ok_or_else(|| Status::aborted("no acknowledgement"))?;
    Ok(replies)
}

/// While the catalog is stuck, agents past the budget are told so, memory stays far below what they
/// offer, and afterwards every batch is stored once. `PILOTLIGHT_TEST_AGENTS` can raise their number.
#[test]
fn overload_pushes_back_on_agents() {
    let agents: usize =
        std::env::var("PILOTLIGHT_TEST_AGENTS").map_or(1000, |it| it.parse().unwrap());
    let batch_bytes = (500 << 20) / agents;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (postgres, directory) = (Postgres::start().unwrap(), tempfile::tempdir().unwrap());
    let objects = format!("file://{}", directory.path().display());
    let flags = ["--catalog", &postgres.url(), "--object-store", &objects];
    let collector = Collector::start_with(BINARY, &flags).unwrap();
    let mut psql = Postgres::program("psql");
    let mut locker = psql.args(["-Xq", &postgres.url()]).stdin(Stdio::piped()).spawn().unwrap();
    writeln!(locker.stdin.as_ref().unwrap(), "BEGIN; LOCK spools;").unwrap();
    let locks = "SELECT 1 FROM pg_locks WHERE relation = 'spools'::regclass";
    wait_until("the lock", || Ok(!postgres.sql(locks)?.is_empty())).unwrap();

    let (address, batch): (connection::Collector, _) =
        (collector.url().parse().unwrap(), padded(batch_bytes));
    let (refusal, mut refusals) = tokio::sync::mpsc::unbounded_channel();
    let unstuck = tokio::sync::Semaphore::new(0);
    let agent = async |node: usize| {
        // Agents come back at moments of their own.
        tokio::time::sleep(std::time::Duration::from_millis(2 * node as u64)).await;
        let send = async || attach(address.connect().await.unwrap(), node, batch.clone()).await;
        match send().await {
            Ok(stream) => return stream,
            Err(status) => refusal.send(status).unwrap(),
        }
        let _turn = unstuck.acquire().await;
        loop {
            if let Ok(stream) = send().await {
                return stream;
            }
        }
    };
    let unstick = async {
        for _ in 0..agents - (128 << 20) / batch_bytes {
            let status = refusals.recv().await.unwrap();
            assert_eq!(status.code(), Code::Unavailable, "{status}");
            assert!(status.message().contains("limit of 128 MiB of batches"), "{status}");
        }
        // Waiting closes its input first.
        locker.wait().unwrap();
        unstuck.add_permits(16);
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _streams =
        runtime.block_on(async { tokio::join!(join_all((0..agents).map(agent)), unstick) });

    let peak_bytes = collector.peak_rss_bytes().unwrap();
    eprintln!("{agents} agents: a peak RSS of {} MiB", peak_bytes >> 20);
    assert!(peak_bytes < (250 << 20) + agents as u64 * 100_000);
    assert_eq!(collector.metric("pilotlight_collector_agent_streams").unwrap(), agents as f64);
    let series: serde_json::Value =
        serde_json::from_str(&collector.get("/api/v1/series").unwrap().1).unwrap();
    assert_eq!(series["series"][0]["total"], agents as u64 * PERIOD);
}

/// A batch at the limit is stored by either call, and one past it is refused by the limit's name.
#[test]
fn batch_size_has_one_limit() {
    let collector = Collector::start(BINARY).unwrap();
    let by_both = |batch: Batch| {
        let streamed = call(&collector, async |to| attach(to, 1, batch.clone()).await.map(drop));
        [streamed, push(&collector, batch).map(drop)]
    };
    by_both(padded(MAX_BATCH_BYTES)).into_iter().for_each(Result::unwrap);
    for refusal in by_both(padded(MAX_REQUEST_BYTES)).map(Result::unwrap_err) {
        assert!(refusal.message().contains("the limit for a batch is 16 MiB"), "{refusal}");
    }
    assert_eq!(collector.total("cpu").unwrap(), 2 * PERIOD);
}

/// A block, and a gRPC package, from a later release are each refused with the remedy.
#[test]
fn newer_versions_are_refused() {
    let collector = Collector::start(BINARY).unwrap();
    let mut newer = block(&[], &[("f", 1)]).encode().unwrap();
    newer[4] = 200;
    let newer = Batch { payload: Some(Payload::Block(newer.into())), ..Batch::default() };
    let refusal = push(&collector, newer).unwrap_err();
    assert!(refusal.message().contains("version 200") && refusal.message().contains("upgrade"));
    let refusal = call(&collector, async |to| {
        let (mut client, codec) =
            (tonic::client::Grpc::new(to), tonic_prost::ProstCodec::<_, Ack>::default());
        client.ready().await.unwrap();
        let path = "/pilotlight.v2.IngestService/Push".parse().unwrap();
        client.unary(tonic::Request::new(batch(&block(&[], &[]))), path, codec).await.unwrap_err()
    });
    assert_eq!(refusal.code(), Code::Unimplemented);
    assert!(refusal.message().contains("pilotlight.v1 (upgrade"), "{refusal}");
}
