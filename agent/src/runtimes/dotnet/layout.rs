//! What differs between the releases of CoreCLR, from `codeman.h`, `method.hpp` and `methodtable.h` in
//! its `src/coreclr/vm`.
//!
//! No release comes with headers or debug information. The offsets here and beside their uses are of
//! structures that hold only pointers and numbers, so they are the same in every build of a release.
//! Those in structures that hold locks are searched for, and checked against what they lead to.

#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    /// Whether `g_dacTable` holds offsets from the library's start, and not addresses.
    pub(super) has_relative_globals: bool,
    pub(super) ranges: Ranges,
    /// How many bits of a method's row are in its `MethodDesc`. The rest are in its chunk.
    pub(super) row_bits: u32,
    /// `DynamicMethodDesc::m_pszMethodName`.
    pub(super) dynamic_name: u32,
    /// Whether a generic type's `MethodTable` has the module that loaded it, and elsewhere its own.
    pub(super) has_module_override: bool,
}

/// How the `RangeSection`s are kept, each of which describes some code.
#[derive(Clone, Copy, Debug)]
pub(super) enum Ranges {
    List,
    /// A `RangeSectionMap`.
    Tree,
}

impl Layout {
    pub(super) fn of(major_version: u32) -> Option<Self> {
        let (ranges, row_bits, dynamic_name) = match major_version {
            6 => (Ranges::List, 14, 24),
            7 => (Ranges::List, 13, 24),
            8 => (Ranges::Tree, 12, 24),
            9 | 10 => (Ranges::Tree, 12, 32),
            _ => return None,
        };
        Some(Self {
            has_relative_globals: major_version == 6,
            ranges,
            row_bits,
            dynamic_name,
            has_module_override: major_version <= 8,
        })
    }
}
