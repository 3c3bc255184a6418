//! The files of one commit of a remote repository, and a cache of what has been fetched.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use gix_hash::{Kind, ObjectId};
use gix_object::{CommitRefIter, TreeRefIter};
use pilotlight_report::source::{Files, MAX_FILE_BYTES};

use super::pack::{Pack, damaged};
use super::remote::Remote;
use crate::mutex::Mutex;

const MAX_CACHE_BYTES: usize = 64 << 20;
/// Of all of a commit's paths. Trees that hold one another many times can make any number.
const MAX_LISTING_BYTES: usize = 32 << 20;
/// What a path, or an entry of the cache, takes beside its text.
const OVERHEAD_BYTES: usize = 64;

/// What a host gave for one object. Only a commit has `files`.
struct Fetched {
    repository: String,
    id: ObjectId,
    pack: Pack,
    files: Vec<(String, ObjectId)>,
    bytes: usize,
}

/// What was fetched, with the least recently used first. An object never changes.
#[derive(Default)]
pub(super) struct Cache(Mutex<VecDeque<Arc<Fetched>>>);

impl Cache {
    fn get_or_fetch(
        &self,
        remote: &Remote,
        id: ObjectId,
        is_commit: bool,
    ) -> Result<Arc<Fetched>, String> {
        if let Some(known) = self.touch(remote.url(), id) {
            return Ok(known);
        }
        let fetched = fetch(remote, id, is_commit).map_err(|cause| {
            let what = if is_commit { "commit" } else { "file" };
            format!(
                "cannot fetch the {what} {} from {}: {cause}",
                id.to_hex_with_len(12),
                remote.url()
            )
        });
        let fetched = Arc::new(fetched?);
        let mut all = self.0.lock();
        all.push_back(fetched.clone());
        let mut bytes: usize = all.iter().map(|kept| kept.bytes).sum();
        while bytes > MAX_CACHE_BYTES
            && let Some(oldest) = all.pop_front()
        {
            bytes -= oldest.bytes;
        }
        Ok(fetched)
    }

    /// What is kept of an object, which becomes the most recently used.
    fn touch(&self, repository: &str, id: ObjectId) -> Option<Arc<Fetched>> {
        let mut all = self.0.lock();
        let index = all.iter().position(|kept| kept.id == id && kept.repository == repository)?;
        let known = all.remove(index)?;
        all.push_back(known.clone());
        Some(known)
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}

fn fetch(remote: &Remote, id: ObjectId, is_commit: bool) -> Result<Fetched, String> {
    let mut bytes = remote.fetch(id, is_commit)?;
    bytes.shrink_to_fit();
    let pack = Pack::index(bytes, remote.deadline)?;
    let files = if is_commit { list(&pack, id, remote.deadline)? } else { Vec::new() };
    let repository = remote.url().to_owned();
    let texts = files.iter().map(|(path, _)| path).chain([&repository]);
    let bytes = pack.memory_bytes() + texts.map(|text| text.len() + OVERHEAD_BYTES).sum::<usize>();
    Ok(Fetched { repository, id, pack, files, bytes })
}

/// A commit's regular files. Links and submodules are left out.
fn list(
    pack: &Pack,
    commit: ObjectId,
    deadline: Instant,
) -> Result<Vec<(String, ObjectId)>, String> {
    let object = |id| pack.get(id)?.ok_or_else(|| damaged(format!("{id} is missing")));
    let root =
        CommitRefIter::from_bytes(&object(commit)?, Kind::Sha1).tree_id().map_err(damaged)?;
    let mut files = Vec::new();
    let mut bytes = 0;
    let mut pending = vec![(String::new(), root)];
    while let Some((directory, tree)) = pending.pop() {
        for entry in TreeRefIter::from_bytes(&object(tree)?, Kind::Sha1) {
            let entry = entry.map_err(damaged)?;
            let path = format!("{directory}{}", entry.filename);
            bytes += path.len() + OVERHEAD_BYTES;
            if bytes > MAX_LISTING_BYTES || Instant::now() > deadline {
                return Err("it has too many files (use `query --function` in a checkout)".into());
            }
            if entry.mode.is_tree() {
                pending.push((path + "/", entry.oid.to_owned()));
            } else if entry.mode.is_blob() {
                files.push((path, entry.oid.to_owned()));
            }
        }
    }
    Ok(files)
}

/// A commit whose files are fetched as they are read.
pub(super) struct Commit<'a> {
    remote: Remote,
    cache: &'a Cache,
    fetched: Arc<Fetched>,
}

impl<'a> Commit<'a> {
    pub(super) fn open(remote: Remote, hash: &str, cache: &'a Cache) -> Result<Self, String> {
        let id = ObjectId::from_hex(hash.as_bytes()).map_err(|_| {
            format!("a git host needs all 40 digits of {hash} (label the image with `git rev-parse HEAD`)")
        })?;
        let fetched = cache.get_or_fetch(&remote, id, true)?;
        Ok(Self { remote, cache, fetched })
    }
}

impl Files for Commit<'_> {
    fn paths(&self) -> impl Iterator<Item = &str> {
        self.fetched.files.iter().map(|(path, _)| path.as_str())
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let missing = || format!("{} did not send {path} (try again)", self.remote.url());
        let &(_, id) =
            self.fetched.files.iter().find(|(own, _)| own == path).ok_or_else(missing)?;
        let contents = match self.fetched.pack.get(id)? {
            Some(contents) => contents,
            None => self
                .cache
                .get_or_fetch(&self.remote, id, false)?
                .pack
                .get(id)?
                .ok_or_else(missing)?,
        };
        Some(contents)
            .filter(|contents| contents.len() <= MAX_FILE_BYTES)
            .ok_or_else(|| format!("{path} is over the limit of {} MiB", MAX_FILE_BYTES >> 20))
    }
}
