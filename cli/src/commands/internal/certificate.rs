//! Keeps the collector's certificate and its CAs in the Secrets of this pod's namespace.
//!
//! The chart runs it at each install or upgrade, and daily. It writes only what is due, and in an
//! order that lets the next run finish the work of one that was cut short.

mod authority;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::api::{Api, Patch, PatchParams};
use pilotlight_client::cluster::{self, CA_ANNOTATION};
use serde_json::json;

use self::authority::{Authorities, KeyedCertificate};
use super::secrets::{read, write};

const AUTHORITIES: &str = "authorities.json";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The Secret for tls.crt, tls.key and ca.crt
    #[arg(long)]
    secret: String,
    /// The Secret for the CAs' private keys, which no pod mounts
    #[arg(long)]
    ca_secret: String,
    /// The Service that shows ca.crt to those who may read no Secret
    #[arg(long)]
    service: String,
    /// The host names and IP addresses to certify
    #[arg(required = true)]
    names: Vec<String>,
}

pub(super) async fn renew(args: Args) -> Result<()> {
    pilotlight_client::connection::use_ring();
    let client = kube::Client::try_default().await.context("cannot find the API server")?;
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    let now = Timestamp::now();

    let stored = read(&secrets, &args.ca_secret).await?;
    let mut authorities = match cluster::value(&stored, AUTHORITIES) {
        [] => Authorities::default(),
        // The parser's own message could quote a private key.
        json => serde_json::from_slice(json).ok().with_context(|| {
            let secret = &args.ca_secret;
            format!("{AUTHORITIES} in Secret {secret} is damaged (remove it, to get a new CA)")
        })?,
    };
    authorities.renew(now)?;
    let json = serde_json::to_string(&authorities)?;
    write(&secrets, &stored, [(AUTHORITIES, json)].into()).await?;

    let bundle = authorities.bundle();
    let published = Patch::Merge(json!({"metadata": {"annotations": {CA_ANNOTATION: bundle}}}));
    let services = Api::<Service>::default_namespaced(client);
    let patched = services.patch(&args.service, &PatchParams::default(), &published).await;
    patched.with_context(|| format!("cannot annotate Service {}", args.service))?;

    let stored = read(&secrets, &args.secret).await?;
    let text = |key| String::from_utf8_lossy(cluster::value(&stored, key)).into_owned();
    let mut served = KeyedCertificate { certificate: text("tls.crt"), key: text("tls.key") };
    if let Err(reason) = authorities.check(&served, &args.names, now) {
        tracing::info!("making a new certificate, as Secret {} needs one: {reason}", args.secret);
        served = authorities.issue(&args.names, now)?;
    }
    let files = [("ca.crt", bundle), ("tls.crt", served.certificate), ("tls.key", served.key)];
    write(&secrets, &stored, files.into()).await?;
    tracing::info!("Secret {} has a certificate for {}", args.secret, args.names.join(", "));
    Ok(())
}
