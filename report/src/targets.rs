//! Agents and their targets, as the HTTP API and `targets --format json` give them.

use pilotlight_profile::time::timestamp;
use pilotlight_profile::{Completeness, Labels, Shares};
use pilotlight_proto::v1::Agent;
use pilotlight_proto::v1::agent::State;
use schemars::JsonSchema;
use serde::Serialize;

/// The labels by which workloads are told apart, in the order in which they are shown.
pub(crate) const WORKLOAD_LABELS: [&str; 4] = ["namespace", "workload", "container", "unit"];

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "TargetList")]
pub struct TargetsView {
    pub agents: Vec<AgentView>,
    /// By node, then by namespace, pod, container and unit.
    pub targets: Vec<TargetView>,
    /// If the caller may read only some namespaces, those. Agents that have no target there are left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<String>>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct AgentView {
    pub node: String,
    pub version: String,
    /// RFC 3339.
    pub last_seen: String,
    pub state: AgentState,
    /// The time since `last_seen`, by the collector's clock.
    pub silent_seconds: u64,
    /// How far the node's clock is ahead of the collector's. Not known until its agent has said.
    pub clock_skew_seconds: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AgentState {
    Running,
    Silent,
    Stopped,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct TargetView {
    pub node: String,
    pub labels: Labels,
    /// Empty for a part of the host.
    pub container_id: String,
    pub completeness: Shares,
    /// Its agent's.
    pub state: AgentState,
}

impl From<Vec<Agent>> for TargetsView {
    fn from(agents: Vec<Agent>) -> Self {
        let mut view = Self::default();
        for agent in agents {
            let state = match agent.state() {
                State::Unspecified | State::Running => AgentState::Running,
                State::Silent => AgentState::Silent,
                State::Stopped => AgentState::Stopped,
            };
            let Agent { node, version, mut targets, silent_seconds, clock_skew_seconds, .. } =
                agent;
            targets.sort_by_cached_key(|target| {
                ["namespace", "pod", "container", "unit"]
                    .map(|name| target.labels.get(name).cloned())
            });
            view.targets.extend(targets.into_iter().map(|target| {
                let mut completeness =
                    Completeness::from(target.completeness.unwrap_or_default()).shares();
                if let Some(reason) = &mut completeness.reason {
                    reason.files = target.files_at_fault;
                }
                TargetView {
                    node: node.clone(),
                    labels: target.labels,
                    container_id: target.container_id,
                    completeness,
                    state,
                }
            }));
            let last_seen = format!("{:.0}", timestamp(agent.last_seen_unix_nanos));
            view.agents.push(AgentView {
                node,
                version,
                last_seen,
                state,
                silent_seconds,
                clock_skew_seconds,
            });
        }
        view
    }
}

/// Such as `shop/web`, from the labels by which the overview tells workloads apart.
pub fn workload_name(labels: &Labels) -> String {
    let parts =
        Vec::from_iter(WORKLOAD_LABELS.iter().filter_map(|&name| labels.get(name).cloned()));
    if parts.is_empty() { "other processes".into() } else { parts.join("/") }
}
