//! Reports the faults on the pages that are followed, and chooses those whose stacks are taken.
//!
//! A stack is chosen before anyone knows whether its page will stay, and counts for the faults that
//! were passed over. So the thinning here costs precision, and favours no code.

use aya_ebpf::EbpfContext as _;
use aya_ebpf::helpers::{bpf_get_current_cgroup_id, bpf_get_prandom_u32, bpf_ktime_get_ns};
use aya_ebpf::programs::PerfEventContext;
use pilotlight_agent_ebpf::labels::mix;
use pilotlight_agent_ebpf::maps::{Stream, TargetKey, Thinning};
use pilotlight_agent_ebpf::pages::{Fault, Touch, Victim, may_begin_huge_page, stands_for_run};

use crate::maps::{HOT_PAGES, PAGE_SHIFT, TARGETS};
use crate::registers::FAULT_ADDRESS;
use crate::ring::Fill;
use crate::scratch::Scratch;
use crate::task::Task;

/// A target's rate is halved whenever it has had so many stacks.
const STACKS_BETWEEN_HALVINGS: u32 = 48;
/// Each interval takes back so many halvings. To take back all would spend most stacks on the first
/// moments of each interval, and make the rest of it no more precise.
const DOUBLINGS_AN_INTERVAL: u32 = 2;
/// Most processes end within this time, and the first stack of each is dear.
const YOUNG_NANOS: u64 = 1_000_000_000;
const YOUNG_HALVINGS: u32 = 3;
/// The bits of a word of `HOT_PAGES` that are its count.
const COUNT_MASK: u32 = 0xf;

/// The page of a fault, if it is one that is followed. This runs at every fault on the node.
#[inline(always)]
pub fn followed_page(ctx: &PerfEventContext) -> Option<u64> {
    // SAFETY: this word of a perf event's context is the address of its event.
    let address = unsafe { ctx.as_ptr().cast::<u64>().add(FAULT_ADDRESS).read_volatile() };
    let page = address >> (PAGE_SHIFT.load() % 64);
    (stands_for_run(page) || may_begin_huge_page(page)).then_some(page)
}

/// Tells the agent of a fault. If its stack is to be taken too, gives how much that counts for.
#[inline(always)]
pub fn report(
    page: u64,
    (stream, target): (Stream, TargetKey),
    epoch: u32,
    scratch: &mut Scratch,
) -> Option<Thinning> {
    let process = Task::current_process(Task::current().leader());
    // SAFETY: the helper takes no pointers.
    let fault = Fault { page, time_nanos: unsafe { bpf_ktime_get_ns() } };
    let fill = Fill::unnoted();
    let touch = Touch { cgroup: target.cgroup, process, fault };
    if process.pid == 0 || !fill.send_short(&touch) || !fill.has_room_for_stack_of_fault() {
        return None;
    }
    scratch.header.fault = fault;

    let hash = mix(page, u64::from(process.pid) << 40 ^ u64::from(epoch) << 52);
    // SAFETY: any bits are valid in both. A race between CPUs only changes a rate, which is noted
    // with the stack.
    let (state, hot) = unsafe {
        (
            TARGETS.get_ptr_mut(target)?.as_mut()?,
            HOT_PAGES.get_ptr_mut((hash >> 52) as u32)?.as_mut()?,
        )
    };
    if state.faults_epoch != epoch {
        let intervals = u32::from(epoch.wrapping_sub(state.faults_epoch) as u16);
        let forgiven = intervals * DOUBLINGS_AN_INTERVAL * STACKS_BETWEEN_HALVINGS;
        state.fault_stacks = state.fault_stacks.saturating_sub(forgiven);
        state.faults_epoch = epoch;
    }
    if (*hot ^ hash as u32) & !COUNT_MASK != 0 {
        *hot = hash as u32 & !COUNT_MASK;
    }
    // A page that is freed and touched again and again has its rate halved at each stack.
    let of_page = *hot & COUNT_MASK;
    let is_young = stream.root_pid == 0 && fault.time_nanos < process.start_nanos + YOUNG_NANOS;
    let of_process = if is_young { YOUNG_HALVINGS } else { 0 };
    let of_target = state.fault_stacks / STACKS_BETWEEN_HALVINGS;
    let thinning = Thinning::of_halvings(of_page.max(of_process).max(of_target));
    // SAFETY: the helper takes no pointers.
    if u64::from(unsafe { bpf_get_prandom_u32() }) & (thinning.weight() - 1) != 0 {
        return None;
    }
    state.fault_stacks += 1;
    *hot += u32::from(of_page < COUNT_MASK);
    Some(thinning)
}

/// `argument` is that of the tracepoint `mark_victim`: the task or, before Linux 6.9, its ID.
#[inline(always)]
pub fn report_victim(argument: u64) {
    let pid = match argument >> 32 {
        0 => Task::id_here(argument as u32),
        _ => Task(argument).leader().id(),
    };
    // SAFETY: the helpers take no pointers.
    let (cgroup, time_nanos) = unsafe { (bpf_get_current_cgroup_id(), bpf_ktime_get_ns()) };
    Fill::unnoted().send_short(&Victim { pid: pid.into(), cgroup, time_nanos });
}
