//! The processes that have been sampled, on the sampler's thread: what the kernel is told of each
//! one's labels, and when it is next searched for a tracer.

use bytemuck::Zeroable as _;
use foldhash::{HashMap, HashSet};
use pilotlight_agent_ebpf::labels::{LabelSource, LabelStage};
use pilotlight_agent_ebpf::maps::ProcessKey;
use pilotlight_agent_ebpf::record::Header;

use super::GoProgram;
use super::tracer::{self, Finding, Tracer};
use crate::kernel::{LabelSourceMap, Plain};
use crate::stack::AttributeNames;
use crate::sys::{Mailbox, monotonic_nanos, start_workers};
use crate::target::CgroupId;

/// Any others have only the labels `process` and `thread`.
const MAX_PROCESSES: usize = 8192;
/// Nothing reports a process context, which comes soon after a process starts or loads a library.
/// So the wait for the next search is as long as the time since then, within these limits. Most
/// processes end within the least, and are never searched. Most others have no tracer's library,
/// and are searched once.
const LEAST_WAIT_NANOS: u64 = 1_000_000_000;
const MOST_WAIT_NANOS: u64 = 300 * LEAST_WAIT_NANOS;
/// A tracer may name new attributes at any time.
const MOST_WAIT_WITH_TRACER_NANOS: u64 = 10 * LEAST_WAIT_NANOS;

pub(crate) struct LabelSources {
    all: HashMap<ProcessKey, Followed>,
    /// The names of the processes that have ended in this interval and in the last, for the records
    /// that are on their way.
    ended: [HashMap<ProcessKey, AttributeNames>; 2],
    /// What the kernel is yet to be told.
    unpublished: Vec<(ProcessKey, LabelStage, LabelSource)>,
    /// A cgroup has one search at a time, so one that stalls holds up no other.
    busy: HashSet<CgroupId>,
    /// No search is due before this.
    due_nanos: u64,
    /// Started when they are first needed.
    workers: Option<flume::Sender<Search>>,
    mailbox: Mailbox<Search>,
    map: LabelSourceMap,
}

struct Followed {
    cgroup: CgroupId,
    /// A thread that was sampled. The main thread may have exited and left nothing in /proc.
    thread: u32,
    is_go: bool,
    tracer: Option<Tracer>,
    /// Whether it had no tracer's library when it was searched, and has loaded none since.
    lacks_library: bool,
    /// When it started or last loaded a library.
    changed_nanos: u64,
    searched_nanos: u64,
}

/// Some processes of one cgroup, which a worker searches for tracers. It comes back with the answers.
pub(crate) struct Search {
    cgroup: CgroupId,
    processes: Vec<Searched>,
}

struct Searched {
    key: ProcessKey,
    thread: u32,
    /// What is known, unless the process has loaded a library since.
    known: Option<Tracer>,
    found: Finding,
}

impl LabelSources {
    pub(crate) fn new(map: LabelSourceMap, mailbox: Mailbox<Search>) -> Self {
        Self {
            all: HashMap::default(),
            ended: Default::default(),
            unpublished: Vec::new(),
            busy: HashSet::default(),
            due_nanos: u64::MAX,
            workers: None,
            mailbox,
            map,
        }
    }

    /// Notes the running process of a sample, and its program if that is known to be Go's.
    pub(crate) fn notice(&mut self, sample: &Header, program: Option<GoProgram>) {
        let key = sample.process;
        if self.all.len() >= MAX_PROCESSES && !self.all.contains_key(&key) {
            return;
        }
        let process = self.all.entry(key).or_insert_with(|| Followed {
            cgroup: CgroupId(sample.key.target.cgroup),
            thread: sample.thread,
            is_go: false,
            tracer: None,
            lacks_library: false,
            changed_nanos: key.start_nanos,
            searched_nanos: key.start_nanos,
        });
        if let Some(go) = program.and_then(GoProgram::settings).filter(|_| !process.is_go) {
            process.is_go = true;
            let source = LabelSource { go, ..LabelSource::zeroed() };
            self.unpublished.push((key, LabelStage::Go, source));
        }
        self.due_nanos = self.due_nanos.min(process.due_nanos());
    }

    /// Notes that a process has mapped a file's code.
    pub(crate) fn note_library(&mut self, key: ProcessKey, nanos: u64) {
        if let Some(process) = self.all.get_mut(&key) {
            process.changed_nanos = nanos;
            process.lacks_library = false;
            self.due_nanos = self.due_nanos.min(process.due_nanos());
        }
    }

    pub(crate) fn end(&mut self, key: ProcessKey) {
        let Some(process) = self.all.remove(&key) else { return };
        if process.is_go || process.tracer.is_some() {
            // The map may have had no room for it.
            _ = self.map.remove(&Plain(key));
        }
        self.ended[0].extend(process.tracer.map(|tracer| (key, tracer.names)));
    }

