//! The kernel programs. A tick runs `sample`, then `unwind` as often as it takes, then `count`.
//! The end of a wait runs `resumed` in the place of `sample`, and `sleepers` finds the waits that do
//! not end. A page fault runs `fault`. A probe on an allocator runs `probe`, and ends
//! in `count_allocation`.
//! In a process with a language runtime, that runtime's stage takes turns with `unwind`. In one that
//! has labels of its own, `count_go` or `count_traced` takes the place of `count`.
//!
//! They load on Linux 5.15: stages are joined by tail calls, maps are preallocated, and everything
//! is inlined, because that kernel cannot mix calls with tail calls on arm64.
#![no_std]
#![no_main]
#![feature(core_intrinsics, stmt_expr_attributes)]
#![expect(internal_features, reason = "`core` offers this target no atomic add")]
#![expect(unsafe_code, reason = "BPF helpers and map values are raw pointers")]

mod allocations;
mod call_sites;
mod count;
mod counters;
mod faults;
mod filter;
mod labels;
mod maps;
mod memory;
mod registers;
mod ring;
mod rules;
mod runtimes;
mod scratch;
mod sleepers;
mod task;
mod waits;
mod walk;
mod window;

use aya_ebpf::EbpfContext as _;
use aya_ebpf::helpers::{bpf_get_attach_cookie, bpf_get_current_pid_tgid, bpf_get_prandom_u32};
use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use pilotlight_agent_ebpf::allocations::{Action, Probe};
use pilotlight_agent_ebpf::labels::LabelStage;
use pilotlight_agent_ebpf::maps::{COUNT_STAGE, Control, Stream, Thinning, Trigger};
use pilotlight_agent_ebpf::unwind::End;

use crate::registers::interrupted_kernel;
use crate::ring::Fill;
use crate::scratch::{Scratch, reload};
use crate::task::Task;

/// A chain may have 32 tail calls, and one of them leads to `count`.
const MAX_STAGES: u32 = 31;

/// Drops the tick unless a stream wants it, and takes the kernel's frames and the user's registers.
#[perf_event]
fn sample(ctx: PerfEventContext) {
    // SAFETY: the context is the program's own.
    let stream: Stream = bytemuck::cast(unsafe { bpf_get_attach_cookie(ctx.as_ptr()) });
    let Some(target) = filter::target_of_current(stream) else { return };
    let is_idle = bpf_get_current_pid_tgid() == 0;
    let (false, Some(scratch)) = (is_idle, Scratch::of_this_cpu()) else { return };
    let Some(control) = maps::CONTROL.get(0) else { return };
    let thinning = thinning(stream, control, scratch);
    // SAFETY: the helper takes no pointers.
    let random = || u64::from(unsafe { bpf_get_prandom_u32() });
    if thinning != Thinning::NONE && random() & (thinning.weight() - 1) != 0 {
        return;
    }
    scratch.begin(target, stream.trigger, thinning, control);
    let next = walk::begin(&ctx, scratch, interrupted_kernel(&ctx)).map(|()| {
        labels::begin(scratch);
        runtimes::begin(scratch)
    });
    go_on(&ctx, scratch, next);
}

/// Runs after each page fault, and takes the stacks of a few.
#[perf_event]
fn fault(ctx: PerfEventContext) {
    let Some(page) = faults::followed_page(&ctx) else { return };
    // SAFETY: the context is the program's own.
    let stream: Stream = bytemuck::cast(unsafe { bpf_get_attach_cookie(ctx.as_ptr()) });
    let Some(target) = filter::target_of_current(stream) else { return };
    let Some(scratch) = Scratch::of_this_cpu() else { return };
    let Some(control) = maps::CONTROL.get(0) else { return };
    let Some(thinning) = faults::report(page, (stream, target), control.epoch, scratch) else {
        return;
    };
    scratch.begin(target, Trigger::FAULT, thinning, control);
    let next =
        walk::begin(&ctx, scratch, interrupted_kernel(&ctx)).map(|()| runtimes::begin(scratch));
    go_on(&ctx, scratch, next);
}

/// Runs where a process allocates or frees memory, and takes the stack of each allocation.
#[perf_event]
fn probe(ctx: PerfEventContext) {
    // SAFETY: the context is the program's own.
    let probe: Probe = bytemuck::cast(unsafe { bpf_get_attach_cookie(ctx.as_ptr()) });
    let Some(control) = maps::CONTROL.get(0) else { return };
    let Some((scratch, target)) = allocations::hit(probe) else { return };
    scratch.begin(target, Trigger::ALLOCATION, Thinning::NONE, control);
    // It stays if a stage has not been loaded.
    scratch.header.end = End::NotReady as u16;
    let next = walk::begin(&ctx, scratch, interrupted_kernel(&ctx)).map(|()| {
        scratch.header.registers.returned = (probe.action == Action::RETURN).into();
        runtimes::begin(scratch)
    });
    go_on(&ctx, scratch, next);
}

