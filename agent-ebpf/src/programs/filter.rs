//! Decides whether a stream wants the current task.

use aya_ebpf::helpers::{bpf_get_current_ancestor_cgroup_id, bpf_get_current_cgroup_id};
use pilotlight_agent_ebpf::maps::{MAX_FILTER_DEPTH, Stream, TargetKey};

use crate::maps::TARGETS;
use crate::task::Task;

#[inline(always)]
pub fn target_of_current(stream: Stream) -> Option<TargetKey> {
    let id = u64::from(stream.id);
    let cgroup = match stream.root_pid {
        0 => nearest_target(id)?,
        root => descends_from(root).then_some(0)?,
    };
    let key = TargetKey { stream: id, cgroup };
    // SAFETY: the value is read at once, and any bits are valid.
    (unsafe { TARGETS.get(key) }?.excluded == 0).then_some(key)
}

/// The current cgroup if it is a target, or else its deepest ancestor that is one.
#[inline(always)]
fn nearest_target(stream: u64) -> Option<u64> {
    let is_target = |cgroup: u64| TARGETS.get_ptr(TargetKey { stream, cgroup }).is_some();
    // SAFETY: the helper takes no pointers.
    let own = unsafe { bpf_get_current_cgroup_id() };
    if is_target(own) {
        return Some(own);
    }
    let mut nearest = 0;
    for level in 0..MAX_FILTER_DEPTH {
        // SAFETY: the helper takes no pointers.
        let ancestor = unsafe { bpf_get_current_ancestor_cgroup_id(level.cast_signed()) };
        if ancestor == own || ancestor == 0 {
            break;
        }
        if is_target(ancestor) {
            nearest = ancestor;
        }
    }
    (nearest != 0).then_some(nearest)
}

#[inline(always)]
fn descends_from(root_pid: u32) -> bool {
    let mut task = Task::current();
    for _ in 0..MAX_FILTER_DEPTH {
        task = task.leader();
        match task.id() {
            0 => return false,
            pid if pid == root_pid => return true,
            _ => task = task.parent(),
        }
    }
    false
}
