//! Fetches the source of a function's lines from the git hosts that the operator has listed.
//!
//! `hosts` says whether a repository may be asked, `remote` speaks git's HTTP protocol, `pack` reads
//! what comes, and `commit` makes a list of files of that and keeps it.

mod commit;
mod hosts;
mod pack;
mod remote;

use std::sync::Arc;
use std::time::Duration;

use pilotlight_report::analysis::FunctionDetail;
use pilotlight_report::source::{self, Excerpt, Version};
use tokio::sync::{Semaphore, oneshot};

use self::commit::{Cache, Commit};
pub use self::hosts::{SourceHosts, SourceHostsError};
use self::remote::Remote;

/// The most requests for source that are worked on at once. It bounds their memory.
const MAX_FETCHES: usize = 2;
/// How long a request waits for its turn.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(20);

/// The listed hosts' repositories, and what has been fetched of them.
#[derive(Clone, Debug)]
pub(crate) struct Repositories {
    hosts: Arc<SourceHosts>,
    cache: Arc<Cache>,
    turns: Arc<Semaphore>,
}

impl Repositories {
    pub(crate) fn new(hosts: SourceHosts) -> Self {
        Self {
            hosts: hosts.into(),
            cache: Arc::default(),
            turns: Semaphore::new(MAX_FETCHES).into(),
        }
    }

    /// Each has its lines, or says why not, and has a link if there can be one.
    pub(crate) async fn excerpts(
        &self,
        function: FunctionDetail,
        version: Version,
    ) -> Vec<Excerpt> {
        let function = Arc::new(function);
        let fetched = self.fetch(function.clone(), &version).await;
        let was_fetched = fetched.is_ok();
        let mut excerpts =
            fetched.unwrap_or_else(|problem| source::no_excerpts(&function, &problem));
        for excerpt in &mut excerpts {
            let hottest = function.lines.iter().find(|line| line.file == excerpt.file);
            let line = hottest.map_or(1, |line| line.line);
            excerpt.url = match &excerpt.path {
                Some(path) => source::url(&version, path, line),
                // The repository is known not to have the file.
                None if was_fetched => None,
                None => source::guessed_url(&version, &function, &excerpt.file, line),
            };
        }
        excerpts
    }

    async fn fetch(
        &self,
        function: Arc<FunctionDetail>,
        version: &Version,
    ) -> Result<Vec<Excerpt>, String> {
        let label_it =
            |what: &str| format!("give its image the label org.opencontainers.image.{what}");
        let hash = version.commit().map(String::from).ok_or_else(|| {
            let remedy = version.revision.as_ref().map(|_| "build it from a commit".to_owned());
            format!("{} ({})", version.why_no_commit(), remedy.unwrap_or(label_it("revision")))
        })?;
        let repository = version.repository.as_deref().ok_or_else(|| {
            format!("the profile does not name the program's repository ({})", label_it("source"))
        })?;
        let access = self.hosts.access_to(repository).ok_or_else(|| {
            format!("the collector may not fetch from {repository} (add it to --source-hosts)")
        })?;
        if !source::has_own_lines(&function) {
            return Err("these lines are not the application's".into());
        }
        let turn = tokio::time::timeout(QUEUE_TIMEOUT, self.turns.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| "the collector is busy fetching other source (try again)")?;
        let cache = self.cache.clone();
        let (sender, answer) = oneshot::channel();
        // Not one of the runtime's threads, which a shutdown would wait for.
        let work = move || {
            let commit = Commit::open(Remote::new(access), &hash, &cache);
            _ = sender.send(commit.map(|commit| source::excerpts(&function, &commit)));
            drop(turn);
        };
        let thread = std::thread::Builder::new().name("source".into()).spawn(work);
        thread.map_err(|error| format!("the collector cannot start a thread: {error}"))?;
        answer.await.map_err(|_| "fetching failed inside the collector (please report this)")?
    }
}
