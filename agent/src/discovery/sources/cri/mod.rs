//! The calls that discovery makes to CRI-O, or to any other runtime that the kubelet can use.

mod messages;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use serde::de::DeserializeOwned;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use self::messages::{
    Container, ContainerFilter, ContainerStateValue, ContainerStatusResponse, ImageSpec,
    ImageStatusRequest, ImageStatusResponse, ListContainersRequest, ListContainersResponse,
    PodSandboxStatusResponse, RUNNING, StatusRequest, VersionResponse,
};
use super::record::{digest_in, oci_labels};
use super::{CALL_TIMEOUT, CgroupTree, Containers, GREETING_TIMEOUT, Record, Runtime, Task, grpc};
use crate::discovery::Error;
use crate::target::processes_in;

const VERSION: &str = "/runtime.v1.RuntimeService/Version";
const LIST_CONTAINERS: &str = "/runtime.v1.RuntimeService/ListContainers";
const CONTAINER_STATUS: &str = "/runtime.v1.RuntimeService/ContainerStatus";
const SANDBOX_STATUS: &str = "/runtime.v1.RuntimeService/PodSandboxStatus";
const IMAGE_STATUS: &str = "/runtime.v1.ImageService/ImageStatus";
/// The kubelet's own limit.
const MAX_ANSWER_BYTES: usize = 16 << 20;
/// That of a container which is in no pod's namespace.
const NAMESPACE: &str = "cri";

pub(crate) struct Cri {
    pub(super) socket: PathBuf,
    /// What the runtime calls itself, such as `cri-o`.
    pub(super) name: String,
    pub(super) tree: CgroupTree,
    channel: Channel,
}

impl Cri {
    pub(super) async fn connect(socket: &Path, tree: CgroupTree) -> Result<Self, Error> {
        let channel = grpc::channel(Runtime::Cri, socket).await?;
        let cri = Self { socket: socket.into(), name: String::new(), tree, channel };
        let version: VersionResponse =
            cri.call(VERSION, (), GREETING_TIMEOUT).await.map_err(|status| cri.failed(&status))?;
        Ok(Self { name: version.runtime_name, ..cri })
    }

    /// The running containers and their sandboxes. CRI gives each run of a container a new ID.
    pub(super) async fn list(&self, known: &Containers) -> Result<Containers, Error> {
        let state = Some(ContainerStateValue { state: RUNNING });
        let request = ListContainersRequest { filter: Some(ContainerFilter { state }) };
        let listed = self.call(LIST_CONTAINERS, request, CALL_TIMEOUT).await;
        let listed: ListContainersResponse = listed.map_err(|status| self.failed(&status))?;
        let mut found = Containers::new();
        for container in listed.containers {
            let sandbox_id = &container.pod_sandbox_id;
            let sandbox = match with_id(&found, sandbox_id).or_else(|| with_id(known, sandbox_id)) {
                Some(sandbox) => Some(sandbox),
                None => self.unless_refused(self.sandbox(sandbox_id).await)?,
            };
            // Only its sandbox can tell whether a pod has opted out.
            let Some(sandbox) = sandbox else { continue };
            found.extend([sandbox]);
            found.extend(match with_id(known, &container.id) {
                Some(container) => Some(container),
                None => self.unless_refused(self.container(container).await)?,
            });
        }
        Ok(found)
    }

    async fn sandbox(&self, id: &str) -> Result<(Task, Arc<Record>), Status> {
        let request = StatusRequest { id: id.into(), verbose: true };
        let PodSandboxStatusResponse { status, info } =
            self.call(SANDBOX_STATUS, request, CALL_TIMEOUT).await?;
        let status = status.ok_or_else(|| Status::not_found("it has no status"))?;
        let record = Record {
            id: id.into(),
            labels: status.labels,
            annotations: status.annotations,
            is_sandbox: true,
            ..Record::default()
        };
        Ok((Task::new(id.into(), detail(&info, "/pid").unwrap_or(0)), record.into()))
    }

