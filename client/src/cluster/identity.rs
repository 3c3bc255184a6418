//! Shows a collector the user's own credentials, from their kubeconfig.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{FutureExt, TryFutureExt};
use http_body_util::{BodyExt, Limited};
use hyper::header::AUTHORIZATION;
use hyper::{Request, Response};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::client::{Body, ConfigExt};
use kube::config::AuthInfo;
use kube::{Api, Client, Config, ResourceExt};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::sync::watch;
use tower::{Layer, ServiceExt};

use super::api;
use crate::connection::Collector;
use crate::credentials::{self, Token};

/// kube renews a token in the last 10 s of its life, and only when it is asked for it.
const REFRESH_INTERVAL: Duration = Duration::from_secs(3);
const MAX_IDENTITY_BYTES: usize = 4 << 20;

/// Whether the cluster's administrator has made this collector one that checks users' credentials.
///
/// Anyone can label a Service as a collector, and could use a token that is sent to it against the
/// cluster. Only an administrator can make this binding.
pub(super) async fn is_trusted(client: &Client, service: &Service) -> Result<bool> {
    let name = format!("{}:{}", service.namespace().unwrap_or_default(), service.name_any());
    match api::call(Api::<ClusterRoleBinding>::all(client.clone()).get(&name)).await {
        Ok(binding) => Ok(binding.role_ref.name == "system:auth-delegator"),
        Err(api::Error::Forbidden(_) | api::Error::NotFound(_)) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// `None` if the kubeconfig has nothing that this collector could check.
pub(super) async fn add(collector: Collector, config: &Config) -> Result<Option<Collector>> {
    // The collector would see the one who impersonates, who may have more rights.
    if config.auth_info.impersonate.is_some() {
        return Ok(None);
    }
    // A certificate goes first, as with the API server. It also cannot be used by whoever sees it.
    let collector = match certificate(&config.auth_info)
        .context("cannot read the kubeconfig's client certificate")?
    {
        Some([chain, key]) => collector.with_certificate(&chain, &key),
        None => collector,
    };
    if collector.has_credentials() {
        return Ok(Some(collector));
    }
    Ok(token(config).await?.map(|token| collector.with_changing_token(token)))
}

/// The chain and its key, in PEM.
fn certificate(user: &AuthInfo) -> Result<Option<[Vec<u8>; 2]>> {
    let read = |data: Option<&str>, path: Option<&String>| match data {
        Some(data) => {
            anyhow::Ok(Some(BASE64_STANDARD.decode(data.replace(char::is_whitespace, ""))?))
        }
        None => Ok(path.map(|path| credentials::read(path.as_ref())).transpose()?),
    };
    let chain = read(user.client_certificate_data.as_deref(), user.client_certificate.as_ref())?;
    let key = read(
        user.client_key_data.as_ref().map(ExposeSecret::expose_secret),
        user.client_key.as_ref(),
    )?;
    Ok(chain.zip(key).map(Into::into))
}

/// The token, kept fresh for as long as it is wanted: that of a cloud's login program may last only 15 minutes.
async fn token(config: &Config) -> Result<Option<watch::Receiver<Token>>> {
    let Some(layer) = config.auth_layer()? else { return Ok(None) };
    // kube gives its token out only by putting it on a request, so a request is caught.
    let catch = layer.layer(tower::service_fn(async |request: Request<Body>| {
        let header = request.headers().get(AUTHORIZATION).map(|header| header.as_bytes());
        let token =
            header.and_then(|header| Token::first_in(header.strip_prefix(b"Bearer ")?).ok());
        Ok::<_, tower::BoxError>(Response::new(token))
    }));
    let current = move || {
        let caught = catch.clone().oneshot(Request::new(Body::empty())).map_ok(Response::into_body);
        caught.map_err(|error| anyhow!("cannot get the kubeconfig's token: {error}")).boxed()
    };
    let Some(first) = current().await? else { return Ok(None) };
    let (sender, receiver) = watch::channel(first);
    tokio::spawn(async move {
        while tokio::time::timeout(REFRESH_INTERVAL, sender.closed()).await.is_err() {
            // A failure may pass. If it does not, the collector says that the old token has expired.
            if let Ok(Some(token)) = current().await {
                sender.send_replace(token);
            }
        }
    });
    Ok(Some(receiver))
}

/// Where a collector lets some credentials take captures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Captures {
    /// In no namespace, or the collector does not say where.
    Nowhere,
    InSomeNamespaces,
    Everywhere,
}

impl Captures {
    pub async fn of(collector: &Collector) -> Self {
        let ask = async {
            let request = Request::get("/api/v1/identity").body(tonic::body::Body::empty()).ok()?;
            let answer = collector.connect().await.ok()?.oneshot(request).await.ok()?;
            let body = Limited::new(answer.into_body(), MAX_IDENTITY_BYTES).collect().await.ok()?;
            serde_json::from_slice::<Value>(&body.to_bytes()).ok()
        };
        match ask.await.unwrap_or_default().get("capture") {
            Some(Value::Null) => Self::Everywhere,
            Some(Value::Array(namespaces)) if !namespaces.is_empty() => Self::InSomeNamespaces,
            _ => Self::Nowhere,
        }
    }
}
