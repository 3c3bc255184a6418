//! The one thread on which compaction computes, so that it never takes more than a core.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::{mpsc, oneshot};

use crate::store::StoreError;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Debug)]
pub(in crate::store) struct Worker(mpsc::Sender<Job>);

impl Worker {
    /// The thread ends when this is dropped.
    pub(in crate::store) fn start() -> Self {
        let (sender, mut jobs) = mpsc::channel::<Job>(1);
        // If there is no thread to be had, every job fails and says so.
        _ = std::thread::Builder::new().name("compaction".into()).spawn(move || {
            while let Some(job) = jobs.blocking_recv() {
                _ = catch_unwind(AssertUnwindSafe(job));
            }
        });
        Self(sender)
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, result) = oneshot::channel();
        _ = self.0.send(Box::new(move || _ = reply.send(job()))).await;
        result.await.map_err(|_| StoreError::Compaction("its thread failed".into()))
    }
}
