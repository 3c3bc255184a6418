//! Every HTTP route and gRPC service, in one place. None can be reached until `access::policy`
//! says who may call it.

use std::sync::Arc;

use aide::axum::ApiRouter;
use aide::axum::routing::{get_with as get, post_with as post};
use axum::http::{HeaderName, HeaderValue, header};
use axum::{Router, middleware};
use pilotlight_proto::v1::agent_service_server::AgentServiceServer;
use pilotlight_proto::v1::capture_service_server::CaptureServiceServer;
use pilotlight_proto::v1::control_service_server::ControlServiceServer;
use pilotlight_proto::v1::go_capture_service_server::GoCaptureServiceServer;
use pilotlight_proto::v1::ingest_service_server::IngestServiceServer;
use pilotlight_proto::v1::insight_service_server::InsightServiceServer;
use pilotlight_proto::v1::kill_service_server::KillServiceServer;
use pilotlight_proto::v1::query_service_server::QueryServiceServer;
use pilotlight_proto::v1::rounds_service_server::RoundsServiceServer;
use pilotlight_proto::v1::rule_service_server::RuleServiceServer;
use pilotlight_proto::v1::symbol_service_server::SymbolServiceServer;
use pilotlight_proto::{DESCRIPTORS, MAX_DELIVERY_BYTES, MAX_REQUEST_BYTES};
use tonic::service::Routes;
use tower_http::compression::{CompressionLayer, CompressionLevel};
use tower_http::set_header::SetResponseHeaderLayer;

use super::http::download::MEDIA_TYPES;
use super::http::question::{Graph, Table};
use super::http::{
    analysis, budget, captures, files, function, lists, memory, oidc, overview, probes, savings,
    session, symbols, throttling, timeline,
};
use super::openapi::{named, named_as, with_document};
use super::services::Gated;
use super::{grafana, mcp, pyroscope};
use crate::access::{CALLBACK_PATH, Gate, LOGIN_PATH, Oidc, SESSION_PATH};
use crate::captures::{Captures, DeliveryAdmission};
use crate::ingest::{AdmissionControl, Ingest};
use crate::page;

const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; base-uri 'none'; object-src 'none'; frame-ancestors 'none'; form-action 'none'";

/// `for_agents` has no caller: it gives agents their orders, and takes what they deliver.
pub(crate) fn all(
    ingest: Ingest,
    for_agents: Captures,
    registries: probes::Registries,
    oidc: Option<Arc<Oidc>>,
) -> Router {
    let (services, gate) = (registries.services.clone(), registries.gate.clone());
    let admission = ingest.admission();
    let pushes = pyroscope::routes(ingest.clone(), admission.clone());
    // Of two routers that are merged only one may have a fallback, and tonic brings its own.
    let grpc = grpc(ingest, admission, for_agents, services.clone()).reset_fallback();
    let tools = mcp::route(services.clone());
    let http =
        with_document(|| http(services, registries, session::Logins { gate: gate.clone(), oidc }));
    guarded(grpc.merge(pushes).merge(tools).merge(http), gate)
}

/// Puts the gate before every route, and on every answer the headers that confine a browser.
pub(crate) fn guarded(router: Router, gate: Gate) -> Router {
    let set = |name, value| {
        let (name, value) = (HeaderName::from_static(name), HeaderValue::from_static(value));
        SetResponseHeaderLayer::overriding(name, value)
    };
    let no_store = HeaderValue::from_static("no-store");
    router
        .layer(middleware::from_fn_with_state(gate, Gate::guard))
        .layer(set("content-security-policy", CONTENT_SECURITY_POLICY))
        .layer(set("cross-origin-resource-policy", "same-origin"))
        .layer(set("x-content-type-options", "nosniff"))
        .layer(SetResponseHeaderLayer::if_not_present(header::CACHE_CONTROL, no_store))
}

