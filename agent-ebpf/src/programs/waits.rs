//! Times each thread from when it leaves its CPU until it has one again, and chooses among the waits.
//!
//! One hook does both: it runs in each thread that has just been given a CPU, and the thread before
//! it on that CPU has just left.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_get_prandom_u32, bpf_ktime_get_ns};
use pilotlight_agent_ebpf::labels::mix;
use pilotlight_agent_ebpf::maps::{CONTINUOUS, Stream, TargetKey};
use pilotlight_agent_ebpf::waits::{
    CAPTURED_COST_NANOS, LEAST_QUANTUM_NANOS, MOST_OVERSPENDING, SITES, TARGET_COST_NANOS, Thread,
    USUAL_DOUBLINGS, WAITS, Waited,
};

use crate::counters::{self, Trouble};
use crate::maps::{CONTROL, NODE_BUDGETS, SWITCHES, TARGETS, THREADS, WAIT_CONTROL, WAIT_SITES};
use crate::ring::Fill;
use crate::scratch::{Scratch, reload};
use crate::task::Task;
use crate::{filter, registers};

/// A thread that runs for less does not take the blame for a wait from the one before it.
const LEAST_HOLD_NANOS: u64 = 500_000;
/// A stack that seems deeper is a coroutine's.
const MAX_DEPTH_BYTES: u64 = 64 << 20;

/// What one CPU has run lately. The idle task is 0.
#[repr(C)]
pub struct Switches {
    task: u64,
    since_nanos: u64,
    /// The last task that ran for long, and when it stopped.
    holder: u64,
    held_until_nanos: u64,
    /// The task before the current one.
    previous: u64,
    idle_task: u64,
}

/// Ends the current thread's wait. If its stack is to be taken, gives its target, and the scratch
/// with the wait in its header. The first half of this runs at every context switch.
#[inline(always)]
pub fn end() -> Option<(&'static mut Scratch, TargetKey)> {
    // SAFETY: the scheduler is not preempted here, and the value is this CPU's.
    let cpu = unsafe { SWITCHES.get_ptr_mut(0)?.as_mut() }?;
    let task = Some(Task::current()).filter(|task| task.0 != cpu.idle_task).unwrap_or(Task(0));
    if cpu.task == task.0 {
        return None;
    }
    // SAFETY: the helper takes no pointers.
    let now = unsafe { bpf_ktime_get_ns() };
    if cpu.task != 0
        && let Some(previous) = thread(Task(cpu.task))
    {
        previous.since_nanos = now;
    }
    if now.wrapping_sub(cpu.since_nanos) >= LEAST_HOLD_NANOS {
        (cpu.holder, cpu.held_until_nanos) = (cpu.task, now);
    }
    (cpu.previous, cpu.task, cpu.since_nanos) = (cpu.task, task.0, now);
    if task.0 == 0 {
        return None;
    }
    let Some(thread) = thread(task) else {
        match bpf_get_current_pid_tgid() {
            0 => (cpu.idle_task, cpu.task) = (task.0, 0),
            _ => follow(task, 0),
        }
        return None;
    };
    let since = core::mem::take(&mut thread.since_nanos);
    // SAFETY: a reference is valid for writes. This keeps two zeros from becoming a `memset` call.
    unsafe { core::ptr::write_volatile(&raw mut thread.found_nanos, 0) };
    let (length, run_delay) = (now.saturating_sub(since), task.run_delay_nanos());
    let ready = run_delay.wrapping_sub(core::mem::replace(&mut thread.run_delay_nanos, run_delay));
    // A hash of the time is random enough, and costs less than a call.
    if since == 0 || mix(now, cpu.previous) % LEAST_QUANTUM_NANOS >= length {
        return None;
    }

    // Throttling lasts longer than a quantum, so this sum is from just before any that held the thread.
    let (ready, sum) = (ready.min(length), task.group().throttled_nanos());
    let throttled =
        sum.wrapping_sub(core::mem::replace(&mut thread.throttled_nanos, sum)).min(ready);
    let stream = WAIT_CONTROL.get(0)?.stream;
    let target = filter::target_of_current(stream).filter(|_| task.has_program())?;
    let scratch = Scratch::of_this_cpu()?;
    scratch.header.time_nanos = now;
    let waited = &mut scratch.header.waited;
    (waited.length_nanos, waited.throttled_nanos) = (length, throttled);
    waited.runqueue_nanos = ready - throttled;
    waited.value_nanos = choose(task, target, waited, now)?;
    waited.holder = holder(stream, cpu, reload(&waited.runqueue_nanos));
    scratch.header.thread = task.current_id();
    Some((scratch, target))
}

