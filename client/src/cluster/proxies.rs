//! Finds the paths at which the API server serves Go profiles: its own, and those of its proxies.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use pilotlight_proto::capture::ALL_NAMESPACES;
use pilotlight_proto::go::Component;
use pilotlight_proto::v1::{CaptureTarget, Fault, StartCaptureRequest, StartGoCaptureRequest};

use super::{api, is_name, service};
use crate::{Note, annotations};

/// A target, and what comes before `/debug/pprof` in its path or else why it has none.
pub type Route = (CaptureTarget, Result<String, Fault>);

/// What a Service stands for.
#[derive(Debug)]
pub struct Behind {
    pub namespace: String,
    /// Empty if its endpoints are not chosen by labels.
    pub selector: String,
    /// The pods' own name or number for the port.
    pub port: String,
    /// The way through the Service itself.
    pub route: Route,
}

/// Looks up the pods behind a Service. `port` may be one of the Service's, or one of its pods'.
pub async fn behind(
    client: &Client,
    namespace: Option<&str>,
    name: &str,
    port: &str,
) -> Result<Behind> {
    let namespace = namespace.unwrap_or(client.default_namespace()).to_owned();
    ensure!([&namespace, name, port].into_iter().all(is_name), "{NOT_A_NAME}");
    let services = Api::<Service>::namespaced(client.clone(), &namespace);
    let service = match api::call(services.get(name)).await {
        Err(api::Error::NotFound(_)) => bail!("there is no Service {namespace}/{name} (check -n)"),
        found => found?,
    };
    let selector = service::selector(&service);
    let mut ports = service.spec.unwrap_or_default().ports.into_iter().flatten();
    let own = ports.find(|own| is_port(port, own.name.as_deref(), own.port));
    let path = format!("/api/v1/namespaces/{namespace}/services/{name}:{port}/proxy");
    Ok(Behind {
        selector,
        port: match own.and_then(|own| own.target_port) {
            Some(IntOrString::Int(number)) => number.to_string(),
            Some(IntOrString::String(name)) => name,
            None => port.into(),
        },
        route: (target("", &namespace, name, "service"), Ok(path)),
        namespace,
    })
}

const NOT_A_NAME: &str =
    "a namespace, a Service and a port have only letters, digits and - in their names";

pub async fn routes(
    client: &Client,
    request: &StartGoCaptureRequest,
    note: Note,
) -> Result<Vec<Route>> {
    let asked = request.capture.as_ref().context("nothing is chosen")?;
    if request.components.is_empty() {
        return pods(client, asked, &request.port, note).await;
    }
    let mut routes = Vec::new();
    for name in &request.components {
        match Component::named(name).map_err(anyhow::Error::msg)? {
            Component::ApiServer => {
                routes.push((target("", "default", "kubernetes", name), Ok(String::new())));
            }
            Component::Kubelet => {
                for node in nodes(client, &asked.nodes).await? {
                    let path = format!("/api/v1/nodes/{node}/proxy");
                    routes.push((target(&node, "", "", name), Ok(path)));
                }
            }
            _ => {
                let message = format!(
                    "the API server's proxies pass on no credentials, which {name} needs \
                     (leave out --via-apiserver, so that an agent asks it)"
                );
                let fault = Fault { cause: "not_found".into(), message };
                routes.push((target("", "", "", name), Err(fault)));
            }
        }
    }
    Ok(routes)
}

async fn nodes(client: &Client, chosen: &[String]) -> Result<Vec<String>> {
    let api = Api::<Node>::all(client.clone());
    let found = api::call(api.list_metadata(&ListParams::default())).await?;
    let mut found: Vec<_> = found.iter().map(ResourceExt::name_any).collect();
    if let Some(missing) = chosen.iter().find(|name| !found.contains(name)) {
        bail!("there is no node {missing} (see `kubectl get nodes`)");
    }
    found.retain(|name| chosen.is_empty() || chosen.contains(name));
    Ok(found)
}

async fn pods(
    client: &Client,
    asked: &StartCaptureRequest,
    port: &str,
    note: Note,
) -> Result<Vec<Route>> {
    let api = match asked.namespace.as_str() {
        ALL_NAMESPACES => Api::<Pod>::all(client.clone()),
        name if is_name(name) => Api::namespaced(client.clone(), name),
        _ => bail!("{NOT_A_NAME}"),
    };
    let running = ListParams::default().labels(&asked.selector).fields("status.phase=Running");
    let among = |all: &[String], name: &String| all.is_empty() || all.contains(name);
    let (mut routes, mut left_out) = (Vec::new(), 0);
    for pod in api::call(api.list(&running)).await? {
        let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
        let has_opted_out = annotations::opt_out(pod.annotations());
        let spec = pod.spec.unwrap_or_default();
        let node = spec.node_name.unwrap_or_default();
        if !among(&asked.pods, &name) || !among(&asked.nodes, &node) {
            continue;
        }
        let mut containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
        let found = containers.find_map(|container| {
            let mut ports = container.ports.iter().flatten();
            let own = ports.find(|own| is_port(port, own.name.as_deref(), own.container_port))?;
            let is_chosen = asked.container.is_empty() || asked.container == container.name;
            is_chosen.then_some((&container.name, own.container_port))
        });
        let Some((container, number)) = found else {
            left_out += 1;
            continue;
        };
        let path = match has_opted_out {
            true => Err(annotations::opt_out_fault()),
            false => Ok(format!("/api/v1/namespaces/{namespace}/pods/{name}:{number}/proxy")),
        };
        routes.push((target(&node, &namespace, &name, container), path));
    }
    match (routes.is_empty(), left_out) {
        (true, 0) => bail!("no running pod matches (see `kubectl get pods`, and check -n)"),
        (true, _) => bail!("no pod that matches declares the port {port} (add it to its ports)"),
        (false, 0) => {}
        (false, _) => note(&format!("pods left out for not declaring the port {port}: {left_out}")),
    }
    Ok(routes)
}

fn is_port(wanted: &str, name: Option<&str>, number: i32) -> bool {
    name == Some(wanted) || number.to_string() == wanted
}

fn target(node: &str, namespace: &str, pod: &str, container: &str) -> CaptureTarget {
    let [node, namespace, pod, container] = [node, namespace, pod, container].map(String::from);
    CaptureTarget { node, namespace, pod, container, ..CaptureTarget::default() }
}