fn grpc(
    ingest: Ingest,
    admission: AdmissionControl,
    for_agents: Captures,
    services: Gated,
) -> Router {
    let admission = middleware::from_fn_with_state(admission, AdmissionControl::read);
    let within_budget = middleware::from_fn_with_state(services.without_rights(), budget::guard);
    let deliveries = DeliveryAdmission(services.without_rights().transfers().clone());
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Routes::new(AgentServiceServer::new(ingest.clone()))
        .add_service(IngestServiceServer::new(ingest).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(SymbolServiceServer::new(services.clone()))
        .add_service(QueryServiceServer::new(services.clone()))
        .add_service(InsightServiceServer::new(services.clone()))
        .add_service(KillServiceServer::new(services.clone()))
        .add_service(RuleServiceServer::new(for_agents.clone()))
        .add_service(CaptureServiceServer::new(services.clone()))
        .add_service(GoCaptureServiceServer::new(services.clone()))
        .add_service(RoundsServiceServer::new(services))
        .add_service(
            ControlServiceServer::new(for_agents).max_decoding_message_size(MAX_DELIVERY_BYTES),
        )
        .add_service(tonic_health::server::health_reporter().1)
        .add_service(reflection().build_v1().expect("protoc wrote the descriptors"))
        .add_service(reflection().build_v1alpha().expect("protoc wrote the descriptors"))
        .into_axum_router()
        .layer(admission)
        .layer(middleware::from_fn_with_state(deliveries, DeliveryAdmission::admit))
        .layer(within_budget)
}

fn http(services: Gated, registries: probes::Registries, logins: session::Logins) -> ApiRouter {
    // A compressor would hold a watch's lines back.
    let summary = "A capture now and after each change, until it is finished";
    let watch = get(captures::watch, named_as("watchCapture", summary, &["application/x-ndjson"]));
    let watch =
        ApiRouter::new().api_route("/api/v1/capture/watch", watch).with_state(services.clone());
    let regressions =
        get(lists::regressions, named("listRegressions", "Rollouts, each with its judgement"));
    let account = named("getKillAccount", "What filled the memory before an OOM kill");
    let within_budget = middleware::from_fn_with_state(services.without_rights(), budget::guard);
    of_the_catalog()
        .merge(of_profiles())
        .merge(of_captures())
        .merge(of_the_collector(registries))
        .api_route("/api/v1/regressions", regressions)
        .api_route("/api/v1/capture/account", get(memory::kill_account, account))
        .merge(of_logins().with_state(logins))
        .merge(grafana::routes())
        .fallback(page::file)
        .with_state(services)
        .layer(within_budget)
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .merge(watch)
}

fn of_the_catalog() -> ApiRouter<Gated> {
    let series = named("listSeries", "The series that match");
    let labels = named("listLabels", "The labels of the series that match, and the range's types");
    let rollouts = named("listRollouts", "When workloads changed image");
    let targets = named("listTargets", "Agents, and what they profile");
    let timeline = named("getTimeline", "Values over time");
    let overview = named("getOverview", "Each workload's CPU time, and the costliest functions");
    let memory = named("getMemory", "Each workload's working set, and how it grows");
    let throttling = named("getThrottling", "CPU limits, throttling, pressure and neighbours");
    let costs = named("getCosts", "What CPU time and memory cost in a month");
    let advice = named("getAdvice", "Well-known ways in which workloads waste CPU time");
    let missing = named("listMissingSymbols", "The files whose frames have no names, by cost");
    ApiRouter::new()
        .api_route("/api/v1/series", get(lists::series, series))
        .api_route("/api/v1/labels", get(lists::labels, labels))
        .api_route("/api/v1/rollouts", get(lists::rollouts, rollouts))
        .api_route("/api/v1/targets", get(lists::targets, targets))
        .api_route("/api/v1/timeline", get(timeline::get, timeline))
        .api_route("/api/v1/overview", get(overview::get, overview))
        .api_route("/api/v1/memory", get(memory::overview, memory))
        .api_route("/api/v1/throttling", get(throttling::get, throttling))
        .api_route("/api/v1/costs", get(savings::costs, costs))
        .api_route("/api/v1/advice", get(savings::advice, advice))
        .api_route("/api/v1/symbols/missing", get(symbols::missing, missing))
}

fn of_profiles() -> ApiRouter<Gated> {
    let graph = named("getFlameGraph", "A merged call tree, alone or beside a base");
    let table = named("getFunctions", "Functions by cost, alone or beside a base");
    let download = named_as("getProfile", "A merged profile, as a file", MEDIA_TYPES);
    let file_graph = named("getFileFlameGraph", "A file's call tree");
    let file_table = named("getFileFunctions", "A file's functions by cost");
    let one = named("getFunction", "One function's callers, callees and cost by line");
    let file_one = named("getFileFunction", "The same for a function of a file");
    let source = named("getSource", "The source of one function's lines");
    let convert = named_as("convertFile", "A file in another format", MEDIA_TYPES);
    ApiRouter::new()
        .api_route("/api/v1/flamegraph", get(analysis::ask::<Graph>, graph))
        .api_route("/api/v1/functions", get(analysis::ask::<Table>, table))
        .api_route("/api/v1/function", get(function::get, one))
        .api_route("/api/v1/source", get(function::source, source))
        .api_route("/api/v1/file/function", post(function::of_file, file_one))
        .api_route("/api/v1/profile", get(analysis::profile, download))
        .api_route("/api/v1/file/flamegraph", post(files::ask::<Graph>, file_graph))
        .api_route("/api/v1/file/functions", post(files::ask::<Table>, file_table))
        .api_route("/api/v1/file/profile", post(files::profile, convert))
}

fn of_captures() -> ApiRouter<Gated> {
    let list = named("listCaptures", "Captures, newest first");
    let start = named("startCapture", "Starts a capture, and answers at once");
    let cancel = named("cancelCapture", "Ends a capture early, and keeps what was sampled");
    let graph = named("getCaptureFlameGraph", "A capture's call tree");
    let download = named_as("getCaptureProfile", "A capture's profile, as a file", MEDIA_TYPES);
    let bytes = &["application/octet-stream"];
    let original = named_as("getCaptureOriginal", "A file as the engine wrote it", bytes);
    let timeline = named("getCaptureTimeline", "A target's ticks and waits, by thread");
    let trace = named_as("getCaptureTrace", "A timeline, for Perfetto", &["application/json"]);
    ApiRouter::new()
        .api_route("/api/v1/captures", get(captures::list, list).post_with(captures::start, start))
        .api_route("/api/v1/capture", get(captures::get, named("getCapture", "A capture")))
        .api_route("/api/v1/capture/cancel", post(captures::cancel, cancel))
        .api_route("/api/v1/capture/flamegraph", get(captures::flame_graph, graph))
        .api_route("/api/v1/capture/profile", get(captures::profile, download))
        .api_route("/api/v1/capture/original", get(captures::original, original))
        .api_route("/api/v1/capture/timeline", get(captures::timeline, timeline))
        .api_route("/api/v1/capture/trace", get(captures::trace, trace))
}

fn of_logins() -> ApiRouter<session::Logins> {
    let identity = named("getIdentity", "Who the caller is, and their namespaces");
    let begin = named("beginLogin", "Sends a browser to the OIDC provider");
    let finish = named("finishLogin", "Takes a browser back from the OIDC provider");
    ApiRouter::new()
        .api_route(SESSION_PATH, session::methods())
        .api_route("/api/v1/identity", get(session::identity, identity))
        .api_route(LOGIN_PATH, get(oidc::begin, begin))
        .api_route(CALLBACK_PATH, get(oidc::finish, finish))
}

fn of_the_collector(registries: probes::Registries) -> ApiRouter<Gated> {
    let health = named_as("getHealth", "Whether the process serves", &["text/plain"]);
    let readiness = named_as("getReadiness", "Whether the catalog answers", &["text/plain"]);
    let metrics = named_as("getMetrics", "Its own metrics", &["application/openmetrics-text"]);
    let document = named_as("getOpenApi", "This document", &["application/json"]);
    ApiRouter::new()
        .api_route("/healthz", get(probes::health, health))
        .api_route("/readyz", get(probes::readiness, readiness))
        .api_route("/metrics", get(probes::metrics, metrics).with_state(registries))
        .api_route("/api/v1/openapi.json", get(probes::openapi, document))
}
