//! The calls that discovery makes to Docker's Engine API, which Podman also serves.
//!
//! No path names a version of that API, as no one version is served by both old and new daemons.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use http_body_util::{BodyExt as _, Empty, Limited};
use hyper::body::Incoming;
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::record::{digest_in, is_id, oci_labels};
use super::{
    CALL_TIMEOUT, Containers, Event, Events, GREETING_TIMEOUT, Kill, Record, Runtime, Task,
    endpoint,
};
use crate::discovery::Error;

/// `{"type":["container"],"event":["start","die","oom","rename"]}`
const EVENTS: &str = "/events?filters=%7B%22type%22:%5B%22container%22%5D,\
                      %22event%22:%5B%22start%22,%22die%22,%22oom%22,%22rename%22%5D%7D";
const MAX_ANSWER_BYTES: usize = 16 << 20;
/// The labels of Compose and of Swarm, which name a container's project and its service.
const PROJECT: [&str; 2] = ["com.docker.compose.project", "com.docker.stack.namespace"];
const SERVICE: [&str; 2] = ["com.docker.compose.service", "com.docker.swarm.service.name"];
/// cri-dockerd's label on the containers of pods, which are found through it.
const OF_A_POD: &str = "io.kubernetes.docker.type";

type Failure = Box<dyn StdError + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Docker {
    pub(super) socket: PathBuf,
    /// Docker or Podman.
    runtime: Runtime,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Version {
    #[serde(default)]
    components: Vec<Component>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Component {
    name: String,
}

#[derive(Deserialize)]
struct Identified {
    #[serde(rename = "Id", alias = "ID")]
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspected {
    name: String,
    /// The image's ID.
    image: String,
    state: State,
    config: ContainerConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    /// 0 unless it runs.
    pid: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ContainerConfig {
    image: String,
    labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Image {
    repo_digests: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Notice {
    action: String,
    actor: Identified,
}

impl Docker {
    pub(super) fn at(runtime: Runtime, socket: PathBuf) -> Self {
        Self { socket, runtime }
    }

    pub(super) async fn connect(socket: &Path) -> Result<Self, Error> {
        Self::at(Runtime::Docker, socket.into()).greet().await
    }

    /// Fails unless the runtime that answers is the one expected.
    pub(super) async fn greet(self) -> Result<Self, Error> {
        endpoint::check_listener(&self.socket).await?;
        let version: Option<Version> = self.get("/version", GREETING_TIMEOUT).await?;
        let components = version.ok_or_else(|| self.failed("it has no /version"))?.components;
        let is_podman = components.iter().any(|component| component.name.starts_with("Podman"));
        match if is_podman { Runtime::Podman } else { Runtime::Docker } {
            found if found == self.runtime => Ok(self),
            found => Err(self.failed(format!("it is {found}"))),
        }
    }

    /// A container keeps its ID when it is restarted, so each is asked for its process.
    pub(super) async fn list(&self, known: &Containers) -> Result<Containers, Error> {
        let listed: Option<Vec<Identified>> = self.get("/containers/json", CALL_TIMEOUT).await?;
        let mut found = Containers::new();
        for Identified { id } in listed.unwrap_or_default() {
            let Some(inspected) = self.inspect(&id, CALL_TIMEOUT).await? else { continue };
            if inspected.state.pid == 0 || inspected.is_of_a_pod() {
                continue;
            }
            let task = Task::new(id.clone(), inspected.state.pid);
            let record = match known.get(&task) {
                Some(record) => record.clone(),
                None => self.record(id, inspected).await?.into(),
            };
            found.insert(task, record);
        }
        Ok(found)
    }

    pub(super) async fn subscribe(&self) -> Result<Events, Error> {
        let body = self.within(GREETING_TIMEOUT, self.request(EVENTS)).await?;
        let chunks = stream::iter(body).flat_map(Incoming::into_data_stream);
        let reader = StreamReader::new(chunks.map_err(std::io::Error::other));
        let lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_ANSWER_BYTES));
        let docker = self.clone();
        let events = lines.then(move |line| {
            let docker = docker.clone();
            async move { docker.event(&line.map_err(|error| docker.failed(error))?).await }
        });
        Ok(events.try_filter_map(|event| std::future::ready(Ok(event))).boxed())
    }

    async fn event(&self, line: &str) -> Result<Option<Event>, Error> {
        let Ok(Notice { action, actor: Identified { id } }) = serde_json::from_str(line) else {
            return Ok(None);
        };
        Ok(match action.as_str() {
            "start" => match self.inspect(&id, CALL_TIMEOUT).await? {
                Some(inspected) if inspected.is_of_a_pod() => None,
                Some(inspected) if inspected.state.pid != 0 => {
                    let task = Task::new(id.clone(), inspected.state.pid);
                    Some(Event::Started(task, self.record(id, inspected).await?.into()))
                }
                _ => Some(Event::Missed),
            },
            "rename" => match self.inspect(&id, CALL_TIMEOUT).await? {
                Some(inspected) if inspected.state.pid != 0 && !inspected.is_of_a_pod() => {
                    let task = Task::new(id.clone(), inspected.state.pid);
                    Some(Event::Renamed(task, self.record(id, inspected).await?.into()))
                }
                _ => None,
            },
            "die" => Some(Event::Ended(Task::new(id, 0))),
            "oom" => Some(Event::Killed(Kill { container_id: id, time: crate::clock::now() })),
            _ => None,
        })
    }

    /// Gives `record` the names that the container's labels have for it.
    pub(super) async fn add_compose_names(
        &self,
        record: &mut Record,
        limit: Duration,
    ) -> Result<(), Error> {
        if let Some(inspected) = self.inspect(&record.id, limit).await? {
            inspected.name_by_labels(record);
        }
        Ok(())
    }

    async fn inspect(&self, id: &str, limit: Duration) -> Result<Option<Inspected>, Error> {
        if !is_id(id) {
            return Ok(None);
        }
        self.get(&format!("/containers/{id}/json"), limit).await
    }

    async fn record(&self, id: String, inspected: Inspected) -> Result<Record, Error> {
        let path = format!("/images/{}/json", inspected.image);
        let image: Option<Image> = self.get(&path, CALL_TIMEOUT).await?;
        let in_registry = image.and_then(|image| image.repo_digests?.into_iter().next());
        let name = inspected.name.trim_start_matches('/');
        let mut record = Record {
            id,
            namespace: "docker".into(),
            workload: name.into(),
            name: name.into(),
            image: inspected.config.image.clone(),
            image_digest: digest_in(in_registry.as_ref().unwrap_or(&inspected.image)),
            labels: oci_labels(inspected.config.labels.clone().unwrap_or_default()),
            ..Record::default()
        };
        inspected.name_by_labels(&mut record);
        Ok(record)
    }

    /// `None` for what does not exist.
    async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        limit: Duration,
    ) -> Result<Option<T>, Error> {
        let read = async {
            let Some(body) = self.request(path).await? else { return Ok(None) };
            let bytes = Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes();
            Ok(Some(serde_json::from_slice(&bytes)?))
        };
        self.within(limit, read).await
    }

    async fn request(&self, path: &str) -> Result<Option<Incoming>, Failure> {
        let stream = TokioIo::new(UnixStream::connect(&self.socket).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        // It ends when the answer has been read or dropped.
        tokio::spawn(connection);
        let request = Request::get(path).header(header::HOST, "localhost");
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        match response.status() {
            StatusCode::OK => Ok(Some(response.into_body())),
            StatusCode::NOT_FOUND => Ok(None),
            status => Err(format!("{status} for {path}").into()),
        }
    }

    async fn within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Error> {
        match tokio::time::timeout(limit, call).await {
            Ok(answer) => answer.map_err(|error| self.failed(error)),
            Err(_) => Err(self.failed(format!("no reply in {} s", limit.as_secs()))),
        }
    }

    fn failed(&self, cause: impl std::fmt::Display) -> Error {
        Error::answer(self.runtime, &self.socket, cause)
    }
}

impl Inspected {
    fn label(&self, name: &str) -> Option<&String> {
        self.config.labels.as_ref()?.get(name).filter(|value| !value.is_empty())
    }

    fn is_of_a_pod(&self) -> bool {
        self.label(OF_A_POD).is_some()
    }

    fn name_by_labels(&self, record: &mut Record) {
        for (name, labels) in [(&mut record.namespace, PROJECT), (&mut record.workload, SERVICE)] {
            if let Some(value) = labels.into_iter().find_map(|label| self.label(label)) {
                name.clone_from(value);
            }
        }
    }
}
