//! How a thread was put to sleep, by the names of the kernel's functions.

use pilotlight_profile::Frame;

use super::signs::Owner;

/// Of several in one stack, the first here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mechanism {
    /// By a signal, a debugger or a freezer.
    Stopped,
    /// It was ready to run all along.
    Preempted,
    FileLock,
    Disk,
    KernelLock,
    /// For a connection, a signal, a terminal or another event from outside.
    Event,
    Epoll,
    Poll,
    Select,
    Socket,
    Timer,
    Futex,
    Child,
    Unknown,
}

use Mechanism::*;

/// Parts of the names of the kernel's functions.
const IN_KERNEL: &[(Mechanism, &[&str])] = &[
    (Stopped, &["do_signal_stop", "ptrace_stop", "refrigerator", "do_freezer_trap"]),
    (
        Preempted,
        &[
            "preempt_schedule",
            "cond_resched",
            "sched_yield",
            "exit_to_user_mode",
            "irqentry_exit",
            "do_notify_resume",
        ],
    ),
    (FileLock, &["locks_lock_inode_wait", "fcntl_setlk", "sys_flock", "semtimedop"]),
    (
        Disk,
        &[
            "io_schedule",
            "fsync",
            "sys_sync",
            "sys_msync",
            "jbd2_",
            "ext4_",
            "xfs_",
            "xlog_",
            "btrfs_",
            "f2fs_",
            "nfs_",
            "nfs4_",
            "fuse_",
            "ceph_",
            "folio_wait",
            "wait_on_page",
            "filemap_",
            "blk_",
            "blkdev_",
            "submit_bio",
            "balance_dirty_pages",
            "io_getevents",
        ],
    ),
    (KernelLock, &["rwsem_down", "mutex_lock", "percpu_rwsem", "percpu_down"]),
    (
        Event,
        &[
            "_accept",
            "sigsuspend",
            "sys_pause",
            "sigtimedwait",
            "signalfd_",
            "eventfd_read",
            "timerfd_read",
            "inotify_read",
            "tty_read",
            "io_wq_worker",
            "io_sq_thread",
        ],
    ),
    (Epoll, &["ep_poll", "epoll_wait", "epoll_pwait", "io_cqring_wait"]),
    (Poll, &["do_sys_poll", "sys_poll", "sys_ppoll"]),
    (Select, &["do_select", "core_sys_select"]),
    (Socket, &["sk_wait", "sk_stream_wait", "skb_wait", "tcp_", "udp_", "inet_", "unix_", "sock_"]),
    (Timer, &["nanosleep"]),
    (Futex, &["futex"]),
    (Child, &["do_wait", "kernel_wait", "wait_for_vfork"]),
];

/// The same for libc's, which are asked if the kernel's have no names.
const IN_LIBC: &[(Mechanism, &[&str])] = &[
    (FileLock, &["flock", "lockf"]),
    (Disk, &["fsync", "fdatasync", "pread", "pwrite"]),
    (Event, &["accept", "sigsuspend", "sigwait", "sigtimedwait", "pause"]),
    (Epoll, &["epoll_"]),
    (Poll, &["poll"]),
    (Select, &["select"]),
    (Socket, &["recv", "send", "connect"]),
    (Timer, &["sleep"]),
    (Futex, &["pthread_mutex", "pthread_rwlock", "pthread_cond", "pthread_join", "sem_"]),
    (Child, &["wait4", "waitpid", "waitid"]),
];

impl Mechanism {
    pub(super) fn of(frame: &Frame<'_>, owner: Owner) -> Self {
        let table = match owner {
            Owner::Scheduler | Owner::Kernel => IN_KERNEL,
            Owner::Libc => IN_LIBC,
            Owner::Library | Owner::Program | Owner::Root => return Unknown,
        };
        let is_in_name = |part: &&str| frame.function.contains(part);
        table.iter().find(|(_, parts)| parts.iter().any(is_in_name)).map_or(Unknown, |row| row.0)
    }
}
