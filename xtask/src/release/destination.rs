//! Where a release is published. Only the workflow's environment says so.

use anyhow::{Context, Result, ensure};

use crate::dist::VERSION;

/// A repository on GitHub, and the registry that holds its image and chart.
#[derive(Debug)]
pub(super) struct Destination {
    /// The repository's web page.
    pub(super) homepage: String,
    /// A host, with any port.
    pub(super) registry: String,
    /// `OWNER/NAME`.
    pub(super) repository: String,
}

impl Destination {
    /// Gives `None` outside a workflow, and fails on the tag of another version.
    pub(super) fn from_environment(read: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        // A workflow gives a variable that nobody has defined as an empty one.
        let variable = |name| read(name).filter(|value| !value.is_empty());
        let Some(repository) = variable("GITHUB_REPOSITORY") else {
            return Ok(None);
        };
        let reference = variable("GITHUB_REF").unwrap_or_default();
        if let Some(pushed) = reference.strip_prefix("refs/tags/") {
            ensure!(
                pushed == tag(),
                "the tag is {pushed}, but Cargo.toml has the version {VERSION} (change one of them)"
            );
        }
        let server = variable("GITHUB_SERVER_URL").context("GITHUB_SERVER_URL is not set")?;
        let remedy = "set the repository's variable REGISTRY to a container registry's host";
        let registry = variable("REGISTRY").with_context(|| format!("no registry ({remedy})"))?;
        ensure!(!registry.contains('/'), "{registry} is not a host alone ({remedy})");
        Ok(Some(Self { homepage: format!("{server}/{repository}"), registry, repository }))
    }

    /// Without a tag. A registry takes no capitals, which GitHub's names may have.
    pub(super) fn image(&self) -> String {
        format!("{}/{}", self.registry, self.repository).to_lowercase()
    }

    /// What Helm pushes to. It adds the chart's name.
    pub(super) fn charts(&self) -> String {
        self.image() + "/charts"
    }

    pub(super) fn chart(&self) -> String {
        self.charts() + "/pilotlight"
    }

    /// The URL of one of the release's files.
    pub(super) fn download(&self, file: &str) -> String {
        format!("{}/releases/download/{}/{file}", self.homepage, tag())
    }
}

/// This version's tag in git.
pub(super) fn tag() -> String {
    format!("v{VERSION}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_workflow(reference: &str, registry: &str) -> Result<Option<Destination>> {
        Destination::from_environment(|name| match name {
            "GITHUB_REPOSITORY" => Some("Team/Profiler".into()),
            "GITHUB_SERVER_URL" => Some("https://git.test".into()),
            "GITHUB_REF" => Some(reference.into()),
            "REGISTRY" => Some(registry.into()),
            _ => None,
        })
    }

    /// Capitals stay in URLs, and leave the names in the registry.
    #[test]
    fn addresses_follow_the_environment() {
        let found = in_workflow(&format!("refs/tags/v{VERSION}"), "oci.test").unwrap().unwrap();
        assert_eq!(found.image(), "oci.test/team/profiler");
        assert_eq!(found.chart(), "oci.test/team/profiler/charts/pilotlight");
        let url = format!("https://git.test/Team/Profiler/releases/download/v{VERSION}/a");
        assert_eq!(found.download("a"), url);
        assert!(in_workflow("refs/heads/main", "oci.test").unwrap().is_some());
        assert!(Destination::from_environment(|_| None).unwrap().is_none());
    }

    /// A wrong tag or registry stops the workflow before anything is built.
    #[test]
    fn mistakes_are_named() {
        let error = |reference, registry| in_workflow(reference, registry).unwrap_err().to_string();
        assert!(error("refs/tags/v0.0.0", "oci.test").starts_with("the tag is v0.0.0"));
        assert!(error("refs/heads/main", "").starts_with("no registry"));
        assert!(error("refs/heads/main", "https://oci.test").contains("not a host alone"));
    }
}
