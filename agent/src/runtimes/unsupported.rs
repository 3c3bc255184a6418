//! Interpreters that have no unwinder. Their native stacks are whole and named, and yet hold none of
//! the application's functions, so each is counted as lacking a name.

use pilotlight_agent_ebpf::maps::FileId;
use pilotlight_agent_ebpf::record::Location;

use crate::elf::Elf;
use crate::sampler::{Call, Record};
use crate::symbols::Unnamed;

/// What PHP, Ruby and Perl export.
const MARKS: [&str; 3] = ["zend_execute_ex", "ruby_init", "Perl_runops_standard"];

pub(super) fn is_interpreter(elf: &Elf<'_>) -> bool {
    MARKS.into_iter().any(|name| elf.export(name).is_some())
}

/// Has each frame in `file`, which is the interpreter, stand for the functions that it was running.
pub(super) fn mark(file: FileId, record: &mut Record) {
    for call in &mut record.frames {
        if let Call::Native(frame) = *call
            && matches!(frame.location(), Location::File { file: found, .. } if found == file)
        {
            *call = Call::Opaque(frame, Unnamed::UnsupportedRuntime);
        }
    }
}
