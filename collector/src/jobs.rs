//! Background jobs. Each is a task of its own, which is started again if it panics, and which the
//! probes name if it is stuck.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_fn};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_secs(30);
const LOG_INTERVAL: Duration = Duration::from_secs(5);

tokio::task_local! {
    /// When the job last made progress. `None` while it has no work.
    static PROGRESS: watch::Sender<Option<Instant>>;
}

/// When a job counts as stuck.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stuck {
    /// One of its waits has lasted this long.
    AfterWaiting(Duration),
    /// It has not been back to [`idle`] for this long.
    AfterWorking(Duration),
}

/// The running jobs. They end when this is dropped.
#[derive(Debug, Default)]
pub(crate) struct Jobs {
    tasks: JoinSet<()>,
    watched: Vec<Watched>,
}

#[derive(Clone, Debug)]
struct Watched {
    name: &'static str,
    limit: Duration,
    progress: watch::Receiver<Option<Instant>>,
}

/// What the probes ask about the jobs.
#[derive(Clone, Debug)]
pub(crate) struct Health(Arc<[Watched]>);

impl Jobs {
    /// Runs the future that `start` gives for `state`, and starts another whenever that ends.
    pub(crate) fn spawn<S: Send + Sync + 'static>(
        &mut self,
        name: &'static str,
        stuck: Stuck,
        state: S,
        start: fn(&S) -> BoxFuture<'_, ()>,
    ) {
        let (Stuck::AfterWaiting(limit) | Stuck::AfterWorking(limit)) = stuck;
        let (sender, progress) = watch::channel(None);
        self.watched.push(Watched { name, limit, progress });
        self.tasks.spawn(PROGRESS.scope(sender, async move {
            let mut pause = FIRST_PAUSE;
            loop {
                let started = Instant::now();
                run(stuck, start(&state)).await;
                tracing::error!("the job `{name}` failed, and starts again (please report this)");
                if started.elapsed() > LAST_PAUSE {
                    pause = FIRST_PAUSE;
                }
                idle(sleep(pause)).await;
                pause = (pause * 2).min(LAST_PAUSE);
            }
        }));
    }

    /// Of the jobs that have been spawned. From now on, one that gets stuck is logged too.
    pub(crate) fn watch(&mut self) -> Health {
        let health = Health(self.watched.as_slice().into());
        self.tasks.spawn(health.clone().log_changes());
        health
    }

    /// Returns once every job has let go of what it held.
    pub(crate) async fn stop(mut self) {
        self.tasks.shutdown().await;
    }
}

/// Ends if the job does, or if it panics. The panic's own message is printed by the panic hook.
async fn run(stuck: Stuck, job: BoxFuture<'_, ()>) {
    note_progress(Some(Instant::now()));
    let mut job = pin!(AssertUnwindSafe(job).catch_unwind());
    poll_fn(|context| {
        if matches!(stuck, Stuck::AfterWaiting(_)) {
            note_progress(Some(Instant::now()));
        }
        job.as_mut().poll(context).map(drop)
    })
    .await;
}

/// Waits for work to come. However long that takes, the job is not stuck.
pub(crate) async fn idle<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let polled = work.as_mut().poll(context);
        note_progress(polled.is_ready().then(Instant::now));
        polled
    })
    .await
}

fn note_progress(time: Option<Instant>) {
    _ = PROGRESS.try_with(|progress| progress.send_replace(time));
}

/// Whether a job's last pass failed, so that an outage is logged once and not at every pass.
#[derive(Debug, Default)]
pub(crate) struct Failing(bool);

impl Failing {
    /// Notes a pass's result. Gives it back if it is the first to fail, or the first to work again.
    pub(crate) fn change<'a, T, E>(&mut self, pass: &'a Result<T, E>) -> Option<&'a Result<T, E>> {
        (std::mem::replace(&mut self.0, pass.is_err()) != pass.is_err()).then_some(pass)
    }
}

impl Health {
    /// The error names the first job that is stuck.
    pub(crate) fn check(&self) -> Result<(), String> {
        let is_stuck =
            |job: &&Watched| job.progress.borrow().is_some_and(|time| time.elapsed() > job.limit);
        let Some(Watched { name, limit, .. }) = self.0.iter().find(is_stuck) else { return Ok(()) };
        Err(format!(
            "the job `{name}` has been stuck for over {} s \
             (check the catalog and the object store, or restart the collector)",
            limit.as_secs()
        ))
    }

    async fn log_changes(self) {
        let mut known = Ok(());
        loop {
            sleep(LOG_INTERVAL).await;
            let latest = self.check();
            match &latest {
                _ if latest == known => {}
                Ok(()) => tracing::info!("no job is stuck any more"),
                Err(stuck) => tracing::error!("{stuck}"),
            }
            known = latest;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::mpsc;

    use super::*;

    const LIMIT: Duration = Duration::from_millis(20);

    #[tokio::test]
    async fn job_that_panics_starts_again() {
        let (starts, mut started) = mpsc::channel(1);
        let mut jobs = Jobs::default();
        jobs.spawn("faulty", Stuck::AfterWaiting(LIMIT), starts, |starts| {
            Box::pin(async move {
                starts.send(()).await.unwrap();
                panic!("a fault");
            })
        });
        for _ in 0..3 {
            assert_eq!(started.recv().await, Some(()));
        }
    }

    /// The first job that is stuck is named, so the idle one would be if it counted.
    #[tokio::test]
    async fn stuck_job_is_named_and_idle_one_is_not() {
        let mut waiting = Jobs::default();
        waiting.spawn("idle", Stuck::AfterWaiting(LIMIT), (), |()| idle(pending()).boxed());
        waiting.spawn("stuck", Stuck::AfterWaiting(LIMIT), (), |()| pending().boxed());
        let mut working = Jobs::default();
        working.spawn("idle", Stuck::AfterWorking(LIMIT), (), |()| idle(pending()).boxed());
        working.spawn("stuck", Stuck::AfterWorking(LIMIT), (), |()| {
            Box::pin(async {
                loop {
                    sleep(LIMIT / 10).await;
                }
            })
        });
        for health in [waiting.watch(), working.watch()] {
            while health.check().is_ok() {
                sleep(LIMIT).await;
            }
            assert!(health.check().unwrap_err().contains("`stuck`"));
        }
    }
}
