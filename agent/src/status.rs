//! The agent's `/healthz`, `/readyz` and `/metrics`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::get;
use pilotlight_client::credentials::{self, Token};
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::registry::Registry;
use subtle::ConstantTimeEq as _;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::Error;
use crate::health::Health;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The HTTP server. It is bound before the agent starts, so that a taken port is reported at once.
pub(crate) struct StatusServer {
    listener: TcpListener,
    token_file: Option<PathBuf>,
}

impl StatusServer {
    /// Only a request with one of the tokens in `token_file` gets the metrics that name targets.
    pub(crate) async fn bind(
        address: SocketAddr,
        token_file: Option<PathBuf>,
    ) -> Result<Self, Error> {
        token_file.as_deref().map(read_tokens).transpose()?;
        let listener = TcpListener::bind(address).await;
        let listener = listener.map_err(|cause| Error::Listen { address, cause })?;
        Ok(Self { listener, token_file })
    }

    /// Serves in a spawned task, for as long as the runtime lives. `by_target` has the metrics that
    /// name namespaces, pods and containers.
    pub(crate) fn serve(
        self,
        health: watch::Receiver<Health>,
        sums: Registry,
        by_target: Registry,
    ) {
        let Self { listener, token_file } = self;
        let probe = |fault: fn(&Health, Instant) -> Option<&'static str>| {
            let health = health.clone();
            get(async move || match fault(&health.borrow(), Instant::now()) {
                None => (StatusCode::OK, "ok\n".to_owned()),
                Some(fault) => (StatusCode::SERVICE_UNAVAILABLE, format!("{fault}\n")),
            })
        };
        let sums = Arc::new(sums);
        let by_target = Arc::new(by_target);
        let metrics = async move |headers: HeaderMap| {
            let by_target = may_see_names(&headers, token_file.as_deref())?.then_some(&by_target);
            let mut text = String::new();
            let mut registries = [&sums].into_iter().chain(by_target);
            registries
                .try_for_each(|registry| encode_registry(&mut text, registry))
                .and_then(|()| encode_eof(&mut text))
                .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
            Ok::<_, Refusal>(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
        };
        let routes = Router::new()
            .route("/healthz", probe(Health::why_stuck))
            .route("/readyz", probe(Health::why_not_ready))
            .route("/metrics", get(metrics));
        tokio::spawn(axum::serve(listener, routes).into_future());
    }
}

type Refusal = (StatusCode, String);

/// The file is read for each request, so that tokens can change without a restart.
fn may_see_names(headers: &HeaderMap, token_file: Option<&Path>) -> Result<bool, Refusal> {
    let Some((value, path)) = headers.get(header::AUTHORIZATION).zip(token_file) else {
        return Ok(false);
    };
    let tokens = read_tokens(path).map_err(|error| {
        tracing::debug!("{error}");
        (StatusCode::SERVICE_UNAVAILABLE, "the agent cannot use its --metrics-token-file\n".into())
    })?;
    let shown = value.to_str().ok().and_then(|value| value.split_once(' '));
    let shown = shown.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let shown = shown.map_or("", |(_, token)| token.trim()).as_bytes();
    if tokens.iter().any(|token| token.reveal().as_bytes().ct_eq(shown).into()) {
        return Ok(true);
    }
    let advice =
        "the token is not in --metrics-token-file (send one that is, or none for the sums)\n";
    Err((StatusCode::UNAUTHORIZED, advice.into()))
}

fn read_tokens(path: &Path) -> Result<Vec<Token>, Error> {
    // The path is not quoted: it may be a token, given by mistake.
    let bytes = credentials::read(path).map_err(|error| Error::MetricsTokens(error.to_string()))?;
    Token::all_in(&bytes).map_err(|error| Error::MetricsTokens(error.to_string()))
}
