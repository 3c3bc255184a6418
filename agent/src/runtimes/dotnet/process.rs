//! Names the frames of one process, with the callers that the kernel's walk passed over.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Zeroable as _;
use pilotlight_agent_ebpf::maps::FileId;
use pilotlight_agent_ebpf::runtimes::dotnet::{
    Frame, MAX_MEASURED, Settings, check, patchpoint_counter,
};
use pilotlight_agent_ebpf::runtimes::{
    self as kernel, ReadMemory as _, Reference, Stage, Unwinder,
};
use pilotlight_agent_ebpf::unwind::{Arch, Registers};
use pilotlight_profile::FrameKind;

use super::compiled::{Compiled, Found};
use crate::binary::Image;
use crate::runtimes::{Attached, Functions, Memory, Runtime, Stepped};
use crate::stack::{Function, Line};
use crate::sys::monotonic_nanos;

/// Stands for any of the short pieces of code by which the runtime passes a call on.
const STUB: &str = "(stub)";

pub(super) struct CoreClr {
    compiled: Compiled,
    stub: Arc<Function>,
    file: FileId,
    settings: Settings,
    /// What the kernel has.
    sent_settings: Settings,
    /// How many frames have been measured. The oldest makes room.
    measured: usize,
}

fn for_kernel(settings: Settings, file: FileId) -> kernel::Runtime {
    kernel::Runtime::on_the_stack(Stage::Dotnet, settings, (file, 0..0))
}

impl CoreClr {
    /// `file` holds the runtime.
    pub(super) fn attach(compiled: Compiled, file: FileId) -> Attached {
        let (settings, stub) =
            (Settings::zeroed(), Arc::new(Function::new(FrameKind::Dotnet, STUB, "")));
        let runtime =
            Box::new(Self { compiled, stub, file, settings, sent_settings: settings, measured: 0 });
        Attached { unwinder: Unwinder::Dotnet, settings: for_kernel(settings, file), runtime }
    }

    /// The function of a frame, unless a newer frame has replaced it, and where its return address is if
    /// its frame pointer is not its own.
    fn innermost(
        &mut self,
        frame: &Frame,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<(Option<Arc<Function>>, Option<u64>)> {
        let &Frame { pc, is_running, .. } = frame;
        let found = self.compiled.at(pc.checked_sub((!is_running).into())?, memory, known)?;
        let Found::Method(method) = found else {
            // Some stubs are in no list. One may have pushed a register, or two arguments.
            let offset =
                [0, 8, 16].into_iter().find(|&it| is_running && frame.returns[0].at(it).is_some());
            let is_stub = matches!(found, Found::Stub) || offset.is_some();
            return is_stub
                .then(|| (Some(Arc::clone(&self.stub)), offset.or(is_running.then_some(0))));
        };
        let offset = method.prologue.return_offset(pc, is_running, memory);
        let is_sure = method.is_permanent && frame.check != 0;
        let code = if is_sure { [0; 2] } else { memory.words(pc.wrapping_sub(16)) };
        if !is_sure && frame.check != 0 && frame.check != check(code[1]) {
            return None;
        }
        // The old frame of an optimised loop stands in its caller's place, unless it was measured.
        let is_replaced = offset.is_none()
            && (frame.is_measured || !is_running && patchpoint_counter(code).is_some());
        let offset = if is_replaced { Some(method.prologue.frame_bytes()) } else { offset };
        let is_found = offset.is_some_and(|offset| frame.returns[0].at(offset).is_some());
        if is_replaced && !(frame.is_measured && is_found) {
            self.measure(pc, offset.filter(|_| method.is_permanent)?);
            return None;
        }
        Some(((!is_replaced).then_some(method.function), offset))
    }

    /// Tells the kernel where the frame of a return address has its own.
    fn measure(&mut self, pc: u64, return_offset: u64) {
        if let Some(entry) = Settings::entry(pc, return_offset)
            && !self.settings.measured.contains(&entry)
        {
            self.settings.measured[self.measured % MAX_MEASURED] = entry;
            self.measured += 1;
        }
    }
}

impl Runtime for CoreClr {
    /// Also gives the callers that the walk passed over.
    fn name(
        &mut self,
        reference: Reference,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Vec<Line>> {
        let frame = Frame::unpack(reference);
        let (function, mut next) = self.innermost(&frame, memory, known)?;
        let mut lines = Vec::from_iter(function.map(Line::called));
        // The offset grows with each turn, so each return address is followed once at most.
        while let Some(offset) = next.filter(|_| !frame.is_measured) {
            let pc = frame.returns.iter().find_map(|it| it.at(offset));
            let caller =
                pc.and_then(|pc| Some((pc, self.compiled.at(pc.checked_sub(1)?, memory, known)?)));
            let Some((pc, Found::Method(caller))) = caller else {
                // The frame is large, or native code has called it.
                if lines.len() == 1
                    && frame.check != 0
                    && !frame.is_running
                    && self.compiled.is_permanent(frame.pc - 1)
                {
                    self.measure(frame.pc, offset);
                }
                lines.push(Line::unknown());
                break;
            };
            next = caller.prologue.return_offset(pc, false, memory).map(|more| offset + 8 + more);
            lines.push(Line::called(caller.function));
        }
        lines.reverse();
        Some(lines)
    }

    fn step(&self, at: &Registers, _: bool, memory: &Memory) -> Option<Stepped> {
        Some(self.settings.step(Arch::HOST, at, monotonic_nanos(), memory))
    }

    fn catch_up(&mut self, _: &Memory) -> Vec<Image> {
        self.compiled.forget_collectible();
        Vec::new()
    }

    fn new_settings(&mut self) -> Option<kernel::Runtime> {
        let Range { start, end } = self.compiled.unloadable;
        self.settings.unloadable = [start, end.saturating_sub(start)];
        let sent = std::mem::replace(&mut self.sent_settings, self.settings);
        (sent != self.settings).then(|| for_kernel(self.settings, self.file))
    }

    fn cache_bytes(&self) -> usize {
        self.compiled.bytes()
    }

    fn clear_cache(&mut self) {
        self.compiled.clear();
    }
}
