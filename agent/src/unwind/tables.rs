//! The files that samples have hit, with their unwind tables, under a budget.

use std::collections::hash_map::Entry;
use std::io::{self, Write as _};
use std::os::fd::AsFd as _;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use aya::maps::{Array, IterableMap as _, MapData};
use foldhash::HashMap;
use memmap2::{MmapMut, MmapOptions};
use pilotlight_agent_ebpf::maps::{FileId, TABLE_FLAGS};
use pilotlight_agent_ebpf::unwind::{Rule, table};

use crate::binary::files::{CodeFile, Condition, MAX_FILES};
use crate::binary::reader::{self, Reader};
use crate::binary::table::uniform;
use crate::go_heap::HeapProfiler;
use crate::kernel::{Plain, TableMap};
use crate::labels::GoProgram;
use crate::metrics::Metrics;
use crate::runtimes::Binary;
use crate::stack::Tally;
use crate::sys::{Error, Mailbox, spawn};

/// A table that no process maps is kept this long, for the next run of the same program. Its file
/// is closed long before.
const KEEP_UNMAPPED: Duration = Duration::from_secs(600);
/// What the reader may allocate while it builds one table.
const READER_BYTES: u64 = 512 << 20;

/// An unwind table in a BPF array, which the agent reads through a mapping of the same memory.
pub(crate) struct Table {
    array: Array<MapData, u64>,
    memory: MmapMut,
    /// The language runtime that is in its file.
    pub(super) runtime: Option<Arc<Binary>>,
    pub(super) go_program: Option<GoProgram>,
    pub(super) heap_profiler: Option<HeapProfiler>,
}

impl Table {
    /// A table of `bytes` that `fill` writes.
    #[expect(unsafe_code, reason = "the agent's system-call edge")]
    fn create(bytes: usize, fill: impl FnOnce(&mut [u8]) -> io::Result<()>) -> io::Result<Self> {
        let array = Array::create((bytes / 8) as u32, TABLE_FLAGS).map_err(io::Error::other)?;
        // SAFETY: the array is new, and the kernel programs only ever read it.
        let mut memory =
            unsafe { MmapOptions::new().len(bytes).map_mut(&array.map().fd().as_fd()) }?;
        fill(&mut memory)?;
        Ok(Self { array, memory, runtime: None, go_program: None, heap_profiler: None })
    }

    fn uniform(rule: Rule) -> io::Result<Self> {
        let words = uniform(rule);
        Self::create(size_of_val(&*words), |mut out| out.write_all(bytemuck::cast_slice(&words)))
    }

    pub(super) fn rule(&self, offset: u32) -> Rule {
        let words: &[u64] = bytemuck::cast_slice(&self.memory);
        table::find(offset, |index| words.get(index as usize).copied())
            .map_or(Rule::Unknown, Rule::unpack)
    }

    /// What the kernel charges: whole pages, and one for the array's header.
    fn charged_bytes(&self) -> usize {
        let page = rustix::param::page_size();
        self.memory.len().next_multiple_of(page) + page
    }
}

/// The answer of the thread that builds tables.
pub(crate) enum Built {
    /// `None` if not even an empty one could be made.
    Table(FileId, Option<Table>),
    /// The file was closed before its table was built.
    Closed(FileId),
}

enum State {
    NotBuilt,
    Building,
    Ready(Arc<Table>),
}

/// A known file, with its table and when a sample last hit it.
struct Held {
    file: Arc<CodeFile>,
    state: State,
    used_at: Instant,
    used_sweep: u64,
}

/// A change to the kernel's map of tables. Each waits for a grace period, so they have a thread.
enum Update {
    Add(FileId, Weak<Table>),
    Remove(FileId),
}

pub(crate) struct Tables {
    held: HashMap<FileId, Held>,
    bytes: usize,
    budget_bytes: usize,
    sweeps: u64,
    builder: SyncSender<Arc<CodeFile>>,
    publisher: SyncSender<Update>,
    /// How many the publisher has taken from the kernel.
    withdrawn: Arc<AtomicU32>,
    /// A second handle on the map, for [`Self::wait_for_programs`].
    barrier_map: TableMap,
    /// A table with no rules. It also stands in for each that was refused.
    empty: Arc<Table>,
    metrics: Metrics,
}

