//! Keeps other sites' pages out, by the headers that a browser sets and a page cannot.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{Uri, header};

use super::Denial;

/// The names that a request may call the collector by.
///
/// A site can point its own name at 127.0.0.1, and its page is then of the same origin as the
/// collector. Only the name gives it away.
#[derive(Clone, Debug)]
pub(crate) enum Hosts {
    Any,
    /// `localhost`, IP addresses and these.
    LocalAnd(Arc<[String]>),
}

impl Hosts {
    pub(super) fn check(&self, request: &Parts) -> Result<(), Denial> {
        let Self::LocalAnd(names) = self else { return Ok(()) };
        // Browsers always name the host.
        let Some(authority) = authority(request) else { return Ok(()) };
        let authority = authority.parse::<Authority>().map_err(|_| Denial::ForeignHost)?;
        let host = authority.host().trim_end_matches('.').to_ascii_lowercase();
        let allowed = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || host.rsplit('.').next() == Some("localhost")
            || names.contains(&host);
        if allowed { Ok(()) } else { Err(Denial::ForeignHost) }
    }
}

/// The host and port that a request names. HTTP/2 has them in the URI, and HTTP/1 in a header.
pub(super) fn authority(request: &Parts) -> Option<&str> {
    let header = || request.headers.get(header::HOST).map(|host| host.to_str().unwrap_or_default());
    request.uri.authority().map(Authority::as_str).or_else(header)
}

/// Refuses a request from another origin's page. Another port of the same host is one too.
pub(super) fn check_origin(request: &Parts) -> Result<(), Denial> {
    let headers = &request.headers;
    let own = match (headers.get("sec-fetch-site"), headers.get(header::ORIGIN)) {
        // This one is right even behind a proxy that rewrites the host. `none` is the address bar.
        (Some(site), _) => site == "same-origin" || site == "none",
        // Browsers leave it out of plain HTTP beyond loopback.
        (None, Some(origin)) => {
            let origin = Uri::try_from(origin.as_bytes()).ok().filter(|uri| uri.scheme().is_some());
            let theirs = origin.as_ref().and_then(Uri::authority);
            theirs.zip(authority(request)).is_some_and(|(theirs, ours)| theirs == ours)
        }
        (None, None) => true,
    };
    if own { Ok(()) } else { Err(Denial::ForeignOrigin) }
}

/// No page has any business with gRPC, and browsers name the origin of every `POST`.
pub(super) fn check_no_page(request: &Parts) -> Result<(), Denial> {
    if request.headers.contains_key(header::ORIGIN) { Err(Denial::ForeignOrigin) } else { Ok(()) }
}
