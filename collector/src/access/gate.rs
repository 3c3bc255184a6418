//! Every request passes here first.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tonic::Status;

use super::policy::{self, CALLBACK_PATH, LOGIN_PATH, PAGE, Rule};
use super::{Authority, Authorization, Credential, Denial, Hosts, LocalUsers, Need, browser};
use crate::metrics::Metrics;
use crate::protocol::HttpError;
use crate::protocol::connect::{self, ConnectError};
use crate::protocol::grpc::is_grpc;
use crate::rights::Caller;

const MAX_DRAINED_BYTES: usize = 64 << 10;
const MAX_DRAIN_TIME: Duration = Duration::from_secs(1);

/// The middleware before every route. It checks where a request comes from, who sent it, and their role.
#[derive(Clone, Debug)]
pub(crate) struct Gate {
    /// `None` if nobody is asked who they are.
    pub(crate) authority: Option<Authority>,
    pub(crate) hosts: Hosts,
    /// `None` if it does not matter who has made a connection.
    pub(crate) users: Option<LocalUsers>,
    pub(crate) metrics: Metrics,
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
            Ok(Some((caller, authorization))) => {
                request.extensions.insert(caller);
                request.extensions.insert(authorization);
            }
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

    /// `None` if the route is open to anyone, who then has no rights.
    async fn admit(
        &self,
        request: &Parts,
        rule: Rule,
    ) -> Result<Option<(Caller, Authorization)>, Denial> {
        if let Some(users) = &self.users {
            users.check(peer(request).ok_or(Denial::OtherUser)?).await?;
        }
        if rule.is_rpc {
            browser::check_no_page(request)?;
        } else {
            self.hosts.check(request)?;
            // Anyone may link to the page, which holds no data. A login passes through another site.
            if ![PAGE, LOGIN_PATH, CALLBACK_PATH].contains(&rule.path) {
                browser::check_origin(request)?;
            }
        }
        if rule.need == Need::Nothing {
            return Ok(None);
        }
        self.authorize(request, rule.need).await.map(Some)
    }

    /// Who has made the request, with their rights for what may be another need than its route's.
    pub(crate) async fn identify(&self, request: &Parts, need: Need) -> Result<Caller, Denial> {
        Ok(self.authorize(request, need).await?.0)
    }

    async fn authorize(
        &self,
        request: &Parts,
        need: Need,
    ) -> Result<(Caller, Authorization), Denial> {
        let Some(authority) = &self.authority else {
            return Ok((Caller::unrestricted(), Authorization::UNCHECKED));
        };
        let credential = Credential::of(request, need).ok_or(Denial::NoToken)?;
        let caller = authority.check(&credential, need).await?;
        Ok((caller, Authorization::new(authority.clone(), credential, need)))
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
