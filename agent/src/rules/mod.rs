//! Takes captures when a container's counters call for them. `docs/rules.md` has the format.
//!
//! `file` makes the rules of a `yaml` tree. `watch` tests each rule's `condition`, and asks the
//! collector for what the `ledger` of cool-downs and the budget allows.

mod condition;
mod file;
mod growth;
mod ledger;
#[cfg(test)]
mod tests;
mod watch;
mod yaml;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::SignedDuration;
use pilotlight_profile::LabelSelector;

use self::condition::Condition;
pub(crate) use self::watch::Watcher;
use self::yaml::Mistake;
use crate::discovery::Listed;

/// The contents of a file of rules. The default has no rule.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// How often the rules of one node may fire in an hour.
    budget: usize,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    name: String,
    /// These three are empty for any.
    namespace: String,
    container: String,
    selector: (String, LabelSelector),
    when: Condition,
    lasting: Duration,
    cooldown: Duration,
    /// What the agent's engines record, and what a Go program is asked for.
    events: Vec<&'static str>,
    go_events: Vec<&'static str>,
    duration: Duration,
    port: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the rules in {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{}, line {line}: {message}", path.display())]
    Mistake { path: PathBuf, line: u64, message: String },
}

impl Rules {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text =
            yaml::read(path).map_err(|cause| Error::Unreadable { path: path.into(), cause })?;
        let path = path.into();
        file::parse(&text).map_err(|Mistake { line, message }| Error::Mistake {
            path,
            line,
            message,
        })
    }
}

impl Rule {
    fn covers(&self, listed: &Listed) -> bool {
        let is = |label, wanted: &String| wanted.is_empty() || listed.label(label) == wanted;
        listed.exclusion.is_none()
            && is("namespace", &self.namespace)
            && is("container", &self.container)
            && self.selector.1.matches(&listed.pod.labels)
    }
}

/// A duration as text, such as `1m 30s`.
fn spelled(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// A line for each rule, with its defaults filled in.
impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for rule in &self.rules {
            let Rule { name, namespace, container, selector: (selector, _), when, .. } = rule;
            write!(f, "{name}: when {when} for {}", spelled(rule.lasting))?;
            let places =
                [("in the container", container), ("of pods with", selector), ("in", namespace)];
            for (word, value) in places.into_iter().filter(|(_, value)| !value.is_empty()) {
                write!(f, " {word} {value}")?;
            }
            let events = [&*rule.events, &rule.go_events].concat().join(" and ");
            write!(f, ", capture {events}")?;
            if !rule.events.is_empty() {
                write!(f, " for {}", spelled(rule.duration))?;
            }
            writeln!(f, ", then cool down for {}", spelled(rule.cooldown))?;
        }
        match self.rules.is_empty() {
            true => writeln!(f, "there are no rules"),
            false => writeln!(f, "each node's rules may fire {} times an hour", self.budget),
        }
    }
}
