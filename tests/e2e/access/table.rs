//! Every HTTP route and RPC, with no token, a wrong one and each role.

use std::collections::BTreeSet;

use futures_util::stream;
use pilotlight_client::connection::{self, Connection};
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::{AgentMessage, Hello};
use pilotlight_rig::Collector;
use prost::Message;
use prost_types::FileDescriptorSet;
use serde_json::json;
use tokio::runtime::Runtime;
use tonic::Code;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;

use super::secrets::{ROLES, Secrets, token};
use super::{request, status};
use crate::batches::{batch, block};

const OPEN: &[&str] = &["nobody", "stranger", "agent", "push", "read", "capture", "symbols"];
const ANY_ROLE: &[&str] = &ROLES;
const READERS: &[&str] = &["read", "capture"];
/// A browser comes to these from the provider's site. These collectors have none.
const OIDC_ROUTES: [&str; 2] = ["/api/v1/login", "/api/v1/callback"];

/// Who gets an answer. `nobody` has no token, and `stranger` a wrong one.
const HTTP: &[(&str, &str, &[&str])] = &[
    ("GET", "/", OPEN),
    ("GET", "/healthz", OPEN),
    ("GET", "/readyz", OPEN),
    ("GET", "/metrics", OPEN),
    ("GET", "/api/v1/openapi.json", OPEN),
    ("GET", "/api/v1/session", OPEN),
    ("POST", "/api/v1/session", READERS),
    ("DELETE", "/api/v1/session", OPEN),
    ("GET", "/api/v1/login", OPEN),
    ("GET", "/api/v1/callback", OPEN),
    ("GET", "/api/v1/identity", READERS),
    ("GET", "/api/v1/series", READERS),
    ("GET", "/api/v1/flamegraph", READERS),
    ("GET", "/api/v1/functions", READERS),
    ("GET", "/api/v1/function", READERS),
    ("GET", "/api/v1/source", READERS),
    ("POST", "/api/v1/file/function", READERS),
    ("GET", "/api/v1/profile", READERS),
    ("GET", "/api/v1/timeline", READERS),
    ("GET", "/api/v1/overview", READERS),
    ("GET", "/api/v1/memory", READERS),
    ("GET", "/api/v1/throttling", READERS),
    ("GET", "/api/v1/costs", READERS),
    ("GET", "/api/v1/advice", READERS),
    ("POST", "/mcp", READERS),
    ("GET", "/api/v1/symbols/missing", READERS),
    ("GET", "/api/v1/labels", READERS),
    ("GET", "/api/v1/rollouts", READERS),
    ("GET", "/api/v1/regressions", READERS),
    ("POST", "/api/v1/file/flamegraph", READERS),
    ("POST", "/api/v1/file/functions", READERS),
    ("POST", "/api/v1/file/profile", READERS),
    ("GET", "/api/v1/targets", READERS),
    ("POST", "/querier.v1.QuerierService/ProfileTypes", READERS),
    ("POST", "/querier.v1.QuerierService/LabelNames", READERS),
    ("POST", "/querier.v1.QuerierService/LabelValues", READERS),
    ("POST", "/querier.v1.QuerierService/SelectMergeStacktraces", READERS),
    ("POST", "/querier.v1.QuerierService/SelectSeries", READERS),
    ("POST", "/querier.v1.QuerierService/Series", READERS),
    ("POST", "/querier.v1.QuerierService/SelectMergeSpanProfile", READERS),
    ("POST", "/querier.v1.QuerierService/SelectMergeProfile", READERS),
    ("POST", "/querier.v1.QuerierService/GetProfileStats", READERS),
    ("POST", "/settings.v1.SettingsService/Get", READERS),
    ("POST", "/settings.v1.SettingsService/Set", READERS),
    ("POST", "/capabilities.v1.FeatureFlagsService/GetFeatureFlags", READERS),
    ("GET", "/pyroscope/render", READERS),
    ("GET", "/pyroscope/render-diff", READERS),
    ("POST", "/ingest", &["push"]),
    ("POST", "/pyroscope/ingest", &["push"]),
    ("POST", "/push.v1.PusherService/Push", &["push"]),
    ("POST", "/api/v1/captures", &["capture"]),
    ("POST", "/api/v1/capture/cancel", &["capture"]),
    ("GET", "/api/v1/captures", READERS),
    ("GET", "/api/v1/capture", READERS),
    ("GET", "/api/v1/capture/account", READERS),
    ("GET", "/api/v1/capture/watch", READERS),
    ("GET", "/api/v1/capture/flamegraph", READERS),
    ("GET", "/api/v1/capture/profile", READERS),
    ("GET", "/api/v1/capture/original", READERS),
    ("GET", "/api/v1/capture/timeline", READERS),
    ("GET", "/api/v1/capture/trace", READERS),
];

