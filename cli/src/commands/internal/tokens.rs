//! Makes a cluster's tokens inside the cluster, so that no manifest has to hold one.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Map, json};

const ROLES: [&str; 4] = ["agent", "push", "read", "capture"];

/// Gives a random token to each role that has no key in a Secret of this pod's namespace.
pub(super) async fn fill(name: &str) -> Result<()> {
    let client = kube::Client::try_default().await.context("cannot find the API server")?;
    let secrets = Api::<Secret>::default_namespaced(client);
    let secret = secrets.get(name).await.with_context(|| format!("cannot read Secret {name}"))?;
    let present = secret.data.unwrap_or_default();
    let missing = ROLES.into_iter().filter(|role| !present.contains_key(*role));
    let tokens: Map<_, _> = missing.map(|role| (role.to_owned(), token().into())).collect();
    let made = tokens.len();
    if made > 0 {
        // With the version, a token that another has set since is not overwritten.
        let version = json!({"resourceVersion": secret.metadata.resource_version});
        let patch = Patch::Merge(json!({"metadata": version, "stringData": tokens}));
        let patched = secrets.patch(name, &PatchParams::default(), &patch).await;
        patched.with_context(|| format!("cannot write Secret {name}"))?;
    }
    tracing::info!("Secret {name} has a token for each role, {made} of them new");
    Ok(())
}

/// 256 bits from a cryptographic generator that the system seeds.
fn token() -> String {
    format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())
}
