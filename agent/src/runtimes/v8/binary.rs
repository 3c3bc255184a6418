//! What a file that holds V8 says of it, in the `v8dbg_` constants that it exports for debuggers.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::binary::elf::Elf;

/// Node 20 has 11.3.
const OLDEST: (u32, u32) = (11, 3);
/// The built-in routines take more than this, and no other code without unwind tables does.
const MIN_BUILTINS_BYTES: u64 = 512 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::runtimes) struct Binary {
    /// `None` for a version or a build that is not supported.
    pub(super) layout: Option<Layout>,
    /// The file offsets of the built-in routines, which have frames as compiled JavaScript does.
    pub(super) builtins: Range<u32>,
}

/// Types of objects, offsets of their fields, and indexes in arrays.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
pub(super) struct Layout {
    pub(super) shared_type: u32,
    pub(super) script_type: u32,
    pub(super) scope_type: u32,
    /// What a function may have for a script: `undefined` if it is V8's own, or in Node 20 a `DebugInfo`.
    pub(super) types_for_script: [Option<u32>; 2],
    pub(super) function_shared: u32,
    pub(super) shared_name: u32,
    pub(super) shared_script: u32,
    pub(super) shared_literal_id: u32,
    pub(super) script_name: u32,
    pub(super) script_id: u32,
    pub(super) script_source: u32,
    pub(super) scope_variable_count: u32,
    pub(super) scope_first_variable: u32,
    pub(super) stream_header_bytes: u32,
    pub(super) code_start: u32,
    pub(super) code_bytes: u32,
    pub(super) code_deoptimization: u32,
    pub(super) code_positions: u32,
    pub(super) deoptimization_shared: u32,
    pub(super) deoptimization_literals: u32,
    pub(super) deoptimization_inlinings: u32,
    /// Where Maglev's table of safepoints has their number. The sizes of an entry's fields follow.
    pub(super) safepoint_count: u32,
    /// The bits of flags under each step in a table of positions.
    pub(super) position_flag_bits: u32,
}

impl Binary {
    pub(super) fn of(elf: &Elf<'_>) -> Option<Self> {
        elf.export("v8dbg_SmiTag")?;
        let builtins = || {
            let gap = elf.largest_undescribed_code().filter(|gap| Self::are_builtins(elf, gap))?;
            elf.offsets_of(gap)
        };
        let (layout, builtins) = Layout::of(elf).zip(builtins()).unzip();
        Some(Self { layout, builtins: builtins.unwrap_or_default() })
    }

    /// Whether `code`, which has no unwind table, is V8's built-in routines.
    pub(super) fn are_builtins(elf: &Elf<'_>, code: &Range<u64>) -> bool {
        code.end - code.start >= MIN_BUILTINS_BYTES && elf.export("v8dbg_SmiTag").is_some()
    }
}

impl Layout {
    fn of(elf: &Elf<'_>) -> Option<Self> {
        let version = |part| elf.exported(&format!("_ZN2v88internal7Version6{part}_E"));
        let version =
            Some((version("major")?, version("minor")?)).filter(|&found| found >= OLDEST)?;
        // A field's constant ends in its type, which changes more often than the field does.
        let exports = elf.exported_with("v8dbg_");
        let get = |start: &str| {
            let is_it =
                |name: &str| name == start || start.ends_with("__") && name.starts_with(start);
            exports.iter().find(|(name, _)| is_it(name)).map(|&(_, n)| n).filter(|&n| n < 4096)
        };
        // With compressed pointers, every field has another size.
        get("SmiShiftSize").filter(|&bits| bits == 31)?;
        // Some fields have no constant, or have lost it, and are found from their neighbours.
        let code_deoptimization = get("class_Code__deoptimization_data__").unwrap_or(8);
        Some(Self {
            shared_type: get("type_SharedFunctionInfo__")?,
            script_type: get("type_Script__")?,
            scope_type: get("type_ScopeInfo__")?,
            types_for_script: ["type_Oddball__", "type_DebugInfo__"].map(get),
            function_shared: get("class_JSFunction__shared__")?,
            shared_name: get("class_SharedFunctionInfo__name_or_scope_info__")?,
            shared_script: get("class_SharedFunctionInfo__script__")
                .or_else(|| get("class_SharedFunctionInfo__script_or_debug_info__"))?,
            shared_literal_id: get("class_SharedFunctionInfo__flags__")? + 4,
            script_name: get("class_Script__name__")?,
            script_id: get("class_Script__line_ends__")? + 8,
            script_source: get("class_Script__source__")?,
            scope_variable_count: get("scopeinfo_idx_ncontextlocals")?,
            scope_first_variable: get("scopeinfo_idx_first_vars")?,
            stream_header_bytes: get("class_InstructionStream__instruction_start__")?,
            code_start: get("class_Code__instruction_start__").unwrap_or(40),
            code_bytes: get("class_Code__instruction_size__").unwrap_or(56),
            code_deoptimization,
            code_positions: code_deoptimization + 8,
            deoptimization_shared: get("DeoptimizationDataSharedFunctionInfoIndex")
                .or_else(|| get("DeoptimizationDataWrappedSharedFunctionInfoIndex"))?,
            deoptimization_literals: get("DeoptimizationDataLiteralArrayIndex")?,
            deoptimization_inlinings: get("DeoptimizationDataInliningPositionsIndex")?,
            safepoint_count: if version.0 >= 13 { 4 } else { 0 },
            position_flag_bits: if version.0 >= 14 { 2 } else { 1 },
        })
    }
}
