//! Asks debuginfod servers, in the background, for the builds whose unnamed frames queries have met.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

use futures_util::stream;
use pilotlight_client::causes::root_cause;
use reqwest::StatusCode;
use tokio::sync::Notify;
use tonic::Status;
use url::Url;

use super::{Expected, Symbols};
use crate::jobs;
use crate::mutex::Mutex;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For each read. A server may have to unpack a large package before it answers.
const READ_TIMEOUT: Duration = Duration::from_secs(90);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(540);
/// A file may reach a server after its program is deployed, so servers are asked again.
const FIRST_PAUSE: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const MAX_BUILDS: usize = 10_000;

/// The debuginfod servers that a collector may ask. A URL may hold a password, and is never shown.
#[derive(Clone)]
pub struct SymbolServers {
    urls: Vec<Url>,
    client: reqwest::Client,
}

#[derive(Debug, thiserror::Error)]
pub enum SymbolServersError {
    #[error("--symbol-servers takes HTTP URLs (write them like https://debuginfod.debian.net)")]
    Url,
    #[error("cannot set up --symbol-servers: {0} (install the system's CA certificates)")]
    Client(String),
}

impl SymbolServers {
    /// From URLs with white space or commas between them. `None` if there are none.
    pub fn parse(text: &str) -> Result<Option<Self>, SymbolServersError> {
        let texts = text.split(|c: char| c == ',' || c.is_whitespace());
        let urls = texts.filter(|text| !text.is_empty()).map(|text| {
            let url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok();
            url.filter(|url| ["http", "https"].contains(&url.scheme()))
        });
        let urls: Vec<_> = urls.collect::<Option<_>>().ok_or(SymbolServersError::Url)?;
        if urls.is_empty() {
            return Ok(None);
        }
        pilotlight_client::connection::use_ring();
        let client = reqwest::Client::builder()
            .user_agent(concat!("pilotlight/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .timeout(DOWNLOAD_TIMEOUT)
            .build();
        let client = client.map_err(|error| SymbolServersError::Client(root_cause(&error)))?;
        Ok(Some(Self { urls, client }))
    }
}

impl fmt::Debug for SymbolServers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SymbolServers").finish_non_exhaustive()
    }
}

/// The builds that servers are to be asked for, and those that they lately lacked.
#[derive(Debug)]
pub(super) struct DownloadQueue {
    servers: SymbolServers,
    builds: Mutex<HashMap<String, Build>>,
    added: Notify,
}

#[derive(Debug, Default)]
struct Build {
    /// When servers may be asked again. `None` while it waits for its turn, or is being asked for.
    paused_until: Option<Instant>,
    /// The last pause, which is zero until servers have lacked it.
    pause: Duration,
}

impl DownloadQueue {
    pub(super) fn new(servers: SymbolServers) -> Self {
        Self { servers, builds: Mutex::default(), added: Notify::new() }
    }

    /// Has a build asked for, unless it is too soon. Says whether the first answer is still to come.
    pub(super) fn add(&self, build_id: &str) -> bool {
        let now = Instant::now();
        let mut builds = self.builds.lock();
        if builds.len() >= MAX_BUILDS && !builds.contains_key(build_id) {
            builds.retain(|_, build| build.paused_until.is_none_or(|until| now < until));
            if builds.len() >= MAX_BUILDS {
                return false;
            }
        }
        let build = builds.entry(build_id.to_owned()).or_default();
        build.paused_until.take_if(|until| *until <= now);
        self.added.notify_one();
        build.pause.is_zero()
    }

    fn next(&self) -> Option<String> {
        let builds = self.builds.lock();
        let due = builds.iter().filter(|(_, build)| build.paused_until.is_none());
        due.min_by_key(|(_, build)| build.pause).map(|(build_id, _)| build_id.clone())
    }

    fn pause(&self, build_id: &str) {
        if let Some(build) = self.builds.lock().get_mut(build_id) {
            build.pause = (build.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            build.paused_until = Some(Instant::now() + build.pause);
        }
    }
}

impl Symbols {
    /// Runs for as long as it is polled.
    pub(crate) async fn ask_servers(&self) {
        let Some(downloads) = &self.downloads else {
            return jobs::idle(std::future::pending()).await;
        };
        loop {
            let Some(build_id) = downloads.next() else {
                jobs::idle(downloads.added.notified()).await;
                continue;
            };
            for url in &downloads.servers.urls {
                // It may wait for uploads, and has deadlines of its own.
                match jobs::idle(self.download(&downloads.servers.client, url, &build_id)).await {
                    Ok(true) => break,
                    Ok(false) => {}
                    Err(error) => tracing::warn!(
                        "cannot get the debug file of {build_id} from {}: {}",
                        url.host_str().unwrap_or_default(),
                        error.message()
                    ),
                }
            }
            downloads.pause(&build_id);
        }
    }

    /// False if the server lacks it. What comes is trusted no more than an upload.
    async fn download(
        &self,
        client: &reqwest::Client,
        server: &Url,
        build_id: &str,
    ) -> Result<bool, Status> {
        let failed = |error: reqwest::Error| Status::unavailable(root_cause(&error.without_url()));
        let url = format!("{server}buildid/{build_id}/debuginfo");
        let response = client.get(url).send().await.map_err(failed)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(false);
        }
        let response = response.error_for_status().map_err(failed)?;
        let expected = Expected {
            bytes: response.content_length(),
            build_id: Some(build_id),
            replaces: false,
        };
        let pieces = stream::try_unfold(response, move |mut response| async move {
            Ok(response.chunk().await.map_err(failed)?.map(|piece| (piece, response)))
        });
        self.take(expected, pieces).await.map(|_| true)
    }
}
