//! The monitor that Podman leaves behind as the parent of each container's first process.

use std::path::PathBuf;

use procfs::process::Process;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Conmon {
    /// The user whose container it is. The rest is that user's word.
    pub(super) uid: u32,
    pub(super) container_name: String,
    /// The container's `userdata` in Podman's storage, as the agent reaches it.
    pub(super) bundle: PathBuf,
}

impl Conmon {
    /// `None` unless `pid` is the first process of that container.
    pub(super) fn of(pid: u32, container_id: &str) -> Option<Self> {
        let parent = Process::new(pid.try_into().ok()?).ok()?.stat().ok()?.ppid;
        let process = Process::new(parent).ok()?;
        let status = process.status().ok().filter(|status| status.name == "conmon")?;
        Self::from_arguments(parent, status.ruid, &process.cmdline().ok()?, container_id)
    }

    /// The flags are those of `sharedConmonArgs` in Podman's `libpod/oci_conmon_common.go`.
    fn from_arguments(pid: i32, uid: u32, arguments: &[String], id: &str) -> Option<Self> {
        let own = arguments.split(|argument| argument == "--exit-command").next()?;
        let value = |flag| own.windows(2).find(|pair| pair[0] == flag).map(|pair| &pair[1]);
        // Each `podman exec` has a monitor of its own.
        if value("-c")? != id || own.iter().any(|flag| flag == "-e" || flag == "--exec") {
            return None;
        }
        let bundle = format!("/proc/{pid}/root{}", value("-b")?).into();
        Some(Self { uid, container_name: value("-n")?.clone(), bundle })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The container's own monitor names it, and neither an exec's nor another container's does.
    #[test]
    fn only_its_own_monitor_counts() {
        let read = |rest: &str| {
            let line =
                format!("/usr/bin/conmon --api-version 1 -b /store/c0/userdata -n web {rest}");
            Conmon::from_arguments(
                7,
                1000,
                &Vec::from_iter(line.split(' ').map(String::from)),
                "c0",
            )
        };
        let bundle = "/proc/7/root/store/c0/userdata".into();
        let expected = Conmon { uid: 1000, container_name: "web".into(), bundle };
        assert_eq!(read("-c c0 --exit-command podman --exit-command-arg -e"), Some(expected));
        assert_eq!([read("-c c0 -e --exec-attach"), read("-c c1")], [None, None]);
    }
}
