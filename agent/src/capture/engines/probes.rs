//! Records a container's leaks, with probes on its allocators.

use pilotlight_proto::capture::{Engine, Event};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Outcome, Partial};
use crate::capture::supervisor::Run;
use crate::discovery::Listed;
use crate::leaks::{Capture, Error, Leaks, Subject};

/// Calls `on_start` once the container is being probed.
pub(super) async fn record(
    run: &Run<'_>,
    listed: &Listed,
    stop: &CancellationToken,
    on_start: impl FnOnce(),
) -> Outcome {
    let subject = Subject { cgroup: listed.cgroup, target: listed.target.clone(), tree: None };
    let recorded = async {
        let capture = Capture::start(&run.node.streams, subject, run.terms.budget_percent).await?;
        on_start();
        let was_stopped = timeout(run.terms.duration, stop.cancelled()).await.is_ok();
        Ok::<_, Error>((capture.finish().await?, was_stopped.then_some(Partial::Stopped)))
    };
    let (block, notes, partial) = match recorded.await {
        Ok((Leaks { block, notes }, partial)) => (Ok(block), notes, partial),
        Err(error) => (Err(error.to_string()), Vec::new(), None),
    };
    Outcome {
        profiles: vec![(Event::Leaks, Engine::Ebpf, block)],
        notes,
        partial,
        ..Outcome::default()
    }
}
