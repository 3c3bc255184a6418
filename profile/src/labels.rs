//! The labels of a series.

use std::borrow::Cow;
use std::collections::BTreeMap;

/// Each name with its value.
pub type Labels = BTreeMap<String, String>;

/// The first pair of [`Labels`] allocates a whole node.
pub(crate) const MAP_BYTES: usize = 512;
/// What each pair takes beside its text.
pub(crate) const PAIR_BYTES: usize = 96;

/// A label that no series stores and every one has: its workload, or else its container or its unit.
pub const SERVICE: &str = "__service__";
/// The labels that [`SERVICE`] is taken from, the first being the best.
pub const SERVICE_SOURCES: [&str; 3] = ["workload", "container", "unit"];
/// The [`SERVICE`] of a series that has none of those.
pub const UNKNOWN_SERVICE: &str = "unknown";

/// A label's value, which is empty if there is no such label.
pub fn label<'a>(labels: &'a Labels, name: &str) -> &'a str {
    if name != SERVICE {
        return labels.get(name).map_or("", String::as_str);
    }
    let mut values = SERVICE_SOURCES.into_iter().map(|name| label(labels, name));
    values.find(|value| !value.is_empty()).unwrap_or(UNKNOWN_SERVICE)
}

/// Whether a selector could name a label of this name.
pub fn is_label_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Another tool's name for a label, spelled so that a selector can name it.
pub fn label_name(foreign: &str) -> Cow<'_, str> {
    if is_label_name(foreign) {
        return foreign.into();
    }
    let lead = if foreign.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    format!("{lead}{}", foreign.replace(|c: char| !c.is_ascii_alphanumeric(), "_")).into()
}

/// Whether the label `source` is one that only agents may give.
pub fn has_agents_source(labels: &Labels) -> bool {
    labels.get("source").is_some_and(|source| source == "ebpf" || source == "scrape")
}
