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

use crate::health::Health;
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
        let (registry, health) = (Arc::new(registry), agent.health());
        let probe = |fault: fn(&Health, Instant) -> Option<&'static str>| {
            let health = health.clone();
            get(async move || match fault(&health.borrow(), Instant::now()) {
                None => (StatusCode::OK, "ok\n".to_owned()),
                Some(fault) => (StatusCode::SERVICE_UNAVAILABLE, format!("{fault}\n")),
            })
        };
        let metrics = async move || {
            let mut text = String::new();
            let encoded =
                encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
            encoded.map(|()| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
        };
        let routes = Router::new()
            .route("/healthz", probe(Health::why_stuck))
            .route("/readyz", probe(Health::why_not_ready))
            .route("/metrics", get(metrics));
        tokio::spawn(axum::serve(self.0, routes).into_future());
    }
}
