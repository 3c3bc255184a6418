//! HotSpot: finds its code cache, and names the methods that its frames refer to.

mod lines;
mod packed;
mod scopes;
mod structs;
mod stubs;
mod unloading;
mod variables;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use pilotlight_agent_ebpf::maps::Mapping;
use pilotlight_agent_ebpf::runtimes::hotspot::{
    BLOB_HEADER_BYTES, Heap, INTERPRETED, RETURNED, Settings,
};
use pilotlight_agent_ebpf::runtimes::{
    self as kernel, MAX_PAIR_BYTES, ReadMemory as _, Reference, Stage, Unwinder,
};
use pilotlight_agent_ebpf::unwind::{Arch, End, Registers};
use pilotlight_profile::FrameKind;
use pilotlight_profile::read::jfr;

use self::lines::Lines;
use self::packed::Packing;
use self::scopes::{Scope, Scopes};
pub(super) use self::structs::Binary;
use self::structs::Structs;
use self::unloading::Unloading;
use self::variables::{Variable, Variables};
use super::{Attached, Functions, Language, Memory, Refusal, Runtime, Stepped};
use crate::binary::Image;
use crate::binary::elf::Elf;
use crate::binary::names::MAX_NAME_BYTES;
use crate::stack::{Function, Line};

const OLDEST: u32 = 11;
/// Past this many, all are forgotten. Each takes about `RUN_BYTES`.
const MAX_RUNS: usize = 8192;
const RUN_BYTES: usize = 160;
const INTERPRETER: &str = "AbstractInterpreter::_code";

struct HotSpot {
    settings: Settings,
    scopes: Scopes,
    lines: Lines,
    variables: Variables,
    unloading: Unloading,
    /// The runs of instructions that ticks have fallen in, by their blob, its check and their last
    /// offset. Each has its first offset and its frames.
    runs: BTreeMap<(u64, u64, u32), (u32, Vec<Line>)>,
    /// Where compiled methods have their blob's name, once one has been seen.
    nmethod_name: Option<u64>,
    /// The newest stub that is in an image.
    known_stub: u64,
    /// Whether `DebugNonSafepoints` is known to be on.
    records_all_inlining: bool,
    blob_name: u32,
    nmethod_method: u32,
    pool_header_bytes: u32,
    source_file: Option<SourceFileIndex>,
    symbol_length: u32,
    symbol_body: u32,
}

/// The offset of the field that says where in a class's constant pool its source file's name is.
#[derive(Clone, Copy)]
enum SourceFileIndex {
    /// Until JDK 14.
    InClass(u32),
    InPool(u32),
}

impl Language for Binary {
    fn recognise(elf: &Elf<'_>) -> Option<Self> {
        Self::of(elf)
    }

    fn is_worth_a_look(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libjvm.so"))
    }

    fn attach(&self, bias: u64, mapping: &Mapping, memory: &Memory) -> Result<Attached, Refusal> {
        // A JVM fills in its tables as it starts. Only what is read after it has made its
        // interpreter is sure to be whole.
        let early = Structs::read(self, bias, memory).ok_or(Refusal::NotYet)?;
        early.value::<u64>(INTERPRETER).filter(|&code| code != 0).ok_or(Refusal::NotYet)?;
        let memory = &memory.afresh();
        let structs = Structs::read(self, bias, memory).ok_or(Refusal::NotYet)?;
        let variables = self.variables.moved_by(bias);
        let mut hotspot = HotSpot::new(&structs, variables).ok_or(Refusal::Unsupported)?;
        hotspot.records_all_inlining =
            variables.value(Variable::DebugNonSafepoints, memory) == Some(1_u8);
        hotspot.unloading = Unloading::find(&structs, memory);
        hotspot.settings.unloaded_classes = hotspot.unloading.counter.unwrap_or(0);
        hotspot.settings.continuations =
            variables.continuations(&structs, memory).ok_or(Refusal::NotYet)?;
        find_code(&structs, memory, &mut hotspot.settings).ok_or(Refusal::NotYet)?;
        let settings =
            kernel::Runtime::on_the_stack(Stage::Spills, hotspot.settings, (mapping.file, 0..0));
        Ok(Attached { unwinder: Unwinder::HotSpot, settings, runtime: Box::new(hotspot) })
    }
}

