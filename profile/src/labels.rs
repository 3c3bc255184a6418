//! The labels of a series.

use std::collections::BTreeMap;

/// Each name with its value.
pub type Labels = BTreeMap<String, String>;

/// The first pair of [`Labels`] allocates a whole node.
pub(crate) const MAP_BYTES: usize = 512;
/// What each pair takes beside its text.
pub(crate) const PAIR_BYTES: usize = 96;

/// Whether a selector could name a label of this name.
pub fn is_label_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether the label `source` is one that only agents may give.
pub fn has_agents_source(labels: &Labels) -> bool {
    labels.get("source").is_some_and(|source| source == "ebpf" || source == "scrape")
}
