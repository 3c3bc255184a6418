//! The calls that discovery makes to containerd.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use containerd_client::events::{TaskCreate, TaskDelete, TaskOom};
use containerd_client::services::v1::{
    GetContainerRequest, GetImageRequest, ListNamespacesRequest, ListTasksRequest, SubscribeRequest,
};
use containerd_client::types::Envelope;
use containerd_client::types::v1::Status as TaskStatus;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use jiff::Timestamp;
use prost::Message;
use tonic::{Code, Request, Response, Status};

use crate::discovery::{Error, Pod};

/// containerd asks every shim for its state when it lists tasks, which is slow on a busy node.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const CREATED: &str = "/tasks/create";
const DELETED: &str = "/tasks/delete";
const KILLED: &str = "/tasks/oom";
/// The extension of a sandbox in which the CRI plugin keeps the kubelet's request, as JSON.
const SANDBOX_METADATA: &str = "io.cri-containerd.sandbox.metadata";
/// The same for a pod's other containers (`internal/cri/store/container/metadata.go`).
const CONTAINER_METADATA: &str = "io.cri-containerd.container.metadata";

/// A container's first process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Task {
    pub(crate) namespace: String,
    pub(crate) container_id: String,
    pub(crate) pid: u32,
}

/// What containerd knows of a container.
#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    /// The containerd namespace.
    pub(crate) namespace: String,
    pub(crate) id: String,
    /// containerd's name for the image. Of an image's several tags, a pod's container gets the
    /// first in alphabetical order.
    pub(crate) image: String,
    /// The image as its pod spells it. containerd keeps that from version 2.
    pub(crate) requested_image: Option<String>,
    /// The digest of the image, in a pod. Otherwise empty.
    pub(crate) image_digest: String,
    pub(crate) labels: BTreeMap<String, String>,
    /// The pod's annotations, if it is a sandbox.
    pub(crate) annotations: BTreeMap<String, String>,
}

impl Record {
    pub(crate) fn is_sandbox(&self) -> bool {
        self.label("io.cri-containerd.kind") == Some("sandbox")
    }

    pub(crate) fn pod_uid(&self) -> Option<&str> {
        self.label("io.kubernetes.pod.uid")
    }

    pub(crate) fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }

    /// The pod of a sandbox, which is the only container that has the pod's own labels.
    pub(crate) fn into_pod(self) -> Pod {
        Pod::from_sandbox(self.labels, self.annotations)
    }
}

/// The kernel has killed a process of a container for want of memory.
#[derive(Debug)]
pub(crate) struct Kill {
    pub(crate) container_id: String,
    pub(crate) time: Timestamp,
}

/// What the CRI plugin has noted of a container's image.
#[derive(Debug, Default, PartialEq, Eq)]
struct CriImage {
    requested: Option<String>,
    /// The digest of its configuration, which differs between the platforms of one build.
    id: Option<String>,
    /// The digest that a registry gives the build. Only the latest versions note it.
    digest: Option<String>,
}

