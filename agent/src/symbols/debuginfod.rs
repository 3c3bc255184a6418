//! Downloads debug files by build ID, on a thread of its own, into a bounded cache on disk.

use std::fs::{self, File};
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::blocking::Client;

use crate::binary::files::MAX_FILES;
use crate::sys::{Error, spawn};

const MAX_FILE_BYTES: u64 = 1 << 30;
/// Past this, the files that were used least lately are deleted.
const MAX_CACHE_BYTES: u64 = 2 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For each read. A server may have to unpack a large package before it answers.
const READ_TIMEOUT: Duration = Duration::from_secs(90);
const PARTIAL: &str = ".partial";

/// Where debug files come from, and where they are kept.
#[derive(Clone, Debug)]
pub struct Debuginfod {
    servers: Vec<String>,
    cache: PathBuf,
}

impl Debuginfod {
    /// `urls` is as in `DEBUGINFOD_URLS`: servers with white space between them.
    pub fn new(urls: &str, cache: PathBuf) -> Option<Self> {
        let servers: Vec<_> =
            urls.split_whitespace().map(|url| url.trim_end_matches('/').to_owned()).collect();
        (!servers.is_empty()).then_some(Self { servers, cache })
    }

    pub(super) fn start(self) -> Result<Downloader, Error> {
        crate::state::create_directory(&self.cache)
            .and_then(|()| self.remove_partial())
            .map_err(Error::system("use the debuginfod cache"))?;
        let (sender, requests) = mpsc::sync_channel::<(String, SyncSender<File>)>(MAX_FILES);
        spawn("debuginfod", move || {
            pilotlight_client::connection::use_ring();
            let client =
                Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(READ_TIMEOUT).build();
            let client = match client {
                Ok(client) => client,
                Err(error) => return tracing::warn!("cannot use debuginfod: {error}"),
            };
            let mut warned = false;
            for (build_id, reply) in requests {
                match self.fetch(&client, &build_id) {
                    Ok(file) => drop(file.map(|file| reply.send(file))),
                    Err(error) if !std::mem::replace(&mut warned, true) => {
                        tracing::warn!("cannot get debug files: {error} (check DEBUGINFOD_URLS)");
                    }
                    Err(error) => tracing::debug!("cannot get the debug file {build_id}: {error}"),
                }
            }
        })?;
        Ok(Downloader(sender))
    }

    fn fetch(&self, client: &Client, build_id: &str) -> io::Result<Option<File>> {
        let path = self.cache.join(build_id);
        if let Ok(cached) = File::open(&path) {
            cached.set_modified(SystemTime::now())?;
            return Ok(Some(cached));
        }
        let mut outcome = Ok(None);
        for server in &self.servers {
            match self.download(client, &format!("{server}/buildid/{build_id}/debuginfo"), &path) {
                Ok(None) => {}
                Ok(found) => return self.trim().map(|()| found),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn download(&self, client: &Client, url: &str, path: &Path) -> io::Result<Option<File>> {
        let response = client.get(url).send().map_err(io::Error::other)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let response = response.error_for_status().map_err(io::Error::other)?;
        let mut partial = tempfile::Builder::new().suffix(PARTIAL).tempfile_in(&self.cache)?;
        if io::copy(&mut response.take(MAX_FILE_BYTES + 1), &mut partial)? > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("{build} is over 1 GiB", build = path.display())));
        }
        Ok(Some(partial.persist(path)?))
    }

    /// Downloads that a crash cut short.
    fn remove_partial(&self) -> io::Result<()> {
        let paths = fs::read_dir(&self.cache)?.flatten().map(|entry| entry.path());
        paths.filter(|path| path.to_string_lossy().ends_with(PARTIAL)).try_for_each(fs::remove_file)
    }

    fn trim(&self) -> io::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.cache)?.flatten() {
            let metadata = entry.metadata()?;
            files.push((metadata.modified()?, metadata.len(), entry.path()));
        }
        files.sort_unstable();
        let mut kept_bytes = 0;
        for (_, bytes, path) in files.into_iter().rev() {
            kept_bytes += bytes;
            if kept_bytes > MAX_CACHE_BYTES {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

pub(super) struct Downloader(SyncSender<(String, SyncSender<File>)>);

impl Downloader {
    /// The debug file arrives on the receiver, or that is closed if no server has it.
    pub(super) fn ask(&self, build_id: &str) -> Receiver<File> {
        let (reply, answer) = mpsc::sync_channel(1);
        // The ID comes from a reader, and goes into a path and a URL.
        if build_id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let _ = self.0.try_send((build_id.to_owned(), reply));
        }
        answer
    }
}
