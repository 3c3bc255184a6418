//! Picks the targets of a Go capture from the endpoints that agents have reported.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat;

use pilotlight_profile::text::printable;
use pilotlight_proto::go::Component;
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{CaptureTarget, Container, Endpoint, Inventory};
use tonic::{Result, Status};

use super::choose;
use super::request::{MAX_TARGETS, Request};
use crate::store::Node;
use crate::text::some_of;

/// The targets in order, and warnings.
type Chosen = (Vec<CaptureTarget>, Vec<String>);

/// Each instance of each component. One that no agent has is a target that has failed.
pub(super) fn components(
    wanted: &[Component],
    nodes: &[String],
    cluster: &[Node],
) -> Result<Chosen> {
    let mut targets = Vec::new();
    for &component in wanted {
        let all = cluster.iter().flat_map(|node| repeat(&node.name).zip(&node.inventory.endpoints));
        let (services, mut found): (Vec<_>, Vec<_>) = all
            .filter(|(_, endpoint)| endpoint.component == component.name())
            .partition(|(_, endpoint)| endpoint.through_service);
        let is_chosen = |node| nodes.is_empty() || nodes.contains(node);
        // Nodes that are named for their kubelets do not leave out the control plane.
        let elsewhere = component != Component::Kubelet
            && wanted.contains(&Component::Kubelet)
            && !found.iter().any(|(node, _)| is_chosen(node));
        if found.is_empty() {
            found.extend(services.first());
        } else if !elsewhere {
            found.retain(|(node, _)| is_chosen(node));
        }
        found.sort_by_key(|(node, _)| *node);
        if found.is_empty() {
            targets.push(missing(component, nodes));
        }
        targets.extend(found.into_iter().map(|(node, endpoint)| instance(node, endpoint)));
    }
    if targets.iter().all(|target| target.state() == State::Failed) {
        let names = some_of(wanted.iter().map(|component| component.name()));
        return Err(Status::not_found(missing_message(&names, nodes)));
    } else if targets.len() > MAX_TARGETS {
        return Err(Status::invalid_argument(format!(
            "{} instances match, and the limit is {MAX_TARGETS} (choose some nodes)",
            targets.len()
        )));
    }
    targets.iter_mut().zip(0..).for_each(|(target, index)| target.index = index);
    let idle = nodes.iter().filter(|&node| targets.iter().all(|target| target.node != *node));
    let idle = some_of(idle);
    let warning = || printable(&format!("nothing is captured on {idle}")).into_owned();
    Ok((targets, Vec::from_iter((!idle.is_empty()).then(warning))))
}

fn instance(node: &str, endpoint: &Endpoint) -> CaptureTarget {
    let (namespace, pod) =
        if endpoint.through_service { ("default", "kubernetes") } else { ("", "") };
    CaptureTarget {
        node: node.into(),
        namespace: namespace.into(),
        pod: pod.into(),
        container: endpoint.component.clone(),
        workload: endpoint.component.clone(),
        container_id: endpoint.id.clone(),
        state: State::Pending.into(),
        ..CaptureTarget::default()
    }
}

fn missing(component: Component, nodes: &[String]) -> CaptureTarget {
    CaptureTarget {
        container: component.name().into(),
        state: State::Failed.into(),
        cause: "not_found".into(),
        message: missing_message(component.name(), nodes),
        ..CaptureTarget::default()
    }
}

fn missing_message(what: &str, nodes: &[String]) -> String {
    let place = if nodes.is_empty() { String::new() } else { format!(" on {}", some_of(nodes)) };
    let message = format!(
        "no agent has found {what}{place} (add it to the chart's agent.go.components, and run an \
         agent on its node; a managed cluster shows only kube-apiserver and kubelet)"
    );
    printable(&message).into_owned()
}