impl CriImage {
    fn read(container_metadata: &[u8]) -> Self {
        let metadata: serde_json::Value =
            serde_json::from_slice(container_metadata).unwrap_or_default();
        let text = |pointer| {
            let text = metadata.pointer(pointer)?.as_str()?;
            (!text.is_empty()).then(|| text.to_owned())
        };
        Self {
            requested: text("/Metadata/Config/image/user_specified_image"),
            id: text("/Metadata/ImageRef"),
            digest: text("/Metadata/ImageDigest"),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Event {
    Created(Task),
    Deleted(Task),
    Killed(Kill),
}

pub(crate) struct Containerd {
    pub(crate) socket: PathBuf,
    client: containerd_client::Client,
}

impl Containerd {
    pub(crate) async fn connect(socket: &Path) -> Result<Self, Error> {
        let path = socket.to_owned();
        let peer = tokio::net::UnixStream::connect(socket).await.and_then(|s| s.peer_cred());
        let peer = peer.map_err(|cause| Error::Socket { path: path.clone(), cause })?;
        if !peer.pid().is_some_and(shares_pid_namespace) {
            return Err(Error::PidNamespace { path });
        }
        let client = containerd_client::Client::from_path(socket).await;
        let client = client.map_err(|e| Error::Containerd { path, cause: e.to_string() })?;
        let containerd = Self { socket: socket.to_owned(), client };
        let mut version = containerd.client.version();
        within(GREETING_TIMEOUT, version.version(())).await.map_err(|e| containerd.failed(&e))?;
        Ok(containerd)
    }

    /// Starts to receive events from every namespace. The stream ends when containerd does.
    pub(crate) fn subscribe(&self) -> BoxStream<'static, Result<Event, Status>> {
        let filters = [CREATED, DELETED, KILLED].map(|topic| format!("topic==\"{topic}\"")).into();
        let mut events = self.client.events();
        let mut response =
            async move { events.subscribe(SubscribeRequest { filters }).await }.boxed();
        // containerd answers only with the first event, so the call cannot be awaited here. One
        // poll queues it on the connection, ahead of the listing that follows.
        if let Some(early) = (&mut response).now_or_never() {
            response = std::future::ready(early).boxed();
        }
        stream::once(response)
            .map_ok(Response::into_inner)
            .try_flatten()
            .try_filter_map(|envelope| std::future::ready(Ok(decode(envelope))))
            .boxed()
    }

    /// The tasks of all namespaces that have not stopped.
    pub(crate) async fn tasks(&self) -> Result<Vec<Task>, Error> {
        let mut namespaces = self.client.namespaces();
        let mut tasks = self.client.tasks();
        let listed = within(CALL_TIMEOUT, namespaces.list(ListNamespacesRequest::default())).await;
        let mut found = Vec::new();
        for namespace in listed.map_err(|status| self.failed(&status))?.namespaces {
            let request = request_in(&namespace.name, ListTasksRequest::default());
            let listed = within(CALL_TIMEOUT, tasks.list(request)).await;
            let listed = listed.map_err(|status| self.failed(&status))?.tasks.into_iter();
            found.extend(listed.filter(|task| task.status() != TaskStatus::Stopped).map(|task| {
                Task { namespace: namespace.name.clone(), container_id: task.id, pid: task.pid }
            }));
        }
        Ok(found)
    }

    /// A task's container, or `None` if it has been deleted since.
    pub(crate) async fn record(&self, task: &Task) -> Result<Option<Record>, Error> {
        let request = GetContainerRequest { id: task.container_id.clone() };
        let mut containers = self.client.containers();
        let answer = within(CALL_TIMEOUT, containers.get(request_in(&task.namespace, request)));
        let Some(container) = self.if_found(answer.await)?.and_then(|found| found.container) else {
            return Ok(None);
        };
        let extension = |name| container.extensions.get(name).map(|metadata| &*metadata.value);
        let image = extension(CONTAINER_METADATA).map(CriImage::read).unwrap_or_default();
        let image_digest = match (image.digest, image.id) {
            (None, Some(id)) => self.digest_of(&task.namespace, id).await?,
            (digest, _) => digest,
        };
        Ok(Some(Record {
            namespace: task.namespace.clone(),
            annotations: extension(SANDBOX_METADATA).and_then(annotations_in).unwrap_or_default(),
            id: container.id,
            image: container.image,
            requested_image: image.requested,
            image_digest: image_digest.unwrap_or_default(),
            labels: container.labels.into_iter().collect(),
        }))
    }

    /// The CRI plugin also files each image under its ID. Unlike a tag, that name never moves on to
    /// a later build.
    async fn digest_of(&self, namespace: &str, id: String) -> Result<Option<String>, Error> {
        let mut images = self.client.images();
        let request = request_in(namespace, GetImageRequest { name: id });
        let found = self.if_found(within(CALL_TIMEOUT, images.get(request)).await)?;
        Ok(found.and_then(|found| Some(found.image?.target?.digest)))
    }

    fn if_found<T>(&self, answer: Result<T, Status>) -> Result<Option<T>, Error> {
        match answer {
            Ok(found) => Ok(Some(found)),
            Err(status) if status.code() == Code::NotFound => Ok(None),
            Err(status) => Err(self.failed(&status)),
        }
    }

    fn failed(&self, status: &Status) -> Error {
        Error::Containerd { path: self.socket.clone(), cause: status.message().to_owned() }
    }
}

/// Whether the PIDs that a process reports are the agent's too. The kernel gives 0 for a peer
/// that the agent cannot see, and lists more PIDs for one in a deeper namespace.
fn shares_pid_namespace(pid: i32) -> bool {
    let depth = |pid| Some(procfs::process::Process::new(pid).ok()?.status().ok()?.nspid?.len());
    let own = depth(rustix::process::getpid().as_raw_pid());
    pid != 0 && depth(pid).zip(own).is_none_or(|(theirs, own)| theirs == own)
}

fn annotations_in(sandbox_metadata: &[u8]) -> Option<BTreeMap<String, String>> {
    let mut metadata: serde_json::Value = serde_json::from_slice(sandbox_metadata).ok()?;
    serde_json::from_value(metadata.pointer_mut("/Metadata/Config/annotations")?.take()).ok()
}

fn request_in<T>(namespace: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    // containerd allows only ASCII in a namespace's name, and refuses a call that has none.
    if let Ok(namespace) = namespace.parse() {
        request.metadata_mut().insert("containerd-namespace", namespace);
    }
    request
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded(format!("no reply in {} s", limit.as_secs()));
    Ok(tokio::time::timeout(limit, call).await.map_err(late)??.into_inner())
}

fn decode(envelope: Envelope) -> Option<Event> {
    let payload = envelope.event?.value;
    let task = |container_id, pid| Task { namespace: envelope.namespace, container_id, pid };
    match envelope.topic.as_str() {
        CREATED => {
            let event = TaskCreate::decode(&*payload).ok()?;
            Some(Event::Created(task(event.container_id, event.pid)))
        }
        DELETED => {
            let event = TaskDelete::decode(&*payload).ok()?;
            Some(Event::Deleted(task(event.container_id, event.pid)))
        }
        KILLED => {
            let TaskOom { container_id } = TaskOom::decode(&*payload).ok()?;
            Some(Event::Killed(Kill { container_id, time: crate::clock::now() }))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// containerd 1 notes only the image's ID. Later versions add the pod's spelling and the digest.
    #[test]
    fn image_is_read_from_the_notes_of_any_version() {
        let read = |metadata| {
            CriImage::read(json!({"Version": "v1", "Metadata": metadata}).to_string().as_bytes())
        };
        let id = Some("sha256:1d".to_owned());
        let old = json!({"Config": {"image": {"image": id}}, "ImageRef": id});
        assert_eq!(read(old), CriImage { id: id.clone(), ..CriImage::default() });
        let config = json!({"image": {"image": id, "user_specified_image": "web:2"}});
        let new = json!({"Config": config, "ImageRef": id, "ImageDigest": "sha256:d1"});
        let expected =
            CriImage { requested: Some("web:2".into()), id, digest: Some("sha256:d1".into()) };
        assert_eq!(read(new), expected);
        assert_eq!(CriImage::read(b"not JSON"), CriImage::default());
    }
}
