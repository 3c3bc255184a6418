//! Opens port-forwards to a Service's pod. They stay inside this process, so no local port is open.

use std::io;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::{api, service};
use crate::connection::{Stream, Tunnel};

const PORT_NAME: &str = "http";
const MAX_NUMBERED_PODS: usize = 16;

/// A tunnel to the Service. Its pod is looked up for each connection, as it may have been replaced.
pub(super) fn tunnel(client: Client, service: Service) -> Tunnel {
    Tunnel::new(format!("service {}", service::name(&service)), move || {
        let (client, service) = (client.clone(), service.clone());
        async move { open(client, &service).await.map_err(|e| io::Error::other(e.to_string())) }
    })
}

async fn open(client: Client, service: &Service) -> Result<Box<dyn Stream>> {
    let namespace = service.namespace().unwrap_or_default();
    let selector = service::selector(service);
    // An empty one would match every pod.
    ensure!(!selector.is_empty(), "it has no selector (pass its URL as --collector)");

    let pods = Api::<Pod>::namespaced(client, &namespace);
    let found = match api::call(pods.list(&ListParams::default().labels(&selector))).await {
        Err(refusal @ api::Error::Forbidden(_)) => {
            vec![by_number(&pods, service).await.ok_or(refusal)?]
        }
        found => found?.items,
    };
    let pod = found.into_iter().find(is_ready).with_context(|| {
        format!("none of its pods is ready (see `kubectl get pods -n {namespace} -l {selector}`)")
    })?;
    let port = port(service, &pod).with_context(|| {
        format!("it has no port named {PORT_NAME} that leads to its pod (give it one)")
    })?;
    let mut forwarder = api::call(pods.portforward(&pod.name_any(), &[port])).await?;
    let stream = forwarder.take_stream(port).context("the port-forward has no stream")?;
    let failure = forwarder.take_error(port);
    tokio::spawn(async move {
        if let Some(failure) = failure
            && let Some(cause) = failure.await
        {
            tracing::warn!(?cause, "a port-forward broke");
        }
    });
    Ok(Box::new(stream))
}

/// For someone who may get the collector's pods by name, but not list its namespace's. A StatefulSet
/// numbers them. Gives the first that is ready, or else any.
async fn by_number(pods: &Api<Pod>, service: &Service) -> Option<Pod> {
    let mut found = None;
    for number in 0..MAX_NUMBERED_PODS {
        match api::call(pods.get(&format!("{}-{number}", service.name_any()))).await {
            Ok(pod) if is_ready(&pod) => return Some(pod),
            Ok(pod) => found = Some(pod),
            Err(api::Error::NotFound(_)) => found = found.or_else(|| Some(Pod::default())),
            Err(_) => break,
        }
    }
    found
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn port(service: &Service, pod: &Pod) -> Option<u16> {
    let ports = service.spec.as_ref()?.ports.as_ref()?;
    let port = ports.iter().find(|port| port.name.as_deref() == Some(PORT_NAME))?;
    let number = match &port.target_port {
        None => port.port,
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => {
            let containers = pod.spec.as_ref()?.containers.iter();
            let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
            ports.find(|port| port.name.as_ref() == Some(name))?.container_port
        }
    };
    number.try_into().ok()
}
