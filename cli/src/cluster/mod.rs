//! Reaches a collector in Kubernetes with the user's kubeconfig.

mod api;
mod forward;
pub(crate) mod proxies;
mod service;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::{Api, Client, ResourceExt};
use pilotlight_proto::client::Collector;
use pilotlight_proto::credentials::{FormatError, Token};

use crate::output;

const TOKEN_SECRET: &str = "pilotlight.dev/token-secret";
const TLS_SECRET: &str = "pilotlight.dev/tls-secret";
const TLS_SERVER_NAME: &str = "pilotlight.dev/tls-server-name";
/// Holds the chart's own CAs, as PEM.
pub(crate) const CA_ANNOTATION: &str = "pilotlight.dev/ca";

/// kubectl runs its plugins by the names of their files.
pub(crate) fn is_kubectl_plugin() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-pilotlight")
}

/// What the user typed to run this.
pub(crate) fn program() -> &'static str {
    if is_kubectl_plugin() { "kubectl pilotlight" } else { "pilotlight" }
}

/// What a command's token has to allow.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    Read,
    Capture,
    Push,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Through Kubernetes, in place of --collector")]
pub(crate) struct ClusterFlags {
    /// The collector's namespace [default: wherever there is one]
    #[arg(long, env = "PILOTLIGHT_COLLECTOR_NAMESPACE", value_name = "NAME", value_parser = namespace)]
    collector_namespace: Option<String>,
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, env = "PILOTLIGHT_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, env = "PILOTLIGHT_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

impl ClusterFlags {
    pub(crate) fn is_given(&self) -> bool {
        self.collector_namespace.is_some() || self.kubeconfig.is_some() || self.context.is_some()
    }

    pub(crate) async fn client(&self) -> Result<Client> {
        api::client(self.kubeconfig.as_deref(), self.context.clone()).await
    }

    /// These flags as a shell would take them, each after a space.
    pub(crate) fn spelled(&self) -> String {
        let flags = [
            ("collector-namespace", self.collector_namespace.clone()),
            ("kubeconfig", self.kubeconfig.as_ref().map(|path| path.display().to_string())),
            ("context", self.context.clone()),
        ];
        let spell = |(flag, value): (_, Option<String>)| {
            Some(format!(" --{flag} '{}'", value?.replace('\'', r"'\''")))
        };
        flags.into_iter().filter_map(spell).collect()
    }
}

/// It becomes part of a URL's path.
fn namespace(text: &str) -> Result<String, String> {
    let name = Some(text.trim().to_ascii_lowercase()).filter(|name| is_name(name));
    name.ok_or_else(|| "a namespace's name has only letters, digits and -".into())
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

/// A cluster, and the collector's Service in it.
pub(crate) struct Cluster {
    client: Client,
    service: Service,
}

/// What came of looking for the Secret that an annotation of the Service names.
enum Lookup {
    Found(Box<Secret>),
    NotNamed,
    /// Which Secret it is, and why it was not read.
    OutOfReach(String),
}

impl Cluster {
    pub(crate) async fn find(flags: &ClusterFlags) -> Result<Self> {
        let client = flags.client().await?;
        let service = service::find(&client, flags.collector_namespace.as_deref()).await?;
        Ok(Self { client, service })
    }

    /// Each of its connections is a port-forward.
    pub(crate) fn collector(&self) -> Result<Collector> {
        let url = match self.annotation(TLS_SERVER_NAME)? {
            Some(name) => format!("https://{name}"),
            None => "http://localhost".into(),
        };
        let tunnel = forward::tunnel(self.client.clone(), self.service.clone());
        Ok(url.parse::<Collector>()?.through(tunnel))
    }

    /// Adds the least token that has the role, if the user may see it.
    pub(crate) async fn add_token(&self, collector: Collector, role: Role) -> Result<Collector> {
        let secret = match self.secret(TOKEN_SECRET).await? {
            Lookup::Found(secret) => secret,
            Lookup::NotNamed => return Ok(collector),
            Lookup::OutOfReach(place) => {
                output::note(&format!("the token is in {place}"));
                return Ok(collector);
            }
        };
        let name = secret.name_any();
        let keys: &[_] = match role {
            Role::Read => &["read", "capture"],
            Role::Push => &["push"],
            Role::Capture => &["capture"],
        };
        for key in keys {
            match Token::first_in(value(&secret, key)) {
                Ok(token) => return Ok(collector.with_token(token)),
                Err(FormatError::NoToken) => {}
                Err(error) => bail!("cannot use `{key}` in the Secret {name}: {error}"),
            }
        }
        output::note(&format!("the Secret {name} has no token under `{}`", keys.join("` or `")));
        Ok(collector)
    }

    /// Adds the CA, if the user may see it. A certificate from a public CA comes with none.
    pub(crate) async fn add_ca(&self, collector: Collector) -> Result<Collector> {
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
                output::note(&format!("the CA is in {place}"));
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

/// Empty if the Secret lacks the key.
pub(crate) fn value<'a>(secret: &'a Secret, key: &str) -> &'a [u8] {
    secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[], |value| &value.0)
}
