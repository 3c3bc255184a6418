//! Every request passes here first.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use tonic::Status;

use super::policy::{self, PAGE, Rule};
use super::{Credential, Denial, Hosts, Keys, LocalUsers, Need, browser, cookie};
use crate::metrics::Metrics;
use crate::protocol::HttpError;
use crate::protocol::connect::{self, ConnectError};
use crate::protocol::grpc::is_grpc;

const MAX_DRAINED_BYTES: usize = 64 << 10;
const MAX_DRAIN_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) struct Gate {
    /// `None` if nobody is asked for a token.
    pub(crate) keys: Option<Keys>,
    pub(crate) hosts: Hosts,
    /// `None` if it does not matter who has made a connection.
    pub(crate) users: Option<LocalUsers>,
    pub(crate) metrics: Metrics,
}

/// What a request was let in with, for a stream that may outlive its token.
#[derive(Clone)]
pub(crate) struct Authorization {
    keys: Keys,
    credential: Credential,
    need: Need,
}

impl Authorization {
    pub(crate) fn renew(&self) -> Result<(), Denial> {
        self.keys.check(&self.credential, self.need)
    }
}

impl Gate {
    pub(crate) async fn guard(State(gate): State<Self>, request: Request, next: Next) -> Response {
        let (mut request, body) = request.into_parts();
        let rule = match policy::rule(&request.method, request.uri.path()) {
            Ok(rule) => rule,
            Err(methods) => {
                drain(&request, body).await;
                return unlisted(&request, &methods);
            }
        };
        match gate.admit(&request, rule).await {
            Ok(Some(authorization)) => _ = request.extensions.insert(authorization),
            Ok(None) => {}
            Err(denial) => {
                gate.record(&request, rule.path, denial);
                drain(&request, body).await;
                return if is_grpc(&request.headers) {
                    Status::from(denial).into_http()
                } else if connect::serves(rule.path) {
                    ConnectError(denial.into()).into_response()
                } else {
                    denial.into_response()
                };
            }
        }
        let started = Instant::now();
        let response = next.run(Request::from_parts(request, body)).await;
        if rule.need != Need::Nothing {
            gate.metrics.request_seconds.of(rule.path).observe(started.elapsed().as_secs_f64());
        }
        response
    }

    async fn admit(&self, request: &Parts, rule: Rule) -> Result<Option<Authorization>, Denial> {
        if let Some(users) = &self.users {
            users.check(peer(request).ok_or(Denial::OtherUser)?).await?;
        }
        if rule.is_rpc {
            browser::check_no_page(request)?;
        } else {
            self.hosts.check(request)?;
            // Anyone may link to the page, which holds no data.
            if rule.path != PAGE {
                browser::check_origin(request)?;
            }
        }
        self.identify(request, rule.need)
    }

    /// `None` if the request needs no credential.
    pub(crate) fn identify(
        &self,
        request: &Parts,
        need: Need,
    ) -> Result<Option<Authorization>, Denial> {
        let Some(keys) = self.keys.clone().filter(|_| need != Need::Nothing) else {
            return Ok(None);
        };
        let takes_basic = need == policy::PUSH || connect::serves(request.uri.path());
        let credential = bearer(request).or_else(|| basic(request).filter(|_| takes_basic));
        let credential = credential.or_else(|| cookie::session(request));
        let authorization =
            Authorization { keys, credential: credential.ok_or(Denial::NoToken)?, need };
        authorization.renew().map(|()| Some(authorization))
    }

    /// Nothing that the request wrote goes into the log: it could be a token in the wrong place.
    pub(crate) fn record(&self, request: &Parts, route: &'static str, denial: Denial) {
        self.metrics.denied_requests.of(denial.reason()).inc();
        let peer = peer(request).map(|peer| tracing::field::display(peer.ip()));
        match denial {
            Denial::SessionOver => tracing::debug!(peer, route, "denied a request: {denial}"),
            _ => tracing::warn!(peer, route, "denied a request: {denial}"),
        }
    }
}

fn peer(request: &Parts) -> Option<SocketAddr> {
    request.extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.0)
}

/// The bearer token. Another scheme is for a proxy in front, and is passed over.
fn bearer(request: &Parts) -> Option<Credential> {
    let value = String::from_utf8_lossy(request.headers.get(header::AUTHORIZATION)?.as_bytes());
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Credential::token(token.trim()))
}

/// The token as the password of basic authentication. Some of Pyroscope's SDKs can send nothing
/// else, and Grafana's settings offer it first.
fn basic(request: &Parts) -> Option<Credential> {
    let (scheme, login) =
        request.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let is_basic = scheme.eq_ignore_ascii_case("basic");
    let login = BASE64_STANDARD.decode(login.trim()).ok().filter(|_| is_basic)?;
    Some(Credential::token(str::from_utf8(&login).ok()?.split_once(':')?.1.trim()))
}

/// An unread body closes an HTTP/1 connection, and its client then reports a broken pipe in place
/// of the refusal.
async fn drain(request: &Parts, body: Body) {
    if request.version < Version::HTTP_2 {
        _ = tokio::time::timeout(MAX_DRAIN_TIME, to_bytes(body, MAX_DRAINED_BYTES)).await;
    }
}

fn unlisted(request: &Parts, methods: &[&str]) -> Response {
    let message = format!("there is no route {} {}", request.method, request.uri.path());
    match methods.join(", ") {
        _ if is_grpc(&request.headers) => {
            let known = concat!("Pilotlight ", env!("CARGO_PKG_VERSION"), ", with pilotlight.v1");
            let remedy = "upgrade collectors before their clients";
            Status::unimplemented(format!("{message}: this is {known} ({remedy})")).into_http()
        }
        none if none.is_empty() && connect::serves(request.uri.path()) => {
            let message = format!("Pilotlight does not serve {}", request.uri.path());
            ConnectError(HttpError(StatusCode::NOT_IMPLEMENTED, message)).into_response()
        }
        none if none.is_empty() => HttpError(StatusCode::NOT_FOUND, message).into_response(),
        methods => {
            let message = format!("this route takes only {methods}");
            ([(header::ALLOW, methods)], HttpError(StatusCode::METHOD_NOT_ALLOWED, message))
                .into_response()
        }
    }
}
