//! Picks the targets of a Go capture from the endpoints that agents have reported.

use std::collections::{BTreeMap, BTreeSet};

use pilotlight_profile::text::printable;
use pilotlight_proto::go::Component;
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{CaptureTarget, ContainerList, Endpoint, EndpointList};
use tonic::{Result, Status};

use super::choose::{self, some_of};
use super::request::{MAX_TARGETS, Request};

type Chosen = (Vec<CaptureTarget>, Vec<String>);

/// Each instance of each component. One that no agent has is a target that has failed.
pub(super) fn components(
    wanted: &[Component],
    nodes: &[String],
    lists: &[EndpointList],
) -> Result<Chosen> {
    let mut targets = Vec::new();
    for &component in wanted {
        let all = lists.iter().flat_map(|list| list.endpoints.iter().map(|it| (&list.node, it)));
        let (services, mut found): (Vec<_>, Vec<_>) = all
            .filter(|(_, it)| it.component == component.name())
            .partition(|(_, it)| it.through_service);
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
        targets.extend(found.into_iter().map(|(node, it)| instance(node, it)));
    }
    if targets.iter().all(|target| target.state() == State::Failed) {
        return Err(Status::not_found(missing_message(&some_of(&names(wanted)), nodes)));
    } else if targets.len() > MAX_TARGETS {
        return Err(Status::invalid_argument(format!(
            "{} instances match, and the limit is {MAX_TARGETS} (choose some nodes)",
            targets.len()
        )));
    }
    targets.iter_mut().zip(0..).for_each(|(target, index)| target.index = index);
    let idle = nodes.iter().filter(|&node| targets.iter().all(|target| target.node != *node));
    let idle: Vec<_> = idle.collect();
    let warning = || printable(&format!("nothing is captured on {}", some_of(&idle))).into_owned();
    Ok((targets, Vec::from_iter((!idle.is_empty()).then(warning))))
}

fn names(components: &[Component]) -> Vec<&'static str> {
    components.iter().map(|it| it.name()).collect()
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
    mut nodes: BTreeMap<String, ContainerList>,
    others: &[String],
    lists: &[EndpointList],
) -> Result<Chosen> {
    let able: BTreeSet<_> = lists.iter().map(|list| &list.node).collect();
    nodes.retain(|node, _| able.contains(node));
    let mut ports = BTreeMap::<_, Vec<_>>::new();
    for endpoint in lists.iter().flat_map(|list| &list.endpoints) {
        ports.entry(&endpoint.container_id).or_default().push(endpoint);
    }
    let (mut declared, mut with, mut without) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut serving = BTreeMap::<_, ContainerList>::new();
    for (node, container) in choose::matching(request, &nodes) {
        let own = ports.get(&container.id).map_or(&[][..], Vec::as_slice);
        declared.extend(own.iter().map(|it| match it.port_name.as_str() {
            "" => it.port.to_string(),
            name => format!("{name}={}", it.port),
        }));
        let pod = (&container.namespace, &container.pod);
        match own.iter().find(|it| it.port_name == port || it.port.to_string() == port) {
            Some(endpoint) => {
                let mut container = container.clone();
                container.id.clone_from(&endpoint.id);
                serving.entry(node.to_owned()).or_default().containers.push(container);
                with.insert(pod)
            }
            None => without.insert(pod),
        };
    }
    if without.is_empty() && with.is_empty() {
        return choose::targets(request, &nodes, others);
    } else if with.is_empty() {
        let remedy = match declared.is_empty() {
            true => {
                "add it to a container's ports; the agent needs --watch-pods to see them".into()
            }
            false => format!("they declare {}", some_of(&Vec::from_iter(declared))),
        };
        let message = format!("no pod that matches declares the port {port} ({remedy})");
        return Err(Status::not_found(printable(&message)));
    }
    let (targets, mut warnings) = choose::targets(request, &serving, others)?;
    let left_out: Vec<_> = without.difference(&with).map(|(_, pod)| pod).collect();
    if !left_out.is_empty() {
        let warning = format!("left out for not declaring the port {port}: {}", some_of(&left_out));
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
        let list = |&(node, own): &(&str, &[Component])| EndpointList {
            node: node.into(),
            endpoints: (own.iter().map(|&it| endpoint(it, false)))
                .chain([endpoint(ApiServer, true)])
                .collect(),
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
