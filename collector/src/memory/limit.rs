//! How much memory this process may use.

use std::fs;
use std::path::Path;

/// The lowest limit of its cgroup and of those above it. With none, half of the machine's memory.
pub(crate) fn limit() -> usize {
    let machine_bytes = machine_bytes();
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let of_cgroup = cgroup_limit(&memberships, Path::new("/sys/fs/cgroup"));
    of_cgroup.filter(|&bytes| bytes < machine_bytes).unwrap_or(machine_bytes / 2)
}

#[cfg(target_os = "linux")]
fn machine_bytes() -> usize {
    let machine = rustix::system::sysinfo();
    machine.totalram as usize * machine.mem_unit as usize
}

/// Elsewhere the machine is taken to be a small laptop.
#[cfg(not(target_os = "linux"))]
fn machine_bytes() -> usize {
    8 << 30
}

/// A container may have only its own cgroup mounted, which is then found as the root.
fn cgroup_limit(memberships: &str, root: &Path) -> Option<usize> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, files) = match controllers {
            "" => (root.to_owned(), &["memory.max", "memory.high"][..]),
            "memory" => (root.join("memory"), &["memory.limit_in_bytes"][..]),
            _ => return None,
        };
        let cgroups = Path::new(path).ancestors().map(|cgroup| mount.join(cgroup));
        let paths = cgroups.flat_map(|cgroup| files.iter().map(move |file| cgroup.join(file)));
        paths.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(of_line).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In either version of cgroups, a pod's limit binds a container that has none.
    #[test]
    fn lowest_limit_above_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/memory.max", "2000\n"),
            ("pod/app/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "3000\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit("0::/pod/app\n", root.path()), Some(2000));
        assert_eq!(cgroup_limit("5:cpu:/pod\n4:memory:/not/mounted\n", root.path()), Some(3000));
        assert_eq!(cgroup_limit("0::/\n", root.path()), None);
    }
}
