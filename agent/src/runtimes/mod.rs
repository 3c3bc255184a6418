//! Language runtimes: names for the frames that the kernel finds in them.
//!
//! A language is a folder here that keeps the [`contract`], a line in `languages!` below, and an
//! unwinder in `agent-ebpf/src/runtimes`.

mod asleep;
mod contract;
mod dotnet;
mod functions;
mod hotspot;
mod image;
mod interpreter;
mod memory;
mod perf_map;
mod php;
mod processes;
mod python;
mod ruby;
mod thread_local;
pub(crate) mod tls_slot;
mod unsupported;
mod v8;
mod worker;

use std::ops::Range;
use std::path::Path;

use pilotlight_agent_ebpf::maps::Mapping;
use serde::{Deserialize, Serialize};

use self::contract::{Attached, Language, Refusal, Runtime, Stepped};
use self::functions::Functions;
pub(crate) use self::memory::Memory;
pub(crate) use self::processes::Runtimes;
pub(crate) use self::worker::Batch;
use crate::binary::elf::{Elf, Segment};

/// Calls that are inlined deeper in one frame make it unknown.
const MAX_INLINED: usize = 48;

/// Makes an enum of the languages, and the functions that ask each in turn.
macro_rules! languages {
    ($($name:ident($binary:ty),)*) => {
        #[derive(Debug, Serialize, Deserialize)]
        enum Kind {
            $($name($binary),)*
        }

        impl Binary {
            fn kind_of(elf: &Elf<'_>) -> Option<Kind> {
                None$(.or_else(|| <$binary>::recognise(elf).map(Kind::$name)))*
            }

            fn language(&self) -> &dyn Language {
                match &self.kind {
                    $(Kind::$name(binary) => binary,)*
                }
            }

            pub(crate) fn keeps_frame_pointers(elf: &Elf<'_>, code: &Range<u64>) -> bool {
                $(<$binary>::keeps_frame_pointers(elf, code))||*
            }

            pub(crate) fn is_worth_a_look(path: &Path) -> bool {
                $(<$binary>::is_worth_a_look(path))||*
            }
        }
    };
}

languages! {
    Python(python::Binary),
    HotSpot(hotspot::Binary),
    V8(v8::Binary),
    Php(php::Binary),
    Ruby(ruby::Binary),
    Dotnet(dotnet::Binary),
    Unsupported(unsupported::Binary),
}

/// An executable file that holds a runtime.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Binary {
    kind: Kind,
    code: Vec<Segment>,
}

impl Binary {
    /// This runs in a reader process.
    pub(crate) fn of(elf: &Elf<'_>) -> Option<Self> {
        let kind = Self::kind_of(elf)?;
        let code =
            elf.segments.iter().copied().filter(|segment| segment.executable).take(16).collect();
        Some(Self { kind, code })
    }

    pub(crate) fn has_unwinder(&self) -> bool {
        !matches!(self.kind, Kind::Unsupported(_))
    }

    /// Whether its runtime walks the frames at an address in this file.
    pub(crate) fn walks(&self, mapping: &Mapping, address: u64) -> bool {
        mapping.contains(address)
            && self.language().own_code().contains(&mapping.offset_of(address))
    }

    /// Whether what is mapped from this offset of its file counts as generated code.
    pub(crate) fn bundles(&self, file_offset: u32) -> bool {
        self.language().bundled_code().contains(&file_offset)
    }

    fn attach(&self, mapping: &Mapping, memory: &Memory) -> Result<Attached, Refusal> {
        // A mapping begins at a page, which may be before its segment.
        let offset = u64::from(mapping.file_offset);
        let segment =
            self.code.iter().find(|segment| offset < segment.offset.saturating_add(segment.bytes));
        let Segment { address, offset: start, .. } = *segment.ok_or(Refusal::Unsupported)?;
        let bias = mapping.start.wrapping_sub(offset).wrapping_add(start).wrapping_sub(address);
        self.language().attach(bias, mapping, memory)
    }
}
