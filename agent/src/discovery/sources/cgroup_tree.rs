//! Finds containers by the names of their cgroups, and tells when such a cgroup comes or goes.
//!
//! That stands in for the events of Podman, which has no daemon, and of CRI. CRI's own stream is off
//! by default in CRI-O, and in containerd 1.7 a second reader takes events away from the kubelet.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, OsStr};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{StreamExt as _, stream};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::net::unix::pipe;

use super::record::is_id;
use super::{Event, Events};
use crate::target::child_cgroups;

/// How deep a container's cgroup may be, and how many others are looked through for it.
const MAX_DEPTH: usize = 12;
const MAX_DIRECTORIES: usize = 8192;
/// How often a change is assumed if the tree cannot be watched.
const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) struct CgroupTree {
    mount: PathBuf,
    /// The agent's own cgroup. A container above it is the node itself, as in kind.
    own: PathBuf,
}

/// A cgroup that is named after a container.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ContainerCgroup {
    pub(super) container_id: String,
    pub(super) is_podmans: bool,
    pub(super) directory: PathBuf,
}

impl CgroupTree {
    pub(crate) fn new(mount: PathBuf, own: PathBuf) -> Self {
        Self { mount, own }
    }

    /// The containers' cgroups, without those of containers inside containers.
    pub(super) fn containers(&self) -> Vec<ContainerCgroup> {
        self.walk(&self.mount, |_| {})
    }

    /// Gives the containers at or below `top`. It passes each other cgroup to `visit` before it reads it.
    fn walk(&self, top: &Path, mut visit: impl FnMut(&Path)) -> Vec<ContainerCgroup> {
        let deepest = self.mount.components().count() + MAX_DEPTH;
        let mut found = Vec::new();
        let mut pending = VecDeque::from([top.to_owned()]);
        for _ in 0..MAX_DIRECTORIES {
            let Some(directory) = pending.pop_front() else { break };
            let named = ContainerCgroup::of(&directory);
            let is_leaf = named.is_some() && !self.own.starts_with(&directory);
            found.extend(named);
            if !is_leaf && directory.components().count() < deepest {
                visit(&directory);
                pending.extend(child_cgroups(&directory).map(|child| child.path()));
            }
        }
        found
    }

    /// An [`Event::Changed`] whenever a container's cgroup has been made or removed.
    pub(super) fn changes(&self) -> Events {
        let next = |mut watcher: io::Result<Watcher>| async move {
            match &mut watcher {
                Ok(working) => {
                    if let Err(error) = working.next_change().await {
                        watcher = Err(warn_of(error));
                    }
                }
                Err(_) => tokio::time::sleep(POLL).await,
            }
            Some((Ok(Event::Changed), watcher))
        };
        stream::unfold(Watcher::start(self.clone()).map_err(warn_of), next).boxed()
    }
}

fn warn_of(error: io::Error) -> io::Error {
    tracing::warn!(
        "cannot watch the cgroups, so new containers are looked for each second: {error} (raise \
         fs.inotify.max_user_instances and fs.inotify.max_user_watches)"
    );
    error
}

impl ContainerCgroup {
    /// Reads `ID`, `RUNTIME-ID`, `RUNTIME-ID.scope` or `SLICE:RUNTIME:ID`. The `conmon` that CRI-O and
    /// Podman put beside each container is not one.
    fn of(directory: &Path) -> Option<Self> {
        let name = directory.file_name()?.to_str()?;
        let name = name.strip_suffix(".scope").unwrap_or(name);
        let (runtime, id) = name.rsplit_once(['-', ':']).unwrap_or(("", name));
        (is_id(id) && !runtime.ends_with("conmon")).then(|| Self {
            container_id: id.into(),
            is_podmans: runtime.starts_with("libpod"),
            directory: directory.into(),
        })
    }
}

/// An inotify watch on each cgroup that a container's could be made in.
struct Watcher {
    tree: CgroupTree,
    /// Tokio waits for any readable descriptor as it does for a pipe.
    inotify: pipe::Receiver,
    watched: BTreeMap<i32, PathBuf>,
}

