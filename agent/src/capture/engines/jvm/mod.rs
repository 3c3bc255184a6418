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
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pilotlight_profile::Block;
use pilotlight_proto::capture::{Engine, Event};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub(crate) use self::error::Error;
use self::process::Jvm;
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

/// What is known once the sampling has begun.
#[derive(Clone, Debug)]
pub(crate) struct Started {
    /// The events that the engine does not have, each with the reason. Another may take them.
    pub(crate) missing: Vec<(Event, String)>,
}

#[derive(Debug)]
pub(crate) struct Recorded {
    pub(crate) engine: Engine,
    /// In the request's order: a block of one slice without labels, or why there is none.
    pub(crate) profiles: Vec<(Event, Result<Block, String>)>,
    pub(crate) notes: Vec<String>,
    /// Why it ended early, if it did.
    pub(crate) partial: Option<Partial>,
    /// An extension, and at most 32 MiB.
    pub(crate) original: Option<(&'static str, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Partial {
    #[error("the recording was stopped early")]
    Stopped,
    #[error("the JVM ended during the recording")]
    JvmGone,
    #[error(
        "the recording reached its size limit, or nearly filled /tmp (ask for fewer events, or a lower frequency)"
    )]
    TooLarge,
    #[error("the JVM did not finish its recording")]
    Unfinished,
}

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
    pub(crate) async fn record(
        &self,
        target: &Target,
        request: Request,
        started: impl FnOnce(Started) + Send,
        stop: CancellationToken,
    ) -> Result<Recorded, Error> {
        let claim = Claim::take(self, target.directory.clone())?;
        let stop = stop.child_token();
        let _stop_if_abandoned = stop.clone().drop_guard();
        let (announce, announced) = oneshot::channel();
        let (library, duration, stopped) =
            (self.async_profiler.clone(), request.duration, stop.clone());
        let result = self.spawn(move || {
            let announce = |started| _ = announce.send(started);
            let result =
                session::run(claim.cgroup(), library.as_deref(), &request, announce, &stopped);
            drop(claim);
            result
        })?;

        if let Ok(it) = timeout(START_TIME, announced).await.map_err(|_| Error::Stuck)? {
            started(it);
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

/// The right to record a container's JVM.
struct Claim(Arc<Mutex<HashSet<PathBuf>>>, PathBuf);

impl Claim {
    fn take(jvms: &Jvms, cgroup: PathBuf) -> Result<Self, Error> {
        if !jvms.claimed.lock().unwrap_or_else(PoisonError::into_inner).insert(cgroup.clone()) {
            return Err(Error::Busy);
        }
        Ok(Self(Arc::clone(&jvms.claimed), cgroup))
    }

    fn cgroup(&self) -> &std::path::Path {
        &self.1
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.1);
    }
}
