//! The node's containers as captures see them: which there are, and which may be profiled.

use pilotlight_client::annotations::opt_out_fault;
use pilotlight_proto::capture::Cause;
use pilotlight_proto::v1::{Container, Fault};

use crate::discovery::{Exclusion, Listed};

/// What the agent's flags leave out stays unknown to the collector. A pod that has opted out is
/// listed, so that a capture can say why it is missing.
pub(super) fn for_collector(listing: &[Listed]) -> Vec<Container> {
    let shown =
        listing.iter().filter(|listed| !matches!(listed.exclusion, Some(Exclusion::Flag(_))));
    shown.map(describe).collect()
}

pub(super) fn describe(listed: &Listed) -> Container {
    Container {
        id: listed.target.container_id.clone().unwrap_or_default(),
        namespace: listed.label("namespace").into(),
        workload: listed.label("workload").into(),
        pod: listed.label("pod").into(),
        name: listed.label("container").into(),
        image: listed.label("image").into(),
        pod_labels: listed.pod.labels.clone(),
        refusal: listed.exclusion.map(refusal),
    }
}

pub(super) fn refusal(exclusion: Exclusion) -> Fault {
    match exclusion {
        Exclusion::OptedOut => opt_out_fault(),
        Exclusion::Unconfirmed => Cause::LeftOut.fault(
            "the agent cannot tell whether the pod has opted out (let it reach the API server)",
        ),
        Exclusion::Flag(flag) => Cause::LeftOut
            .fault(format!("the agent's {flag} leaves the pod out (change that flag)")),
    }
}

/// The container with this ID, if it runs and may be profiled.
pub(super) fn find(listing: &[Listed], id: &str) -> Result<Listed, Fault> {
    let mut with_id =
        listing.iter().filter(|listed| listed.target.container_id.as_deref() == Some(id));
    match with_id.find(|listed| is_running(listed)) {
        Some(Listed { exclusion: Some(exclusion), .. }) => Err(refusal(*exclusion)),
        Some(listed) => Ok(listed.clone()),
        None => Err(Cause::ContainerGone.fault("the container stopped before the capture began")),
    }
}

/// A runtime may still list a container that has exited.
pub(super) fn is_running(listed: &Listed) -> bool {
    listed.target.is_populated()
}
