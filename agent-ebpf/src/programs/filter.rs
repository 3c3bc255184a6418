//! Decides whether a stream wants a task.

use aya_ebpf::helpers::{bpf_get_current_ancestor_cgroup_id, bpf_get_current_cgroup_id};
use pilotlight_agent_ebpf::maps::{MAX_FILTER_DEPTH, Stream, TargetKey};

use crate::maps::TARGETS;
use crate::task::Task;

#[inline(always)]
pub fn target_of_current(stream: Stream) -> Option<TargetKey> {
    // SAFETY: the helper takes no pointers.
    let own = unsafe { bpf_get_current_cgroup_id() };
    let cgroup = match stream.root_pid {
        // SAFETY: the value is read at once, and any bits are valid.
        0 => match unsafe { TARGETS.get(key(stream, own)) } {
            Some(target) => return (target.excluded == 0).then_some(key(stream, own)),
            None => nearest_target_above(stream, own)?,
        },
        _ => is_in_tree(stream, Task::current()).then_some(0)?,
    };
    unless_excluded(key(stream, cgroup))
}

/// The same for any task. It is slower, as no helper gives another task's cgroups.
#[inline(always)]
pub fn target_of(stream: Stream, task: Task) -> Option<TargetKey> {
    let cgroup = match stream.root_pid {
        0 => nearest_target(stream, task)?,
        _ => is_in_tree(stream, task).then_some(0)?,
    };
    unless_excluded(key(stream, cgroup))
}

#[inline(always)]
fn key(stream: Stream, cgroup: u64) -> TargetKey {
    TargetKey { stream: stream.id.into(), cgroup }
}

#[inline(always)]
fn is_target(stream: Stream, cgroup: u64) -> bool {
    TARGETS.get_ptr(key(stream, cgroup)).is_some()
}

#[inline(always)]
fn unless_excluded(key: TargetKey) -> Option<TargetKey> {
    // SAFETY: the value is read at once, and any bits are valid.
    (unsafe { TARGETS.get(key) }?.excluded == 0).then_some(key)
}

/// The deepest target among the ancestors of `own`, which is the current cgroup.
#[inline(always)]
fn nearest_target_above(stream: Stream, own: u64) -> Option<u64> {
    let mut nearest = 0;
    for level in 0..MAX_FILTER_DEPTH {
        // SAFETY: the helper takes no pointers.
        let ancestor = unsafe { bpf_get_current_ancestor_cgroup_id(level.cast_signed()) };
        if ancestor == own || ancestor == 0 {
            break;
        }
        if is_target(stream, ancestor) {
            nearest = ancestor;
        }
    }
    (nearest != 0).then_some(nearest)
}

#[inline(always)]
fn nearest_target(stream: Stream, task: Task) -> Option<u64> {
    let mut cgroup = task.cgroup();
    for _ in 0..MAX_FILTER_DEPTH {
        match cgroup.id() {
            0 => break,
            id if is_target(stream, id) => return Some(id),
            _ => cgroup = cgroup.parent(),
        }
    }
    None
}

#[inline(always)]
fn is_in_tree(stream: Stream, mut task: Task) -> bool {
    for depth in 0..MAX_FILTER_DEPTH {
        task = task.leader();
        match task.id() {
            0 => return false,
            pid if pid == stream.root_pid => return depth >= stream.skips_root.into(),
            _ => task = task.parent(),
        }
    }
    false
}
