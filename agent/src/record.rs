//! One local profile, with no collector: of a process tree or of a container.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use pilotlight_profile::{Labels, Profile, ProfileType};

use crate::leaks;
use crate::memory::MemoryTracker;
use crate::metrics::Metrics;
use crate::sampler::{self, ProcessTree, Sampler, Stream};
pub use crate::stack::Sampled;
use crate::stack::{MAX_WAIT, Named};
pub use crate::symbols::Debuginfod;
use crate::target::{CgroupId, Target, Targets};
use crate::usage::Cgroups;

/// Names are looked up this often, so that a long recording holds few raw stacks.
const INTERVAL: Duration = Duration::from_secs(10);
/// How often memory is read.
const MEMORY_INTERVAL: Duration = Duration::from_millis(250);
const TABLE_BUDGET_BYTES: u64 = 1 << 30;
/// How many names an error lists.
const MAX_SUGGESTIONS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sampler(#[from] crate::sys::Error),
    #[error(transparent)]
    Leaks(#[from] leaks::Error),
    #[error("no container is called {name:?} ({hint})")]
    NoContainer { name: String, hint: String },
    #[error("several containers are called {name:?}: {matches} (pass one of these, or an ID)")]
    SeveralContainers { name: String, matches: String },
}

/// What to record.
#[derive(Debug)]
pub struct Subject {
    tree: Option<ProcessTree>,
    cgroup: CgroupId,
    target: Arc<Target>,
}

impl Subject {
    /// A container's labels, as its image and its pod give them.
    pub fn labels(&self) -> &Labels {
        &self.target.labels
    }

    /// A process, with the descendants that it has and will have.
    pub fn process(pid: u32) -> Self {
        Self::tree(ProcessTree { root_pid: pid, with_root: true })
    }

    /// The descendants that a process has and will have, without the process itself.
    pub fn descendants(pid: u32) -> Self {
        Self::tree(ProcessTree { root_pid: pid, with_root: false })
    }

    fn tree(tree: ProcessTree) -> Self {
        Self { tree: Some(tree), cgroup: CgroupId(0), target: Arc::default() }
    }

    /// The container called `CONTAINER`, `POD`, `POD/CONTAINER` or `NAMESPACE/POD/CONTAINER`, or else
    /// the one whose ID starts with `name`.
    pub fn container(name: &str, targets: &Targets) -> Result<Self, Error> {
        let name = name.trim();
        let containers = || targets.iter().filter(|(_, target)| target.is_profiled_container());
        let is_called = |target: &Target| {
            let full = full_name(target);
            full == name
                || full.ends_with(&format!("/{name}"))
                || target.labels.get("pod").is_some_and(|pod| pod == name)
        };
        let has_id = |target: &Target| {
            !name.is_empty() && target.container_id.iter().any(|id| id.starts_with(name))
        };
        let mut found: Vec<_> = containers().filter(|(_, target)| is_called(target)).collect();
        if found.is_empty() {
            found = containers().filter(|(_, target)| has_id(target)).collect();
        }
        let list = |all: Vec<(&CgroupId, &Arc<Target>)>| {
            let mut names: Vec<_> = all.iter().map(|(_, target)| full_name(target)).collect();
            names.sort_by_key(|full| {
                (!full.to_lowercase().contains(&name.to_lowercase()), full.clone())
            });
            let more = if names.len() > MAX_SUGGESTIONS { ", …" } else { "" };
            format!("{}{more}", names[..names.len().min(MAX_SUGGESTIONS)].join(", "))
        };
        match found[..] {
            [(&cgroup, target)] => Ok(Self { tree: None, cgroup, target: Arc::clone(target) }),
            [] if containers().next().is_none() => {
                Err(Error::NoContainer { name: name.into(), hint: "none is running".into() })
            }
            [] => {
                let hint = format!("these are running: {}", list(containers().collect()));
                Err(Error::NoContainer { name: name.into(), hint })
            }
            _ => Err(Error::SeveralContainers { name: name.into(), matches: list(found) }),
        }
    }

    /// Whether the process, or the last process of the container, has exited.
    pub fn has_exited(&self) -> bool {
        match self.tree {
            Some(ProcessTree { root_pid: pid, .. }) => {
                let stat = procfs::process::Process::new(pid.cast_signed())
                    .and_then(|process| process.stat());
                !stat.is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1)
            }
            None => !self.target.is_populated(),
        }
    }
}

fn full_name(target: &Target) -> String {
    let parts =
        ["namespace", "pod", "container"].into_iter().filter_map(|label| target.labels.get(label));
    parts.map(String::as_str).collect::<Vec<_>>().join("/")
}

/// What a recording is of.
#[derive(Clone, Debug)]
pub enum Measure {
    Time(Sampled),
    /// Memory in use, when there was most of it. It has the place where cgroups are mounted.
    Resident(PathBuf),
    /// What is allocated meanwhile and still held at the end.
    Leaks {
        budget_percent: u32,
    },
}

/// A recording that has begun.
#[expect(missing_debug_implementations, reason = "it holds only handles on threads and tasks")]
pub struct Recording {
    sampler: Sampler,
    profile: Profile,
    /// The stream of an off-CPU or wall recording. CPU time needs none: it is named interval by
    /// interval, so that a recording may be of any length.
    stream: Option<Stream>,
    memory: Option<MemoryTracker>,
    peak_bytes: u128,
    leaks: Option<leaks::Capture>,
}

/// What came of a recording.
#[derive(Debug)]
pub struct Recorded {
    pub profile: Profile,
    /// What it lacks, or how it is to be read.
    pub notes: Vec<String>,
}

