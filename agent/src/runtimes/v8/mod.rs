//! V8, as Node has it: names the functions that its frames refer to.

mod binary;
mod code;
mod heap;
mod inlined;
mod maglev;
mod script;
mod slow_path;

use std::ops::Range;
use std::sync::Arc;

use pilotlight_agent_ebpf::maps::Mapping;
use pilotlight_agent_ebpf::runtimes::v8::{ADDRESS_MASK, Settings, position};
use pilotlight_agent_ebpf::runtimes::{self as kernel, MAX_PAIR_BYTES, Reference, Stage, Unwinder};
use pilotlight_agent_ebpf::unwind::{Arch, Registers};
use pilotlight_profile::{FrameKind, anonymous_function};

pub(super) use self::binary::Binary;
use self::binary::Layout;
use self::code::CodeCache;
use self::heap::Heap;
use self::script::Script;
use super::{Attached, Functions, Language, Memory, Refusal, Runtime, Stepped};
use crate::binary::elf::Elf;
use crate::stack::{Function, Line};

struct V8 {
    layout: Layout,
    settings: Settings,
    code: CodeCache,
}

impl Language for Binary {
    fn recognise(elf: &Elf<'_>) -> Option<Self> {
        Self::of(elf)
    }

    fn keeps_frame_pointers(elf: &Elf<'_>, code: &Range<u64>) -> bool {
        Self::are_builtins(elf, code)
    }

    fn own_code(&self) -> Range<u32> {
        self.builtins.clone()
    }

    fn attach(&self, _bias: u64, mapping: &Mapping, _memory: &Memory) -> Result<Attached, Refusal> {
        let layout = self.layout.ok_or(Refusal::Unsupported)?;
        let from_pointer = |offset: u32| offset.wrapping_sub(1);
        let distance = layout.shared_literal_id.checked_sub(layout.shared_script);
        let distance = distance.filter(|&distance| distance < MAX_PAIR_BYTES);
        let settings = Settings {
            function_shared: from_pointer(layout.function_shared),
            shared_script: from_pointer(layout.shared_script),
            literal_id_distance: distance.ok_or(Refusal::Unsupported)?,
            script_id: from_pointer(layout.script_id),
        };
        let builtins = (mapping.file, self.builtins.clone());
        Ok(Attached {
            unwinder: Unwinder::V8,
            settings: kernel::Runtime::on_the_stack(Stage::V8, settings, builtins),
            runtime: Box::new(V8 { layout, settings, code: CodeCache::default() }),
        })
    }
}

impl Runtime for V8 {
    fn name(
        &mut self,
        reference: Reference,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Vec<Line>> {
        let shared = reference.address;
        let heap = Heap { layout: &self.layout, memory };
        let check = |shared| self.settings.check(shared, memory);
        let mut function = |shared, expected| {
            known.get_or_read([shared, expected], |known| {
                (check(shared) == expected).then(|| read(heap, shared, known))?
            })
        };
        let owner = function(shared, reference.check)?;
        let alone = Line::new(Arc::clone(&owner), 0);
        let address = reference.position & ADDRESS_MASK;
        if address == 0 {
            return Some(vec![alone]);
        }
        let code = self.code.at(heap, address);
        let code = code.filter(|_| position(address, memory) == reference.position);
        let calls = code.and_then(|(code, offset)| {
            let Some(tables) = &mut code.inlining else { return Some(vec![alone.clone()]) };
            let position = tables.position_at(heap, address, offset)?;
            tables.calls(heap, (shared, &owner), position, |shared| function(shared, check(shared)))
        });
        // The code is gone, or the garbage collector is moving what describes it.
        Some(calls.unwrap_or_else(|| vec![alone.provisional()]))
    }

    fn step(&self, at: &Registers, is_in_file: bool, memory: &Memory) -> Option<Stepped> {
        Some(self.settings.step(Arch::HOST, at, is_in_file, memory))
    }

    fn cache_bytes(&self) -> usize {
        self.code.bytes
    }

    fn clear_cache(&mut self) {
        self.code = CodeCache::default();
    }
}

fn read(heap: Heap<'_>, shared: u64, known: &mut Functions) -> Option<Function> {
    let layout = heap.layout;
    heap.has_type(shared, layout.shared_type).then_some(())?;
    let script = Script::read(shared, heap, known);
    // A function that has been freed may point to memory that now holds anything.
    if script.is_none() {
        let other = heap.field(shared, layout.shared_script)?;
        layout.types_for_script.into_iter().flatten().find(|&kind| heap.has_type(other, kind))?;
    }
    let file = script.as_ref().map_or("", |script| &script.file);
    let name = heap.field(shared, layout.shared_name)?;
    let (name, start) = match name {
        0 => (String::new(), None),
        scope if heap.has_type(scope, layout.scope_type) => read_scope(heap, scope)?,
        name if script.is_none() => (heap.string(name)?, None),
        name => (heap.internalized_string(name)?, None),
    };
    if let Some(script) = &script {
        Script(script).may_have_name(&name, shared, heap)?.then_some(())?;
    }
    let place = start.and_then(|start| Script(script.as_ref()?).line_and_column(start));
    let name = if name.is_empty() { anonymous_function(file, place) } else { name };
    let start_line = place.map_or(0, |(line, _)| line);
    let function = Function::new(FrameKind::Js, &name, file);
    Some(Function { start_line, script, ..function })
}

/// A function's name and its offset in its script, which are in its `ScopeInfo` once it is
/// compiled. That has these slots (V8's `src/objects/scope-info.tq`):
///
/// ```text
/// … | variable count | their names | their flags | name | its slot | inferred name | start | end
/// ```
fn read_scope(heap: Heap<'_>, scope: u64) -> Option<(String, Option<u32>)> {
    /// The names of this many or more are in one table.
    const MAX_LISTED: u32 = 75;
    let Layout { scope_variable_count, scope_first_variable, .. } = *heap.layout;
    let slot = |index: u32| heap.field(scope, index.checked_add(1)?.checked_mul(8)?);
    let number =
        |index: u32| slot(index).filter(|&word| word as u32 == 0).map(|word| (word >> 32) as u32);
    let variables = u16::try_from(number(scope_variable_count)?).ok().map(u32::from)?;
    let at = scope_first_variable + variables + if variables < MAX_LISTED { variables } else { 1 };
    // After the name and its slot comes what it was assigned to, such as `exports.parse`.
    let own = slot(at).and_then(|own| heap.internalized_string(own));
    let inferred = || heap.string(slot(at + 2)?);
    let name = own.filter(|own| !own.is_empty()).or_else(inferred).unwrap_or_default();
    // The offset came after those, until it was moved in front of the variables.
    let is_in_front = scope_first_variable > scope_variable_count + 1;
    Some((name, number(if is_in_front { scope_variable_count + 1 } else { at + 3 })))
}
