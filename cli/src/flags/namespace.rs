//! `-n` and `-A`, for the commands that read what is stored.

use anyhow::{Result, ensure};
use pilotlight_profile::Selector;

use super::client::UserFlags;
use super::cluster;
use crate::output;

/// The label that `-n` is a condition on.
pub(crate) const NAMESPACE: &str = "namespace";

#[derive(Debug, clap::Args)]
pub(crate) struct NamespaceFlags {
    /// Only this namespace [default: every namespace, and the nodes' own processes]
    #[arg(short, long, env = "PILOTLIGHT_QUERY_NAMESPACE", value_name = "NAME", value_parser = cluster::namespace)]
    namespace: Option<String>,
    /// Every namespace, whatever -n says
    #[arg(short = 'A', long, env = "PILOTLIGHT_QUERY_ALL_NAMESPACES", value_parser = clap::builder::BoolishValueParser::new())]
    all_namespaces: bool,
}

impl NamespaceFlags {
    /// The one namespace that is asked for.
    pub(crate) fn chosen(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| !self.all_namespaces)
    }

    /// For a list that is narrowed here. `open` has what the collector showed, or nothing for all.
    pub(crate) fn check_open(&self, open: &[String]) -> Result<()> {
        let Some(name) = self.chosen().filter(|_| !open.is_empty()) else { return Ok(()) };
        let covers = |open: &String| {
            open.strip_suffix('*').map_or(name == open, |start| name.starts_with(start))
        };
        ensure!(
            open.iter().any(covers),
            "the namespace {name:?} is not open to you, or has no profiles (you may read {})",
            open.join(", ")
        );
        Ok(())
    }

    /// The selector's text, with a condition on the chosen namespace.
    pub(crate) fn narrow(&self, selector: &Selector) -> Result<String> {
        let text = selector.text();
        let Some(name) = self.chosen() else { return Ok(text.to_owned()) };
        ensure!(
            selector.allows(NAMESPACE, name),
            "-n chooses the namespace {name}, which the selector rules out (leave out one of them)"
        );
        // A namespace's name has nothing that needs an escape.
        Ok(selector.text_with(&format!("{NAMESPACE}=\"{name}\"")))
    }

    /// kubectl keeps to the context's namespace unless told otherwise, and these commands do not.
    /// This says so to a user whose context has one.
    pub(crate) fn note_default(&self, client: &UserFlags) {
        if self.namespace.is_some() || self.all_namespaces || !client.goes_through_kubernetes() {
            return;
        }
        if let Some(name) = client.cluster.context_namespace().filter(|name| name != "default") {
            output::note(&format!(
                "this is of every namespace that you may read (-n {name} keeps to your context's; -A drops this note)"
            ));
        }
    }
}
