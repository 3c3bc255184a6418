//! The one thread on which compaction computes, so that it never takes more than a core.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::{mpsc, oneshot};

use super::memory::Memory;
use super::sizes::Sizes;
use crate::store::StoreError;

type Job = Box<dyn FnOnce(&mut Memory) + Send>;

#[derive(Debug)]
pub(in crate::store) struct Worker {
    jobs: mpsc::Sender<Job>,
    pub(super) sizes: Sizes,
}

impl Worker {
    /// The thread ends when this is dropped.
    pub(in crate::store) fn start(memory_bytes: usize) -> Self {
        let sizes = Sizes::new(memory_bytes);
        let (sender, mut jobs) = mpsc::channel::<Job>(1);
        // If there is no thread to be had, every job fails and says so.
        _ = std::thread::Builder::new().name("compaction".into()).spawn(move || {
            let mut memory = Memory::new(sizes.known_bytes);
            while let Some(job) = jobs.blocking_recv() {
                _ = catch_unwind(AssertUnwindSafe(|| job(&mut memory)));
            }
        });
        Self { jobs: sender, sizes }
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        self.with_memory(move |_| job()).await
    }

    pub(super) async fn with_memory<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Memory) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, result) = oneshot::channel();
        _ = self.jobs.send(Box::new(move |memory| _ = reply.send(job(memory)))).await;
        result.await.map_err(|_| StoreError::Compaction("its thread failed".into()))
    }
}
