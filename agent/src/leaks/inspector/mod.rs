//! Has Node sample its own heap, through its inspector.
//!
//! SIGUSR1 opens the inspector on the loopback of the process's network. The first thing that it is
//! given is a timer that closes it, which is put off only for as long as the agent lives.

mod heap;
mod session;
mod stacks;

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd as _;
use std::os::unix::fs::MetadataExt as _;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use procfs::net::TcpState;
use procfs::process::FDTarget;
use rustix::process::{Pid, PidfdFlags, Signal};
use rustix::thread::LinkNameSpaceType;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub(super) use self::heap::Heap;
use self::session::Session;
use self::stacks::KernelStacks;
pub(super) use self::stacks::tidy;
use super::process::Process;
use crate::kernel::Probes;

const OPEN_TIME: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);
const TIMER: &str = "globalThis[Symbol.for('pilotlight.inspector')]";
const TIMER_MILLIS: u32 = 10_000;
const TIMER_REFRESH: Duration = Duration::from_secs(2);
/// The mean distance between two samples at which they cost a process that only allocates about
/// as much again. Less of a budget makes it longer.
const DEAREST_INTERVAL_BYTES: f64 = 6400.0;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("the inspector would be open to the whole node, as the pod has the node's network")]
    HostNetwork,
    #[error("the process has --inspect flags of its own, and its inspector is left alone")]
    Configured,
    #[error(
        "the agent may not open its inspector: {0} (it needs CAP_SYS_ADMIN and CAP_KILL, which \
         agent.node.inspector=true gives in the chart)"
    )]
    Denied(io::Error),
    #[error(
        "SIGUSR1 did not open its inspector (the program handles that signal itself or has turned \
         it off, or the inspector is open already, or port 9229 is taken)"
    )]
    NotOpened,
    #[error("its inspector failed: {0}")]
    Failed(String),
}

impl Error {
    fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

/// Samples until `stop`, or until the process is about to exit. It moves its thread to the process's network.
pub(super) fn sample(
    probes: &Probes,
    process: &Process,
    is_container: bool,
    budget: f64,
    stop: &CancellationToken,
) -> Result<Heap, Error> {
    let mut session = Session::connect(open(process, is_container)?)?;
    let evaluate = |session: &mut Session, expression: String| {
        session.call("Runtime.evaluate", &json!({ "expression": expression })).map(drop)
    };
    let close_after = |millis: u32| {
        format!(
            "clearTimeout({TIMER}); void ({TIMER} = setTimeout(() => {{ delete {TIMER}; process._debugEnd() }}, {millis}).unref())"
        )
    };
    evaluate(&mut session, close_after(TIMER_MILLIS))?;
    // Node does not exit while anyone is connected, and this makes it say when it would.
    session.call("NodeRuntime.notifyWhenWaitingForDisconnect", &json!({ "enabled": true }))?;
    let interval = (DEAREST_INTERVAL_BYTES / budget).round();
    let first_buffers = buffers_in_use(&mut session)?;
    let mut stacks = KernelStacks::attach(probes, process);
    session.call("HeapProfiler.startSampling", &json!({ "samplingInterval": interval }))?;
    let mut refreshed = Instant::now();
    while !stop.is_cancelled() && !session.is_exiting()? {
        stacks.take_events();
        if refreshed.elapsed() >= TIMER_REFRESH {
            evaluate(&mut session, format!("void {TIMER}.refresh()"))?;
            refreshed = Instant::now();
        }
    }
    // V8 collects the garbage first.
    let answer = session.call("HeapProfiler.stopSampling", &json!({}));
    let last_buffers = buffers_in_use(&mut session).unwrap_or(0);
    // If this fails, the first timer is still there.
    _ = evaluate(&mut session, close_after(0));
    stacks.take_events();
    let heap = Heap::parse(answer?.get(), |ordinal, bytes| stacks.find(ordinal, bytes));
    let mut heap = heap.map_err(Error::failed)?;
    heap.buffer_bytes = last_buffers.saturating_sub(first_buffers);
    Ok(heap)
}

/// The bytes of the buffers that outlive a collection.
fn buffers_in_use(session: &mut Session) -> Result<u64, Error> {
    session.call("HeapProfiler.collectGarbage", &json!({}))?;
    let expression = json!({ "expression": "process.memoryUsage().arrayBuffers" });
    let answer = session.call("Runtime.evaluate", &expression)?;
    let answer: Value = serde_json::from_str(answer.get()).map_err(Error::failed)?;
    answer["result"]["value"].as_u64().ok_or_else(|| Error::failed("it does not count its buffers"))
}

/// Opens the inspector, and gives its address.
fn open(process: &Process, is_container: bool) -> Result<SocketAddr, Error> {
    let proc = &process.proc;
    let options =
        proc.environ().map_err(Error::failed)?.remove(std::ffi::OsStr::new("NODE_OPTIONS"));
    let mut words = proc.cmdline().map_err(Error::failed)?;
    words.extend(options.map(|options| options.to_string_lossy().into_owned()));
    if words.iter().any(|word| word.contains("--inspect") || word.contains("--debug-port")) {
        return Err(Error::Configured);
    }
    let network =
        std::fs::File::open(format!("/proc/{}/ns/net", process.pid)).map_err(Error::Denied)?;
    let inode = network.metadata().map_err(Error::failed)?.ino();
    let is_that_of = |owner: &str| {
        std::fs::metadata(format!("/proc/{owner}/ns/net")).is_ok_and(|it| it.ino() == inode)
    };
    if is_container && (is_that_of("1") || is_that_of("self")) {
        return Err(Error::HostNetwork);
    }
    if !is_that_of("self") {
        rustix::thread::move_into_link_name_space(
            network.as_fd(),
            Some(LinkNameSpaceType::Network),
        )
        .map_err(|error| Error::Denied(error.into()))?;
    }
    let pid = Pid::from_raw(process.pid.cast_signed()).ok_or(Error::NotOpened)?;
    let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty()).map_err(Error::failed)?;
    // Without a handler, the signal would kill it. Node sets its own a moment after it starts.
    let is_caught =
        |status: procfs::process::Status| status.sigcgt >> (Signal::USR1.as_raw() - 1) & 1 == 1;
    wait_for(|| (proc.status().is_ok_and(is_caught) && process.is_running()).then_some(()))?;
    let before = loopback_listeners(process);
    rustix::process::pidfd_send_signal(pidfd, Signal::USR1)
        .map_err(|error| Error::Denied(error.into()))?;
    wait_for(|| loopback_listeners(process).difference(&before).next().copied())
}

fn wait_for<T>(found: impl Fn() -> Option<T>) -> Result<T, Error> {
    let deadline = Instant::now() + OPEN_TIME;
    loop {
        match found() {
            Some(found) => return Ok(found),
            None if Instant::now() >= deadline => return Err(Error::NotOpened),
            None => std::thread::sleep(POLL),
        }
    }
}

/// Where on the loopback the process itself listens.
fn loopback_listeners(process: &Process) -> HashSet<SocketAddr> {
    let socket = |fd: procfs::process::FDInfo| {
        if let FDTarget::Socket(inode) = fd.target { Some(inode) } else { None }
    };
    let own: HashSet<u64> =
        process.proc.fd().into_iter().flatten().flatten().filter_map(socket).collect();
    let sockets = process.proc.tcp().into_iter().flatten();
    let listeners = sockets.filter(|it| it.state == TcpState::Listen && own.contains(&it.inode));
    listeners.map(|it| it.local_address).filter(|address| address.ip().is_loopback()).collect()
}