/// Notes where the interpreter and the code cache are. The first is generated once the second is
/// there, and neither moves.
fn find_code(structs: &Structs<'_>, memory: &Memory, settings: &mut Settings) -> Option<()> {
    let interpreter = structs.value(INTERPRETER)?;
    settings.interpreter_start =
        memory.get(interpreter, structs.offset("StubQueue::_stub_buffer")?)?;
    settings.interpreter_bytes =
        memory.get::<u32>(interpreter, structs.offset("StubQueue::_buffer_limit")?)?.into();

    let list = structs.value("CodeCache::_heaps")?;
    let length = structs.any(["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?;
    let items = memory.get(list, structs.offset("GrowableArray<int>::_data")?)?;
    for (index, found) in (0..memory.get::<u32>(list, length)?).zip(&mut settings.heaps) {
        let heap = memory.get(items, 8 * index)?;
        let bound =
            |space, bound| memory.get::<u64>(heap, structs.offset(space)? + structs.offset(bound)?);
        let start = bound("CodeHeap::_memory", "VirtualSpace::_low_boundary")?;
        let bytes =
            bound("CodeHeap::_memory", "VirtualSpace::_high_boundary")?.checked_sub(start)?;
        let segment_map = bound("CodeHeap::_segmap", "VirtualSpace::_low_boundary")?;
        *found = Heap { start, bytes, segment_map };
        settings.segment_shift =
            memory.get(heap, structs.offset("CodeHeap::_log2_segment_size")?)?;
    }
    Some(())
}

impl HotSpot {
    /// `None` if the JDK is too old, or a field that is needed is not described.
    fn new(structs: &Structs<'_>, variables: Variables) -> Option<Self> {
        let release = structs.value("Abstract_VM_Version::_vm_major_version");
        let packing = Packing::of_release(release.filter(|&release| release >= OLDEST)?);
        let at = |field| structs.offset(field);
        let settings = Settings {
            block_header_bytes: structs.size("HeapBlock")?,
            is_compact: at("CodeBlob::_code_begin").is_none().into(),
            blob_code: structs.any(["CodeBlob::_code_begin", "CodeBlob::_code_offset"])?,
            blob_frame_words: at("CodeBlob::_frame_size")?,
            blob_frame_complete: at("CodeBlob::_frame_complete_offset")?,
            nmethod_compile_id: at("nmethod::_compile_id")?,
            nmethod_verified_entry: structs
                .any(["nmethod::_verified_entry_point", "nmethod::_verified_entry_offset"])?,
            method_constant: at("Method::_constMethod")?,
            name_index_distance: at("ConstMethod::_name_index")?
                .checked_sub(at("ConstMethod::_constants")?)?,
            constant_pool: at("ConstMethod::_constants")?,
            pool_class: at("ConstantPool::_pool_holder")?,
            class_name: at("Klass::_name")?,
            // Where it shares a field with the count of references, it is the upper half.
            symbol_hash: at("Symbol::_identity_hash")
                .or_else(|| Some(at("Symbol::_hash_and_refcount")? + 2))?,
            ..bytemuck::Zeroable::zeroed()
        };
        let in_header =
            [settings.blob_code, settings.blob_frame_words, settings.blob_frame_complete];
        in_header.iter().all(|&offset| offset < BLOB_HEADER_BYTES).then_some(())?;
        let distances =
            [settings.nmethod_compile_id.saturating_add(8), settings.name_index_distance];
        distances.iter().all(|&distance| distance < MAX_PAIR_BYTES).then_some(())?;
        Some(Self {
            settings,
            scopes: Scopes::new(structs, packing)?,
            lines: Lines::new(structs, packing)?,
            variables,
            unloading: Unloading::default(),
            runs: BTreeMap::new(),
            nmethod_name: None,
            known_stub: 0,
            records_all_inlining: false,
            blob_name: at("CodeBlob::_name")?,
            nmethod_method: structs.any(["CompiledMethod::_method", "nmethod::_method"])?,
            pool_header_bytes: structs.size("ConstantPool")?,
            source_file: (at("ConstantPool::_source_file_name_index").map(SourceFileIndex::InPool))
                .or(at("InstanceKlass::_source_file_name_index").map(SourceFileIndex::InClass)),
            symbol_length: at("Symbol::_length")?,
            symbol_body: at("Symbol::_body")?,
        })
    }

    /// Reads a `Method`. It is named as a capture names it, so that the two can be compared.
    fn read(&self, method: u64, memory: &Memory) -> Option<Function> {
        let offsets = &self.settings;
        let constant = memory.get(method, offsets.method_constant)?;
        let pool = memory.get(constant, offsets.constant_pool)?;
        let name_index = u32::from(
            memory.get::<u16>(constant, offsets.constant_pool + offsets.name_index_distance)?,
        );
        let name =
            self.symbol(memory.get(pool, self.pool_header_bytes + 8 * name_index)?, memory)?;
        let class = memory.get(pool, offsets.pool_class)?;
        let file = self.source_file_name(class, pool, memory);
        let class = self.symbol(memory.get(class, offsets.class_name)?, memory)?;
        let package = class.rfind('/').map_or("", |slash| &class[..=slash]);
        let file = file.map(|file| format!("{package}{file}")).unwrap_or_default();
        Some(Function {
            line_table: self.lines.read(constant, memory).unwrap_or_default(),
            ..Function::new(FrameKind::Jvm, &format!("{}.{name}", jfr::class_name(&class)), &file)
        })
    }

    /// Such as `Cart.java`. A class that was generated, or compiled with `-g:none`, has none.
    fn source_file_name(&self, class: u64, pool: u64, memory: &Memory) -> Option<String> {
        let index: u16 = match self.source_file? {
            SourceFileIndex::InClass(offset) => memory.get(class, offset)?,
            SourceFileIndex::InPool(offset) => memory.get(pool, offset)?,
        };
        let index = u32::from(Some(index).filter(|&index| index != 0)?);
        self.symbol(memory.get(pool, self.pool_header_bytes + 8 * index)?, memory)
    }

    fn symbol(&self, symbol: u64, memory: &Memory) -> Option<String> {
        let length =
            usize::from(memory.get::<u16>(symbol, self.symbol_length)?).min(MAX_NAME_BYTES);
        let bytes = memory.bytes(symbol, self.symbol_body, length)?;
        // No name is empty or has a zero in it, as what a stray pointer leads to mostly does.
        (length > 0 && !bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Runtime for HotSpot {
    fn step(&self, at: &Registers, _: bool, memory: &Memory) -> Option<Stepped> {
        let settings = &self.settings;
        Some(if at.pc == settings.continuations.return_barrier {
            (Reference::NONE, Err(End::VirtualThread))
        } else if settings.is_interpreted(at.pc) {
            // Only a frame that is running has its bytecode in a register.
            settings.step_interpreted(Arch::HOST, at, 0, memory)
        } else if let Some(site) = settings.locate(Arch::HOST, at, memory) {
            site.step(Arch::HOST, at, memory)
        } else {
            (Reference::NONE, Err(End::UnknownCode))
        })
    }

    fn name(
        &mut self,
        reference: Reference,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Vec<Line>> {
        let Reference { address, position, check } = reference;
        if position & INTERPRETED != 0 {
            let read = |_: &mut _| {
                (self.settings.check(address, memory) == check)
                    .then(|| self.read(address, memory))?
            };
            let function = known.get_or_read([address, check], read)?;
            let constant = memory.field(address, self.settings.method_constant);
            let index = (position as u32)
                .wrapping_sub(constant as u32)
                .wrapping_sub(self.lines.header_bytes);
            return Some(vec![line_of(function, index)]);
        }
        let offset = position as u32;
        let is_return = position & RETURNED != 0;
        if !is_return
            && let Some((_, (first, lines))) =
                self.runs.range((address, check, offset)..=(address, check, u32::MAX)).next()
            && *first <= offset
        {
            return Some(lines.clone());
        }
        // No two compilations have one ID. Of a stub, this is some other word that stays as it is.
        if u64::from(memory.get::<u32>(address, self.settings.nmethod_compile_id)?) != check {
            return None;
        }
        let name_address = memory.get(address, self.blob_name)?;
        if self.nmethod_name != Some(name_address) {
            match &*memory.c_string(name_address, 100)? {
                "nmethod" => self.nmethod_name = Some(name_address),
                "native nmethod" => {}
                // A stub that calls something is only a way into it.
                _ if is_return => return Some(Vec::new()),
                "vtable chunks" => return Some(vec![Line::native("vtable stub")]),
                name => return Some(vec![Line::native(name)]),
            }
        }
        let outermost = memory.get(address, self.nmethod_method)?;
        let scope = self.scopes.at(address, offset, memory);
        let scope = scope
            .filter(|scope| scope.methods.first().is_some_and(|&(first, _)| first == outermost));
        let (methods, offsets) = match scope {
            Some(Scope { methods, offsets }) => (methods, Some(offsets)),
            None => (vec![(outermost, u32::MAX)], None),
        };
        // Compiled code keeps its methods loaded, so without a generation its ID will do.
        let lifetime = self.unloading.generation.map_or(check, |generation| !generation);
        let line = |(method, index)| {
            let find = |known: &mut Functions| {
                let key = [method, self.settings.check(method, memory)];
                known.get_or_read(key, |_| self.read(method, memory))
            };
            known.get_or_find([method, lifetime], find).map(|function| line_of(function, index))
        };
        let mut lines: Vec<Line> = methods.into_iter().map(line).collect::<Option<_>>()?;
        let is_at_call =
            is_return && offsets.as_ref().is_some_and(|offsets| *offsets.end() == offset);
        if !is_at_call && !self.records_all_inlining {
            lines[1..].iter_mut().for_each(|inlined| inlined.is_approximate = true);
        }
        if let Some(offsets) = offsets.filter(|_| !is_return) {
            if self.runs.len() >= MAX_RUNS {
                self.runs.clear();
            }
            self.runs.insert((address, check, *offsets.end()), (*offsets.start(), lines.clone()));
        }
        Some(lines)
    }

    fn cache_bytes(&self) -> usize {
        self.runs.len() * RUN_BYTES
    }

    fn clear_cache(&mut self) {
        self.runs.clear();
    }

    fn catch_up(&mut self, memory: &Memory) -> Vec<Image> {
        self.unloading.look(memory);
        let newest = self.variables.value(Variable::Stubs, memory).unwrap_or(0);
        let images = stubs::images(newest, self.known_stub, &self.settings, memory);
        images.inspect(|_| self.known_stub = newest).unwrap_or_default()
    }
}

fn line_of(function: Arc<Function>, bytecode_index: u32) -> Line {
    let number = lines::find(&function.line_table, bytecode_index);
    Line::new(function, number)
}
