//! Decides when each open file is closed, so that the agent never outlasts a container's mounts.
//!
//! ```text
//! its last process ends     + GRACE                          + DEADLINE, if the container has ended
//!          |                   |                                 |
//!          | the next run      | the namer looks up its sampled  | whoever still has it is killed,
//!          | may take it over  | offsets, and then closes it     | and goes on with a copy in memory
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::{OpenFile, OpenId};
use crate::sys::{Error, start_workers};
use crate::target::CgroupId;

/// How long a file stays open once no process maps it. Its last samples arrive meanwhile.
pub(crate) const GRACE: Duration = Duration::from_millis(400);
/// With the time to notice an exit and to make a copy, this stays under 2 s.
const DEADLINE: Duration = Duration::from_millis(900);
/// The copies in memory of files that were still needed at their deadline.
const MAX_COPIED_BYTES: u64 = 64 << 20;

/// Who needs an open file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    /// A running process maps it.
    Mapped,
    /// Its table is being built, or a stack of a process that has ended is still being walked.
    Walked,
    None,
}

/// A file whose sampled offsets are to be named now.
#[derive(Debug)]
pub(crate) struct Due {
    pub(crate) file: Arc<OpenFile>,
    /// Whether to close it then. If not, it will be due again.
    pub(crate) is_last: bool,
}

struct Tracked {
    file: Arc<OpenFile>,
    unmapped_since: Option<Instant>,
    /// The demand at which it was last due.
    named_at: Option<Demand>,
    /// `Some` once its deadline has passed, with the size of its copy.
    copied_bytes: Option<u64>,
}

type Chore = Box<dyn FnOnce() + Send>;

/// Every file that is open, on the sampler's thread.
pub(crate) struct OpenFiles {
    all: HashMap<OpenId, Tracked>,
    closers: flume::Sender<Chore>,
}

impl OpenFiles {
    pub(crate) fn start() -> Result<Self, Error> {
        let closers = start_workers("closer", |chore: Chore| chore())?;
        Ok(Self { all: HashMap::default(), closers })
    }

    /// Takes a file that a process has just been found to map.
    pub(crate) fn add(&mut self, file: &Arc<OpenFile>) {
        let tracked = Tracked {
            file: Arc::clone(file),
            unmapped_since: None,
            named_at: None,
            copied_bytes: None,
        };
        self.all.insert(file.id, tracked);
    }

    /// Whether some file is on its way to being closed.
    pub(crate) fn is_closing(&self) -> bool {
        self.all.values().any(|tracked| tracked.unmapped_since.is_some())
    }

    /// The files that have become due.
    pub(crate) fn review(&mut self, demand: impl Fn(&OpenFile) -> Demand) -> Vec<Due> {
        self.all.retain(|_, tracked| !tracked.file.is_retired() || tracked.file.is_open());
        let mut due = Vec::new();
        for tracked in
            self.all.values_mut().filter(|tracked| tracked.named_at != Some(Demand::None))
        {
            let demand = demand(&tracked.file);
            if demand == Demand::Mapped {
                (tracked.unmapped_since, tracked.named_at) = (None, None);
                continue;
            }
            let since = tracked.unmapped_since.get_or_insert_with(Instant::now);
            if since.elapsed() >= GRACE && tracked.named_at.replace(demand) != Some(demand) {
                let is_last = demand == Demand::None;
                if is_last {
                    tracked.file.retire();
                }
                due.push(Due { file: Arc::clone(&tracked.file), is_last });
            }
        }
        due
    }

    /// Closes the files of ended containers that are past their deadline, however busy the readers are.
    pub(crate) fn close_overdue(&mut self, has_ended: impl Fn(CgroupId) -> bool) {
        let copied: u64 = self.all.values().filter_map(|tracked| tracked.copied_bytes).sum();
        let mut room = MAX_COPIED_BYTES - copied;
        let is_overdue = |tracked: &&mut Tracked| {
            tracked.copied_bytes.is_none()
                && tracked.unmapped_since.is_some_and(|since| since.elapsed() >= DEADLINE)
                && has_ended(tracked.file.mounted.cgroup)
        };
        let mut overdue: Vec<_> = self.all.values_mut().filter(is_overdue).collect();
        // Programs are opened before their libraries, and have the names that matter most.
        overdue.sort_unstable_by_key(|tracked| tracked.file.id.0);
        for tracked in overdue {
            let file = Arc::clone(&tracked.file);
            file.retire();
            let bytes = Some(file.mounted.inode.version.bytes).filter(|&bytes| bytes <= room);
            let chore = move || match bytes {
                Some(_) => file.close_leaving_copy(),
                None => file.close(),
            };
            if self.closers.try_send(Box::new(chore)).is_ok() {
                tracked.copied_bytes = Some(bytes.unwrap_or(0));
                room -= bytes.unwrap_or(0);
            }
        }
    }

    /// Drops other descriptors on a thread that may block.
    pub(crate) fn discard(&self, descriptors: impl Send + 'static) {
        let _ = self.closers.try_send(Box::new(move || drop(descriptors)));
    }

    /// Makes every file due, for when the sampling is over.
    pub(crate) fn drain(&mut self) -> Vec<Due> {
        self.all.drain().map(|(_, tracked)| Due { file: tracked.file, is_last: true }).collect()
    }
}
