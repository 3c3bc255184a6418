//! Reads a runtime's frames in a thread that was found stuck, as its stages do in the kernel.

use pilotlight_agent_ebpf::maps::Mapping;
use pilotlight_agent_ebpf::record::{MAX_USER_FRAMES, RawFrame};
use pilotlight_agent_ebpf::runtimes::Reference;
use pilotlight_agent_ebpf::unwind::{End, Kept, Registers};

use super::{Binary, Memory, Runtime};
use crate::binary::Image;
use crate::stack::{Asleep, Call, Record};

/// A process that is attached to.
pub(super) struct Process<'a> {
    pub(super) runtime: &'a dyn Runtime,
    pub(super) binary: &'a Binary,
    pub(super) mapping: &'a Mapping,
    pub(super) memory: &'a Memory<'a>,
    /// Those that the sampler's thread has yet to hear of.
    pub(super) new_images: &'a [Image],
}

impl Process<'_> {
    /// A record that stays pending goes back to the native walk. It keeps `asleep` if that walk is to
    /// stop at the runtime's code again.
    pub(super) fn read_frames(&self, record: &mut Record) {
        let Some(asleep) = record.asleep.take() else { return };
        if self.binary.language().keeps_frames_apart() {
            let at = record.first_user_frame();
            let frames = self.runtime.frames_of(asleep.thread_pointer, self.memory);
            record.frames.splice(at..at, frames.into_iter().map(Call::Reference));
            return;
        }
        let before = record.header.registers.sp;
        match self.walk(&asleep, record) {
            Ok(()) if record.header.registers.sp > before => record.asleep = Some(asleep),
            Ok(()) => {}
            Err(end) => (record.end, record.copy) = (end, Box::default()),
        }
    }

    /// Walks on for as long as the code is the runtime's.
    fn walk(&self, asleep: &Asleep, record: &mut Record) -> Result<(), End> {
        for _ in record.frames.len()..usize::from(record.header.kernel_frames) + MAX_USER_FRAMES {
            let at = &mut record.header.registers;
            let address = at.lookup_address();
            let has_it = |image: &Image| (image.range.start..image.range.end).contains(&address);
            let is_generated = asleep.generated.iter().any(|range| range.contains(&address))
                && !self.new_images.iter().any(has_it);
            if !is_generated && !self.binary.walks(self.mapping, address) {
                return Ok(());
            }
            let Some((reference, caller)) = self.runtime.step(at, !is_generated, self.memory)
            else {
                return Ok(());
            };
            let unknown =
                (is_generated && caller != Err(End::VirtualThread)).then_some(RawFrame(address));
            let reference = Some(reference).filter(Reference::is_some);
            record.frames.extend(reference.map(Call::Reference).or(unknown.map(Call::Native)));
            *at = Registers { kept: Kept::NONE, ..caller? };
        }
        Err(End::TooDeep)
    }
}
