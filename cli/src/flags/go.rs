//! The agent's flags for Go's own profiles.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use pilotlight_agent::scrape;
use pilotlight_proto::go::Component;

use super::values::interval;

const POD_SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Debug, clap::Args)]
pub(crate) struct GoFlags {
    /// Look for these in the agent's network namespace, for Go's own profiles: kube-apiserver,
    /// kube-scheduler, kube-controller-manager, kubelet and etcd
    #[arg(long, env = "PILOTLIGHT_COMPONENTS", value_name = "NAMES", value_delimiter = ',', value_parser = Component::named)]
    components: Vec<Component>,
    /// A component's port where it is not the usual one, like kube-apiserver=443
    #[arg(long, env = "PILOTLIGHT_COMPONENT_PORT", value_name = "NAME=PORT", value_delimiter = ',', value_parser = port)]
    component_port: Vec<(Component, u16)>,
    /// Holds the token that components are shown, and the cluster's ca.crt [default: the pod's]
    #[arg(long, env = "PILOTLIGHT_SERVICE_ACCOUNT_DIR", value_name = "DIR")]
    service_account_dir: Option<PathBuf>,
    /// The PEM client certificate for etcd [default: ask it without TLS]
    #[arg(long, env = "PILOTLIGHT_ETCD_CERT", value_name = "FILE", requires = "etcd_key")]
    etcd_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "PILOTLIGHT_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// Scrape the Go pods whose annotations ask for it; needs --watch-pods
    #[arg(long, env = "PILOTLIGHT_SCRAPE_PODS", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set, value_parser = BoolishValueParser::new())]
    scrape_pods: bool,
    /// Scrape the --components
    #[arg(long, env = "PILOTLIGHT_SCRAPE_COMPONENTS", value_parser = BoolishValueParser::new())]
    scrape_components: bool,
    /// How often to scrape, from 1s to 5m
    #[arg(long, env = "PILOTLIGHT_SCRAPE_INTERVAL", value_name = "DURATION", default_value = "60s", value_parser = interval)]
    scrape_interval: Duration,
}

impl GoFlags {
    /// Pods' addresses and ports are known only from the API server.
    pub(crate) fn config(self, watches_pods: bool) -> scrape::Config {
        let with_port = |&component: &Component| {
            let given = self.component_port.iter().rfind(|(named, _)| *named == component);
            (component, given.map_or(component.usual_port(), |&(_, port)| port))
        };
        scrape::Config {
            components: self.components.iter().map(with_port).collect(),
            service_account: self.service_account_dir.unwrap_or_else(|| POD_SERVICE_ACCOUNT.into()),
            etcd_identity: self.etcd_cert.zip(self.etcd_key),
            api_service: api_service(),
            scrape_pods: self.scrape_pods && watches_pods,
            scrape_components: self.scrape_components,
            interval: self.scrape_interval,
        }
    }
}

/// The address of the API server's Service, which the kubelet tells every pod.
fn api_service() -> Option<SocketAddr> {
    let part = |name| std::env::var(format!("KUBERNETES_SERVICE_{name}")).ok();
    Some(SocketAddr::new(part("HOST")?.parse().ok()?, part("PORT")?.parse().ok()?))
}

fn port(text: &str) -> Result<(Component, u16), String> {
    let (name, port) = text.split_once('=').ok_or("write it like kube-apiserver=443")?;
    let port = port.trim().parse().ok().filter(|&port| port != 0);
    Ok((Component::named(name)?, port.ok_or("a port is a number from 1 to 65535")?))
}
