//! Slow links, slow back ends, and streams that last.

use std::io::Write;
use std::net::SocketAddr;
use std::process::Stdio;
use std::thread;

use futures_util::{StreamExt, stream};
use pilotlight_client::connection;
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::agent_service_client::AgentServiceClient;
use pilotlight_proto::v1::capture_service_client::CaptureServiceClient;
use pilotlight_proto::v1::control_service_client::ControlServiceClient;
use pilotlight_proto::v1::{AgentMessage, CaptureRef, Delivery, Hello, TakeOrdersRequest};
use pilotlight_rig::{Agent, Collector, Containerd, Postgres, Proxy, S3, wait_until};
use serde_json::json;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::stored::{deliver, delivery, with_container};
use super::{Capture, LONG, assert_near, burn, idle_pod, outcomes};
use crate::batches::{BINARY, PERIOD, batch, block, call, push, store};

fn start(collector: &Collector) -> Capture {
    Capture::start(collector, json!({"namespace": "shop", "duration": LONG}))
}

fn deliver_to(address: SocketAddr, delivery: Delivery) -> tonic::Result<()> {
    let collector: connection::Collector = address.to_string().parse().unwrap();
    Runtime::new().unwrap().block_on(async {
        let mut client = ControlServiceClient::new(collector.connect_to_upload().await.unwrap());
        client.deliver(stream::iter([delivery])).await.map(drop)
    })
}

fn on_postgres(postgres: &Postgres, directory: &TempDir) -> Collector {
    let objects = format!("file://{}", directory.path().display());
    Collector::start_with(BINARY, &["--catalog", &postgres.url(), "--object-store", &objects])
        .unwrap()
}

/// The bucket never answers the first upload, and the collector is killed before it gives up.
#[test]
fn ingest_does_not_wait_for_the_upload_of_a_result() {
    let s3 = S3::start().unwrap();
    let proxy = Proxy::start(s3.address()).unwrap();
    let mut environment = s3.environment();
    environment.push(("AWS_ENDPOINT".into(), format!("http://{}", proxy.address())));
    let collector = Collector::start_in(BINARY, &["--object-store", &s3.url()], environment);
    let mut collector = with_container(collector.unwrap());
    let capture = start(&collector);

    proxy.silence_after("PUT /profiles/store/captures/");
    let address = collector.address();
    let first = delivery(&capture, "node-1", 1, b"first");
    let uploading = thread::spawn(move || deliver_to(address, first));
    wait_until("the upload to begin", || Ok(proxy.faults() == 1)).unwrap();
    store(&collector, &block(&[], &[("main", 3)]));
    collector.kill().and_then(|()| collector.restart()).unwrap();
    assert!(uploading.join().unwrap().is_err(), "the batch waited for the upload to end");

    deliver(&collector, &capture, "node-1", 7, b"second");
    assert_eq!(capture.profile(&collector, "")["total"], 7 * PERIOD);
    let original = format!("/api/v1/capture/original?id={}&target=0", capture.0);
    assert_eq!(collector.get(&original).unwrap().1, "second");
}

/// Three behaviours that each take over half a minute to show, so they share the wait.
#[test]
fn long_waits_end_as_they_should() {
    let postgres = Postgres::start().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let collector = with_container(on_postgres(&postgres, &directory));
    thread::scope(|scope| {
        scope.spawn(|| slow_results_are_taken_and_keep_no_other_waiting(&collector));
        scope.spawn(|| quiet_streams_have_heartbeats(&collector));
        stuck_committer_fails_the_probes(&collector, &postgres);
    });
}

/// Each takes 35 s to send.
fn slow_results_are_taken_and_keep_no_other_waiting(collector: &Collector) {
    let proxy = Proxy::start(collector.address()).unwrap();
    proxy.limit_uploads(20_000);
    let slow = [(); 3].map(|()| start(collector));
    let sending = slow.each_ref().map(|capture| {
        let address = proxy.address();
        let result = delivery(capture, "node-1", 5, &vec![0; 700_000]);
        thread::spawn(move || deliver_to(address, result))
    });
    let small = start(collector);
    deliver(collector, &small, "node-1", 1, b"x");
    assert!(!sending.iter().any(thread::JoinHandle::is_finished));
    for (capture, sent) in slow.iter().zip(sending) {
        sent.join().unwrap().unwrap();
        assert_eq!(capture.profile(collector, "")["total"], 5 * PERIOD);
    }
}

