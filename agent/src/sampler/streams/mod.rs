//! The streams of captures. Each has its own events, maps and tally, so it disturbs neither the
//! continuous stream nor another. All share the unwind tables and the names.

mod captures;

use std::collections::BTreeMap;
use std::sync::Arc;

use pilotlight_agent_ebpf::maps::CountKey;
use pilotlight_profile::{Block, StackCopier, Stacks};
use tokio::sync::oneshot;

pub(super) use self::captures::Captures;
use super::Event;
use crate::kernel::SharedMaps;
use crate::stack::{Named, Sampled};
use crate::sys::{Error, Mailbox};
use crate::target::{CgroupId, Targets};

/// A request to the sampler's thread.
pub(crate) struct Opening {
    what: Sampled,
    frequency: u32,
    targets: Targets,
    opened: oneshot::Sender<Result<(u32, Arc<SharedMaps>), Error>>,
    reply: oneshot::Sender<Named>,
}

/// What each of a stream's stacks comes to.
pub(crate) struct Measured {
    pub(crate) amounts: Vec<(CountKey, u64)>,
    /// How much counts as one sample.
    pub(crate) per_sample: u64,
}

/// Opens streams on a running sampler.
#[derive(Clone)]
pub(crate) struct Streams(pub(super) Mailbox<Event>);

impl Streams {
    /// Has the continuous stream end its interval within about a second.
    pub(crate) fn flush(&self) {
        self.0.post(Event::Flush);
    }

    /// Returns once `targets` are being sampled.
    pub(crate) async fn open(
        &self,
        what: Sampled,
        frequency: u32,
        targets: Targets,
    ) -> Result<Stream, Error> {
        let ((opened, id), (reply, named)) = (oneshot::channel(), oneshot::channel());
        self.0.post(Event::Open(Opening { what, frequency, targets, opened, reply }));
        let (id, maps) = id.await.map_err(|_| Error::Stopped)??;
        Ok(Stream { id, maps, mailbox: self.0.clone(), named })
    }
}

/// An open stream. Dropping it abandons what it has sampled.
pub(crate) struct Stream {
    pub(crate) id: u32,
    pub(crate) maps: Arc<SharedMaps>,
    mailbox: Mailbox<Event>,
    named: oneshot::Receiver<Named>,
}

impl Stream {
    /// Ends the sampling, and gives a block of one slice for each target. `measured` takes the
    /// place of what the kernel has counted.
    pub(crate) async fn finish(
        self,
        measured: Option<Measured>,
    ) -> Result<BTreeMap<CgroupId, Block>, Error> {
        self.mailbox.post(Event::Close(self.id, measured));
        let Named { block, cgroups, .. } = self.named.await.map_err(|_| Error::Stopped)?;
        let blocks = block.slices.into_iter().map(|mut slice| {
            let (mut stacks, mut copier) = (Stacks::default(), StackCopier::new(&block.stacks));
            slice
                .samples
                .iter_mut()
                .for_each(|sample| sample.stack = copier.copy(sample.stack, &mut stacks));
            Block { stacks, slices: vec![slice] }
        });
        Ok(cgroups.into_iter().zip(blocks).collect())
    }
}
