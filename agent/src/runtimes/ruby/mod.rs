//! Ruby: names the methods that its frames refer to, as Ruby 3.4's own backtraces do.

mod binary;
mod heap;
mod layouts;
mod lines;

use std::path::Path;

use pilotlight_agent_ebpf::maps::{FileId, Mapping};
use pilotlight_agent_ebpf::record::Location;
use pilotlight_agent_ebpf::runtimes::ruby::{
    COLLECTOR, IMEMO_MASK, METHOD_ENTRY, NO_INSTRUCTION, Settings, identify_method,
};
use pilotlight_agent_ebpf::runtimes::{Reference, Stage, Unwinder, mix};
use pilotlight_profile::{FrameKind, GARBAGE_COLLECTION};

pub(super) use self::binary::Binary;
use self::heap::Heap;
use self::layouts::LAYOUTS;
use super::{Attached, Functions, Language, Memory, Refusal, Runtime, interpreter};
use crate::binary::elf::Elf;
use crate::stack::{Call, Function, Line, Record, Unnamed};

/// The label of the code of `eval`, from 3.4. It is named after the method that it runs in.
const EVAL: &str = "<compiled>";

/// Where the fields are that differ between versions.
#[derive(Clone, Copy, Debug)]
struct Layout {
    frame_bytes: u32,
    body_location: u32,
    body_lines: u32,
    definition_name: u32,
    /// These two are 0 before 3.3.
    class_path: u32,
    class_attached: u32,
    singleton_flag: u64,
}

struct Ruby {
    version: [u8; 2],
    layout: Layout,
    settings: Settings,
    /// The address of `ruby_global_symbols`.
    symbols: u64,
}

/// What a method entry says.
struct Method {
    name: String,
    qualifier: String,
    called_id: u64,
}

impl Language for Binary {
    fn recognise(elf: &Elf<'_>) -> Option<Self> {
        Self::of(elf)
    }

    fn is_worth_a_look(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("libruby"))
    }

    fn keeps_frames_apart(&self) -> bool {
        true
    }

    fn interleave(&self, file: FileId, record: &mut Record, lack: Unnamed) {
        // The collector's flag is the whole process's. Other threads meanwhile wait, or run a library.
        let first = record.first_user_frame();
        let leaf = record.frames[first..].iter().find_map(|call| match call {
            Call::Native(frame) => Some(frame.location()),
            _ => None,
        });
        if !matches!(leaf, Some(Location::File { file: found, .. }) if found == file) {
            record.frames.retain(|call| !matches!(call, Call::Reference(COLLECTOR)));
        }
        self.execute.interleave(file, record, lack, |running| match running.address {
            0 => running,
            _ => Reference { position: running.position | u64::from(NO_INSTRUCTION), ..running },
        });
    }

    fn attach(&self, bias: u64, mapping: &Mapping, memory: &Memory) -> Result<Attached, Refusal> {
        let known = LAYOUTS.iter().find(|known| Some(known.0) == self.version);
        let (&(version, layout), context) = known.zip(self.context).ok_or(Refusal::Unsupported)?;
        let heap = Heap { version, layout: &layout, memory };
        let mut tables = self.symbol_tables.iter().map(|table| bias.wrapping_add(*table));
        // An operator's ID is its character.
        let symbols = tables.find(|&table| heap.symbol(table, b'+'.into()).as_deref() == Some("+"));
        let flag = self.during_collection.as_ref().and_then(|flag| flag.resolve(bias, memory));
        let (collector_flags, during_collection) = flag.unwrap_or_default();
        let settings = Settings {
            context: context.resolve(bias, memory).ok_or(Refusal::NotYet)?,
            collector_flags,
            during_collection,
            frame_bytes: layout.frame_bytes,
            body_location: layout.body_location,
        };
        Ok(Attached {
            unwinder: Unwinder::Ruby,
            settings: self.execute.claim(mapping.file, Stage::Ruby, settings),
            runtime: Box::new(Ruby {
                version,
                layout,
                settings,
                symbols: symbols.ok_or(Refusal::NotYet)?,
            }),
        })
    }
}

impl Runtime for Ruby {
    fn name(
        &mut self,
        reference: Reference,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Vec<Line>> {
        let Reference { address: body, position, check: entry } = reference;
        let (hash, index) = (position >> 32, position as u32);
        let heap = Heap { version: self.version, layout: &self.layout, memory };
        let is_in_place = || self.settings.identify_body(body, memory).0 == hash;
        let function = known.get_or_read([body, mix(entry, hash)], |_| match body {
            _ if reference == COLLECTOR => {
                Some(Function::new(FrameKind::Ruby, GARBAGE_COLLECTION, ""))
            }
            0 => {
                let method =
                    self.method(heap, entry).filter(|it| identify_method(it.called_id) == hash)?;
                Some(Function::new(FrameKind::Ruby, &(method.qualifier + &method.name), ""))
            }
            _ => is_in_place().then(|| self.read(heap, body, entry))?,
        })?;
        let has_line = body != 0 && index != NO_INSTRUCTION && is_in_place();
        let info = body.wrapping_add(self.layout.body_lines.into());
        // The frame is at the instruction after the one that is running.
        let line = has_line.then(|| lines::find(info, index.saturating_sub(1), memory)).flatten();
        Some(vec![Line::new(function, line.unwrap_or(0))])
    }

    fn frames_of(&self, thread_pointer: u64, memory: &Memory) -> Vec<Reference> {
        interpreter::frames_of(&self.settings, thread_pointer, memory)
    }
}

impl Ruby {
    fn method(&self, heap: Heap<'_>, entry: u64) -> Option<Method> {
        let [flags, _, definition, called_id, owner]: [u64; 5] = heap.memory.get(entry, 0)?;
        (flags & IMEMO_MASK == METHOD_ENTRY).then_some(())?;
        let name =
            heap.symbol(self.symbols, heap.field(definition, self.layout.definition_name)?)?;
        Some(Method { name, qualifier: heap.qualifier(owner).unwrap_or_default(), called_id })
    }

    fn read(&self, heap: Heap<'_>, body: u64, entry: u64) -> Option<Function> {
        let [paths, base_label, label, first_line]: [u64; 4] =
            heap.memory.get(body, self.layout.body_location)?;
        // It is the path, or else the path as it was given and then the real one, which `eval` lacks.
        let path = |index| heap.string(heap.element(paths, index)?);
        let file = heap.string(paths).or_else(|| path(1)).or_else(|| path(0))?;
        let base = heap.string(base_label)?;
        let label = heap.string(label)?.replace(EVAL, &base);
        // A block's label is its method's with `block in` before it.
        let method = self.method(heap, entry).filter(|method| method.name == base);
        let name = match method.zip(label.strip_suffix(&base)) {
            Some((method, before)) => format!("{before}{}{}", method.qualifier, method.name),
            None => label,
        };
        // In 3.1 it is a Ruby integer.
        let start_line = if self.version == [3, 1] { first_line >> 1 } else { first_line } as i32;
        Some(Function {
            start_line: start_line.try_into().unwrap_or(0),
            ..Function::new(FrameKind::Ruby, &name, &file)
        })
    }
}
