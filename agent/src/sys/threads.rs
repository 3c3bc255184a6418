//! Starts the agent's threads.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pilotlight_agent_ebpf::maps::MAX_TARGETS;

use super::Error;

/// The threads for each kind of job that a container can stall.
const WORKERS: usize = 4;

/// Takes a lock, even one that a thread held when it panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a named thread, which nobody joins.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.map(drop).map_err(Error::system("start a thread"))
}

/// Starts threads that share a queue of jobs, which has room for one job of every cgroup.
pub(crate) fn start_workers<J: Send + 'static>(
    name: &str,
    work: impl Fn(J) + Send + Sync + 'static,
) -> Result<flume::Sender<J>, Error> {
    let (sender, queue) = flume::bounded::<J>(2 * MAX_TARGETS as usize);
    let work = Arc::new(work);
    for _ in 0..WORKERS {
        let queue = queue.clone();
        let work = Arc::clone(&work);
        spawn(name, move || queue.iter().for_each(&*work))?;
    }
    Ok(sender)
}
