//! Makes the requests to an OIDC provider.

use std::io;
use std::path::Path;
use std::time::Duration;

use axum::http::Response;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Limited};
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};
use pilotlight_client::causes::root_cause;
use pilotlight_client::credentials;
use reqwest::redirect::Policy;
use url::{Host, Url};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub(super) struct Http(reqwest::Client);

impl Http {
    pub(super) fn new(ca: Option<&Path>) -> Result<Self, String> {
        pilotlight_client::connection::use_ring();
        // A redirect would take the client's secret to another host.
        let mut builder = reqwest::Client::builder().timeout(TIMEOUT).redirect(Policy::none());
        if let Some(path) = ca {
            let file = credentials::read(path)
                .map_err(|error| format!("{error} (pass the path of a file)"))?;
            let found = credentials::certificates(&file).map_err(|error| error.to_string())?;
            builder = builder.tls_certs_only(
                found.iter().filter_map(|der| reqwest::Certificate::from_der(der).ok()),
            );
        }
        builder.build().map(Self).map_err(|error| root_cause(&error))
    }

    async fn send(&self, request: HttpRequest) -> io::Result<HttpResponse> {
        let request = reqwest::Request::try_from(request).map_err(io::Error::other)?;
        if !is_private(request.url()) {
            return Err(io::Error::other(format!("it names {}, which has no TLS", request.url())));
        }
        let (head, body) =
            Response::from(self.0.execute(request).await.map_err(io::Error::other)?).into_parts();
        let body =
            Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(io::Error::other)?;
        Ok(Response::from_parts(head, body.to_bytes().into()))
    }
}

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        self.send(request).boxed()
    }
}

/// Whether nobody on the network can read or change what goes there.
pub(super) fn is_private(url: &Url) -> bool {
    let on_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    url.scheme() == "https" || (url.scheme() == "http" && on_loopback)
}
