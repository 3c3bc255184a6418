//! Finds the collector's Service.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Service;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::api;

const LABELS: &str = "app.kubernetes.io/name=pilotlight,app.kubernetes.io/component=collector";
const USUAL_NAMESPACE: &str = "pilotlight";

pub(super) fn name(service: &Service) -> String {
    format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any())
}

/// The labels by which a Service chooses its pods, as `kubectl -l` takes them.
pub(super) fn selector(service: &Service) -> String {
    let labels = service.spec.iter().flat_map(|spec| spec.selector.iter().flatten());
    Vec::from_iter(labels.map(|(name, value)| format!("{name}={value}"))).join(",")
}

pub(super) async fn find(client: &Client, namespace: Option<&str>) -> Result<Service> {
    let mut found = match namespace {
        Some(namespace) => list(Api::namespaced(client.clone(), namespace)).await?,
        None => search(client).await?,
    };
    let is_own =
        |service: &Service| service.namespace().as_deref() == Some(client.default_namespace());
    if found.iter().any(is_own) {
        found.retain(is_own);
    }
    let names = found.iter().map(name).collect::<Vec<_>>().join(", ");
    match (found.pop(), found.first(), namespace) {
        (Some(service), None, _) => Ok(service),
        (Some(_), Some(_), _) => {
            bail!("there are several collectors: {names} (pick one with --collector-namespace)")
        }
        (None, _, Some(namespace)) => bail!(
            "the namespace {namespace} has no Service with the labels {LABELS} \
             (check --collector-namespace and --context)"
        ),
        (None, _, None) => bail!(
            "found no Service with the labels {LABELS} \
             (install Pilotlight, or check --context, or pass --collector-namespace)"
        ),
    }
}

/// Someone who may not look in every namespace may still look in a likely one.
async fn search(client: &Client) -> Result<Vec<Service>> {
    match list(Api::all(client.clone())).await {
        Err(api::Error::Forbidden(_)) => {}
        found => return Ok(found?),
    }
    for namespace in [client.default_namespace(), USUAL_NAMESPACE] {
        match list(Api::namespaced(client.clone(), namespace)).await {
            Err(api::Error::Forbidden(_)) => {}
            Ok(found) if found.is_empty() => {}
            found => return Ok(found?),
        }
    }
    bail!(
        "you may not list the Services of every namespace \
         (pass the collector's as --collector-namespace)"
    )
}

async fn list(services: Api<Service>) -> Result<Vec<Service>, api::Error> {
    Ok(api::call(services.list(&ListParams::default().labels(LABELS))).await?.items)
}