    /// Ends an interval.
    pub(crate) fn sweep(&mut self) {
        self.ended[1] = std::mem::take(&mut self.ended[0]);
    }

    pub(crate) fn attribute_names(&self, key: &ProcessKey) -> Option<AttributeNames> {
        let running = self.all.get(key).and_then(|process| Some(&process.tracer.as_ref()?.names));
        running.or_else(|| self.ended.iter().find_map(|ended| ended.get(key))).cloned()
    }

    /// Takes a worker's answers. A tracer that was not found again may be updating its context.
    pub(crate) fn take(&mut self, Search { cgroup, processes }: Search) {
        self.busy.remove(&cgroup);
        // Searches that were due meanwhile have been passed over.
        self.due_nanos = 0;
        for Searched { key, found, .. } in processes {
            let Some(process) = self.all.get_mut(&key).filter(|it| !it.is_go) else { continue };
            match found {
                Finding::Tracer(tracer) => {
                    let source =
                        LabelSource { thread_context: tracer.settings, ..LabelSource::zeroed() };
                    self.unpublished.push((key, LabelStage::ThreadContext, source));
                    process.tracer = Some(tracer);
                }
                // A library that came just before the search may not have been mapped whole.
                Finding::NoLibrary => {
                    process.lacks_library =
                        process.changed_nanos + LEAST_WAIT_NANOS <= process.searched_nanos;
                }
                Finding::Nothing => {}
            }
        }
    }

    /// Tells the kernel what has been found. `load` makes a stage ready.
    pub(crate) fn publish(&mut self, mut load: impl FnMut(LabelStage) -> bool) {
        for (key, stage, source) in self.unpublished.drain(..) {
            let source = LabelSource { stage: stage as u64, ..source };
            if self.all.contains_key(&key)
                && load(stage)
                && let Err(error) = self.map.insert(Plain(key), Plain(source), 0)
            {
                tracing::debug!("process {} goes without its own labels: {error}", key.pid);
            }
        }
    }

    /// Hands the workers the searches that are due.
    pub(crate) fn dispatch(&mut self) {
        let now = monotonic_nanos();
        if now < self.due_nanos {
            return;
        }
        let mut due = HashMap::<CgroupId, Vec<Searched>>::default();
        self.due_nanos = u64::MAX;
        for (&key, process) in &mut self.all {
            if self.busy.contains(&process.cgroup) {
                continue;
            }
            if process.due_nanos() <= now {
                let is_unchanged = process.changed_nanos <= process.searched_nanos;
                let known = process.tracer.clone().filter(|_| is_unchanged);
                let searched =
                    Searched { key, thread: process.thread, known, found: Finding::Nothing };
                due.entry(process.cgroup).or_default().push(searched);
                process.searched_nanos = now;
            }
            self.due_nanos = self.due_nanos.min(process.due_nanos());
        }
        for (cgroup, processes) in due {
            if self
                .workers()
                .is_some_and(|queue| queue.try_send(Search { cgroup, processes }).is_ok())
            {
                self.busy.insert(cgroup);
            }
        }
    }

    fn workers(&mut self) -> Option<&flume::Sender<Search>> {
        if self.workers.is_none() {
            let mailbox = self.mailbox.clone();
            let workers = start_workers("labels", move |mut search: Search| {
                search.processes.iter_mut().for_each(Searched::run);
                match search.processes.iter().any(|it| matches!(it.found, Finding::Tracer(_))) {
                    true => mailbox.post(search),
                    false => mailbox.post_quietly(search),
                }
            });
            self.workers = workers.inspect_err(|error| tracing::warn!("{error}")).ok();
        }
        self.workers.as_ref()
    }
}

impl Followed {
    /// When it is next searched.
    fn due_nanos(&self) -> u64 {
        let most = match self.tracer {
            _ if self.is_go || self.lacks_library => return u64::MAX,
            Some(_) => MOST_WAIT_WITH_TRACER_NANOS,
            None => MOST_WAIT_NANOS,
        };
        let quiet_nanos = self.searched_nanos.saturating_sub(self.changed_nanos);
        self.searched_nanos + quiet_nanos.clamp(LEAST_WAIT_NANOS, most)
    }
}

impl Searched {
    fn run(&mut self) {
        // /proc has a link to the program for as long as a thread has its memory.
        let has_memory = |task: &u32| std::fs::read_link(format!("/proc/{task}/exe")).is_ok();
        let Some(task) = [self.key.pid, self.thread].into_iter().find(has_memory) else { return };
        if !self.known.as_ref().is_some_and(|known| known.is_current(task)) {
            self.found = tracer::search(task);
        }
    }
}
