//! Picks a capture's targets from the nodes' containers, or says what is near.

use std::collections::BTreeSet;
use std::iter::repeat;

use pilotlight_profile::text::printable;
use pilotlight_proto::capture::ALL_NAMESPACES;
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{CaptureTarget, Container};
use tonic::{Result, Status};

use super::request::{MAX_TARGETS, Request};
use crate::store::Node;
use crate::text::some_of;

/// A container and its node.
type Candidate<'a> = (&'a str, &'a Container);

/// One of the ways in which a request narrows the containers down.
#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Namespace,
    Node,
    Pod,
    Selector,
    Container,
}

const FILTERS: [Filter; 5] =
    [Filter::Namespace, Filter::Node, Filter::Pod, Filter::Selector, Filter::Container];

impl Filter {
    fn passes(self, request: &Request, (node, container): Candidate<'_>) -> bool {
        let fields = &request.fields;
        let is = |wanted: &str, name: &str| wanted.is_empty() || wanted == name;
        let among =
            |all: &[String], name: &str| all.is_empty() || all.iter().any(|one| one == name);
        match self {
            Self::Namespace if fields.namespace == ALL_NAMESPACES => true,
            Self::Namespace => is(&fields.namespace, &container.namespace),
            Self::Node => among(&fields.nodes, node),
            Self::Pod => among(&fields.pods, &container.pod),
            Self::Selector => request.selector.matches(&container.pod_labels),
            Self::Container => is(&fields.container, &container.name),
        }
    }

    /// Its name, and what the request has for it.
    fn asked(self, request: &Request) -> (&'static str, String) {
        let fields = &request.fields;
        match self {
            Self::Namespace => ("namespace", fields.namespace.clone()),
            Self::Node => ("node", some_of(&fields.nodes)),
            Self::Pod => ("pod", some_of(&fields.pods)),
            Self::Selector => ("selector", fields.selector.clone()),
            Self::Container => ("container", fields.container.clone()),
        }
    }

    /// What a request could have for it, to get this container.
    fn offered(self, (node, container): Candidate<'_>) -> Vec<String> {
        match self {
            Self::Namespace => vec![container.namespace.clone()],
            Self::Node => vec![node.to_owned()],
            Self::Pod => vec![container.pod.clone()],
            Self::Selector => {
                container.pod_labels.iter().map(|(k, v)| format!("{k}={v}")).collect()
            }
            Self::Container => vec![container.name.clone()],
        }
    }
}

fn candidates(nodes: &[Node]) -> impl Iterator<Item = Candidate<'_>> {
    nodes.iter().flat_map(|node| repeat(&*node.name).zip(&node.inventory.containers))
}

pub(super) fn matching<'a>(request: &Request, nodes: &'a [Node]) -> Vec<Candidate<'a>> {
    let passes =
        |&found: &Candidate<'_>| FILTERS.iter().all(|filter| filter.passes(request, found));
    candidates(nodes).filter(passes).collect()
}

/// The targets in order, and warnings. `unreported` are the nodes that have no inventory.
pub(super) fn targets(
    request: &Request,
    nodes: &[Node],
    unreported: &[String],
) -> Result<(Vec<CaptureTarget>, Vec<String>)> {
    let mut chosen = matching(request, nodes);
    let mut warnings = Vec::new();
    let wanted_nodes = &request.fields.nodes;
    let is_wanted = |node: &&String| wanted_nodes.is_empty() || wanted_nodes.contains(node);
    let unreported = some_of(unreported.iter().filter(is_wanted));
    if !unreported.is_empty() {
        warnings.push(format!(
            "no captures are taken on {unreported} (wait for the agent there to start, or upgrade it)"
        ));
    }
    if chosen.is_empty() {
        warnings.insert(0, no_match(request, &Vec::from_iter(candidates(nodes))));
        return Err(Status::not_found(printable(&warnings.join("; "))));
    }
    if request.fields.namespace.is_empty() {
        check_one_namespace(&chosen)?;
    }
    if chosen.len() > MAX_TARGETS {
        return Err(Status::invalid_argument(format!(
            "{} containers match, and the limit is {MAX_TARGETS} (choose fewer)",
            chosen.len()
        )));
    }
    for (filter, names) in [(Filter::Pod, &request.fields.pods), (Filter::Node, wanted_nodes)] {
        let found: BTreeSet<_> = chosen.iter().flat_map(|&found| filter.offered(found)).collect();
        let missing = some_of(names.iter().filter(|name| !found.contains(*name)));
        if !missing.is_empty() {
            let (kind, _) = filter.asked(request);
            warnings.push(format!("no running container matches for the {kind} {missing}"));
        }
    }
    chosen.sort_by_key(|&(node, found)| (&found.namespace, &found.pod, &found.name, node));
    Ok((chosen.into_iter().zip(0..).map(|(found, index)| target(index, found)).collect(), warnings))
}

