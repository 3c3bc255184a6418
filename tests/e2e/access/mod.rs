//! Tokens, TLS and browsers, on a real collector.

mod browser;
mod logs;
pub(crate) mod secrets;
mod table;
pub(crate) mod teams;
mod tls;
mod tokens;
pub(crate) mod ui;
mod up;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};

/// A request that goes straight to `url`, on a connection of its own.
pub(crate) fn request(method: &str, url: &str) -> RequestBuilder {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs no CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    client.request(Method::from_bytes(method.as_bytes()).unwrap(), url)
}

fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}