const RPCS: &[(&str, &[&str])] = &[
    ("/pilotlight.v1.AgentService/Attach", &["agent"]),
    ("/pilotlight.v1.IngestService/Push", &["push"]),
    ("/pilotlight.v1.QueryService/MergeProfile", READERS),
    ("/pilotlight.v1.QueryService/TotalByLabels", READERS),
    ("/pilotlight.v1.QueryService/TotalByVersion", READERS),
    ("/pilotlight.v1.QueryService/GetThrottling", READERS),
    ("/pilotlight.v1.QueryService/ListTargets", READERS),
    ("/pilotlight.v1.InsightService/ListRollouts", READERS),
    ("/pilotlight.v1.InsightService/SplitProfile", READERS),
    ("/pilotlight.v1.InsightService/GetAdvice", READERS),
    ("/pilotlight.v1.InsightService/GetCosts", READERS),
    ("/pilotlight.v1.SymbolService/FindDebugFile", &["symbols"]),
    ("/pilotlight.v1.SymbolService/UploadDebugFile", &["symbols"]),
    ("/pilotlight.v1.SymbolService/ListMissingSymbols", READERS),
    ("/pilotlight.v1.RuleService/StartRuleCapture", &["agent"]),
    ("/pilotlight.v1.KillService/GetKillAccount", READERS),
    ("/pilotlight.v1.CaptureService/StartCapture", &["capture"]),
    ("/pilotlight.v1.CaptureService/CancelCapture", &["capture"]),
    ("/pilotlight.v1.CaptureService/WatchCapture", READERS),
    ("/pilotlight.v1.CaptureService/GetCapture", READERS),
    ("/pilotlight.v1.CaptureService/ListCaptures", READERS),
    ("/pilotlight.v1.CaptureService/GetCaptureProfile", READERS),
    ("/pilotlight.v1.CaptureService/GetCaptureOriginal", READERS),
    ("/pilotlight.v1.CaptureService/GetCaptureTimeline", READERS),
    ("/pilotlight.v1.GoCaptureService/StartGoCapture", &["capture"]),
    ("/pilotlight.v1.RoundsService/StartRounds", &["capture"]),
    ("/pilotlight.v1.RoundsService/StopRounds", &["capture"]),
    ("/pilotlight.v1.ControlService/TakeOrders", &["agent"]),
    ("/pilotlight.v1.ControlService/Deliver", &["agent"]),
    ("/grpc.health.v1.Health/Check", ANY_ROLE),
    ("/grpc.health.v1.Health/Watch", ANY_ROLE),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", ANY_ROLE),
    ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", ANY_ROLE),
];

/// What a route says to those whom it lets in. Most of those for captures get as far as to find
/// that the request names no capture, pod or node.
fn answer(method: &str, path: &str) -> (u16, Code) {
    if path.ends_with("/ingest") || path.starts_with("/push.v1") {
        return (if path.ends_with("/ingest") { 400 } else { 415 }, Code::InvalidArgument);
    }
    // MCP's clients must also accept a stream of events.
    if path == "/mcp" {
        return (406, Code::InvalidArgument);
    }
    if OIDC_ROUTES.contains(&path) {
        return (404, Code::NotFound);
    }
    if path.ends_with("SettingsService/Set") {
        return (501, Code::Unimplemented);
    }
    let lists = (method, path) == ("GET", "/api/v1/captures") || path.ends_with("/ListCaptures");
    let needs_more = path.to_lowercase().contains("capture")
        || path.contains("/file/")
        || ["/api/v1/function", "/api/v1/source"].contains(&path)
        || path.ends_with("DebugFile")
        || path.contains("QuerierService/Select")
        || path.starts_with("/pyroscope/render")
        || ["/LabelValues", "/TotalByLabels", "/TakeOrders", "Rounds", "/GetKillAccount"]
            .iter()
            .any(|end| path.ends_with(end));
    if needs_more && !lists { (400, Code::InvalidArgument) } else { (200, Code::Ok) }
}

/// The table has exactly the routes that the gate lets through, and every RPC of the proto files.
#[test]
fn table_is_complete() {
    let rpcs = RPCS.iter().map(|&(path, _)| ("POST", path));
    let listed: BTreeSet<_> = HTTP.iter().map(|row| (row.0, row.1)).chain(rpcs).collect();
    assert_eq!(listed, pilotlight_collector::routes().collect());

    let mut declared = BTreeSet::new();
    for descriptors in [
        pilotlight_proto::DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ] {
        for file in FileDescriptorSet::decode(descriptors).unwrap().file {
            for service in &file.service {
                let prefix = format!("/{}.{}/", file.package(), service.name());
                declared.extend(service.method.iter().map(|rpc| prefix.clone() + rpc.name()));
            }
        }
    }
    assert_eq!(declared, RPCS.iter().map(|row| row.0.to_owned()).collect());
}

