//! Reads the credential in a request: a token, a cookie or a client certificate.

use axum::http::header;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};

use super::{Need, cookie, policy};
use crate::protocol::connect;
use crate::tls::ClientChain;

/// What a request proves its caller with. It has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub(crate) enum Credential {
    /// From a file of tokens, or one that the cluster knows.
    Token(String),
    /// A browser's: the end of the session in Unix seconds, signed with the file's token that began
    /// it. So no collector has to remember it, and it goes when the token does.
    Session {
        ends: i64,
        signature: String,
    },
    /// A browser's: the secret of a login as a user of the cluster, which the catalog remembers.
    Login(String),
    Certificate(ClientChain),
}

impl Credential {
    /// What was sent on purpose goes before what a browser or a connection adds by itself.
    pub(crate) fn of(request: &Parts, need: Need) -> Option<Self> {
        let takes_basic = need == policy::PUSH || connect::serves(request.uri.path());
        let token = bearer(request).or_else(|| basic(request).filter(|_| takes_basic));
        let certificate = || request.extensions.get().cloned().map(Self::Certificate);
        token.map(Self::Token).or_else(|| cookie::session(request)).or_else(certificate)
    }
}

/// Stands for a secret where that is kept: its SHA-256, in hexadecimal.
pub(super) fn fingerprint(secret: &str) -> String {
    hex(digest(&SHA256, secret.as_bytes()).as_ref())
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The bearer token. Another scheme is for a proxy in front, and is passed over.
fn bearer(request: &Parts) -> Option<String> {
    let value = String::from_utf8_lossy(request.headers.get(header::AUTHORIZATION)?.as_bytes());
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().to_owned())
}

/// The token as the password of basic authentication. Some of Pyroscope's SDKs can send nothing
/// else, and Grafana's settings offer it first.
fn basic(request: &Parts) -> Option<String> {
    let (scheme, login) =
        request.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let is_basic = scheme.eq_ignore_ascii_case("basic");
    let login = BASE64_STANDARD.decode(login.trim()).ok().filter(|_| is_basic)?;
    Some(str::from_utf8(&login).ok()?.split_once(':')?.1.trim().to_owned())
}
