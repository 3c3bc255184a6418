//! Serves a distant collector's page and HTTP API on a port of this machine.
//!
//! A bare port-forward would show a browser the wrong certificate, would need the token pasted, and
//! would open a collector without tokens to any site that points its name at loopback.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, Version, header};
use axum::response::Response;
use pilotlight_client::connection::{self, Connection};
use pilotlight_client::credentials::Token;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::access::{Authority, Gate, Hosts, Keys, Role};
use crate::api::http::session;
use crate::api::routes;
use crate::listener::{ListenError, Listener};
use crate::metrics::Metrics;
use crate::protocol::HttpError;
use crate::server;

#[derive(Debug)]
pub struct Relay {
    listener: Listener,
    router: Router,
    token: Option<Token>,
}

impl Relay {
    /// If `collector` has credentials, they stay in this process, and a browser logs in with a token that
    /// only this relay takes. If not, logins go through to the collector.
    pub fn bind(
        address: SocketAddr,
        collector: connection::Collector,
        connection: Connection,
        may_capture: bool,
    ) -> Result<Self, ListenError> {
        let metrics = Metrics::register(&mut Registry::default());
        let listener = Listener::bind(address, None, metrics.clone())?;
        let keys = collector.has_credentials().then(Keys::default);
        let token = keys
            .as_ref()
            .map(|keys| keys.mint(if may_capture { Role::Capture } else { Role::Read }));
        let authority = keys.map(|keys| Authority { keys, cluster: None });
        let gate = Gate { authority, hosts: Hosts::LocalAnd(Arc::default()), users: None, metrics };
        let mut router = Router::new().fallback(forward).with_state((collector, connection));
        if token.is_some() {
            let logins = session::Logins { gate: gate.clone(), oidc: None };
            router = router
                .route(crate::access::SESSION_PATH, session::methods().with_state(logins).into());
        }
        Ok(Self { listener, router: routes::guarded(router, gate), token })
    }

    /// The page's address. Its fragment logs a browser in.
    pub fn url(&self) -> String {
        let login = self.token.as_ref().map(|token| format!("#token={}", token.reveal()));
        format!("http://{}/{}", self.listener.address(), login.unwrap_or_default())
    }

    pub async fn serve(self, shutdown: CancellationToken) {
        let serving = server::serve(self.listener, self.router, server::DEADLINES, &shutdown);
        shutdown.run_until_cancelled(serving).await;
    }
}

/// The connection opens again by itself after it breaks, as when the collector's pod is replaced.
async fn forward(
    State((collector, connection)): State<(connection::Collector, Connection)>,
    mut request: Request,
) -> Result<Response, HttpError> {
    *request.version_mut() = Version::HTTP_2;
    request.headers_mut().remove(header::HOST);
    if collector.has_credentials() {
        request.headers_mut().remove(header::COOKIE);
        request.headers_mut().remove(header::AUTHORIZATION);
    }
    let failed = |message| HttpError(StatusCode::BAD_GATEWAY, message);
    let response = connection.oneshot(request.map(tonic::body::Body::new)).await;
    let response = response.map_err(|error| failed(collector.explain_failure(&error)))?;
    // A 401 would bring up the login form, which cannot help.
    if collector.has_credentials() && response.status() == StatusCode::UNAUTHORIZED {
        return Err(failed("the collector no longer takes the token (run `ui` again)".into()));
    }
    Ok(response.map(Body::new))
}