/// Each route answers those in its row and nobody else, and no token reaches the log or the metrics.
#[test]
fn each_route_answers_only_its_roles() {
    let secrets = Secrets::for_each_role();
    let collector = secrets.collector(&["--log-level", "trace"]);
    for &who in OPEN {
        let token = (who != "nobody").then(|| token(who));
        let expected =
            |answer, allowed: &[&str]| match (allowed.contains(&who), ROLES.contains(&who)) {
                (true, _) => answer,
                (false, true) => (403, Code::PermissionDenied),
                (false, false) => (401, Code::Unauthenticated),
            };
        for &(method, path, allowed) in HTTP {
            let mut request = request(method, &(collector.url() + path));
            if let Some(token) = &token {
                request = request.bearer_auth(token);
            }
            if method == "POST" {
                request = request.json(&json!({"token": token.as_deref().unwrap_or_default()}));
            }
            assert_eq!(
                status(request),
                expected(answer(method, path), allowed).0,
                "{method} {path} as {who}"
            );
        }
        for &(path, allowed) in RPCS {
            let code = rpc(&collector, path, token.as_deref(), None);
            assert_eq!(code, expected(answer("POST", path), allowed).1, "{path} as {who}");
        }
    }
    let stored = r#"pilotlight_collector_batches_total{outcome="stored"}"#;
    assert_eq!(collector.metric(stored).unwrap(), 1.0);
    let public = collector.stderr() + &collector.get("/metrics").unwrap().1;
    assert!(public.contains("denied a request") && !public.contains("s3cret"), "{public}");
}

/// With no tokens to stop it, another origin's request still gets nothing but the empty page.
#[test]
fn each_route_refuses_another_origin() {
    let collector = Collector::start(crate::batches::BINARY).unwrap();
    let origin = "http://127.0.0.1:1";
    for &(method, path, _) in HTTP {
        let new = || request(method, &(collector.url() + path));
        let expected =
            if path == "/" || OIDC_ROUTES.contains(&path) { answer(method, path).0 } else { 403 };
        assert_eq!(status(new().header("origin", origin)), expected, "{method} {path}");
        assert_eq!(status(new().header("sec-fetch-site", "same-site")), expected, "{path}");
        assert_eq!(status(new().header("host", "site.example:4040")), 403, "{method} {path}");
    }
    for &(path, _) in RPCS {
        assert_eq!(rpc(&collector, path, None, None), answer("POST", path).1, "{path}");
        assert_eq!(rpc(&collector, path, None, Some(origin)), Code::PermissionDenied, "{path}");
    }
}

/// Another spelling or method of a closed route is not a way round the gate.
#[test]
fn what_is_not_listed_is_not_served() {
    let secrets = Secrets::for_each_role();
    let collector = secrets.collector(&[]);
    for (method, path, expected) in [
        ("HEAD", "/api/v1/targets", 401),
        ("POST", "/api/v1/targets", 405),
        ("OPTIONS", "/api/v1/targets", 405),
        ("GET", "/api/v1/targets/", 404),
        ("GET", "//api/v1/targets", 404),
        ("GET", "/api/v1/%74argets", 404),
        ("GET", "/pilotlight.v1.QueryService/ListTargets", 405),
        ("POST", "/pilotlight.v1.QueryService/ListTargets", 401),
    ] {
        assert_eq!(status(request(method, &(collector.url() + path))), expected, "{method} {path}");
    }
    assert_eq!(rpc(&collector, "/pilotlight.v1.QueryService/New", None, None), Code::Unimplemented);
}

/// Calls an RPC with a valid message, which for most is an empty one.
fn rpc(
    collector: &Collector,
    path: &'static str,
    token: Option<&str>,
    origin: Option<&str>,
) -> Code {
    let bearer = token.map(|token| format!("Bearer {token}"));
    let headers = [("authorization", bearer.as_deref()), ("origin", origin)];
    let hello = Kind::Hello(Hello { node: "node-1".into(), version: String::new() });
    Runtime::new().unwrap().block_on(async {
        let to = collector.url().parse::<connection::Collector>().unwrap().connect().await.unwrap();
        match path.rsplit('/').next() {
            Some("Attach") => send(to, path, &headers, AgentMessage { kind: Some(hello) }).await,
            Some("Push") => send(to, path, &headers, batch(&block(&[], &[("main", 1)]))).await,
            _ => send(to, path, &headers, ()).await,
        }
    })
}

async fn send<M: Message + 'static>(
    connection: Connection,
    path: &'static str,
    headers: &[(&'static str, Option<&str>)],
    message: M,
) -> Code {
    let mut request = tonic::Request::new(stream::iter([message]));
    for (name, value) in headers.iter().filter_map(|&(name, value)| Some((name, value?))) {
        request.metadata_mut().insert(name, value.parse().unwrap());
    }
    let mut grpc = Grpc::new(connection);
    grpc.ready().await.unwrap();
    let answer = grpc.streaming(request, path.parse().unwrap(), ProstCodec::<M, ()>::default());
    answer.await.map_or_else(|status| status.code(), |_| Code::Ok)
}
