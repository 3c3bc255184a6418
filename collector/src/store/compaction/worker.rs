//! A thread on which compaction computes, with its part of the memory.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;

use tokio::sync::{mpsc, oneshot};

use super::sizes::Sizes;
use crate::store::{Result, StoreError};

type Job = Box<dyn FnOnce() + Send>;

#[derive(Debug)]
pub(in crate::store) struct Worker {
    jobs: mpsc::Sender<Job>,
    pub(super) sizes: Sizes,
    /// Whether others work beside it, each with a part of compaction's memory.
    pub(super) has_peers: bool,
    /// Set when something was too large for its part.
    pub(super) needs_all_memory: AtomicBool,
}

impl Worker {
    /// Starts the thread, which ends when this is dropped.
    pub(in crate::store) fn start(memory_bytes: usize) -> Self {
        let sizes = Sizes::new(memory_bytes);
        let (sender, mut jobs) = mpsc::channel::<Job>(1);
        // If there is no thread to be had, every job fails and says so.
        _ = std::thread::Builder::new().name("compaction".into()).spawn(move || {
            while let Some(job) = jobs.blocking_recv() {
                _ = catch_unwind(AssertUnwindSafe(job));
            }
        });
        Self { jobs: sender, sizes, has_peers: false, needs_all_memory: AtomicBool::new(false) }
    }

    /// Starts one of `count` that share the memory.
    pub(in crate::store) fn among(count: usize, memory_bytes: usize) -> Self {
        Self { has_peers: count > 1, ..Self::start(memory_bytes / count) }
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        _ = self.jobs.send(Box::new(move || _ = reply.send(job()))).await;
        result.await.map_err(|_| StoreError::Compaction("its thread failed".into()))
    }
}
