//! Reads and writes Secrets, and makes tokens in the cluster, so that no manifest has to hold one.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, Patch, PatchParams};
use pilotlight_client::cluster;
use serde_json::json;

const ROLES: [&str; 5] = ["agent", "push", "read", "capture", "symbols"];

/// Gives a random token to each role that has no key in a Secret of this pod's namespace.
pub(super) async fn fill_tokens(name: &str) -> Result<()> {
    let client = kube::Client::try_default().await.context("cannot find the API server")?;
    let secrets = Api::<Secret>::default_namespaced(client);
    let stored = read(&secrets, name).await?;
    let is_missing =
        |role: &&str| stored.data.as_ref().is_none_or(|data| !data.contains_key(*role));
    let tokens =
        BTreeMap::from_iter(ROLES.into_iter().filter(is_missing).map(|role| (role, token())));
    let made = tokens.len();
    write(&secrets, &stored, tokens).await?;
    tracing::info!("Secret {name} has a token for each role, {made} of them new");
    Ok(())
}

/// 256 bits from a cryptographic generator that the system seeds.
fn token() -> String {
    format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())
}

pub(super) async fn read(secrets: &Api<Secret>, name: &str) -> Result<Secret> {
    secrets.get(name).await.with_context(|| format!("cannot read Secret {name}"))
}

/// Writes what differs. Fails if another has written to the Secret since `stored` was read.
pub(super) async fn write(
    secrets: &Api<Secret>,
    stored: &Secret,
    data: BTreeMap<&str, String>,
) -> Result<()> {
    if data.iter().all(|(key, text)| cluster::value(stored, key) == text.as_bytes()) {
        return Ok(());
    }
    let name = stored.metadata.name.as_deref().unwrap_or_default();
    let version = json!({"resourceVersion": stored.metadata.resource_version});
    let patch = Patch::Merge(json!({"metadata": version, "stringData": data}));
    let patched = secrets.patch(name, &PatchParams::default(), &patch).await;
    patched.map(drop).with_context(|| format!("cannot write Secret {name}"))
}