#[inline(always)]
pub fn thread(task: Task) -> Option<&'static mut Thread> {
    // SAFETY: any bits are valid. A race with another CPU changes the time of one wait.
    unsafe { THREADS.get_ptr_mut(task.0)?.as_mut() }
}

/// Begins to time a thread, unless it is the kernel's or is exiting.
#[inline(always)]
pub fn follow(task: Task, since_nanos: u64) {
    const EXISTS: i32 = -17;
    if !task.has_program() {
        return;
    }
    let thread = Thread {
        since_nanos,
        found_nanos: reload(&0),
        is_known: reload(&0),
        run_delay_nanos: task.run_delay_nanos(),
        throttled_nanos: task.group().throttled_nanos(),
    };
    if !matches!(THREADS.insert(task.0, thread, BPF_NOEXIST.into()), Ok(()) | Err(EXISTS))
        && let Some(control) = WAIT_CONTROL.get(0)
        && let Some(target) = filter::target_of(control.stream, task)
    {
        counters::report(&target, Trouble::WaitLost, 1);
    }
}

/// What the wait's stack counts for, if it is to be taken.
#[inline(always)]
fn choose(task: Task, target: TargetKey, waited: &Waited, now: u64) -> Option<u64> {
    let length = reload(&waited.length_nanos);
    let [throttled, runqueue] = [reload(&waited.throttled_nanos), reload(&waited.runqueue_nanos)];
    // A thread that was preempted can be at any instruction.
    let place = match (throttled + runqueue > length / 2, throttled > runqueue) {
        (true, is_throttled) => is_throttled.into(),
        (false, _) => {
            let depth = task.stack_bytes_above(registers::of_user_code(registers::STACK_POINTER));
            // The low bits of an address are the same in every process of a program.
            let pc = registers::of_user_code(registers::PC) & 0xfff;
            depth.min(MAX_DEPTH_BYTES) << 16 | pc << 2 | 2
        }
    };
    let magnitude = [23, 26, 29].map(|bits| u64::from(length >> bits != 0));
    let hash = mix(mix(target.cgroup, place), magnitude[0] + magnitude[1] + magnitude[2]);
    // SAFETY: any bits are valid in all three. A race between CPUs loses one wait or one payment.
    let (site, state, [node, utmost]) = unsafe {
        (
            WAIT_SITES.get_ptr_mut((hash >> 40) as u32 % SITES)?.as_mut()?,
            TARGETS.get_ptr_mut(target)?.as_mut()?,
            NODE_BUDGETS.get_ptr_mut(0)?.as_mut()?,
        )
    };
    let is_captured = reload(&state.is_captured) != 0;
    let own = state.wait_budget.doublings(now);
    let usual = own.max(node.doublings(now)).min(USUAL_DOUBLINGS);
    let of_budgets = if is_captured { own } else { usual.max(utmost.doublings(now)) };
    let overload = CONTROL.get(0)?.thinning[CONTINUOUS as usize];
    let overload = overload.max(Fill::unnoted().thinning(WAITS.into())).halvings();
    let doublings = of_budgets.max(2 * overload);
    let value = site.add(hash as u32, now, length.max(LEAST_QUANTUM_NANOS), doublings, random())?;
    if reload(&state.is_captured) != 0 {
        state.wait_budget.spend(now, CAPTURED_COST_NANOS);
    } else {
        state.wait_budget.spend(now, TARGET_COST_NANOS);
        let cost_nanos = WAIT_CONTROL.get(0)?.node_cost_nanos;
        node.spend(now, cost_nanos);
        utmost.spend(now, cost_nanos / MOST_OVERSPENDING);
    }
    Some(value)
}

/// Who had this CPU while the current thread was on a run queue, for so long.
#[inline(always)]
fn holder(stream: Stream, cpu: &Switches, runqueue_nanos: u64) -> u64 {
    let is_recent = cpu.held_until_nanos + runqueue_nanos > cpu.since_nanos;
    match if is_recent { cpu.holder } else { cpu.previous } {
        0 => Waited::NOBODY,
        task => filter::target_of(stream, Task(task)).map_or(Waited::NO_TARGET, |it| it.cgroup),
    }
}

#[inline(always)]
fn random() -> u32 {
    // SAFETY: the helper takes no pointers.
    unsafe { bpf_get_prandom_u32() }
}
