//! Agents and their targets, as the HTTP API and `targets --format json` give them.

use pilotlight_profile::compact::timestamp;
use pilotlight_profile::{Completeness, Labels, Shares};
use pilotlight_proto::v1::Agent;
use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct TargetsView {
    pub agents: Vec<AgentView>,
    /// By node, then by namespace, pod, container and unit.
    pub targets: Vec<TargetView>,
}

#[derive(Debug, Serialize)]
pub struct AgentView {
    pub node: String,
    pub version: String,
    /// RFC 3339.
    pub last_seen: String,
}

#[derive(Debug, Serialize)]
pub struct TargetView {
    pub node: String,
    pub labels: Labels,
    /// Empty for a part of the host.
    pub container_id: String,
    pub completeness: Shares,
}

impl From<Vec<Agent>> for TargetsView {
    fn from(agents: Vec<Agent>) -> Self {
        let mut view = Self::default();
        for Agent { node, version, last_seen_unix_nanos, mut targets } in agents {
            targets.sort_by_cached_key(|target| {
                ["namespace", "pod", "container", "unit"]
                    .map(|name| target.labels.get(name).cloned())
            });
            view.targets.extend(targets.into_iter().map(|target| TargetView {
                node: node.clone(),
                labels: target.labels,
                container_id: target.container_id,
                completeness: Completeness::from(target.completeness.unwrap_or_default()).shares(),
            }));
            let last_seen = format!("{:.0}", timestamp(last_seen_unix_nanos));
            view.agents.push(AgentView { node, version, last_seen });
        }
        view
    }
}
