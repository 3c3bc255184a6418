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

impl Choice {
    pub(super) fn takes(&self, namespace: &str, pod: &Pod) -> bool {
        let listed = |patterns: &[String]| patterns.iter().any(|it| matches(it, namespace));
        (self.namespaces.is_empty() || listed(&self.namespaces))
            && !listed(&self.exclude_namespaces)
            && self.selector.matches(&pod.labels)
            && !pod.opts_out()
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
        assert_eq!(all.map(|it| choice.takes(it, &pod)), [true, false, true, false, false]);
        pod.labels.insert("tier".into(), "batch".into());
        assert!(!choice.takes("shop", &pod));
        assert!(Choice::default().takes("shop", &pod));
        pod.annotations.insert("pilotlight.dev/profile".into(), "false".into());
        assert!(!Choice::default().takes("shop", &pod));
    }
}
