//! How much a reader may allocate without running the agent's cgroup out of memory.
//!
//! On cgroup v2 the kubelet sets `memory.oom.group`, so the kernel would kill the agent along with
//! the reader. A failed allocation ends the reader alone.

use std::fs;
use std::path::Path;

use crate::usage::{field, number, read};

/// Of the memory that is left, each of the two readers may take this many hundredths.
const SHARE_PERCENT: u64 = 45;

/// How many more bytes one reader may take, or `None` if no cgroup v2 limit applies.
pub(super) fn allowance() -> Option<u64> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let directories = Path::new(own).ancestors().map(|path| Path::new("/sys/fs/cgroup").join(path));
    let least = directories.filter_map(|directory| headroom(&directory)).min()?;
    Some(least / 100 * SHARE_PERCENT)
}

/// What is left of a cgroup's limit. The page cache counts as free, since the kernel can drop it.
fn headroom(directory: &Path) -> Option<u64> {
    let limit = number(directory, "memory.max")?;
    let used = number(directory, "memory.current")?;
    let stat = read(directory, "memory.stat")?;
    let cache = ["active_file", "inactive_file"].iter().filter_map(|name| field(&stat, name)).sum();
    Some(limit.saturating_sub(used.saturating_sub(cache)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cached files leave room, shared memory does not, and `max` is no limit.
    #[test]
    fn page_cache_counts_as_free() {
        let cgroup = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(cgroup.path().join(name), text).unwrap();
        write("memory.current", "900\n");
        write("memory.stat", "anon 300\nfile 600\nshmem 100\ninactive_file 200\nactive_file 300\n");
        write("memory.max", "1000\n");
        assert_eq!(headroom(cgroup.path()), Some(600));
        write("memory.max", "max\n");
        assert_eq!(headroom(cgroup.path()), None);
    }
}
