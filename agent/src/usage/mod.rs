//! Reads what a container uses, and its limits, from its cgroup's own files.
//!
//! On a hybrid host the controllers are v1's, and runtimes give a container the same path in each.

mod throttling;

use std::fs::{self, File};
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pilotlight_profile::{Block, ProfileType};

pub(crate) use self::throttling::ThrottlingMeter;

/// v1 has no word for "no limit", only a number near 2^63.
const UNLIMITED: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cpu {
    pub(crate) used_micros: u64,
    /// Of the scheduler's periods, those in which it ran and those in which it was held back.
    pub(crate) periods: u64,
    pub(crate) throttled_periods: u64,
    pub(crate) limit_cores: Option<f64>,
}

/// What a cgroup is charged for, in bytes, by kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Memory {
    pub(crate) limit: Option<u64>,
    pub(crate) anonymous: u64,
    /// The page cache that is in use, and that which the kernel would take back first.
    pub(crate) cache: u64,
    pub(crate) reclaimable: u64,
    /// tmpfs, and shared anonymous mappings.
    pub(crate) shared: u64,
    pub(crate) sockets: u64,
    /// All the rest.
    pub(crate) kernel: u64,
}

impl Memory {
    /// As the kubelet counts it.
    pub(crate) fn working_set(&self) -> u64 {
        self.unreclaimable() + self.cache
    }

    /// All but the page cache.
    pub(crate) fn unreclaimable(&self) -> u64 {
        self.anonymous + self.shared + self.sockets + self.kernel
    }
}

/// The anonymous memory of some processes that have no cgroup of their own.
pub(crate) fn memory_of_processes(pids: impl Iterator<Item = u32>) -> Memory {
    let anonymous = |pid: u32| {
        let pages = procfs::process::Process::new(pid.cast_signed()).ok()?.statm().ok()?;
        Some(pages.resident.saturating_sub(pages.shared) * procfs::page_size())
    };
    Memory { anonymous: pids.filter_map(anonymous).sum(), ..Memory::default() }
}

/// Where the node's cgroups are mounted.
#[derive(Clone, Debug)]
pub(crate) struct Cgroups(pub(crate) PathBuf);

impl Cgroups {
    /// `directory` is the container's in v2, which counts CPU time even with no controller.
    pub(crate) fn cpu(&self, directory: &Path) -> Option<Cpu> {
        let stat = read(directory, "cpu.stat")?;
        let used_micros = field(&stat, "usage_usec")?;
        let (stat, limit) = match self.v1(directory, "cpu") {
            Some(v1) => {
                let limit = read(&v1, "cpu.cfs_quota_us").zip(read(&v1, "cpu.cfs_period_us"));
                (read(&v1, "cpu.stat")?, limit.map(|(quota, period)| format!("{quota} {period}")))
            }
            None => (stat, read(directory, "cpu.max")),
        };
        Some(Cpu {
            used_micros,
            periods: field(&stat, "nr_periods").unwrap_or(0),
            throttled_periods: field(&stat, "nr_throttled").unwrap_or(0),
            limit_cores: limit.and_then(|limit| cores(&limit)),
        })
    }

    /// `None` if it has gone, or has no controller of memory.
    pub(crate) fn memory(&self, directory: &Path) -> Option<Memory> {
        let v1 = self.v1(directory, "memory");
        let ([limit, used], names) = match v1 {
            Some(_) => (
                ["memory.limit_in_bytes", "memory.usage_in_bytes"],
                ["total_rss", "total_cache", "total_shmem", "total_inactive_file", "sock"],
            ),
            None => (
                ["memory.max", "memory.current"],
                ["anon", "file", "shmem", "inactive_file", "sock"],
            ),
        };
        let directory = v1.as_deref().unwrap_or(directory);
        let (used, stat) = (number(directory, used)?, read(directory, "memory.stat")?);
        let [anonymous, file, shared, reclaimable, sockets] =
            names.map(|name| field(&stat, name).unwrap_or(0));
        Some(Memory {
            limit: number(directory, limit).filter(|limit| (1..UNLIMITED).contains(limit)),
            anonymous,
            cache: file.saturating_sub(shared + reclaimable),
            reclaimable,
            shared,
            sockets,
            kernel: used.saturating_sub(anonymous + file.max(shared + reclaimable) + sockets),
        })
    }

    /// All that it is charged for. It costs far less to read than the kinds.
    pub(crate) fn charged_bytes(&self, directory: &Path) -> Option<u64> {
        match self.v1(directory, "memory") {
            Some(v1) => number(&v1, "memory.usage_in_bytes"),
            None => number(directory, "memory.current"),
        }
    }

    /// How many of its processes have been killed for want of memory. The kernel counts a kill
    /// before the victim loses a page.
    pub(crate) fn oom_kills(&self, directory: &Path) -> Option<u64> {
        let events = match self.v1(directory, "memory") {
            Some(v1) => read(&v1, "memory.oom_control"),
            None => read(directory, "memory.events"),
        };
        field(&events?, "oom_kill")
    }

    /// Its working set as a share of its limit, if it has one.
    pub(crate) fn memory_share(&self, directory: &Path) -> Option<f64> {
        let memory = self.memory(directory)?;
        Some(memory.working_set() as f64 / memory.limit? as f64)
    }

