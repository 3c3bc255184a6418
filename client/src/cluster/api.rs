//! The connection to the Kubernetes API, and its failures in words.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::client::UpgradeConnectionError;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::causes::root_cause;

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("{0} (ask the cluster's administrator for that right)")]
    Forbidden(String),
    #[error("{0} (try again)")]
    NotFound(String),
    #[error(
        "cannot use the Kubernetes API: {0} (check --context, and that `kubectl get pods` works)"
    )]
    Other(String),
}

/// A kubeconfig and its context, or else the default ones.
pub async fn config(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Config> {
    let file = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(unusable)?;
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)
}

pub fn client(config: Config) -> Result<Client> {
    crate::connection::use_ring();
    Client::try_from(config).map_err(unusable)
}

fn unusable(cause: impl ToString) -> anyhow::Error {
    // After its first line, a YAML error quotes the file, which holds credentials.
    anyhow!(
        "cannot use the kubeconfig: {} (check --kubeconfig and --context, or pass the collector's URL as --collector)",
        cause.to_string().lines().next().unwrap_or_default()
    )
}

pub(super) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let silent = |_| Error::Other(format!("it gave no answer in {} s", TIMEOUT.as_secs()));
    tokio::time::timeout(TIMEOUT, request).await.map_err(silent)?.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 403 => Error::Forbidden(status.message),
        kube::Error::Api(status) if status.code == 404 => Error::NotFound(status.message),
        kube::Error::Api(status) => Error::Other(status.message),
        kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(status))
            if status == 403 =>
        {
            Error::Forbidden("a port-forward takes `get` and `create` on pods/portforward".into())
        }
        error => Error::Other(root_cause(&error)),
    })
}