impl Tables {
    pub(crate) fn start(
        [map, twin]: [TableMap; 2],
        budget_bytes: usize,
        mailbox: Mailbox<Built>,
        metrics: Metrics,
    ) -> Result<Self, Error> {
        let empty =
            Table::uniform(Rule::Unknown).map_err(Error::system("create an unwind table"))?;

        let (builder, files) = mpsc::sync_channel(MAX_FILES);
        let (publisher, updates) = mpsc::sync_channel(4 * MAX_FILES);
        let reader = Reader::new(Some(READER_BYTES), metrics.clone());
        spawn("tables", move || build(reader, &files, &mailbox))?;
        let withdrawn = Arc::new(AtomicU32::new(0));
        let counter = Arc::clone(&withdrawn);
        spawn("publisher", move || publish(map, &updates, &counter))?;
        let held = HashMap::default();
        Ok(Self {
            held,
            bytes: 0,
            budget_bytes,
            sweeps: 0,
            builder,
            publisher,
            withdrawn,
            barrier_map: twin,
            empty: Arc::new(empty),
            metrics,
        })
    }

    /// Returns once no program is running that started before the call. The kernel promises that of
    /// every update of a map of maps.
    pub(crate) fn wait_for_programs(&mut self) -> Result<(), Error> {
        self.barrier_map
            .insert(Plain(FileId::ANONYMOUS), &self.empty.array, 0)
            .map_err(Error::system("end an interval"))
    }

    /// A number that changes after a table has left the kernel.
    pub(crate) fn withdrawn(&self) -> u32 {
        self.withdrawn.load(Ordering::Acquire)
    }

    pub(super) fn knows(&self, file: FileId) -> bool {
        self.held.contains_key(&file)
    }

    pub(super) fn table(&self, file: FileId) -> Option<&Table> {
        match &self.held.get(&file)?.state {
            State::Ready(table) => Some(table),
            State::NotBuilt | State::Building => None,
        }
    }

    pub(super) fn is_building(&self, file: FileId) -> bool {
        self.held.get(&file).is_some_and(|held| matches!(held.state, State::Building))
    }

    /// Keeps `file`. False if too many are known.
    pub(super) fn adopt(&mut self, file: Arc<CodeFile>) -> bool {
        let is_full = self.held.len() >= MAX_FILES;
        match self.held.entry(file.id) {
            Entry::Occupied(mut held) => held.get_mut().used_sweep = self.sweeps,
            Entry::Vacant(_) if is_full => return false,
            Entry::Vacant(entry) => {
                let used_sweep = self.sweeps;
                entry.insert(Held {
                    file,
                    state: State::NotBuilt,
                    used_at: Instant::now(),
                    used_sweep,
                });
            }
        }
        true
    }

    /// Notes that samples have hit the files that a tally's frames are in, and lends those for naming.
    pub(crate) fn lend_files(&mut self, tally: &Tally) -> Vec<Arc<CodeFile>> {
        let lend = |file: FileId| {
            let held = self.held.get_mut(&file)?;
            (held.used_at, held.used_sweep) = (Instant::now(), self.sweeps);
            Some(Arc::clone(&held.file))
        };
        tally.files().into_iter().filter_map(lend).collect()
    }

    /// Asks for a file's table. False if it cannot be built, as the file has been closed.
    pub(super) fn build(&mut self, file: FileId) -> bool {
        if let Some(held @ Held { state: State::NotBuilt, .. }) = self.held.get_mut(&file) {
            if !held.file.is_open() {
                return false;
            }
            if self.builder.try_send(Arc::clone(&held.file)).is_ok() {
                held.state = State::Building;
            }
        }
        true
    }

    /// Takes the builder's answer.
    pub(crate) fn take(&mut self, built: Built) {
        let (file, table) = match built {
            Built::Table(file, table) => (file, table),
            Built::Closed(file) => {
                self.held.entry(file).and_modify(|held| held.state = State::NotBuilt);
                return;
            }
        };
        let needed = table.as_ref().map_or(0, Table::charged_bytes);
        self.evict_until(|tables| tables.bytes + needed <= tables.budget_bytes);
        let fits = self.bytes + needed <= self.budget_bytes;
        if !fits && self.metrics.tables_refused.inc() == 0 {
            tracing::warn!(
                "some stacks are cut: the unwind tables are over budget (raise --table-budget)"
            );
        }
        let table = table.filter(|_| fits).map_or_else(|| Arc::clone(&self.empty), Arc::new);
        if let Some(held) = self.held.get_mut(&file) {
            self.bytes += table.charged_bytes();
            // If the queue is full the kernel goes on sending copies, which is slower but right.
            let _ = self.publisher.try_send(Update::Add(file, Arc::downgrade(&table)));
            (held.state, held.used_sweep) = (State::Ready(table), self.sweeps);
            self.metrics.tables_built.inc();
        }
    }

