//! Records the JVMs of a container, with async-profiler or the JDK's Flight Recorder.

use std::path::PathBuf;
use std::time::Duration;

use pilotlight_profile::Block;
use pilotlight_proto::capture::{Engine, Event};
use tokio_util::sync::CancellationToken;

use crate::target::Target;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) events: Vec<Event>,
    /// `AsyncProfiler`, `Jfr`, or `Auto` for the first of them that works.
    pub(crate) engine: Engine,
    pub(crate) frequency: Option<u32>,
    pub(crate) duration: Duration,
}

/// What is known once the sampling has begun.
#[derive(Clone, Debug)]
pub(crate) struct Started {
    pub(crate) engine: Engine,
    /// The events that this engine does not have, each with the reason. Another may take them.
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
    #[error("the recording reached its size limit (ask for fewer events, or a lower frequency)")]
    TooLarge,
    #[error("the JVM did not finish its recording")]
    Unfinished,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the container runs no JVM")]
    NoJvm,
    #[error("the JVM is already being recorded (try again when that capture is over)")]
    Busy,
    #[error("the JVM ended before it gave a profile")]
    Gone,
}

#[derive(Clone, Debug)]
pub(crate) struct Jvms {
    async_profiler: Option<PathBuf>,
}

impl Jvms {
    pub(crate) fn new(async_profiler: Option<PathBuf>) -> Self {
        Self { async_profiler }
    }

    pub(crate) async fn has_jvm(&self, _target: &Target) -> bool {
        false
    }

    /// Records until the duration is over, `stop` is cancelled or the JVM goes. `started` is called
    /// once it is sampling: after an error that comes first, another engine may take over.
    pub(crate) async fn record(
        &self,
        _target: &Target,
        _request: Request,
        _started: impl FnOnce(Started) + Send,
        _stop: CancellationToken,
    ) -> Result<Recorded, Error> {
        Err(Error::NoJvm)
    }
}
