//! The places that profiles can be fetched from. An order names one by its ID, never by an address.

use std::net::SocketAddr;

use pilotlight_client::go::Failure;
use pilotlight_profile::reasons;
use pilotlight_proto::go::Component;
use pilotlight_proto::v1;

use super::Fetcher;
use super::processes::{Instance, Owner};
use crate::discovery::{Exclusion, Listed, Port};

const SERVICE: &str = "service:kube-apiserver";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Pod { address: SocketAddr, tls: bool },
    Component(Instance),
    ApiService(SocketAddr),
}

impl Endpoint {
    pub(super) fn of_pod(listed: &Listed, port: &Port, tls: bool) -> Result<Self, Failure> {
        let no_address = || Failure::new(reasons::UNREACHABLE, "the pod has no address yet");
        Ok(Self::Pod { address: (listed.pod.ip.ok_or_else(no_address)?, port.number).into(), tls })
    }
}

/// The ports that this container of its pod declares.
pub(super) fn ports_of(listed: &Listed) -> impl Iterator<Item = &Port> {
    let name = listed.target.labels.get("container");
    listed.pod.ports.iter().filter(move |port| Some(&port.container) == name)
}

fn component_id(component: Component) -> String {
    format!("component:{component}")
}

fn port_id(listed: &Listed, port: &Port) -> String {
    format!("{}:{}", listed.target.container_id.as_deref().unwrap_or_default(), port.number)
}

impl Fetcher {
    pub(crate) fn for_collector(&self) -> Vec<v1::Endpoint> {
        let of_component = |id, component: Component| v1::Endpoint {
            through_service: id == SERVICE,
            id,
            component: component.name().into(),
            ..v1::Endpoint::default()
        };
        let instances = self.instances.borrow();
        let instances =
            instances.iter().map(|found| (component_id(found.component), found.component));
        let service = self.api_service().map(|_| (SERVICE.to_owned(), Component::ApiServer));
        let mut endpoints: Vec<_> =
            instances.chain(service).map(|(id, it)| of_component(id, it)).collect();
        let listing = self.listing.borrow();
        for listed in
            listing.iter().filter(|listed| !matches!(listed.exclusion, Some(Exclusion::Flag(_))))
        {
            endpoints.extend(ports_of(listed).map(|port| v1::Endpoint {
                id: port_id(listed, port),
                container_id: listed.target.container_id.clone().unwrap_or_default(),
                port: port.number.into(),
                port_name: port.name.clone().unwrap_or_default(),
                ..v1::Endpoint::default()
            }));
        }
        endpoints
    }

    /// The endpoint with this ID as it is now, and its container if it has one.
    pub(crate) fn find(&self, id: &str) -> Option<(Result<Endpoint, Failure>, Option<Listed>)> {
        let listing = self.listing.borrow();
        if id == SERVICE {
            return Some((Ok(Endpoint::ApiService(self.api_service()?)), None));
        }
        let instances = self.instances.borrow();
        if let Some(instance) = instances.iter().find(|found| component_id(found.component) == id) {
            let container = match Owner::of(instance.pid, &listing) {
                // The flags that choose pods do not undo the one that names components.
                Owner::Container(it) if !matches!(it.exclusion, Some(Exclusion::Flag(_))) => {
                    Some(it)
                }
                _ => None,
            };
            return Some((Ok(Endpoint::Component(instance.clone())), container));
        }
        listing.iter().find_map(|listed| {
            let port = ports_of(listed).find(|port| port_id(listed, port) == id)?;
            Some((Endpoint::of_pod(listed, port, false), Some(listed.clone())))
        })
    }

    fn api_service(&self) -> Option<SocketAddr> {
        self.config
            .api_service
            .filter(|_| self.config.components.contains_key(&Component::ApiServer))
    }
}
