//! What a file that holds CPython says of it. Stripping leaves the symbols that this needs.

use serde::{Deserialize, Serialize};

use crate::binary::elf::Elf;
use crate::runtimes::interpreter::Loop;

/// Before 3.11 a binary does not state its version. Each exports a function that the last lacked.
const NEW_IN: [(u8, &str); 2] = [(10, "Py_NewRef"), (9, "PyFrame_GetCode")];

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::runtimes) struct Binary {
    /// The `N` of Python 3.`N`, or 0 if it is not known.
    pub(super) minor: u8,
    /// The addresses of `_PyRuntime` and `PyCode_Type`.
    pub(super) runtime: u64,
    pub(super) code_type: u64,
    pub(super) eval: Loop,
}

impl Binary {
    pub(super) fn of(elf: &Elf<'_>) -> Option<Self> {
        let code_type = elf.export("PyCode_Type")?.start;
        let eval =
            elf.export("_PyEval_EvalFrameDefault").or_else(|| elf.export("PyEval_EvalFrameEx"))?;
        let minor = match elf.exported("Py_Version").map(u32::to_be_bytes) {
            Some([3, minor, ..]) => minor,
            Some(_) => 0,
            None => {
                NEW_IN.iter().find(|(_, name)| elf.export(name).is_some()).map_or(0, |new| new.0)
            }
        };
        let runtime = elf.export("_PyRuntime").map_or(0, |symbol| symbol.start);
        Some(Self { minor, runtime, code_type, eval: Loop::at(elf, eval) })
    }
}