fn quiet_streams_have_heartbeats(collector: &Collector) {
    let id = start(collector).0;
    let hello = Hello { node: "node-2".into(), version: String::new() };
    let hello = stream::iter([AgentMessage { kind: Some(Kind::Hello(hello)) }]);
    call(collector, async |to| {
        let mut agents = AgentServiceClient::new(to.clone());
        let mut acks = agents.attach(hello.chain(stream::pending())).await?.into_inner();
        let mut control = ControlServiceClient::new(to.clone());
        let mut orders =
            control.take_orders(TakeOrdersRequest { node: "node-2".into() }).await?.into_inner();
        let mut watch =
            CaptureServiceClient::new(to).watch_capture(CaptureRef { id }).await?.into_inner();
        assert_eq!(acks.message().await?.unwrap().kind, None);
        assert_eq!(orders.message().await?.unwrap(), orders.message().await?.unwrap());
        assert_eq!(watch.message().await?.unwrap(), watch.message().await?.unwrap());
        tonic::Result::<()>::Ok(())
    })
    .unwrap();
}

/// Another client holds a lock that every commit needs. The catalog still answers reads.
fn stuck_committer_fails_the_probes(collector: &Collector, postgres: &Postgres) {
    let mut psql = Postgres::program("psql");
    let mut locker = psql.args(["-Xq", &postgres.url()]).stdin(Stdio::piped()).spawn().unwrap();
    let mut statements = locker.stdin.take().unwrap();
    statements.write_all(b"BEGIN; LOCK segments IN EXCLUSIVE MODE;\n").unwrap();
    let locks = "SELECT 1 FROM pg_locks WHERE relation = 'segments'::regclass \
                 AND mode = 'ExclusiveLock' AND granted";
    wait_until("the lock", || Ok(!postgres.sql(locks)?.is_empty())).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| push(collector, batch(&block(&[], &[("main", 3)]))).unwrap());
        wait_until("/healthz to fail", || Ok(collector.get("/healthz")?.0 == 503)).unwrap();
        for probe in ["/healthz", "/readyz"] {
            let (status, answer) = collector.get(probe).unwrap();
            assert!(status == 503 && answer.contains("`commit`"), "{probe}: {status} {answer}");
        }
        drop(statements);
    });
    locker.wait().unwrap();
    wait_until("/readyz to pass", || Ok(collector.get("/readyz")?.0 == 200)).unwrap();
}

/// A load balancer begins to choose another collector, while the agent samples and captures.
#[test]
fn agent_moves_to_another_collector_and_loses_nothing() {
    let postgres = Postgres::start().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let [old, new] = [(); 2].map(|()| on_postgres(&postgres, &directory));
    let balancer = Proxy::start(old.address()).unwrap();
    let node = Containerd::start().unwrap();
    let pod = idle_pod(&node, "web-1");
    let url = balancer.address().to_string();
    let agent = Agent::start(BINARY, &node.socket(), &url, &["--max-stream-age", "1s"]).unwrap();
    let containers = "SELECT 1 FROM agents WHERE length(inventory) > 0";
    wait_until("the node's report", || Ok(!postgres.sql(containers)?.is_empty())).unwrap();
    let capture = Capture::sampling(&old, json!({"namespace": "shop", "duration": LONG}));

    balancer.redirect(new.address());
    let used = burn(&pod, "3");
    let streams = |collector: &Collector| collector.metric("pilotlight_collector_agent_streams");
    wait_until("the agent to move", || Ok(streams(&old)? == 0.0 && streams(&new)? > 0.0)).unwrap();
    assert_eq!(outcomes(&capture.get(&new)), ["sampling"]);
    assert_eq!(outcomes(&capture.cancel(&new)), ["partial cancelled"]);
    assert_near("the capture", capture.total(&new, ""), used);
    let stored = || new.total(r#"cpu{pod="web-1"}"#).map(std::time::Duration::from_nanos);
    wait_until("the samples", || Ok(stored()? > used.mul_f64(0.9))).unwrap();
    assert_near("the continuous profile", stored().unwrap(), used);
    assert!(!agent.stderr().contains("spooled meanwhile"), "{}", agent.stderr());
}
