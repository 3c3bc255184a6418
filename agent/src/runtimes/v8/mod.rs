//! V8, as Node has it: names the functions that its frames refer to.

mod binary;
mod heap;
mod inlined;

use pilotlight_agent_ebpf::maps::FileId;
use pilotlight_agent_ebpf::runtimes::v8::{ADDRESS_MASK, Settings, position};
use pilotlight_agent_ebpf::runtimes::{self as kernel, Reference, Unwinder};
use pilotlight_profile::FrameKind;

pub(super) use self::binary::Binary;
use self::binary::Layout;
use self::heap::Heap;
use super::{Attached, Function, Functions, Line, Memory, Refusal, Runtime};

struct V8 {
    layout: Layout,
    settings: Settings,
}

impl Binary {
    pub(super) fn attach(&self, file: FileId) -> Result<Attached, Refusal> {
        let layout = self.layout.ok_or(Refusal::Unsupported)?;
        let from_pointer = |offset: u32| offset.wrapping_sub(1);
        let settings = Settings {
            function_shared: from_pointer(layout.function_shared),
            shared_script: from_pointer(layout.shared_script),
            shared_literal_id: from_pointer(layout.shared_literal_id),
            script_id: from_pointer(layout.script_id),
        };
        Ok(Attached {
            unwinder: Unwinder::V8,
            settings: kernel::Runtime::on_the_stack(
                Unwinder::V8,
                settings,
                (file, self.builtins.clone()),
            ),
            runtime: Box::new(V8 { layout, settings }),
        })
    }
}

impl Runtime for V8 {
    fn name(
        &self,
        reference: Reference,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Vec<Line>> {
        let (shared, heap) = (reference.address, Heap { layout: &self.layout, memory });
        let check = |shared| self.settings.check(shared, memory.words());
        let mut line = |shared, expected| {
            let read = || (check(shared) == expected).then(|| read(heap, shared))?;
            known.get_or_read([shared, expected], read).map(Line::from)
        };
        let mut lines = vec![line(shared, reference.check)?];
        let address = reference.position & ADDRESS_MASK;
        if address != 0 && position(address, memory.words()) == reference.position {
            let inlined = inlined::at(heap, shared, address).unwrap_or_default();
            lines.extend(inlined.into_iter().map_while(|shared| line(shared, check(shared))));
        }
        Some(lines)
    }
}

fn read(heap: Heap<'_>, shared: u64) -> Option<Function> {
    let layout = heap.layout;
    heap.has_type(shared, layout.shared_type).then_some(())?;
    let script = heap
        .field(shared, layout.shared_script)
        .filter(|&it| heap.has_type(it, layout.script_type));
    let file =
        script.and_then(|it| heap.string(heap.field(it, layout.script_name)?)).unwrap_or_default();
    let file = file.strip_prefix("file://").unwrap_or(&file);
    let name = heap.field(shared, layout.shared_name)?;
    let name = heap.string(name).or_else(|| name_in_scope(heap, name)).filter(|it| !it.is_empty());
    // Those with no name are at least told apart by their script.
    let anonymous = || match file.rsplit('/').next() {
        None | Some("") => "(anonymous)".to_owned(),
        Some(script) => format!("(anonymous in {script})"),
    };
    Some(Function::new(FrameKind::Js, &name.unwrap_or_else(anonymous), file))
}

/// Once a function is compiled, its name follows its variables in the description of its scope.
fn name_in_scope(heap: Heap<'_>, scope: u64) -> Option<String> {
    /// The names of this many or more are in one table.
    const MAX_LISTED: u32 = 75;
    let slot = |index: u32| heap.field(scope, index.checked_add(1)?.checked_mul(8)?);
    let variables =
        u16::try_from(slot(heap.layout.scope_variable_count)? >> 32).ok().map(u32::from)?;
    let at = heap.layout.scope_first_variable
        + variables
        + if variables < MAX_LISTED { variables } else { 1 };
    let own = heap.string(slot(at)?)?;
    // After the name and its slot comes what it was assigned to, such as `exports.parse`.
    if own.is_empty() { heap.string(slot(at + 2)?) } else { Some(own) }
}
