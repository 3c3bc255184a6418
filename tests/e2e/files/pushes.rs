//! The forms that Pyroscope's protocols take, and bad input in them.

use std::io::Write;

use pilotlight_proto::pprof;
use pilotlight_rig::Collector;
use prost::Message;
use prost::encoding::bytes::encode;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;

use super::{BINARY, convert};
use crate::access::request;
use crate::batches::call;

pub(super) fn post(
    collector: &Collector,
    path: &str,
    media_type: &str,
    body: Vec<u8>,
) -> (u16, String) {
    let post = request("POST", &format!("{}{path}", collector.url()));
    let response = post.header("content-type", media_type).body(body).send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

/// Posts a form to `/ingest`.
pub(super) fn form(
    collector: &Collector,
    query: &str,
    fields: impl IntoIterator<Item = (&'static str, Vec<u8>)>,
) -> (u16, String) {
    let mut form = Vec::new();
    for (name, value) in fields {
        write!(form, "--edge\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n").unwrap();
        form.extend(value.into_iter().chain(*b"\r\n"));
    }
    form.extend(b"--edge--\r\n");
    post(collector, &format!("/ingest?{query}"), "multipart/form-data; boundary=edge", form)
}

pub(super) fn pprof_of(sample_type: &str, folded: &str) -> Vec<u8> {
    convert(&["--format=pprof", "--sample-type", sample_type], folded)
}

#[derive(Clone, PartialEq, Message)]
struct PushRequest {
    #[prost(bytes = "vec", repeated, tag = "1")]
    series: Vec<Vec<u8>>,
}

fn series(labels: &[(&str, &str)], profile: Vec<u8>) -> Vec<u8> {
    let message = |fields: Vec<(u32, Vec<u8>)>| {
        let mut bytes = Vec::new();
        fields.iter().for_each(|(tag, value)| encode(*tag, value, &mut bytes));
        bytes
    };
    let pairs = labels.iter().map(|&(a, b)| (1, message(vec![(1, a.into()), (2, b.into())])));
    message(pairs.chain([(2, message(vec![(1, profile)]))]).collect())
}

/// Folded stacks count samples at their rate, and a form's counters are differenced.
#[test]
fn ingest_takes_folded_stacks_and_forms() {
    let collector = Collector::start(BINARY).unwrap();
    let now = jiff::Timestamp::now().as_millisecond();
    let path =
        format!("/pyroscope/ingest?name=web.cpu{{k8s.pod.name=a}}&sampleRate=50&until={now}");
    assert_eq!(post(&collector, &path, "text/plain", "main;work 3\n".into()).0, 200);
    assert_eq!(collector.total(r#"cpu{workload="web", pod="a"}"#).unwrap(), 60_000_000);

    let fields = [
        ("profile", pprof_of("block", "main;wait 12")),
        ("prev_profile", pprof_of("block", "main;wait 5")),
        ("sample_type_config", r#"{"delay":{"display-name":"mutex_duration"}}"#.into()),
    ];
    let answer = form(&collector, "name=web", fields);
    assert_eq!((answer.0, collector.total("lock").unwrap()), (200, 7), "{answer:?}");
}

/// A gRPC request's series are stored together or not at all, and raw counters are left out.
#[test]
fn pusher_speaks_grpc() {
    let collector = Collector::start(BINARY).unwrap();
    let push = |series| {
        call(&collector, async |connection| {
            let (mut grpc, request) = (Grpc::new(connection), PushRequest { series });
            grpc.ready().await.unwrap();
            let path = "/push.v1.PusherService/Push".parse().unwrap();
            let answer =
                grpc.unary(tonic::Request::new(request), path, ProstCodec::<_, ()>::default());
            answer.await.map(drop).map_err(|status| status.code())
        })
    };
    let heap = |name, delta| {
        series(&[("service_name", name), ("__delta__", delta)], pprof_of("alloc_space", "main 8"))
    };
    let bad = series(&[], b"no profile".into());
    assert_eq!(push(vec![heap("a", "false"), bad]), Err(tonic::Code::InvalidArgument));
    assert_eq!(push(vec![heap("a", "false"), heap("b", "false"), heap("c", "true")]), Ok(()));
    assert_eq!(collector.total("alloc_space").unwrap(), 16);
    assert_eq!(collector.total(r#"alloc_space{workload="b"}"#).unwrap(), 8);
    assert_eq!(collector.metric("pilotlight_collector_left_out_counters_total").unwrap(), 1.0);
    assert!(collector.stderr().contains("left \"alloc_space\" out of a push"));
}

/// A resend counts once, also after a restart. Another time, or none, makes a new profile.
#[test]
fn a_resent_push_counts_once() {
    let mut collector = Collector::start(BINARY).unwrap();
    let now = jiff::Timestamp::now().as_second();
    let ingest = |collector: &Collector, query: &str| {
        let answer = post(collector, &format!("/ingest?{query}"), "text/plain", "a;b 2.5".into());
        assert_eq!(answer.0, 200, "{answer:?}");
    };
    let timed = |until: i64| format!("name=timed&from={}&until={until}", until - 10);
    ingest(&collector, &timed(now));
    ingest(&collector, &timed(now));
    collector.kill().unwrap();
    collector.restart().unwrap();
    ingest(&collector, &timed(now));
    assert_eq!(collector.total(r#"cpu{workload="timed"}"#).unwrap(), 25_000_000);
    ingest(&collector, &timed(now - 10));
    assert_eq!(collector.total(r#"cpu{workload="timed"}"#).unwrap(), 50_000_000);
    ingest(&collector, "name=timeless");
    ingest(&collector, "name=timeless");
    assert_eq!(collector.total(r#"cpu{workload="timeless"}"#).unwrap(), 50_000_000);
}

/// Alloy's differences are stored once and at their own time, however late they come. Other profiles
/// start at theirs, even by a fast clock.
#[test]
fn alloys_differences_are_stored() {
    const SECOND: i64 = 1_000_000_000;
    let collector = Collector::start(BINARY).unwrap();
    let now = jiff::Timestamp::now().as_second();
    // Each has its time and duration, and the second that it starts at.
    for (workload, file, time, duration, start) in [
        ("godeltaprof", "main.go", now, 0, now - 15),
        ("fastdelta", "main.go", now, 60, now - 60),
        ("late", "main.go", now - 600, 60, now - 660),
        ("java", "", now - 60, 60, now - 60),
        ("fast-clock", "", now + 120, 60, now + 120),
    ] {
        let line = vec![pprof::Line { function_id: 1, ..Default::default() }];
        let profile = pprof::Profile {
            sample_type: vec![pprof::ValueType { r#type: 1, unit: 2 }],
            sample: vec![pprof::Sample { location_id: vec![1], value: vec![8], label: vec![] }],
            location: vec![pprof::Location { id: 1, line, ..Default::default() }],
            function: vec![pprof::Function { id: 1, name: 3, filename: 4, ..Default::default() }],
            string_table: ["", "alloc_space", "bytes", "main", file].map(Vec::from).into(),
            time_nanos: time * SECOND,
            duration_nanos: duration * SECOND,
            ..Default::default()
        };
        let mut labels = vec![("service_name", workload), ("__name__", "memory")];
        labels.extend((duration > 0).then_some(("__delta__", "false")));
        let body = PushRequest { series: vec![series(&labels, profile.encode_to_vec())] };
        for _ in 0..2 {
            let path = "/push.v1.PusherService/Push";
            assert_eq!(post(&collector, path, "application/proto", body.encode_to_vec()).0, 200);
        }
        let selector = format!("alloc_space{{workload={workload:?}}}");
        let found =
            collector.query_between(&selector, &start.to_string(), &(start + 60).to_string());
        assert_eq!(found.unwrap()["total"], 8, "{workload}");
    }
}

/// A gigabyte of gzipped zeros, IDs that lead nowhere and far-off times each get their own status.
#[test]
fn bad_pushes_are_refused_with_a_reason() {
    let collector = Collector::start(BINARY).unwrap();
    let ingest =
        |query: &str, body| post(&collector, &format!("/ingest?{query}"), "text/plain", body);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    gzip.write_all(&vec![0; 1 << 20]).unwrap();
    let bomb = gzip.finish().unwrap().repeat(1024);
    assert_eq!(ingest("name=a", bomb.clone()).0, 413);
    let answer = post(&collector, "/push.v1.PusherService/Push", "application/proto", bomb);
    assert!(answer.0 == 413 && answer.1.contains("once inflated"), "{answer:?}");
    let peak_bytes = collector.peak_rss_bytes().unwrap();
    assert!(peak_bytes < 256 << 20, "{peak_bytes} bytes");

    let profile = |location, unit| pprof::Profile {
        sample_type: vec![pprof::ValueType { r#type: 0, unit }],
        sample: vec![pprof::Sample { location_id: vec![location], value: vec![1], label: vec![] }],
        location: vec![pprof::Location { id: 1, ..Default::default() }],
        string_table: vec![vec![]],
        ..Default::default()
    };
    for (query, profile, expected) in [
        ("name=a&from=0&until=0", profile(1, 0), 200),
        ("name=a", profile(2, 0), 400),
        ("name=a", profile(1, 9), 400),
        ("name=a{b", profile(1, 0), 400),
        ("name=a&until=soon", profile(1, 0), 400),
        ("name=a&until=4000000000", profile(1, 0), 422),
        ("name=a&format=trie", profile(1, 0), 422),
    ] {
        let answer = ingest(query, profile.encode_to_vec());
        assert_eq!(answer.0, expected, "{query}: {answer:?}");
    }
    assert_eq!(collector.total("samples").unwrap(), 1);
}
