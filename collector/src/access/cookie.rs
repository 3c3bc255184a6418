//! The cookie that holds a browser's session.

use axum::http::header;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use jiff::{SignedDuration, Timestamp};

use super::keyring::signature;
use super::{Credential, browser};

const LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A host's ports share their cookies, so two collectors on one host need two names.
fn name(request: &Parts) -> String {
    let authority = browser::authority(request).and_then(|text| text.parse::<Authority>().ok());
    match authority.and_then(|authority| authority.port_u16()) {
        Some(port) => format!("pilotlight-{port}"),
        None => "pilotlight".into(),
    }
}

pub(super) fn session(request: &Parts) -> Option<Credential> {
    let prefix = name(request) + "=";
    // Other programs' cookies come in the same header, and may hold any bytes.
    let headers = request.headers.get_all(header::COOKIE).iter();
    let mut cookies = headers.flat_map(|header| header.as_bytes().split(|&byte| byte == b';'));
    let value = cookies.find_map(|cookie| cookie.trim_ascii().strip_prefix(prefix.as_bytes()))?;
    let (ends, signature) = str::from_utf8(value).ok()?.split_once('.')?;
    Some(Credential::Session { ends: ends.parse().ok()?, signature: signature.to_owned() })
}

/// The `Set-Cookie` that begins a session.
pub(crate) fn begin(request: &Parts, token: &str) -> String {
    let ends = (Timestamp::now() + LIFETIME).as_second();
    set(request, &format!("{ends}.{}", signature(token, ends)), LIFETIME)
}

/// The `Set-Cookie` that ends it.
pub(crate) fn end(request: &Parts) -> String {
    set(request, "", SignedDuration::ZERO)
}

/// With no `Path`, it is sent only to the API, under whatever prefix a proxy has given that.
fn set(request: &Parts, value: &str, lifetime: SignedDuration) -> String {
    // The origin tells of TLS even when a proxy has ended it.
    let origin = request.headers.get(header::ORIGIN);
    let on_tls = origin.is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
    let name = name(request);
    let seconds = lifetime.as_secs();
    let secure = if on_tls { "; Secure" } else { "" };
    format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}")
}
