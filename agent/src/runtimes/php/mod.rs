//! PHP: recognises its binary, and reads the names that its frames refer to.

mod layouts;

use std::path::Path;
use std::sync::Arc;

use bytemuck::Zeroable as _;
use pilotlight_agent_ebpf::maps::{FileId, Mapping};
use pilotlight_agent_ebpf::runtimes::php::{Call, STRING_HASH, Settings};
use pilotlight_agent_ebpf::runtimes::{Reference, Stage, Unwinder, mix};
use pilotlight_profile::FrameKind;
use serde::{Deserialize, Serialize};

use self::layouts::LAYOUTS;
use super::interpreter::{self, Loop};
use super::thread_local::Access;
use super::{Attached, Functions, Language, Memory, Refusal, Runtime};
use crate::binary::elf::Elf;
use crate::binary::names::MAX_NAME_BYTES;
use crate::stack::{Function, Line, Record, Unnamed};

/// Every build has the header that it sends, with its version.
const BEFORE_VERSION: &[u8] = b"X-Powered-By: PHP/";

/// Where the fields are that differ between versions. A thread-safe build has the same.
#[derive(Clone, Copy, Debug)]
struct Layout {
    globals_frame: u32,
    function_file: u32,
    closure_flag: u32,
    generator_frame: u32,
    generator_delegate: u32,
}

/// No package of it could be had for the table. It is as 8.2, but for one field.
const PHP_8_3: ([u8; 2], Layout) = ([8, 3], Layout { function_file: 144, ..LAYOUTS[3].1 });

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Binary {
    /// Major and minor.
    version: Option<[u8; 2]>,
    globals: Option<Globals>,
    execute: Loop,
}

/// How to come by `executor_globals`.
#[derive(Debug, Serialize, Deserialize)]
enum Globals {
    At(u64),
    /// Each thread has a block, and `executor_globals_offset` says where in that they are.
    OfThread {
        block: Access,
        offset_variable: u64,
    },
}

struct Php(Settings);

impl Language for Binary {
    fn recognise(elf: &Elf<'_>) -> Option<Self> {
        elf.export("zend_execute_ex")?;
        let of_thread = || {
            let offset_variable = elf.export("executor_globals_offset")?.start;
            // Each of these begins by reading a global of its thread.
            let mut readers = ["zend_is_executing", "zend_get_executed_lineno"].into_iter();
            let block = readers.find_map(|name| Access::first_in(elf, &elf.export(name)?))?;
            Some(Globals::OfThread { block, offset_variable })
        };
        Some(Self {
            version: version(elf),
            globals: elf
                .export("executor_globals")
                .map(|it| Globals::At(it.start))
                .or_else(of_thread),
            execute: Loop::at(elf, elf.export("execute_ex")?),
        })
    }

    fn is_worth_a_look(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("php") || name.starts_with("libphp")
    }

    fn keeps_frames_apart(&self) -> bool {
        true
    }

    fn interleave(&self, file: FileId, record: &mut Record, lack: Unnamed) {
        self.execute
            .interleave(file, record, lack, |it| Call { line: 0, ..Call::unpack(it) }.pack());
    }

    fn attach(&self, bias: u64, mapping: &Mapping, memory: &Memory) -> Result<Attached, Refusal> {
        let known = LAYOUTS.iter().chain([&PHP_8_3]).find(|known| Some(known.0) == self.version);
        let Layout {
            globals_frame,
            function_file,
            closure_flag,
            generator_frame,
            generator_delegate,
        } = known.ok_or(Refusal::Unsupported)?.1;
        let mut settings = Settings {
            function_file,
            closure_flag,
            generator_frame,
            generator_delegate,
            ..Settings::zeroed()
        };
        let globals = match self.globals.as_ref().ok_or(Refusal::Unsupported)? {
            Globals::At(address) => bias.wrapping_add(*address),
            Globals::OfThread { block, offset_variable } => {
                settings.is_thread_safe = 1;
                settings.globals = block.resolve(bias, memory).ok_or(Refusal::NotYet)?;
                let offset = memory.get(bias.wrapping_add(*offset_variable), 0);
                offset.filter(|&offset| offset != 0).ok_or(Refusal::NotYet)?
            }
        };
        settings.current_frame = globals.wrapping_add(globals_frame.into());
        Ok(Attached {
            unwinder: Unwinder::Php,
            settings: self.execute.claim(mapping.file, Stage::Php, settings),
            runtime: Box::new(Php(settings)),
        })
    }
}

fn version(elf: &Elf<'_>) -> Option<[u8; 2]> {
    let (_, constants) = elf.section(".rodata")?;
    memchr::memmem::find_iter(constants, BEFORE_VERSION).find_map(|at| {
        match constants[at + BEFORE_VERSION.len()..] {
            [major @ b'0'..=b'9', b'.', minor @ b'0'..=b'9', b'.', ..] => {
                Some([major - b'0', minor - b'0'])
            }
            _ => None,
        }
    })
}

impl Runtime for Php {
    fn name(
        &mut self,
        reference: Reference,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Vec<Line>> {
        let call = Call::unpack(reference);
        let place = mix(mix(mix(1, call.function), call.class), call.file) | 1;
        let read = known.get_or_read([place, call.identity], |_| read(&call, memory));
        // Without opcache the names go with their request, but an earlier one may have shown them.
        let earlier = known.get_or_find([0, call.identity], |_| read.as_ref().map(Arc::clone));
        Some(vec![Line::new(read.or(earlier)?, call.line)])
    }

    /// Without opcache, each request compiles its files anew, most often to the same addresses.
    fn has_fleeting_names(&self) -> bool {
        true
    }

    fn frames_of(&self, thread_pointer: u64, memory: &Memory) -> Vec<Reference> {
        interpreter::frames_of(&self.0, thread_pointer, memory)
    }
}

fn read(call: &Call, memory: &Memory) -> Option<Function> {
    (call.identify(memory) == call.identity).then_some(())?;
    let [class, file] = [string(call.class, memory)?, string(call.file, memory)?];
    let script = file.rsplit('/').next().unwrap_or_default();
    let name = match call.closure_line() {
        Some(line) => format!("{{closure:{script}:{line}}}"),
        None if call.function == 0 => format!("{{main:{script}}}"),
        None if class.is_empty() => string(call.function, memory)?,
        None => format!("{class}::{}", string(call.function, memory)?),
    };
    let start_line = call.closure_line().unwrap_or(0);
    Some(Function { start_line, ..Function::new(FrameKind::Php, &name, &file) })
}

/// The text of a `zend_string`, unless it has been overwritten. That of none is empty.
fn string(address: u64, memory: &Memory) -> Option<String> {
    if address == 0 {
        return Some(String::new());
    }
    let [hash, length]: [u64; 2] = memory.get(address, STRING_HASH)?;
    let length = Some(length as usize).filter(|&length| length <= 4 * MAX_NAME_BYTES)?;
    let bytes = memory.bytes(address, STRING_HASH + 16, length + 1)?;
    let text = bytes.strip_suffix(&[0])?;
    // DJBX33A. Builds differ in the sign that they give to bytes past ASCII.
    let djb =
        text.iter().fold(5381_u64, |sum, &byte| sum.wrapping_mul(33).wrapping_add(byte.into()));
    let is_intact = hash == 0 || !text.is_ascii() || hash == djb | 1 << 63;
    // An anonymous class has a zero in its name, and then where it was declared.
    let name = text.split(|&byte| byte == 0).next().filter(|_| is_intact)?;
    (!name.iter().any(u8::is_ascii_control)).then(|| String::from_utf8_lossy(name).into_owned())
}
