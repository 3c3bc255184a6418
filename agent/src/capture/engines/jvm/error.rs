//! Why a JVM gave no profile.

use std::io;

use pilotlight_profile::read::jfr::JfrError;
use pilotlight_profile::text::printable;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the container runs no HotSpot JVM")]
    NoJvm,
    #[error("the JVM is already being recorded (try again when that recording is over)")]
    Busy,
    #[error("the JVM ended before it gave a profile")]
    Gone,
    #[error(
        "the JVM or its file system did not answer in time (it may be paused, or short of CPU)"
    )]
    Stuck,
    #[error("too many JVMs on this node are being recorded, or do not answer (try again later)")]
    TooMany,
    #[error(
        "the JVM is not ready to be attached to, so it was not signalled (if it is starting, try \
         again)"
    )]
    NotReady,
    #[error("the JVM refuses to be attached to (remove -XX:+DisableAttachMechanism)")]
    AttachDisabled,
    #[error("the JVM cannot be attached to, as it cannot write to /tmp (mount an emptyDir there)")]
    NoTmp,
    #[error(
        "the JVM's socket in /tmp belongs to another process (give each container a /tmp of its own)"
    )]
    ForeignSocket,
    #[error(
        "cannot act as the JVM's user {0} without CAP_SETUID and CAP_SETGID (give them to the agent)"
    )]
    Identity(u32),
    #[error("async-profiler cannot be used: {0}")]
    AsyncProfiler(String),
    #[error("Flight Recorder cannot be used: {0}")]
    FlightRecorder(String),
    #[error("{0}, and {1}")]
    NeitherEngine(Box<Self>, Box<Self>),
    #[error("cannot read the JVM's recording: {0}")]
    Recording(#[from] JfrError),
    #[error("cannot {0}: {1}")]
    Io(&'static str, io::Error),
}

impl Error {
    pub(super) fn io<E: Into<io::Error>>(doing: &'static str) -> impl Fn(E) -> Self {
        move |error| Self::Io(doing, error.into())
    }
}

/// What the JVM said, fit for a message.
pub(super) fn quoted(said: &str) -> String {
    let line = said.split_whitespace().collect::<Vec<_>>().join(" ");
    format!("\"{}\"", printable(&line[..line.floor_char_boundary(300)]))
}