impl Recording {
    /// Returns once `subject` is being sampled, `frequency` times a second on each CPU.
    pub async fn start(
        subject: &Subject,
        measure: Measure,
        frequency: u32,
        debuginfod: Option<Debuginfod>,
    ) -> Result<Self, Error> {
        let (what, profile_type, memory) = match measure.clone() {
            Measure::Time(what) => (what, what.profile_type(), None),
            Measure::Leaks { .. } => (Sampled::Cpu, Sampled::Leaks.profile_type(), None),
            Measure::Resident(cgroups) => {
                let tracker = MemoryTracker::start(Cgroups(cgroups), Labels::new(), 1)?;
                (Sampled::Cpu, ProfileType::named("resident"), Some(tracker))
            }
        };
        let config = sampler::Config {
            frequency,
            interval: if memory.is_some() { MEMORY_INTERVAL } else { INTERVAL },
            tree: subject.tree,
            follows_memory: memory.is_some(),
            follows_kills: memory.is_some(),
            follows_waits: false,
            cgroups: None,
            labels: Labels::new(),
            table_budget_bytes: TABLE_BUDGET_BYTES,
            symbol_budget_bytes: None,
            drain_timeout: MAX_WAIT,
            debuginfod,
        };
        let targets = Targets::from([(subject.cgroup, Arc::clone(&subject.target))]);
        let continuous = if what == Sampled::Cpu { targets.clone() } else { Targets::new() };
        let sampler = Sampler::start(config, continuous, Metrics::default()).await?;
        let stream = match what {
            Sampled::Cpu => None,
            _ => Some(sampler.streams().open(what, frequency, targets).await?),
        };
        // CPU time is sampled beside it, so that the tables are ready when probes need them.
        let mut leaks = None;
        if let Measure::Leaks { budget_percent } = measure {
            let Subject { tree, cgroup, .. } = *subject;
            let subject = leaks::Subject { cgroup, target: Arc::clone(&subject.target), tree };
            leaks = Some(leaks::Capture::start(&sampler.streams(), subject, budget_percent).await?);
        }
        Ok(Self {
            sampler,
            profile: Profile::new(profile_type),
            stream,
            memory,
            peak_bytes: 0,
            leaks,
        })
    }

    /// Samples until `end`, and returns the profile with what `end` gave.
    pub async fn until<T>(mut self, end: impl Future<Output = T>) -> Result<(Recorded, T), Error> {
        let capture = self.leaks.take();
        let mut end = std::pin::pin!(async {
            let output = end.await;
            (output, OptionFuture::from(capture.map(leaks::Capture::finish)).await)
        });
        let mut ended = None;
        loop {
            tokio::select! {
                output = &mut end, if ended.is_none() => {
                    ended = Some(output);
                    self.sampler.stop();
                }
                named = self.sampler.next() => match named {
                    Some(named) => self.add(named).await,
                    None => break,
                },
            }
        }
        self.sampler.outcome().await?;
        if let Some(stream) = self.stream.take() {
            stream
                .finish(None)
                .await?
                .values()
                .for_each(|block| self.profile.merge(block, |_| true));
        }
        let (output, leaks) = ended.ok_or(crate::sys::Error::Stopped)?;
        let mut notes = Vec::new();
        if let Some(leaks) = leaks.transpose()? {
            self.profile = Profile::from_blocks(Sampled::Leaks.profile_type(), [&leaks.block]);
            notes = leaks.notes;
        }
        Ok((Recorded { profile: self.profile, notes }, output))
    }

    async fn add(&mut self, named: Named) {
        let Some((tracker, memory)) = self.memory.as_mut().zip(named.memory) else {
            let is_wanted = *self.profile.profile_type() == ProfileType::cpu();
            return self.profile.merge(&named.block, |_| is_wanted);
        };
        let reading = tracker.add(memory).await.reading.map(|reading| reading.block);
        let new = Profile::from_blocks(self.profile.profile_type().clone(), &reading);
        // Of those near the peak the last is kept, as some stacks take a while to be finished.
        self.peak_bytes = self.peak_bytes.max(new.total());
        if new.total() >= self.peak_bytes - self.peak_bytes / 50 {
            self.profile = new;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(name: &str) -> Result<u64, String> {
        let containers = [
            ("shop", "web-1", "app", "ab12"),
            ("shop", "web-2", "app", "ab34"),
            ("ops", "db-0", "ab", "ff"),
        ];
        let targets =
            containers.into_iter().zip(1..).map(|((namespace, pod, container, id), cgroup)| {
                let labels = [("namespace", namespace), ("pod", pod), ("container", container)];
                let labels = labels.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
                let target = Target {
                    directory: PathBuf::new(),
                    labels,
                    container_id: Some(id.into()),
                    excluded: false,
                };
                (CgroupId(cgroup), Arc::new(target))
            });
        Subject::container(name, &targets.collect())
            .map(|subject| subject.cgroup.0)
            .map_err(|error| error.to_string())
    }

    /// A container is found by each of its names, and a name goes before the start of an ID.
    #[test]
    fn container_is_found_by_name_or_id() {
        for (name, cgroup) in
            [("web-1", 1), ("web-2/app", 2), (" shop/web-2/app ", 2), ("ab1", 1), ("ab", 3)]
        {
            assert_eq!(find(name), Ok(cgroup), "{name}");
        }
    }

    /// A name that fits several containers or none is refused with those that could be meant.
    #[test]
    fn unclear_name_lists_the_choices() {
        assert!(find("app").unwrap_err().contains("shop/web-1/app, shop/web-2/app ("));
        assert!(
            find("WEB")
                .unwrap_err()
                .contains("running: shop/web-1/app, shop/web-2/app, ops/db-0/ab")
        );
        assert!(find("").is_err());
    }
}