/// The containers that pass the request and declare `port`.
pub(super) fn pods(
    request: &Request,
    port: &str,
    nodes: &[Node],
    unreported: &[String],
) -> Result<Chosen> {
    let mut ports = BTreeMap::<_, Vec<_>>::new();
    for endpoint in nodes.iter().flat_map(|node| &node.inventory.endpoints) {
        ports.entry(&endpoint.container_id).or_default().push(endpoint);
    }
    let (mut declared, mut with, mut without) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut serving = Vec::new();
    for (node, container) in choose::matching(request, nodes) {
        let own = ports.get(&container.id).map_or(&[][..], Vec::as_slice);
        declared.extend(own.iter().map(|endpoint| match endpoint.port_name.as_str() {
            "" => endpoint.port.to_string(),
            name => format!("{name}={}", endpoint.port),
        }));
        let pod = (&container.namespace, &container.pod);
        match own.iter().find(|found| found.port_name == port || found.port.to_string() == port) {
            Some(endpoint) => {
                let containers = vec![Container { id: endpoint.id.clone(), ..container.clone() }];
                let inventory = Inventory { containers, endpoints: Vec::new() };
                serving.push(Node { name: node.to_owned(), inventory });
                with.insert(pod)
            }
            None => without.insert(pod),
        };
    }
    if without.is_empty() && with.is_empty() {
        return choose::targets(request, nodes, unreported);
    } else if with.is_empty() {
        let remedy = match declared.is_empty() {
            true => {
                "add it to a container's ports; the agent needs --watch-pods to see them".into()
            }
            false => format!("they declare {}", some_of(declared)),
        };
        let message = format!("no pod that matches declares the port {port} ({remedy})");
        return Err(Status::not_found(printable(&message)));
    }
    let (targets, mut warnings) = choose::targets(request, &serving, unreported)?;
    let left_out: Vec<_> = without.difference(&with).map(|(_, pod)| pod).collect();
    if !left_out.is_empty() {
        let warning = format!("left out for not declaring the port {port}: {}", some_of(left_out));
        warnings.push(printable(&warning).into_owned());
    }
    Ok((targets, warnings))
}

#[cfg(test)]
mod tests {
    use super::Component::{ApiServer, Etcd, Kubelet};
    use super::*;

    /// Nodes are given with their components, and every agent could ask the Service.
    fn chosen(cluster: &[(&str, &[Component])], wanted: &[Component], nodes: &[&str]) -> String {
        let endpoint = |component: Component, through_service| Endpoint {
            component: component.name().into(),
            through_service,
            ..Endpoint::default()
        };
        let list = |&(node, own): &(&str, &[Component])| {
            let own = own.iter().map(|&component| endpoint(component, false));
            let endpoints = own.chain([endpoint(ApiServer, true)]).collect();
            Node { name: node.into(), inventory: Inventory { endpoints, containers: Vec::new() } }
        };
        let lists: Vec<_> = cluster.iter().map(list).collect();
        let nodes: Vec<_> = nodes.iter().map(ToString::to_string).collect();
        let (targets, _) = components(wanted, &nodes, &lists).unwrap();
        let name = |it: &CaptureTarget| format!("{}/{}/{}", it.node, it.pod, it.container);
        Vec::from_iter(targets.iter().map(name)).join(" ")
    }

    /// Every replica is a target of its own node's agent, and nodes choose among replicas.
    #[test]
    fn each_replica_is_a_target() {
        let both: &[_] = &[ApiServer, Kubelet];
        let cluster = [("b", both), ("a", both), ("w", &[Kubelet])];
        assert_eq!(chosen(&cluster, &[ApiServer], &[]), "a//kube-apiserver b//kube-apiserver");
        assert_eq!(chosen(&cluster, both, &["b"]), "b//kube-apiserver b//kubelet");
        assert_eq!(
            chosen(&cluster, both, &["w"]),
            "a//kube-apiserver b//kube-apiserver w//kubelet"
        );
    }

    /// In a managed cluster one agent asks the Service, and what is hidden is a failed target.
    #[test]
    fn one_agent_asks_the_service() {
        let cluster: [(_, &[_]); 2] = [("a", &[Kubelet]), ("b", &[Kubelet])];
        let found = chosen(&cluster, &[ApiServer, Etcd], &[]);
        assert_eq!(found, "a/kubernetes/kube-apiserver //etcd");
    }
}
