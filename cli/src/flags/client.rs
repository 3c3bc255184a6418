//! The flags of the commands that talk to a collector.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use pilotlight_client::capture::remote::Remote;
use pilotlight_client::cluster::{Cluster, Role};
use pilotlight_client::connection::{Collector, Connection};
use pilotlight_profile::limits::MAX_INFLATED_BYTES;
use pilotlight_proto::v1::insight_service_client::InsightServiceClient;
use pilotlight_proto::v1::query_service_client::QueryServiceClient;

use super::cluster::{self, ClusterFlags};
use crate::output;

const DEFAULT_URL: &str = "http://127.0.0.1:4040";

/// Where the collector is, and what to show it.
#[derive(Debug, Args)]
pub(crate) struct ConnectionFlags {
    /// The collector to talk to [default: http://127.0.0.1:4040; under kubectl, the cluster's]
    #[arg(long, env = "PILOTLIGHT_COLLECTOR", value_name = "URL")]
    collector: Option<Collector>,
    /// A file whose first token is shown to the collector
    #[arg(long, env = "PILOTLIGHT_TOKEN_FILE", value_name = "FILE", hide_env_values = true)]
    token_file: Option<PathBuf>,
    /// The PEM certificate of the CA to trust for https [default: the system's]
    #[arg(long, env = "PILOTLIGHT_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl ConnectionFlags {
    pub(crate) fn by_url(&self) -> Collector {
        let default = || DEFAULT_URL.parse().expect("the default is a URL");
        self.add_files(self.collector.clone().unwrap_or_else(default))
    }

    fn add_files(&self, collector: Collector) -> Collector {
        let collector = self.token_file.iter().cloned().fold(collector, Collector::with_token_file);
        self.tls_ca.iter().cloned().fold(collector, Collector::with_ca_file)
    }
}

/// For a person, who may also reach the collector through Kubernetes.
#[derive(Debug, Args)]
pub(crate) struct UserFlags {
    #[command(flatten)]
    flags: ConnectionFlags,
    #[command(flatten)]
    pub(crate) cluster: ClusterFlags,
}

impl UserFlags {
    /// Connects to the collector, with a token that has the role.
    pub(crate) async fn connect(&self, role: Role) -> Result<Remote> {
        Remote::connect(self.collector(role).await?).await
    }

    /// Finds the collector. `role` picks the token, where that comes from the cluster's Secret.
    pub(crate) async fn collector(&self, role: Role) -> Result<Collector> {
        let Self { flags, cluster } = self;
        if let Some(url) = flags.collector.as_ref().filter(|_| cluster.is_given()) {
            bail!(
                "both {url} and a cluster are named (leave out --collector and \
                 PILOTLIGHT_COLLECTOR, or --collector-namespace, --kubeconfig and --context)"
            );
        }
        if !self.goes_through_kubernetes() {
            return Ok(flags.by_url());
        }
        let namespace = cluster.collector_namespace.as_deref();
        let cluster = Cluster::find(cluster.config().await?, namespace, output::note).await?;
        let mut collector = flags.add_files(cluster.collector()?);
        if flags.tls_ca.is_none() {
            collector = cluster.add_ca(collector).await?;
        }
        if flags.token_file.is_none() {
            collector = cluster.add_credentials(collector, role).await?;
        }
        Ok(collector)
    }

    /// Whether the collector is reached with a kubeconfig, and not by its URL.
    pub(crate) fn goes_through_kubernetes(&self) -> bool {
        self.flags.collector.is_none() && (self.cluster.is_given() || cluster::is_kubectl_plugin())
    }

    /// Connects, makes one call to `InsightService`, and words any failure.
    pub(crate) async fn ask_for_insight<T>(
        &self,
        call: impl AsyncFnOnce(InsightServiceClient<Connection>) -> tonic::Result<tonic::Response<T>>,
    ) -> Result<T> {
        let remote = self.connect(Role::Read).await?;
        let client = InsightServiceClient::new(remote.connection())
            .max_decoding_message_size(MAX_INFLATED_BYTES);
        remote.once(async |_| call(client).await).await
    }

    /// The same for `QueryService`.
    pub(crate) async fn ask<T>(
        &self,
        call: impl AsyncFnOnce(QueryServiceClient<Connection>) -> tonic::Result<tonic::Response<T>>,
    ) -> Result<T> {
        let collector = self.collector(Role::Read).await?;
        let client = QueryServiceClient::new(collector.connect().await?)
            .max_decoding_message_size(2 * MAX_INFLATED_BYTES);
        let response = call(client).await.map_err(|status| anyhow!(collector.explain(&status)));
        Ok(response?.into_inner())
    }
}
