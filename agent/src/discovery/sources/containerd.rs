//! The calls that discovery makes to containerd.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use containerd_client::events::{TaskCreate, TaskDelete, TaskOom};
use containerd_client::services::v1::{
    GetContainerRequest, GetImageRequest, ListNamespacesRequest, ListTasksRequest, SubscribeRequest,
};
use containerd_client::types::Envelope;
use containerd_client::types::v1::Status as TaskStatus;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::{Code, Request, Response, Status};

use super::grpc::{self, within};
use super::{
    CALL_TIMEOUT, Containers, Event, Events, GREETING_TIMEOUT, Kill, Record, Runtime, Task,
};
use crate::discovery::{Error, cgroup};

const CREATED: &str = "/tasks/create";
const DELETED: &str = "/tasks/delete";
const KILLED: &str = "/tasks/oom";
/// The extension of a sandbox in which the CRI plugin keeps the kubelet's request, as JSON.
const SANDBOX_METADATA: &str = "io.cri-containerd.sandbox.metadata";
/// The same for a pod's other containers (`internal/cri/store/container/metadata.go`).
const CONTAINER_METADATA: &str = "io.cri-containerd.container.metadata";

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

#[derive(Clone)]
pub(crate) struct Containerd {
    pub(super) socket: PathBuf,
    client: Arc<containerd_client::Client>,
}

impl Containerd {
    pub(super) async fn connect(socket: &Path) -> Result<Self, Error> {
        let client = Arc::new(grpc::channel(Runtime::Containerd, socket).await?.into());
        let containerd = Self { socket: socket.to_owned(), client };
        let mut version = containerd.client.version();
        within(GREETING_TIMEOUT, version.version(())).await.map_err(|e| containerd.failed(&e))?;
        Ok(containerd)
    }

    /// Starts to receive events from every namespace. The stream ends when containerd does.
    pub(super) fn subscribe(&self) -> Events {
        let filters = [CREATED, DELETED, KILLED].map(|topic| format!("topic==\"{topic}\"")).into();
        let mut events = self.client.events();
        let mut response =
            async move { events.subscribe(SubscribeRequest { filters }).await }.boxed();
        // containerd answers only with the first event, so the call cannot be awaited here. One
        // poll queues it on the connection, ahead of the listing that follows.
        if let Some(early) = (&mut response).now_or_never() {
            response = std::future::ready(early).boxed();
        }
        let containerd = self.clone();
        let event = move |envelope: Result<Envelope, Status>| {
            let containerd = containerd.clone();
            async move { containerd.event(envelope.map_err(|e| containerd.failed(&e))?).await }
        };
        let envelopes = stream::once(response).map_ok(Response::into_inner).try_flatten();
        envelopes.then(event).try_filter_map(|event| std::future::ready(Ok(event))).boxed()
    }

    async fn event(&self, envelope: Envelope) -> Result<Option<Event>, Error> {
        let payload = envelope.event.unwrap_or_default().value;
        let task = |container_id, pid| Task { namespace: envelope.namespace, container_id, pid };
        Ok(match envelope.topic.as_str() {
            CREATED => {
                let Ok(event) = TaskCreate::decode(&*payload) else { return Ok(None) };
                let task = task(event.container_id, event.pid);
                let record = self.record(&task).await?;
                Some(record.map_or(Event::Missed, |record| Event::Started(task, record.into())))
            }
            DELETED => {
                let event = TaskDelete::decode(&*payload).ok().filter(|event| event.pid != 0);
                event.map(|event| Event::Ended(task(event.container_id, event.pid)))
            }
            KILLED => TaskOom::decode(&*payload).ok().map(|TaskOom { container_id }| {
                Event::Killed(Kill { container_id, time: crate::clock::now() })
            }),
            _ => None,
        })
    }

    pub(super) async fn list(&self, known: &Containers) -> Result<Containers, Error> {
        // A listing also leaves out a task whose shim is slow to answer, so ask the kernel too.
        let mut found = known.clone();
        found.retain(|task, record| {
            record.cgroup_path.is_some() && record.cgroup_path == cgroup::path_of(task.pid)
        });
        for task in self.tasks().await? {
            let record = match known.get(&task) {
                Some(record) => Some(Arc::clone(record)),
                None => self.record(&task).await?.map(Arc::new),
            };
            found.extend(record.map(|record| (task, record)));
        }
        Ok(found)
    }

    /// The tasks of all namespaces that have not stopped.
    async fn tasks(&self) -> Result<Vec<Task>, Error> {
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
    async fn record(&self, task: &Task) -> Result<Option<Record>, Error> {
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
        let kind = container.labels.get("io.cri-containerd.kind");
        Ok(Some(Record {
            namespace: task.namespace.clone(),
            workload: String::new(),
            name: container.id.clone(),
            cgroup_path: cgroup::path_of(task.pid),
            is_sandbox: kind.is_some_and(|kind| kind == "sandbox"),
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
        Error::answer(Runtime::Containerd, &self.socket, status.message())
    }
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