    fn v1(&self, directory: &Path, controller: &str) -> Option<PathBuf> {
        let path = directory.strip_prefix(self.0.join("unified")).ok()?;
        Some(self.0.join(controller).join(path)).filter(|v1| v1.is_dir())
    }
}

/// The CPU time of a cgroup and all below it, which v2 accounts even with no CPU controller. Its file
/// stays open, as opening it costs more than reading it.
#[derive(Debug)]
pub(crate) struct CpuClock(File);

impl CpuClock {
    /// `None` for a target that is not a cgroup, whose directory is empty.
    pub(crate) fn open(directory: &Path) -> Option<Self> {
        File::open(Some(directory).filter(|path| path.is_absolute())?.join("cpu.stat"))
            .ok()
            .map(Self)
    }

    /// `None` once the cgroup is gone.
    pub(crate) fn used_nanos(&self) -> Option<u64> {
        // The line that is needed comes first.
        let mut start = [0; 64];
        let bytes = self.0.read_at(&mut start, 0).ok()?;
        field(str::from_utf8(&start[..bytes]).ok()?, "usage_usec")?.checked_mul(1000)
    }
}

/// Measures the CPU time that a cgroup uses from now on.
#[derive(Debug)]
pub(crate) struct CpuMeter {
    clock: Option<CpuClock>,
    start_nanos: Option<u64>,
}

impl CpuMeter {
    pub(crate) fn start(directory: &Path) -> Self {
        let clock = CpuClock::open(directory);
        Self { start_nanos: clock.as_ref().and_then(CpuClock::used_nanos), clock }
    }

    /// `None` once the cgroup is gone.
    pub(crate) fn used(&self) -> Option<Duration> {
        self.clock.as_ref()?.used_nanos()?.checked_sub(self.start_nanos?).map(Duration::from_nanos)
    }
}

/// Notes in a runtime's own CPU profile how much time its cgroup used meanwhile.
pub(crate) fn account(block: &mut Block, used: Duration) {
    for slice in &mut block.slices {
        if slice.series.profile_type == ProfileType::cpu() {
            slice.completeness.accounted_nanos = used.as_nanos().try_into().unwrap_or(u64::MAX);
            slice.completeness.sampled_nanos = slice.total().try_into().unwrap_or(u64::MAX);
        }
    }
}

pub(crate) fn read(directory: &Path, name: &str) -> Option<String> {
    fs::read_to_string(directory.join(name)).ok()
}

/// The number that is all of a cgroup's file.
pub(crate) fn number(directory: &Path, name: &str) -> Option<u64> {
    read(directory, name)?.trim().parse().ok()
}

/// The number on the line `NAME NUMBER` of a file such as `cpu.stat`.
pub(crate) fn field(stat: &str, name: &str) -> Option<u64> {
    stat.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// The cores that `QUOTA PERIOD` allows. No limit is `max` or `-1`.
fn cores(limit: &str) -> Option<f64> {
    let mut numbers = limit.split_whitespace().map(|number| number.parse::<u64>().ok());
    Some(numbers.next()?? as f64 / numbers.next()?? as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(directory: &str, files: &[(&str, &str)]) -> (Option<Cpu>, Option<f64>) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        let (cgroups, directory) = (Cgroups(root.path().into()), root.path().join(directory));
        (cgroups.cpu(&directory), cgroups.memory_share(&directory))
    }

    /// The same container reads the same under v1's controllers and under v2's.
    #[test]
    fn both_versions_agree() {
        let cpu = Cpu { used_micros: 7, periods: 10, throttled_periods: 4, limit_cores: Some(0.5) };
        let v2 = [
            ("a/cpu.stat", "usage_usec 7\nnr_periods 10\nnr_throttled 4\n"),
            ("a/cpu.max", "50000 100000\n"),
            ("a/memory.max", "1000\n"),
            ("a/memory.current", "900\n"),
            ("a/memory.stat", "active_file 1\ninactive_file 150\n"),
        ];
        let v1 = [
            ("unified/a/cpu.stat", "usage_usec 7\n"),
            ("cpu/a/cpu.stat", "nr_periods 10\nnr_throttled 4\n"),
            ("cpu/a/cpu.cfs_quota_us", "50000\n"),
            ("cpu/a/cpu.cfs_period_us", "100000\n"),
            ("memory/a/memory.limit_in_bytes", "1000\n"),
            ("memory/a/memory.usage_in_bytes", "900\n"),
            ("memory/a/memory.stat", "inactive_file 1\ntotal_inactive_file 150\n"),
        ];
        assert_eq!([usage("a", &v2), usage("unified/a", &v1)], [(Some(cpu), Some(0.75)); 2]);

        let no_limit = (Some(Cpu { limit_cores: None, ..cpu }), None);
        let free = [("a/cpu.max", "max 100000\n"), ("a/memory.max", "max\n")];
        assert_eq!(usage("a", &[&v2[..], &free].concat()), no_limit);
        let free = [(v1[2].0, "-1\n"), (v1[4].0, "9223372036854771712\n")];
        assert_eq!(usage("unified/a", &[&v1[..], &free].concat()), no_limit);
    }
}
