//! The fields of `runtime.v1` that are read, from kubernetes/cri-api's `pkg/apis/runtime/v1/api.proto`.

use std::collections::BTreeMap;

use prost::Message;

/// `CONTAINER_RUNNING`.
pub(super) const RUNNING: i32 = 1;

#[derive(Message)]
pub(super) struct VersionResponse {
    #[prost(string, tag = "2")]
    pub(super) runtime_name: String,
}

#[derive(Message)]
pub(super) struct ListContainersRequest {
    #[prost(message, tag = "1")]
    pub(super) filter: Option<ContainerFilter>,
}

#[derive(Message)]
pub(super) struct ContainerFilter {
    #[prost(message, tag = "2")]
    pub(super) state: Option<ContainerStateValue>,
}

#[derive(Message)]
pub(super) struct ContainerStateValue {
    #[prost(int32, tag = "1")]
    pub(super) state: i32,
}

#[derive(Message)]
pub(super) struct ListContainersResponse {
    #[prost(message, repeated, tag = "1")]
    pub(super) containers: Vec<Container>,
}

#[derive(Message)]
pub(super) struct Container {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(string, tag = "2")]
    pub(super) pod_sandbox_id: String,
    /// As the kubelet asked for it, which is usually by its ID.
    #[prost(message, tag = "4")]
    pub(super) image: Option<ImageSpec>,
}

#[derive(Message)]
pub(super) struct ImageSpec {
    #[prost(string, tag = "1")]
    pub(super) image: String,
    #[prost(string, tag = "18")]
    pub(super) user_specified_image: String,
}

/// `ContainerStatusRequest` and `PodSandboxStatusRequest`.
#[derive(Message)]
pub(super) struct StatusRequest {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(bool, tag = "2")]
    pub(super) verbose: bool,
}

/// Its `info` holds the container's environment, so it must never be logged.
#[derive(Message)]
pub(super) struct ContainerStatusResponse {
    #[prost(message, tag = "1")]
    pub(super) status: Option<ContainerStatus>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(super) info: BTreeMap<String, String>,
}

#[derive(Message)]
pub(super) struct ContainerStatus {
    #[prost(message, tag = "8")]
    pub(super) image: Option<ImageSpec>,
    #[prost(string, tag = "9")]
    pub(super) image_ref: String,
    #[prost(btree_map = "string, string", tag = "12")]
    pub(super) labels: BTreeMap<String, String>,
}

#[derive(Message)]
pub(super) struct PodSandboxStatusResponse {
    #[prost(message, tag = "1")]
    pub(super) status: Option<PodSandboxStatus>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(super) info: BTreeMap<String, String>,
}

#[derive(Message)]
pub(super) struct PodSandboxStatus {
    #[prost(btree_map = "string, string", tag = "7")]
    pub(super) labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "8")]
    pub(super) annotations: BTreeMap<String, String>,
}

#[derive(Message)]
pub(super) struct ImageStatusRequest {
    #[prost(message, tag = "1")]
    pub(super) image: Option<ImageSpec>,
    #[prost(bool, tag = "2")]
    pub(super) verbose: bool,
}

#[derive(Message)]
pub(super) struct ImageStatusResponse {
    #[prost(btree_map = "string, string", tag = "2")]
    pub(super) info: BTreeMap<String, String>,
}
