//! Reaches a collector in Kubernetes with the user's kubeconfig.

mod api;
mod forward;
mod identity;
pub mod proxies;
mod service;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::{Api, Client, Config, ResourceExt};

pub use self::api::{client, config};
pub use self::identity::Captures;
use crate::Note;
use crate::connection::Collector;
pub use crate::credentials::is_name;
use crate::credentials::{FormatError, Token};

const TOKEN_SECRET: &str = "pilotlight.dev/token-secret";
const TLS_SECRET: &str = "pilotlight.dev/tls-secret";
const TLS_SERVER_NAME: &str = "pilotlight.dev/tls-server-name";
/// Holds the chart's own CAs, as PEM.
pub const CA_ANNOTATION: &str = "pilotlight.dev/ca";

/// What a command's token has to allow.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Read,
    Capture,
    Push,
    Symbols,
}

/// A cluster, and the collector's Service in it.
#[expect(missing_debug_implementations, reason = "kube's client has none")]
pub struct Cluster {
    config: Config,
    client: Client,
    service: Service,
    note: Note,
}

/// What came of looking for the Secret that an annotation of the Service names.
enum Lookup {
    Found(Box<Secret>),
    NotNamed,
    /// Which Secret it is, and why it was not read.
    OutOfReach(String),
}

impl Cluster {
    pub async fn find(config: Config, namespace: Option<&str>, note: Note) -> Result<Self> {
        let client = client(config.clone())?;
        let service = service::find(&client, namespace).await?;
        Ok(Self { config, client, service, note })
    }

    /// The cluster's collector. Each connection to it is a port-forward.
    pub fn collector(&self) -> Result<Collector> {
        let url = match self.annotation(TLS_SERVER_NAME)? {
            Some(name) => format!("https://{name}"),
            None => "http://localhost".into(),
        };
        let tunnel = forward::tunnel(self.client.clone(), self.service.clone());
        Ok(url.parse::<Collector>()?.through(tunnel))
    }

    /// Adds the least token that has the role, if the user may see it, and otherwise their own credentials.
    pub async fn add_credentials(&self, collector: Collector, role: Role) -> Result<Collector> {
        let shared = self.shared_token(role).await?;
        let own = match (&shared, role) {
            // A capture records who asked for it, which a shared token does not tell.
            (Err(_), _) | (_, Role::Capture)
                if identity::is_trusted(&self.client, &self.service).await? =>
            {
                identity::add(collector.clone(), &self.config).await?
            }
            _ => None,
        };
        Ok(match (shared, own) {
            (Err(_), Some(own)) => own,
            (Ok(_), Some(own)) if Captures::of(&own).await == Captures::Everywhere => own,
            (Ok(token), _) => collector.with_token(token),
            (Err(lack), None) => {
                lack.iter().for_each(|lack| (self.note)(lack));
                collector
            }
        })
    }

    /// The inner error says why there is none, if the Service names a Secret at all.
    async fn shared_token(&self, role: Role) -> Result<Result<Token, Option<String>>> {
        let secret = match self.secret(TOKEN_SECRET).await? {
            Lookup::Found(secret) => secret,
            Lookup::NotNamed => return Ok(Err(None)),
            Lookup::OutOfReach(place) => return Ok(Err(Some(format!("the token is in {place}")))),
        };
        let name = secret.name_any();
        let keys: &[_] = match role {
            Role::Read => &["read", "capture"],
            Role::Push => &["push"],
            Role::Capture => &["capture"],
            Role::Symbols => &["symbols"],
        };
        for key in keys {
            match Token::first_in(value(&secret, key)) {
                Ok(token) => return Ok(Ok(token)),
                Err(FormatError::NoToken) => {}
                Err(error) => bail!("cannot use `{key}` in the Secret {name}: {error}"),
            }
        }
        Ok(Err(Some(format!("the Secret {name} has no token under `{}`", keys.join("` or `")))))
    }

    /// Adds the CA, if the user may see it. A certificate from a public CA comes with none.
    pub async fn add_ca(&self, collector: Collector) -> Result<Collector> {
        let published = self.service.annotations().get(CA_ANNOTATION);
        let secret = match (self.secret(TLS_SECRET).await?, published) {
            (Lookup::Found(secret), _) => secret,
            (Lookup::NotNamed, _) => return Ok(collector),
            (Lookup::OutOfReach(_), Some(ca)) => {
                return collector.with_ca(ca.as_bytes()).with_context(|| {
                    let service = service::name(&self.service);
                    format!("cannot use {CA_ANNOTATION} of the Service {service}")
                });
            }
            (Lookup::OutOfReach(place), None) => {
                (self.note)(&format!("the CA is in {place}"));
                return Ok(collector);
            }
        };
        match value(&secret, "ca.crt") {
            [] => Ok(collector),
            ca => collector
                .with_ca(ca)
                .with_context(|| format!("cannot use ca.crt in the Secret {}", secret.name_any())),
        }
    }

    async fn secret(&self, annotation: &str) -> Result<Lookup> {
        let Some(name) = self.annotation(annotation)? else { return Ok(Lookup::NotNamed) };
        let namespace = self.service.namespace().unwrap_or_default();
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &namespace);
        let cause = match api::call(secrets.get(name)).await {
            Ok(secret) => return Ok(Lookup::Found(Box::new(secret))),
            Err(api::Error::Forbidden(_)) => "you may not read",
            Err(api::Error::NotFound(_)) => "does not exist",
            Err(error) => return Err(error.into()),
        };
        Ok(Lookup::OutOfReach(format!("the Secret {namespace}/{name}, which {cause}")))
    }

    fn annotation(&self, key: &str) -> Result<Option<&str>> {
        match self.service.annotations().get(key).map(|value| value.trim()) {
            None | Some("") => Ok(None),
            Some(value) if is_name(value) => Ok(Some(value)),
            Some(value) => bail!(
                "{key} of the Service {} is {value:?} (set it to a plain name)",
                service::name(&self.service)
            ),
        }
    }
}

/// What a Secret holds under a key, or nothing if it lacks the key.
pub fn value<'a>(secret: &'a Secret, key: &str) -> &'a [u8] {
    secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[], |value| &value.0)
}
