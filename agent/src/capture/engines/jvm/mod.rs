//! Records the JVM of a container, with async-profiler or the JDK's Flight Recorder.
//!
//! All that touches the container runs on a thread of its own, which may hang without harm, and
//! which takes the JVM's user before it writes or signals anything. `docs/java.md` has the whole.

mod async_profiler;
mod attach;
mod error;
mod flight_recorder;
mod process;
mod scratch;
mod session;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pilotlight_proto::capture::{Engine, Event};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub(crate) use self::error::Error;
use self::process::Jvm;
use super::Outcome;
use crate::sys::lock;
use crate::target::Target;

/// Threads at once, those that are stuck in a container's file system among them.
const MAX_THREADS: usize = 256;
/// The size at which a recording is ended.
const MAX_RECORDING_BYTES: u64 = 32 << 20;
const SEARCH_TIME: Duration = Duration::from_secs(3);
const START_TIME: Duration = Duration::from_secs(25);
const FINISH_TIME: Duration = Duration::from_secs(20);
/// How long past its duration a recording runs if the agent is not there to stop it.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) events: Vec<Event>,
    /// `AsyncProfiler`, `Jfr`, or `Auto` for the first of them that works. `Auto` never takes
    /// `cpu` from Flight Recorder.
    pub(crate) engine: Engine,
    pub(crate) frequency: Option<u32>,
    pub(crate) duration: Duration,
}

impl Request {
    /// After how long the JVM ends the recording by itself.
    fn timeout_seconds(&self) -> u64 {
        (self.duration + GRACE).as_secs() + 1
    }
}

/// The events that the engine does not have, each with the reason. Another may take them.
pub(crate) type Missing = Vec<(Event, String)>;

/// Finds and records the node's JVMs.
#[derive(Clone, Debug)]
pub(crate) struct Jvms {
    async_profiler: Option<PathBuf>,
    threads: Arc<Semaphore>,
    /// The cgroups of those being recorded. A lock, because a thread that outlives its capture has
    /// to keep its claim.
    claimed: Arc<Mutex<HashSet<PathBuf>>>,
}

impl Jvms {
    pub(crate) fn new(async_profiler: Option<PathBuf>) -> Self {
        let threads = Arc::new(Semaphore::new(MAX_THREADS));
        Self { async_profiler, threads, claimed: Arc::default() }
    }

    pub(crate) async fn has_jvm(&self, target: &Target) -> bool {
        let cgroup = target.directory.clone();
        let Ok(found) = self.spawn(move || Jvm::find(&cgroup).map(drop)) else { return false };
        matches!(timeout(SEARCH_TIME, found).await, Ok(Ok(Ok(()))))
    }

    /// Records until the duration is over, `stop` is cancelled or the JVM goes. `started` is called
    /// once it is sampling: after an error that comes first, another engine may take over.
    pub(super) async fn record(
        &self,
        target: &Target,
        request: Request,
        started: impl FnOnce(Missing) + Send,
        stop: CancellationToken,
    ) -> Result<Outcome, Error> {
        if !lock(&self.claimed).insert(target.directory.clone()) {
            return Err(Error::Busy);
        }
        let claim = Claim { claimed: Arc::clone(&self.claimed), cgroup: target.directory.clone() };
        let stop = stop.child_token();
        let _stop_if_abandoned = stop.clone().drop_guard();
        let (announce, announced) = oneshot::channel();
        let library = self.async_profiler.clone();
        let duration = request.duration;
        let stopped = stop.clone();
        let result = self.spawn(move || {
            let announce = |missing| _ = announce.send(missing);
            let result =
                session::run(&claim.cgroup, library.as_deref(), &request, announce, &stopped);
            drop(claim);
            result
        })?;

        if let Ok(missing) = timeout(START_TIME, announced).await.map_err(|_| Error::Stuck)? {
            started(missing);
        }
        let overdue = async {
            _ = timeout(duration, stop.cancelled()).await;
            sleep(FINISH_TIME).await;
        };
        tokio::select! {
            result = result => result.map_err(|_| Error::Stuck)?,
            () = overdue => Err(Error::Stuck),
        }
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<oneshot::Receiver<T>, Error> {
        let permit = Arc::clone(&self.threads).try_acquire_owned().map_err(|_| Error::TooMany)?;
        let (sender, receiver) = oneshot::channel();
        let thread = std::thread::Builder::new().name("jvm".into());
        let spawned = thread.spawn(move || {
            _ = sender.send(work());
            drop(permit);
        });
        spawned.map(|_| receiver).map_err(Error::io("start a thread for the JVM"))
    }
}

/// The right to record the JVM of a cgroup.
struct Claim {
    claimed: Arc<Mutex<HashSet<PathBuf>>>,
    cgroup: PathBuf,
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.claimed).remove(&self.cgroup);
    }
}