    /// Ends an interval: lets go of the files that nothing is likely to need again.
    pub(super) fn evict(&mut self, mut is_mapped: impl FnMut(FileId) -> bool) {
        let is_spent = |held: &Held| match held.state {
            State::Ready(_) => {
                held.used_at.elapsed() > KEEP_UNMAPPED
                    || held.file.condition() == Condition::Deleted
            }
            State::NotBuilt | State::Building => true,
        };
        let idle = self.idle().filter(|held| !is_mapped(held.file.id) && is_spent(held));
        let mut spent: Vec<FileId> = idle.map(|held| held.file.id).collect();
        // Processes that have the same content from an intact file identify it again.
        let changed = self.held.values().filter(|held| held.file.condition() == Condition::Changed);
        spent.extend(changed.map(|held| held.file.id));
        // A table that was refused gets another try now and then.
        let refused = |held: &&Held| match &held.state {
            State::Ready(table) => Arc::ptr_eq(table, &self.empty),
            State::NotBuilt | State::Building => false,
        };
        if self.sweeps.is_multiple_of(64) {
            spent.extend(self.held.values().filter(refused).map(|held| held.file.id));
        }
        spent.into_iter().for_each(|file| self.remove(file));
        self.evict_until(|tables| tables.held.len() <= MAX_FILES * 3 / 4);
        self.sweeps += 1;
        self.metrics.files.set(self.held.len() as i64);
        self.metrics.table_bytes.set(self.bytes as i64);
    }

    /// The files that no sample has hit in this interval or the last.
    fn idle(&self) -> impl Iterator<Item = &Held> {
        let is_idle = |held: &&Held| held.used_sweep + 1 < self.sweeps;
        self.held.values().filter(is_idle).filter(|held| !matches!(held.state, State::Building))
    }

    fn evict_until(&mut self, is_enough: impl Fn(&Self) -> bool) {
        if is_enough(self) {
            return;
        }
        let mut idle: Vec<_> = self.idle().map(|held| (held.used_at, held.file.id)).collect();
        idle.sort_unstable();
        for (_, file) in idle {
            self.remove(file);
            if is_enough(self) {
                return;
            }
        }
    }

    fn remove(&mut self, file: FileId) {
        if let Some(Held { state: State::Ready(table), .. }) = self.held.remove(&file) {
            self.bytes -= table.charged_bytes();
            // This must not be dropped, or the table would stay in the kernel for good.
            let _ = self.publisher.send(Update::Remove(file));
        }
    }
}

fn build(mut reader: Reader, files: &Receiver<Arc<CodeFile>>, mailbox: &Mailbox<Built>) {
    for file in files {
        let table = reader.table(
            &file,
            |bytes, (runtime, go_program, heap_profiler): (Option<Binary>, _, _), from| {
                let table = Table::create(bytes, |out| from.read_exact(out))?;
                Ok(Table { runtime: runtime.map(Arc::new), go_program, heap_profiler, ..table })
            },
        );
        if table.as_ref().is_err_and(reader::was_closed) {
            mailbox.post(Built::Closed(file.id));
            continue;
        }
        let table = table.or_else(|error| {
            tracing::debug!("{:?} has no unwind table: {error}", file.path);
            Table::uniform(Rule::FramePointer)
        });
        mailbox.post(Built::Table(file.id, table.ok()));
    }
}

fn publish(mut map: TableMap, updates: &Receiver<Update>, withdrawn: &AtomicU32) {
    for update in updates {
        let done = match update {
            Update::Add(file, table) => {
                table.upgrade().map(|table| map.insert(Plain(file), &table.array, 0))
            }
            Update::Remove(file) => {
                let removed = map.remove(&Plain(file));
                withdrawn.fetch_add(1, Ordering::Release);
                Some(removed)
            }
        };
        if let Some(Err(error)) = done {
            tracing::debug!("cannot update the kernel's unwind tables: {error}");
        }
    }
}
