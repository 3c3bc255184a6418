//! Who is asking, and which namespaces are open to them. The catalog gives out nothing without the latter.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use pilotlight_profile::labels::label;
use pilotlight_profile::waits::{HIDDEN, NEIGHBOUR};
use pilotlight_profile::{Labels, SampleLabels, Slice};

use crate::text::some_of;

/// The label by which data belongs to a team.
pub(crate) const NAMESPACE: &str = "namespace";

/// The namespaces in which a caller may do what it asks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Namespaces {
    /// Every one, and what is in none, such as a node's own processes.
    All,
    /// A name that ends in `*` stands for all that begin so.
    Only(Arc<BTreeSet<String>>),
}

impl Namespaces {
    pub(crate) fn none() -> Self {
        Self::Only(Arc::default())
    }

    pub(crate) fn only(names: impl IntoIterator<Item = String>) -> Self {
        Self::Only(Arc::new(names.into_iter().collect()))
    }

    pub(crate) fn is_all(&self) -> bool {
        *self == Self::All
    }

    /// `None` for all.
    pub(crate) fn names(&self) -> Option<&BTreeSet<String>> {
        match self {
            Self::All => None,
            Self::Only(names) => Some(names),
        }
    }

    /// The same, for an answer.
    pub(crate) fn listed(&self) -> Option<Vec<String>> {
        self.names().map(|names| names.iter().cloned().collect())
    }

    pub(crate) fn union(self, other: &Self) -> Self {
        match self.names().zip(other.names()) {
            Some((ours, theirs)) => Self::only(ours.union(theirs).cloned()),
            None => Self::All,
        }
    }

    /// An empty name stands for what is in no namespace.
    pub(crate) fn has(&self, namespace: &str) -> bool {
        let Some(names) = self.names() else { return true };
        let mut prefixes = names.iter().filter_map(|name| name.strip_suffix('*'));
        !namespace.is_empty()
            && (names.contains(namespace) || prefixes.any(|prefix| namespace.starts_with(prefix)))
    }

    /// Whether what has these labels is in one of them.
    pub(crate) fn covers(&self, labels: &Labels) -> bool {
        self.has(label(labels, NAMESPACE))
    }

    /// A value of a sample's label as it may be shown. Only `neighbour` tells of other namespaces.
    pub(crate) fn show<'a>(&self, name: &str, value: &'a str) -> &'a str {
        let names_nobody = value.is_empty() || value.starts_with('[');
        let namespace = || value.split_once('/').map_or("", |(namespace, _)| namespace);
        if name != NEIGHBOUR || names_nobody || self.has(namespace()) { value } else { HIDDEN }
    }

    /// The same for all of a sample's labels.
    pub(crate) fn hide_neighbour(&self, labels: &mut SampleLabels) {
        if self.is_all() {
            return;
        }
        let neighbour = labels.get(NEIGHBOUR);
        if self.show(NEIGHBOUR, neighbour) != neighbour {
            *labels = SampleLabels::of_pairs(labels.iter().chain([(NEIGHBOUR, HIDDEN)]).collect());
        }
    }

    pub(crate) fn hide_neighbours(&self, slice: &mut Slice) {
        slice.samples.iter_mut().for_each(|sample| self.hide_neighbour(&mut sample.labels));
    }
}

impl fmt::Display for Namespaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().map_or("every namespace".into(), some_of))
    }
}

/// Whoever has made a request, with their rights for its route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Caller {
    /// As the cluster or a file of tokens names them. It is empty if neither does.
    pub(crate) user: String,
    pub(crate) namespaces: Namespaces,
    /// The one node that an agent may speak for, if it has shown its pod's token.
    pub(crate) node: Option<String>,
}

impl Caller {
    /// The collector's own jobs, and anyone where nobody is asked who they are.
    pub(crate) fn unrestricted() -> Self {
        Self::in_namespaces(Namespaces::All)
    }

    pub(crate) fn in_namespaces(namespaces: Namespaces) -> Self {
        Self { user: String::new(), namespaces, node: None }
    }

    /// The one that the gate has put in a request's extensions. Without the gate, it has no rights.
    pub(crate) fn of(extensions: Option<&Self>) -> Self {
        extensions.cloned().unwrap_or_else(|| Self::in_namespaces(Namespaces::none()))
    }

    pub(crate) fn check_node(&self, node: &str) -> tonic::Result<()> {
        match &self.node {
            Some(own) if own != node => Err(tonic::Status::permission_denied(format!(
                "the token is of a pod on the node {own}, and is good for no other \
                 (give that name as --node)"
            ))),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A name opens itself and a prefix its family. Only the right to all opens what has no namespace.
    #[test]
    fn names_and_prefixes_open_only_their_namespaces() {
        let some = Namespaces::only(["shop", "lab-*"].map(String::from));
        let opened = ["shop", "shop-2", "lab-1", "lab", "*", ""].map(|name| some.has(name));
        assert_eq!(opened, [true, false, true, false, false, false]);
        assert!(!Namespaces::only(["*".into()]).has("") && Namespaces::All.has(""));
    }

    /// Pods of other namespaces and the node's own units lose their names, and nothing else does.
    #[test]
    fn only_strangers_are_hidden() {
        let shop = Namespaces::only(["shop".into()]);
        for (neighbour, shown) in [
            ("shop/web-1", "shop/web-1"),
            ("bank/vault-1", HIDDEN),
            ("kubelet.service", HIDDEN),
            ("shop", HIDDEN),
            ("[itself]", "[itself]"),
        ] {
            let mut labels =
                SampleLabels::of_pairs(vec![(NEIGHBOUR, neighbour), ("thread", "a/b")]);
            shop.hide_neighbour(&mut labels);
            assert_eq!(Vec::from_iter(labels.iter()), [(NEIGHBOUR, shown), ("thread", "a/b")]);
        }
    }
}
