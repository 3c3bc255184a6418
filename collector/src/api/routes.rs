//! Every HTTP route and gRPC service, in one place. None can be reached until `access::policy`
//! says who may call it.

use std::sync::Arc;

use axum::http::{HeaderName, HeaderValue, header};
use axum::routing::{get, post};
use axum::{Router, middleware};
use pilotlight_proto::v1::agent_service_server::AgentServiceServer;
use pilotlight_proto::v1::capture_service_server::CaptureServiceServer;
use pilotlight_proto::v1::control_service_server::ControlServiceServer;
use pilotlight_proto::v1::go_capture_service_server::GoCaptureServiceServer;
use pilotlight_proto::v1::ingest_service_server::IngestServiceServer;
use pilotlight_proto::v1::insight_service_server::InsightServiceServer;
use pilotlight_proto::v1::query_service_server::QueryServiceServer;
use pilotlight_proto::v1::rounds_service_server::RoundsServiceServer;
use pilotlight_proto::v1::rule_service_server::RuleServiceServer;
use pilotlight_proto::{DESCRIPTORS, MAX_DELIVERY_BYTES, MAX_REQUEST_BYTES};
use prometheus_client::registry::Registry;
use tonic::service::Routes;
use tower_http::compression::{CompressionLayer, CompressionLevel};
use tower_http::set_header::SetResponseHeaderLayer;

use super::http::{analysis, api, budget, captures, files, overview, probes, session, trends};
use super::{grafana, pyroscope};
use crate::access::Gate;
use crate::captures::{Captures, Inbox};
use crate::ingest::{AdmissionControl, Ingest};
use crate::page;
use crate::query::Querier;
use crate::rollouts::Insights;

const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; base-uri 'none'; object-src 'none'; frame-ancestors 'none'; form-action 'none'";

pub(crate) fn all(
    ingest: Ingest,
    querier: Querier,
    captures: Captures,
    insights: Insights,
    registry: Registry,
    gate: Gate,
) -> Router {
    let admission = ingest.admission();
    let pushes = pyroscope::routes(ingest.clone(), admission.clone());
    // Of two routers that are merged only one may have a fallback, and tonic brings its own.
    let grpc = grpc(ingest, admission, querier.clone(), captures.clone(), insights.clone())
        .reset_fallback();
    guarded(grpc.merge(pushes).merge(http(querier, captures, insights, registry, &gate)), gate)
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
    querier: Querier,
    captures: Captures,
    insights: Insights,
) -> Router {
    let admission = middleware::from_fn_with_state(admission, AdmissionControl::read);
    let within_budget = middleware::from_fn_with_state(querier.clone(), budget::guard);
    let inbox = Inbox(querier.transfers().clone());
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Routes::new(AgentServiceServer::new(ingest.clone()))
        .add_service(IngestServiceServer::new(ingest).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(QueryServiceServer::new(querier))
        .add_service(InsightServiceServer::new(insights))
        .add_service(RuleServiceServer::new(captures.clone()))
        .add_service(CaptureServiceServer::new(captures.clone()))
        .add_service(GoCaptureServiceServer::new(captures.clone()))
        .add_service(RoundsServiceServer::new(captures.clone()))
        .add_service(
            ControlServiceServer::new(captures).max_decoding_message_size(MAX_DELIVERY_BYTES),
        )
        .add_service(tonic_health::server::health_reporter().1)
        .add_service(reflection().build_v1().expect("protoc wrote the descriptors"))
        .add_service(reflection().build_v1alpha().expect("protoc wrote the descriptors"))
        .into_axum_router()
        .layer(admission)
        .layer(middleware::from_fn_with_state(inbox, Inbox::admit))
        .layer(within_budget)
}

fn http(
    querier: Querier,
    service: Captures,
    insights: Insights,
    registry: Registry,
    gate: &Gate,
) -> Router {
    // A compressor would hold a watch's lines back.
    let watch = get(captures::watch).with_state(service.clone());
    let (for_all, for_readers) = (Arc::new(registry), insights.gauges.for_readers.clone());
    let registries = probes::Registries { for_all, for_readers, gate: gate.clone() };
    let of_analysis = Router::new()
        .route("/api/v1/flamegraph", get(analysis::flame_graph))
        .route("/api/v1/functions", get(analysis::functions))
        .route("/api/v1/profile", get(analysis::profile))
        .with_state(analysis::Sources::new(querier.clone(), service.clone()));
    let of_files = Router::new()
        .route("/api/v1/file/flamegraph", post(files::flame_graph))
        .route("/api/v1/file/functions", post(files::functions))
        .route("/api/v1/file/profile", post(files::profile));
    let of_captures = Router::new()
        .route("/api/v1/captures", get(captures::list).post(captures::start))
        .route("/api/v1/capture", get(captures::get))
        .route("/api/v1/capture/cancel", post(captures::cancel))
        .route("/api/v1/capture/flamegraph", get(captures::flame_graph))
        .route("/api/v1/capture/profile", get(captures::profile))
        .route("/api/v1/capture/original", get(captures::original))
        .with_state(service);
    Router::new()
        .route("/healthz", get(probes::health))
        .route("/readyz", get(probes::readiness))
        .route("/metrics", get(probes::metrics).with_state(registries))
        .route("/api/v1/series", get(api::series))
        .route("/api/v1/timeline", get(trends::timeline))
        .route("/api/v1/overview", get(overview::get))
        .route("/api/v1/labels", get(trends::labels))
        .route("/api/v1/rollouts", get(trends::rollouts))
        .route("/api/v1/regressions", get(trends::regressions).with_state(insights))
        .route("/api/v1/targets", get(api::targets))
        .route("/api/v1/openapi.json", get(api::description))
        .route(crate::access::SESSION_PATH, session::route(gate))
        .merge(of_analysis)
        .merge(of_files)
        .merge(of_captures)
        .merge(grafana::routes())
        .fallback(page::file)
        .with_state(querier.clone())
        .layer(middleware::from_fn_with_state(querier, budget::guard))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .route("/api/v1/capture/watch", watch)
}