impl Watcher {
    fn start(tree: CgroupTree) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let inotify = pipe::Receiver::from_owned_fd_unchecked(inotify)?;
        let mount = tree.mount.clone();
        let mut watcher = Self { tree, inotify, watched: BTreeMap::new() };
        watcher.add(&mount)?;
        Ok(watcher)
    }

    /// Watches from `top` down, and says whether a container is there.
    fn add(&mut self, top: &Path) -> io::Result<bool> {
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::ONLYDIR;
        let mut outcome = Ok(());
        let containers = self.tree.walk(top, |directory| {
            if self.watched.len() < MAX_DIRECTORIES {
                match inotify::add_watch(&self.inotify, directory, flags) {
                    Ok(watch) => _ = self.watched.insert(watch, directory.into()),
                    Err(rustix::io::Errno::NOENT | rustix::io::Errno::NODEV) => {}
                    Err(error) => outcome = Err(error),
                }
            }
        });
        outcome?;
        Ok(!containers.is_empty())
    }

    /// The kernel keeps the watch of a removed cgroup, and with it the cgroup's inode.
    fn remove(&mut self, directory: &Path) {
        for (watch, _) in self.watched.extract_if(.., |_, watched| watched == directory) {
            _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    async fn next_change(&mut self) -> io::Result<()> {
        loop {
            let mut has_changed = false;
            for (flags, directory) in self.read().await? {
                if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                    *self = Self::start(self.tree.clone())?;
                    return Ok(());
                } else if flags.contains(ReadFlags::ISDIR | ReadFlags::CREATE) {
                    has_changed |= self.add(&directory)?;
                } else if flags.contains(ReadFlags::ISDIR | ReadFlags::DELETE) {
                    self.remove(&directory);
                    has_changed |= ContainerCgroup::of(&directory).is_some();
                }
            }
            if has_changed {
                return Ok(());
            }
        }
    }

    /// Waits for events, and gives all that there are, each with the path that it is about.
    async fn read(&self) -> io::Result<Vec<(ReadFlags, PathBuf)>> {
        self.inotify.readable().await?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let describe = |event: inotify::Event<'_>| {
            let name = event.file_name().map_or(&[][..], CStr::to_bytes);
            let path = self.watched.get(&event.wd()).map(|it| it.join(OsStr::from_bytes(name)));
            (event.events(), path.unwrap_or_default())
        };
        let mut events = Vec::new();
        loop {
            match self.inotify.try_io(|| Ok(reader.next().map(describe)?)) {
                Ok(event) => events.push(event),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(events),
                Err(error) => return Err(error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use futures_util::FutureExt as _;

    use super::*;

    fn id(digit: char) -> String {
        digit.to_string().repeat(64)
    }

    /// Each runtime's containers are found under both drivers, and no monitor or inner container is.
    #[test]
    fn containers_are_known_by_their_cgroups() {
        let mount = tempfile::tempdir().unwrap();
        let [a, b, c, d, e, f] = ['a', 'b', 'c', 'd', 'e', 'f'].map(id);
        for directory in [
            format!("kubepods.slice/pod1.slice/crio-{a}.scope/container"),
            format!("kubepods.slice/pod1.slice/crio-conmon-{a}.scope"),
            format!("kubepods/pod2/crio-{b}/docker/{}", id('0')),
            format!("containerd.service/pod3.slice:cri-containerd:{c}"),
            format!("machine.slice/libpod-{d}.scope"),
            format!("machine.slice/libpod-conmon-{d}.scope"),
            format!("system.slice/web.service/libpod-payload-{e}"),
            format!("docker/{f}/libpod_parent/libpod-{}", id('1')),
        ] {
            fs::create_dir_all(mount.path().join(directory)).unwrap();
        }
        let own = mount.path().join(format!("docker/{f}/agent"));
        let found = CgroupTree::new(mount.path().into(), own).containers();
        let mut found =
            Vec::from_iter(found.into_iter().map(|it| (it.container_id, it.is_podmans)));
        found.sort();
        let expected =
            [(id('1'), true), (a, false), (b, false), (c, false), (d, true), (e, true), (f, false)];
        assert_eq!(found, expected);
    }

    /// A container in a new pod is a change, and so is its end. A service is none, and leaves no watch.
    #[tokio::test]
    async fn only_containers_are_changes() {
        let mount = tempfile::tempdir().unwrap();
        let tree = CgroupTree::new(mount.path().into(), PathBuf::new());
        let mut watcher = Watcher::start(tree).unwrap();
        let container = mount.path().join("kubepods/pod1").join(id('a'));
        fs::create_dir_all(&container).unwrap();
        watcher.next_change().await.unwrap();
        fs::remove_dir(&container).unwrap();
        watcher.next_change().await.unwrap();

        fs::remove_dir(mount.path().join("kubepods/pod1")).unwrap();
        fs::create_dir(mount.path().join("cron.service")).unwrap();
        watcher.inotify.readable().await.unwrap();
        assert!(watcher.next_change().now_or_never().is_none());
        let names = ["", "kubepods", "cron.service"].map(|name| mount.path().join(name));
        assert_eq!(Vec::from_iter(watcher.watched.into_values()), names);
    }
}
