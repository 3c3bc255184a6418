//! The flags that choose a Kubernetes cluster, and the name by which kubectl runs this program.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use pilotlight_client::cluster::{self, is_name};

/// Whether kubectl ran this program. It finds its plugins by the names of their files.
pub(crate) fn is_kubectl_plugin() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-pilotlight")
}

/// What the user typed to run this.
pub(crate) fn program() -> &'static str {
    if is_kubectl_plugin() { "kubectl pilotlight" } else { "pilotlight" }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Through Kubernetes, in place of --collector")]
pub(crate) struct ClusterFlags {
    /// The collector's namespace [default: wherever there is one]
    #[arg(long, env = "PILOTLIGHT_COLLECTOR_NAMESPACE", value_name = "NAME", value_parser = namespace)]
    pub(super) collector_namespace: Option<String>,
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
        cluster::client(self.config().await?)
    }

    pub(super) async fn config(&self) -> Result<Config> {
        cluster::config(self.kubeconfig.as_deref(), self.context.clone()).await
    }

    /// The namespace that the context names. It runs no login program, as a client would, and
    /// leaves what is wrong with the kubeconfig for [`Self::client`] to say.
    pub(super) fn context_namespace(&self) -> Option<String> {
        let file =
            self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).ok()?;
        let name = self.context.clone().or(file.current_context)?;
        file.contexts.into_iter().find(|context| context.name == name)?.context?.namespace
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

/// Reads a namespace's name strictly, as it becomes part of a URL's path.
pub(super) fn namespace(text: &str) -> Result<String, String> {
    let name = Some(text.trim().to_ascii_lowercase()).filter(|name| is_name(name));
    name.ok_or_else(|| "a namespace's name has only letters, digits and -".into())
}
