//! Times each thread from when it leaves its CPU until it has one again, asleep or runnable.

use aya_ebpf::helpers::bpf_ktime_get_ns;
use pilotlight_agent_ebpf::maps::{CountKey, MAX_STREAMS, Wait};

use crate::counters::{self, Trouble};
use crate::maps::{STREAM_COUNTS, WAITS, WaitWords};
use crate::task::Task;

/// Begins a wait at a stack that is in its stream's count map. `flags` are those of a map update.
#[inline(always)]
pub fn begin(task: Task, key: &CountKey, flags: u32) {
    // SAFETY: the kernel frees a removed map only after running programs have ended.
    let Some(waits) = (unsafe { WAITS.get(&(key.target.stream as u32)) }) else { return };
    // SAFETY: the helper takes no pointers.
    let wait = Wait { key: *key, since_nanos: unsafe { bpf_ktime_get_ns() } };
    if !is_present(waits.insert(task.0, bytemuck::cast::<_, WaitWords>(wait), flags.into())) {
        counters::report(&key.target, Trouble::WaitLost, 1);
    }
}

/// Whether a key is in a map after this outcome of an update.
#[inline(always)]
pub fn is_present(outcome: Result<(), i32>) -> bool {
    const EXISTS: i32 = -17;
    matches!(outcome, Ok(()) | Err(EXISTS))
}

/// Adds the time that `task` has waited to its stack, in every stream.
#[inline(always)]
pub fn end(task: u64) {
    for stream in 1..=MAX_STREAMS {
        // SAFETY: as in `begin`.
        let Some(waits) = (unsafe { WAITS.get(&stream) }) else { continue };
        // SAFETY: nothing else changes a task's entry while the task is being switched to.
        let Some(wait) = (unsafe { waits.get(task) }) else { continue };
        // SAFETY: as in `begin`.
        let counts = unsafe { STREAM_COUNTS.get(&stream) };
        let Wait { key, since_nanos } = bytemuck::cast(*wait);
        if let Some(nanos) = counts.and_then(|counts| counts.get_ptr_mut(key)) {
            // SAFETY: the helper takes no pointers.
            counters::add(nanos, unsafe { bpf_ktime_get_ns() }.saturating_sub(since_nanos));
        }
        let _ = waits.remove(task);
    }
}
