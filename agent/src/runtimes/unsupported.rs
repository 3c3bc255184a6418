//! Interpreters that have no unwinder. Their native stacks are whole and named, and yet hold none of
//! the application's functions, so each is counted as lacking a name.

use pilotlight_agent_ebpf::maps::{FileId, Mapping};
use pilotlight_agent_ebpf::record::Location;
use serde::{Deserialize, Serialize};

use super::{Attached, Language, Memory, Refusal};
use crate::binary::elf::Elf;
use crate::stack::{Call, Record, Unnamed};

/// What Perl exports, and a PHP or a Ruby in which nothing else could be found.
const MARKS: [&str; 3] = ["zend_execute_ex", "ruby_init", "Perl_runops_standard"];

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Binary;

impl Language for Binary {
    fn recognise(elf: &Elf<'_>) -> Option<Self> {
        MARKS.into_iter().any(|name| elf.export(name).is_some()).then_some(Self)
    }

    fn attach(&self, _: u64, _: &Mapping, _: &Memory) -> Result<Attached, Refusal> {
        Err(Refusal::Unsupported)
    }

    /// Has each frame in `file`, which is the interpreter, stand for the functions that it was running.
    fn interleave(&self, file: FileId, record: &mut Record, _: Unnamed) {
        for call in &mut record.frames {
            if let Call::Native(frame) = *call
                && matches!(frame.location(), Location::File { file: found, .. } if found == file)
            {
                *call = Call::Opaque(frame, Unnamed::UnsupportedRuntime);
            }
        }
    }
}
