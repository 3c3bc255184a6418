//! Nodes on which the agent cannot run.

use pilotlight_rig::{Kubernetes, wait_for};
use serde_json::{Value, json};

use super::site::Site;

/// Helm prints what `doctor` has found on the node, and installs nothing.
pub(super) fn install_stops_where_the_agent_cannot_run(site: &Site) {
    let said = site.failure(
        "helm install pilotlight deploy/chart -n pilotlight --create-namespace --timeout 120s \
         --set agent.containerdSocket=/run/containerd/elsewhere.sock",
    );
    let failures = Vec::from_iter(said.lines().filter(|line| line.contains("FAIL  ")));
    assert!(matches!(failures[..], [only] if only.contains("elsewhere.sock")), "{said}");
    assert_eq!(site.kubectl("get daemonsets,statefulsets -o name"), "");
    site.run("helm uninstall pilotlight -n pilotlight");
}

/// The nodes are only objects. The ordinary one comes last, so its pod shows that all were seen.
pub(super) fn virtual_nodes_get_no_agent(site: &Site) {
    for (name, labels) in [
        (
            "fargate",
            json!({"kubernetes.io/os": "linux", "eks.amazonaws.com/compute-type": "fargate"}),
        ),
        ("virtual", json!({"kubernetes.io/os": "linux", "type": "virtual-kubelet"})),
        ("windows", json!({"kubernetes.io/os": "windows"})),
        ("ordinary", json!({"kubernetes.io/os": "linux"})),
    ] {
        let metadata = json!({"name": name, "labels": labels});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
        site.cluster.apply(&node.to_string()).unwrap();
    }
    // A DaemonSet ties each of its pods to a node by this field.
    let node_of = |pod: &Value| {
        let affinity = &pod["spec"]["affinity"]["nodeAffinity"];
        let terms = &affinity["requiredDuringSchedulingIgnoredDuringExecution"];
        terms["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str().unwrap().to_owned()
    };
    let mut nodes = wait_for("the ordinary node's agent", || {
        let agents = ["-n", "pilotlight", "pods", "-l", "app.kubernetes.io/component=agent"];
        let pods = site.cluster.get(&agents)?;
        let nodes = Vec::from_iter(pods["items"].as_array().unwrap().iter().map(node_of));
        Ok(nodes.iter().any(|node| node == "ordinary").then_some(nodes))
    })
    .unwrap();
    nodes.sort();
    assert_eq!(nodes, [Kubernetes::NODE, "ordinary"]);
}
