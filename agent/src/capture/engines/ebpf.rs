//! Samples a capture's targets with eBPF. Those that ask together share a stream for each event.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use pilotlight_proto::capture::{Engine, Event};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Outcome, Partial};
use crate::discovery::Listed;
use crate::sampler::Streams;
use crate::stack::Sampled;
use crate::sys::Error;

const DEFAULT_FREQUENCY: u32 = 99;

/// A request to sample one target for one event.
struct Ask {
    event: Event,
    listed: Listed,
    /// How long to wait for others that could share the stream.
    gather_time: Duration,
    stop: CancellationToken,
    started: Option<oneshot::Sender<()>>,
    answer: oneshot::Sender<Outcome>,
}

pub(super) struct Ebpf(mpsc::Sender<Ask>);

/// A handle to ask through, and the future that does the work. That ends
/// once the handle is dropped and every ask is answered.
pub(super) fn start(
    streams: Streams,
    frequency: Option<u32>,
    duration: Duration,
) -> (Ebpf, impl Future<Output = ()>) {
    let (sender, mut receiver) = mpsc::channel::<Ask>(4096);
    let frequency = frequency.unwrap_or(DEFAULT_FREQUENCY);
    let work = async move {
        let mut open = JoinSet::new();
        while let Some(first) = receiver.recv().await {
            sleep(first.gather_time).await;
            let mut by_event = BTreeMap::<_, Vec<_>>::new();
            for ask in std::iter::successors(Some(first), |_| receiver.try_recv().ok()) {
                by_event.entry(ask.event).or_default().push(ask);
            }
            for (event, asks) in by_event {
                open.spawn(sample(streams.clone(), event, frequency, duration, asks));
            }
        }
        while open.join_next().await.is_some() {}
    };
    (Ebpf(sender), work)
}

impl Ebpf {
    /// Calls `on_start` once the target is being sampled.
    pub(super) async fn sample(
        &self,
        event: Event,
        listed: &Listed,
        gather_time: Duration,
        stop: &CancellationToken,
        on_start: impl FnOnce(),
    ) -> Outcome {
        let (started, start) = oneshot::channel();
        let (answer, answered) = oneshot::channel();
        let (listed, stop) = (listed.clone(), stop.clone());
        let ask = Ask { event, listed, gather_time, stop, started: Some(started), answer };
        _ = self.0.send(ask).await;
        if start.await.is_ok() {
            on_start();
        }
        answered.await.unwrap_or_else(|_| Outcome {
            profiles: vec![(event, Engine::Ebpf, Err(Error::Stopped.to_string()))],
            ..Outcome::default()
        })
    }
}

async fn sample(
    streams: Streams,
    event: Event,
    frequency: u32,
    duration: Duration,
    mut asks: Vec<Ask>,
) {
    let what = match event {
        Event::OffCpu => Sampled::OffCpu,
        Event::Wall => Sampled::Wall,
        _ => Sampled::Cpu,
    };
    let targets = asks.iter().map(|ask| (ask.listed.cgroup, ask.listed.target.clone())).collect();
    let stream = streams.open(what, frequency, targets).await;
    if stream.is_ok() {
        for started in asks.iter_mut().filter_map(|ask| ask.started.take()) {
            _ = started.send(());
        }
        let stops: Vec<_> = asks.iter().map(|ask| ask.stop.cancelled()).collect();
        _ = timeout(duration, join_all(stops)).await;
    }
    let whole: Vec<_> = asks.iter().map(|ask| !ask.stop.is_cancelled()).collect();
    let mut blocks = match stream {
        Ok(stream) => stream.finish(None).await,
        Err(error) => Err(error),
    };
    for (ask, whole) in asks.into_iter().zip(whole) {
        let block = blocks.as_mut().map_err(|error| error.to_string()).and_then(|blocks| {
            blocks.remove(&ask.listed.cgroup).ok_or_else(|| "the container was not sampled".into())
        });
        let partial = (block.is_ok() && !whole).then_some(Partial::Stopped);
        let profiles = vec![(event, Engine::Ebpf, block)];
        _ = ask.answer.send(Outcome { profiles, partial, ..Outcome::default() });
    }
}