    async fn container(&self, listed: Container) -> Result<(Task, Arc<Record>), Status> {
        let Container { id, image: requested, .. } = listed;
        let request = StatusRequest { id: id.clone(), verbose: true };
        let ContainerStatusResponse { status, info } =
            self.call(CONTAINER_STATUS, request, CALL_TIMEOUT).await?;
        let status = status.ok_or_else(|| Status::not_found("it has no status"))?;
        let pid = detail(&info, "/pid").filter(|&pid| pid != 0).or_else(|| self.process_of(&id));
        let pid = pid.ok_or_else(|| Status::not_found("it has no process"))?;
        let ImageSpec { image, user_specified_image } = requested.unwrap_or_default();
        let mut labels = self.labels_of_image(image).await;
        labels.extend(status.labels);
        let record = Record {
            id: id.clone(),
            namespace: NAMESPACE.into(),
            name: id.clone(),
            image: status.image.unwrap_or_default().image,
            requested_image: Some(user_specified_image).filter(|image| !image.is_empty()),
            image_digest: digest_in(&status.image_ref),
            labels,
            ..Record::default()
        };
        Ok((Task::new(id, pid), record.into()))
    }

    /// CRI has no field for a PID. Where the runtime does not add one, the container's cgroup tells.
    fn process_of(&self, id: &str) -> Option<u32> {
        let cgroup = self.tree.containers().into_iter().find(|named| named.container_id == id)?;
        processes_in(&cgroup.directory).ok()?.next()
    }

    /// Empty if the image has been removed, or another socket serves images.
    async fn labels_of_image(&self, image: String) -> BTreeMap<String, String> {
        let image = Some(ImageSpec { image, ..ImageSpec::default() });
        let request = ImageStatusRequest { image, verbose: true };
        let status = self.call(IMAGE_STATUS, request, CALL_TIMEOUT).await;
        let ImageStatusResponse { info } = status.unwrap_or_default();
        oci_labels(detail(&info, "/imageSpec/config/Labels").unwrap_or_default())
    }

    /// A container that the runtime cannot describe is left for the next listing, and costs no other
    /// its place.
    fn unless_refused<T>(&self, answer: Result<T, Status>) -> Result<Option<T>, Error> {
        match answer {
            Ok(found) => Ok(Some(found)),
            Err(status) if matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded) => {
                Err(self.failed(&status))
            }
            Err(status) => {
                tracing::debug!("{} cannot describe a container: {}", self.name, status.message());
                Ok(None)
            }
        }
    }

    async fn call<Answer: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
        limit: Duration,
    ) -> Result<Answer, Status> {
        let client = tonic::client::Grpc::new(self.channel.clone());
        let mut client = client.max_decoding_message_size(MAX_ANSWER_BYTES);
        let call = async move {
            client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
            let path = PathAndQuery::from_static(method);
            client.unary(Request::new(request), path, tonic_prost::ProstCodec::default()).await
        };
        grpc::within(limit, call).await
    }

    fn failed(&self, status: &Status) -> Error {
        Error::answer(Runtime::Cri, &self.socket, status.message())
    }
}

fn with_id(containers: &Containers, id: &str) -> Option<(Task, Arc<Record>)> {
    let (task, record) = containers.range(Task::new(id.into(), 0)..).next()?;
    (task.container_id == id).then(|| (task.clone(), Arc::clone(record)))
}

/// A value in the JSON that containerd, CRI-O and cri-dockerd all add to a verbose status.
fn detail<T: DeserializeOwned>(info: &BTreeMap<String, String>, pointer: &str) -> Option<T> {
    let mut details: serde_json::Value = serde_json::from_str(info.get("info")?).ok()?;
    serde_json::from_value(details.pointer_mut(pointer)?.take()).ok()
}