#[perf_event]
fn count_allocation(_: PerfEventContext) {
    if let Some(scratch) = Scratch::of_this_cpu() {
        let needs_copy = reload(&scratch.header.end) == End::Pending as u16;
        count::send_if_new(scratch);
        let lacks_stack = needs_copy && reload(&scratch.header.end) == End::NotReady as u16;
        allocations::report(scratch, lacks_stack);
    }
}

/// Reports the process that the kernel has chosen to kill for want of memory.
#[raw_tracepoint(tracepoint = "mark_victim")]
fn victim(ctx: RawTracePointContext) {
    faults::report_victim(ctx.arg(0));
}

/// What the agent asks for, or what the ring has room for.
#[inline(always)]
fn thinning(stream: Stream, control: &Control, scratch: &mut Scratch) -> Thinning {
    let asked = control.thinning[usize::from(stream.id) % control.thinning.len()];
    if scratch.was_ring_high == 0 {
        return asked;
    }
    asked.max(Fill::now(scratch).thinning(stream.id.into()))
}

/// Each walks the next few user frames.
macro_rules! stages {
    ($($name:ident => $walk:path,)*) => {$(
        #[perf_event]
        fn $name(ctx: PerfEventContext) {
            let Some(scratch) = Scratch::of_this_cpu() else { return };
            let next = $walk(scratch);
            go_on(&ctx, scratch, next);
        }
    )*};
}

stages! {
    unwind => walk::native,
    goroutine => runtimes::goroutine,
    python => runtimes::python,
    under_python => walk::under_python,
    python_jit => runtimes::python_jit,
    spills => runtimes::spills,
    hotspot => runtimes::hotspot,
    frozen => runtimes::frozen,
    v8 => runtimes::v8,
    php => runtimes::php,
    ruby => runtimes::ruby,
    dotnet => runtimes::dotnet,
}

/// Counts the stack, and sends it to the agent if it is new.
#[perf_event]
fn count(ctx: PerfEventContext) {
    if let Some(scratch) = Scratch::of_this_cpu() {
        count::count::<COUNT_STAGE>(&ctx, scratch);
    }
}

/// The same, with the goroutine's labels.
#[perf_event]
fn count_go(ctx: PerfEventContext) {
    if let Some(scratch) = Scratch::of_this_cpu() {
        labels::of_goroutine(scratch);
        count::count::<{ LabelStage::Go as u32 }>(&ctx, scratch);
    }
}

/// The same, with the labels of OpenTelemetry's thread context.
#[perf_event]
fn count_traced(ctx: PerfEventContext) {
    if let Some(scratch) = Scratch::of_this_cpu() {
        labels::of_thread_context(scratch);
        count::count::<{ LabelStage::ThreadContext as u32 }>(&ctx, scratch);
    }
}

/// Runs in each thread that has just been given a CPU, and takes the stacks of a few. The agent loads
/// it as a tracepoint or a kprobe.
#[perf_event]
fn resumed(ctx: PerfEventContext) {
    let Some((scratch, target)) = waits::end() else { return };
    let Some(control) = maps::CONTROL.get(0) else { return };
    scratch.begin(target, Trigger::WAIT, Thinning::NONE, control);
    // It stays if a stage has not been loaded.
    scratch.header.end = End::NotReady as u16;
    let next = walk::begin(&ctx, scratch, true).map(|()| {
        labels::begin(scratch);
        runtimes::begin(scratch)
    });
    go_on(&ctx, scratch, next);
}

/// Another thread may get the address of this one's task.
#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn exited(_: RawTracePointContext) {
    _ = maps::THREADS.remove(Task::current().0);
}

/// Runs for every thread now and then, and hands over the time of those that are stuck.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn sleepers(ctx: *mut core::ffi::c_void) -> i32 {
    // SAFETY: this is the context of a task iterator.
    sleepers::visit(unsafe { &*ctx.cast() });
    0
}

/// Goes to the next stage of the walk or, at its end, to `count`.
#[inline(always)]
fn go_on(ctx: &PerfEventContext, scratch: &mut Scratch, next: Result<u32, End>) {
    let mut end_with = |end: End| {
        // SAFETY: a reference is valid for writes. This keeps the compiler from looking at an `Ok`'s
        // unset `End`, which an older verifier refuses.
        unsafe { core::ptr::write_volatile(&raw mut scratch.header.end, end as u16) };
        reload(&scratch.last_stage)
    };
    let stage = match next {
        Err(end) => end_with(end),
        Ok(_) if reload(&scratch.stages) >= MAX_STAGES => end_with(End::TooDeep),
        Ok(stage) => stage,
    };
    scratch.stages += 1;
    // SAFETY: nothing on this program's stack is needed afterwards.
    unsafe { maps::STAGES.tail_call(ctx, stage) };
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // The verifier refuses a program in which this can be reached.
    loop {}
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
