//! Decides which containers are profiled.

use super::{LabelSelector, Pod};

/// A container is profiled if it passes all of these. The default passes every one.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Empty for all. Each is a [pattern](matches).
    pub namespaces: Vec<String>,
    pub exclude_namespaces: Vec<String>,
    pub selector: LabelSelector,
}

/// Why a container is not profiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exclusion {
    OptedOut,
    /// It may have opted out: see [`Pod::is_unconfirmed`].
    Unconfirmed,
    /// The agent's flag of this name leaves it out.
    Flag(&'static str),
}

impl Choice {
    pub(super) fn exclusion(&self, namespace: &str, pod: &Pod) -> Option<Exclusion> {
        let listed =
            |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, namespace));
        if !self.namespaces.is_empty() && !listed(&self.namespaces) {
            Some(Exclusion::Flag("--namespaces"))
        } else if listed(&self.exclude_namespaces) {
            Some(Exclusion::Flag("--exclude-namespaces"))
        } else if !self.selector.matches(&pod.labels) {
            Some(Exclusion::Flag("--pod-selector"))
        } else if pod.opts_out() {
            Some(Exclusion::OptedOut)
        } else {
            pod.is_unconfirmed.then_some(Exclusion::Unconfirmed)
        }
    }
}

/// A pattern is a name, or the start of one and `*`.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every condition has to hold, so an exclusion or an opt-out wins over an inclusion.
    #[test]
    fn leaving_out_wins() {
        let choice = Choice {
            namespaces: vec!["shop".into(), "team-*".into()],
            exclude_namespaces: vec!["team-secret".into()],
            selector: "tier!=batch".parse().unwrap(),
        };
        let mut pod = Pod::default();
        let all = ["shop", "shop-2", "team-a", "team-secret", "other"];
        let taken = all.map(|namespace| choice.exclusion(namespace, &pod).is_none());
        assert_eq!(taken, [true, false, true, false, false]);
        pod.labels.insert("tier".into(), "batch".into());
        assert_eq!(choice.exclusion("shop", &pod), Some(Exclusion::Flag("--pod-selector")));
        assert_eq!(Choice::default().exclusion("shop", &pod), None);
        pod.annotations.insert("pilotlight.dev/profile".into(), "false".into());
        assert_eq!(Choice::default().exclusion("shop", &pod), Some(Exclusion::OptedOut));
    }
}
