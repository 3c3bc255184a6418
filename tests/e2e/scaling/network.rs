//! What may stand between a collector and its back ends: poolers, and proxies that fail.

use pilotlight_proto::v1::Batch;
use pilotlight_proto::v1::ack::Outcome;
use pilotlight_rig::{Collector, PgBouncer, Postgres, Proxy, S3};

use crate::batches::{BINARY, PERIOD, batch, block, push, store};

/// One sample, as a sender numbers it.
fn numbered(sequence: u64) -> Batch {
    Batch { spool_id: vec![7; 16].into(), sequence, ..batch(&block(&[], &[("main", 1)])) }
}

/// Through stock PgBouncer, with the connection to it silenced inside a transaction and at its end.
#[test]
fn silent_connection_costs_one_try_and_no_data() {
    let postgres = Postgres::start().unwrap();
    let pooler = PgBouncer::start(&postgres).unwrap();
    let proxy = Proxy::start(pooler.address()).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let objects = format!("file://{}", directory.path().display());
    let flags = ["--catalog", &postgres.url_through(proxy.address()), "--object-store", &objects];
    let collector = Collector::start_with(BINARY, &flags).unwrap();
    let mark = || postgres.sql("SELECT mark FROM spools").unwrap().trim().parse::<u64>().unwrap();
    push(&collector, numbered(1)).unwrap();

    proxy.silence_after("INSERT INTO slices");
    assert_eq!(push(&collector, numbered(2)).unwrap_err().code(), tonic::Code::Unavailable);
    // The abandoned transaction has this spool's row locked.
    assert_eq!(push(&collector, numbered(2)).unwrap().outcome(), Outcome::Stored);
    assert_eq!(mark(), 2);
    assert!(collector.stderr().contains("a connection to PostgreSQL went silent"));
    assert!(!postgres.log().contains("idle-in-transaction timeout"), "its locks were not freed");

    // Another job's commit may come first, and take the fault.
    let unanswered = (3..20).find(|&sequence| {
        proxy.silence_after("COMMIT");
        push(&collector, numbered(sequence)).is_err()
    });
    let unanswered = unanswered.unwrap();
    assert_eq!(mark(), unanswered, "the server did not commit");
    assert_eq!(push(&collector, numbered(unanswered)).unwrap().outcome(), Outcome::Duplicate);

    proxy.silence_all();
    assert_eq!(collector.total("cpu").unwrap(), unanswered * PERIOD);
}

#[test]
fn object_that_is_stored_but_answered_with_an_error_counts_as_written() {
    let s3 = S3::start().unwrap();
    let proxy = Proxy::start(s3.address()).unwrap();
    let mut environment = s3.environment();
    environment.push(("AWS_ENDPOINT".into(), format!("http://{}", proxy.address())));
    let collector =
        Collector::start_in(BINARY, &["--object-store", &s3.url()], environment).unwrap();
    let unavailable =
        "HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
    proxy.replace_answer_to("PUT /profiles/store/segments/", unavailable);
    store(&collector, &block(&[], &[("main", 3)]));
    assert_eq!(proxy.faults(), 1);
    assert_eq!(collector.total("cpu").unwrap(), 3 * PERIOD);
}
