//! What is known of a pod, from the API server or else from its sandbox in the runtime.

use std::collections::BTreeMap;
use std::net::IpAddr;

use pilotlight_client::annotations;
use serde::{Deserialize, Serialize};

use super::api_pod::{ApiPod, Container};

/// Annotations under other prefixes are not kept: some hold a whole manifest.
const KEPT_PREFIXES: [&str; 2] = ["pilotlight.dev/", "profiles.grafana.com/"];
/// On the API server's copy of a static pod, the UID by which the kubelet knows it.
const MIRROR_OF: &str = "kubernetes.io/config.mirror";
/// What the kubelet, containerd and the pause image add to the pod's labels on its sandbox.
const NOT_THE_PODS: [&str; 4] =
    ["io.kubernetes.", "io.cri-containerd.", "io.containerd.", "org.opencontainers."];

/// A pod. A runtime knows only its labels and annotations, as they were when it started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub labels: BTreeMap<String, String>,
    /// Those under `pilotlight.dev/` and `profiles.grafana.com/`.
    pub annotations: BTreeMap<String, String>,
    /// Its controller.
    pub owner: Option<Owner>,
    #[serde(skip)]
    pub ip: Option<IpAddr>,
    /// The TCP ports that its containers declare.
    pub ports: Vec<Port>,
    /// The image of each container, as the spec spells it.
    pub images: BTreeMap<String, String>,
    /// It is older than the agent, and the API server has never said whether it has opted out since.
    #[serde(skip)]
    pub(crate) is_unconfirmed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub container: String,
    pub name: Option<String>,
    pub number: u16,
}

impl Pod {
    pub(super) fn from_sandbox(
        mut labels: BTreeMap<String, String>,
        mut annotations: BTreeMap<String, String>,
    ) -> Self {
        labels.retain(|name, _| !NOT_THE_PODS.iter().any(|prefix| name.starts_with(prefix)));
        annotations.retain(|name, _| KEPT_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
        Self { labels, annotations, ..Self::default() }
    }

    /// The pod, and the UID that its containers carry.
    pub(super) fn from_api(pod: ApiPod) -> (String, Self) {
        let ApiPod { metadata, spec, status, .. } = pod;
        let mut annotations = metadata.annotations.unwrap_or_default();
        let uid = annotations.remove(MIRROR_OF).or(metadata.uid).unwrap_or_default();
        let mut owners = metadata.owner_references.into_iter().flatten();
        let owner = owners.find(|owner| owner.controller == Some(true));
        let containers = [spec.containers, spec.init_containers].concat();
        let image =
            |container: &Container| Some((container.name.clone(), container.image.clone()?));
        let pod = Self {
            owner: owner.map(|owner| Owner { kind: owner.kind, name: owner.name }),
            ip: status.and_then(|status| status.pod_ip?.parse().ok()),
            images: containers.iter().filter_map(image).collect(),
            ports: containers.into_iter().flat_map(tcp_ports).collect(),
            ..Self::from_sandbox(metadata.labels.unwrap_or_default(), annotations)
        };
        (uid, pod)
    }

    /// Whether it asks not to be profiled. Any usual spelling of "no" does.
    pub fn opts_out(&self) -> bool {
        annotations::opt_out(&self.annotations)
    }
}

fn tcp_ports(container: Container) -> impl Iterator<Item = Port> {
    let ports = container.ports.into_iter().flatten();
    let tcp = ports.filter(|port| matches!(port.protocol.as_deref(), None | Some("TCP")));
    tcp.filter_map(move |port| {
        let number = port.container_port.try_into().ok()?;
        Some(Port { container: container.name.clone(), name: port.name, number })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::annotations::PROFILE;
    use super::*;

    /// A pod keeps its controller, address, images and TCP ports, and only Pilotlight's annotations.
    #[test]
    fn owner_and_ports_are_taken_from_the_api() {
        let owner = |kind, controller| json!({"apiVersion": "v1", "kind": kind, "name": "db", "uid": "2", "controller": controller});
        let ports = json!([
            {"containerPort": 53, "protocol": "UDP"}, {"containerPort": 6060, "name": "pprof"},
        ]);
        let pod = json!({
            "metadata": {
                "uid": "1",
                "annotations": {"other": "x", PROFILE: "true"},
                "ownerReferences": [owner("ConfigMap", false), owner("StatefulSet", true)],
            },
            "spec": {"containers": [{"name": "server", "image": "db:2", "ports": ports}]},
            "status": {"podIP": "10.0.0.7"},
        });
        let (uid, pod) = Pod::from_api(serde_json::from_value(pod).unwrap());
        assert_eq!(uid, "1");
        assert_eq!(pod.owner, Some(Owner { kind: "StatefulSet".into(), name: "db".into() }));
        assert_eq!(pod.ip, Some([10, 0, 0, 7].into()));
        let pprof = Port { container: "server".into(), name: Some("pprof".into()), number: 6060 };
        assert_eq!(pod.ports, [pprof]);
        assert_eq!(pod.images["server"], "db:2");
        assert_eq!(pod.annotations.into_keys().collect::<Vec<_>>(), [PROFILE]);
    }

    /// A static pod goes by the kubelet's UID for it, which is not its mirror's.
    #[test]
    fn mirror_pod_has_its_containers_uid() {
        let mirror = json!({"metadata": {"uid": "mirror", "annotations": {MIRROR_OF: "static"}}, "spec": {}});
        assert_eq!(Pod::from_api(serde_json::from_value(mirror).unwrap()).0, "static");
    }

    /// Letter case, spaces and stray quotes do not undo an opt-out.
    #[test]
    fn opt_out_is_read_as_people_write_it() {
        let opts_out = |value: &str| {
            Pod::from_sandbox([].into(), [(PROFILE.into(), value.into())].into()).opts_out()
        };
        assert!(["false", "False", " FALSE\r\n", "\"false\"", "no", "0"].into_iter().all(opts_out));
        assert!(!["true", ""].into_iter().any(opts_out));
    }
}
