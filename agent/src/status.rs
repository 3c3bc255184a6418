//! The agent's `/healthz`, `/readyz` and `/metrics`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::{Agent, Error};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Bound before the agent starts, so that a taken port is reported at once.
#[derive(Debug)]
pub struct StatusServer(TcpListener);

impl StatusServer {
    pub async fn bind(address: SocketAddr) -> Result<Self, Error> {
        TcpListener::bind(address).await.map(Self).map_err(|cause| Error::Listen { address, cause })
    }

    /// Serves in a spawned task, for as long as the runtime lives.
    pub fn serve(self, agent: &Agent, registry: Registry) {
        let (registry, overdue_at) = (Arc::new(registry), agent.overdue_at());
        let ready = async move || match Instant::now() < *overdue_at.borrow() {
            true => (StatusCode::OK, "ok\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "no samples have come for too long\n"),
        };
        let metrics = async move || {
            let mut text = String::new();
            let encoded =
                encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
            encoded.map(|()| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
        };
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics));
        tokio::spawn(axum::serve(self.0, routes).into_future());
    }
}