/// Labels and names repeat among namespaces, and a capture must not reach another team's by chance.
fn check_one_namespace(chosen: &[Candidate<'_>]) -> Result<()> {
    let namespaces = chosen.iter().map(|(_, container)| match container.namespace.as_str() {
        "" => "none (outside Kubernetes)",
        namespace => namespace,
    });
    let namespaces = BTreeSet::from_iter(namespaces);
    if namespaces.len() <= 1 {
        return Ok(());
    }
    Err(Status::invalid_argument(printable(&format!(
        "the matches are in several namespaces: {} (name one with -n, or all with -A; \
         in the API, set `namespace` to one or to `{ALL_NAMESPACES}`)",
        some_of(namespaces)
    ))))
}

pub(super) fn target(index: u32, (node, container): Candidate<'_>) -> CaptureTarget {
    let Container { id, namespace, pod, name, image, refusal, workload, .. } = container.clone();
    let state = if refusal.is_some() { State::Failed } else { State::Pending };
    let refusal = refusal.unwrap_or_default();
    CaptureTarget {
        index,
        node: node.to_owned(),
        namespace,
        workload,
        pod,
        container: name,
        image,
        container_id: id,
        state: state.into(),
        cause: refusal.cause,
        message: refusal.message,
        ..CaptureTarget::default()
    }
}

/// Names the first filter that leaves nothing, and what it could have been.
fn no_match(request: &Request, all: &[Candidate<'_>]) -> String {
    let mut left = all.to_vec();
    let mut asked = Vec::new();
    for filter in FILTERS {
        let (kind, wanted) = filter.asked(request);
        if wanted.is_empty() || left.is_empty() {
            continue;
        }
        asked.push(format!("{kind} {wanted}"));
        if left.iter().any(|&found| filter.passes(request, found)) {
            left.retain(|&found| filter.passes(request, found));
            continue;
        }
        let offered: BTreeSet<_> = left.iter().flat_map(|&found| filter.offered(found)).collect();
        let scored = offered.into_iter().filter(|name| !name.is_empty());
        let mut near: Vec<_> = scored.map(|name| (likeness(&wanted, &name), name)).collect();
        near.sort_by(|a, b| b.0.total_cmp(&a.0));
        let near = some_of(near.into_iter().map(|(_, name)| name));

        let mut message = format!("no running container matches {}", asked.join(" and "));
        if !near.is_empty() {
            message += &format!(" (nearest: {near})");
        }
        let elsewhere = namespaces_with_a_match(request, all);
        if filter != Filter::Namespace && !elsewhere.is_empty() {
            message += &format!("; there is a match in the namespace {}", some_of(elsewhere));
        }
        return message;
    }
    "no agent reports any container that is open to you, and captures are only of containers (`pilotlight targets` lists \
     the agents; for any other process, run `pilotlight record --pid PID` on its machine)"
        .into()
}

fn namespaces_with_a_match<'a>(request: &Request, all: &[Candidate<'a>]) -> BTreeSet<&'a str> {
    let rest = || FILTERS.into_iter().filter(|filter| *filter != Filter::Namespace);
    let matches = all.iter().filter(|&&found| rest().all(|filter| filter.passes(request, found)));
    matches.map(|(_, container)| container.namespace.as_str()).collect()
}

/// Favours a common start, as a pod's name has with its workload's. Long texts cost no more.
fn likeness(wanted: &str, offered: &str) -> f64 {
    let start = |text: &str| text.chars().take(64).collect::<String>().to_lowercase();
    strsim::jaro_winkler(&start(wanted), &start(offered))
}

#[cfg(test)]
mod tests;
