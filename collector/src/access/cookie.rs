//! A browser's cookies: its session, and those that it has for a moment while it logs in by OIDC.

use axum::http::header;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keyring::signature;
use super::{Credential, browser};

const SESSION_LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Stands where a file token's session has its end.
const LOGIN: &str = "login";

/// A host's ports share their cookies, so two collectors on one host need two names.
fn name(request: &Parts) -> String {
    let authority = browser::authority(request).and_then(|text| text.parse::<Authority>().ok());
    match authority.and_then(|authority| authority.port_u16()) {
        Some(port) => format!("pilotlight-{port}"),
        None => "pilotlight".into(),
    }
}

fn get<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    let prefix = format!("{name}=");
    // Other programs' cookies come in the same header, and may hold any bytes.
    let headers = request.headers.get_all(header::COOKIE).iter();
    let mut cookies = headers.flat_map(|header| header.as_bytes().split(|&byte| byte == b';'));
    str::from_utf8(cookies.find_map(|cookie| cookie.trim_ascii().strip_prefix(prefix.as_bytes()))?)
        .ok()
}

pub(crate) fn session(request: &Parts) -> Option<Credential> {
    Some(match get(request, &name(request))?.split_once('.')? {
        (LOGIN, secret) => Credential::Login(secret.into()),
        (ends, signature) => {
            Credential::Session { ends: ends.parse().ok()?, signature: signature.into() }
        }
    })
}

/// What [`Jar::keep`] has given the browser.
pub(crate) fn kept<T: DeserializeOwned>(request: &Parts, purpose: &str) -> Option<T> {
    let value = get(request, &format!("{}-{purpose}", name(request)))?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(value).ok()?).ok()
}

/// Writes the values of `Set-Cookie` for the browser that has made a request.
#[derive(Debug)]
pub(crate) struct Jar {
    name: String,
    on_tls: bool,
}

impl Jar {
    pub(crate) fn of(request: &Parts) -> Self {
        // The origin tells of TLS even when a proxy has ended it.
        let origin = request.headers.get(header::ORIGIN);
        Self::new(request, origin.is_some_and(|origin| origin.as_bytes().starts_with(b"https://")))
    }

    pub(crate) fn new(request: &Parts, on_tls: bool) -> Self {
        Self { name: name(request), on_tls }
    }

    /// Begins a session with a file's token.
    pub(crate) fn begin_session(&self, token: &str) -> String {
        let ends = (Timestamp::now() + SESSION_LIFETIME).as_second();
        self.set(
            &self.name,
            &format!("{ends}.{}", signature(token, ends)),
            SESSION_LIFETIME,
            "Strict",
        )
    }

    /// The cookie outlasts the login, so that the page can say that it has ended.
    pub(crate) fn begin_login(&self, secret: &str) -> String {
        self.set(&self.name, &format!("{LOGIN}.{secret}"), SESSION_LIFETIME, "Strict")
    }

    pub(crate) fn end_session(&self) -> String {
        self.set(&self.name, "", SignedDuration::ZERO, "Strict")
    }

    /// Unlike a session, it comes back when another site sends the browser here.
    pub(crate) fn keep(
        &self,
        purpose: &str,
        value: &impl Serialize,
        lifetime: SignedDuration,
    ) -> String {
        let value = BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(value).to_string());
        self.set(&format!("{}-{purpose}", self.name), &value, lifetime, "Lax")
    }

    pub(crate) fn forget(&self, purpose: &str) -> String {
        self.keep(purpose, &(), SignedDuration::ZERO)
    }

    /// With no `Path`, it is sent only to the API, under whatever prefix a proxy has given that.
    fn set(&self, name: &str, value: &str, lifetime: SignedDuration, same_site: &str) -> String {
        let seconds = lifetime.as_secs();
        let secure = if self.on_tls { "; Secure" } else { "" };
        format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite={same_site}{secure}")
    }
}
