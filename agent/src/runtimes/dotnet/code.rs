//! Finds the method that an address is in, as CoreCLR's `ExecutionManager` does.

use std::collections::BTreeMap;

use super::Memory;
use super::layout::{Layout, Ranges};
use super::precompiled::{self, Assembly};

/// A process has one for each precompiled assembly, and some for the JIT.
const MAX_RANGES: usize = 16_384;
/// In one leaf of the tree, which covers 128 KiB.
const MAX_FRAGMENTS: usize = 64;
const MAX_METHOD_BYTES: u64 = 4 << 20;

/// Flags of a `RangeSection`.
const CODE_HEAP: u32 = 2;
const RANGE_LIST: u32 = 4;
/// In place of the pointer before a method, a block of stubs has a number up to this.
const LAST_STUB_KIND: u64 = 0xf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Code {
    Method {
        start: u64,
        /// Its `MethodDesc`.
        descriptor: u64,
    },
    Stub,
}

enum Section {
    /// The JIT's code from `base`, and the nibble map of where its methods start.
    Heap {
        base: u64,
        map: u64,
    },
    Precompiled(Assembly),
    Stubs,
}

pub(super) struct CodeMap {
    ranges: Ranges,
    /// The address of the list's head, or of the tree's top level.
    root: u64,
    /// By start, each with its end.
    sections: BTreeMap<u64, (u64, Section)>,
    offsets: precompiled::Offsets,
}

impl CodeMap {
    pub(super) fn new(layout: Layout, root: u64) -> Self {
        Self { ranges: layout.ranges, root, sections: BTreeMap::new(), offsets: Default::default() }
    }

    pub(super) fn forget(&mut self) {
        self.sections.clear();
    }

    pub(super) fn at(&mut self, address: u64, memory: &Memory) -> Option<Code> {
        let before = self.sections.range(..=address).next_back();
        let start = match before.filter(|(_, (end, _))| address < *end) {
            Some((&start, _)) => start,
            None => self.read_section(address, memory)?,
        };
        match &self.sections.get(&start)?.1 {
            &Section::Heap { base, map } => {
                let word = |index: u64| memory.get(map.wrapping_add(4 * index), 0);
                let start = base.checked_add(method_start(address.checked_sub(base)?, word)?)?;
                match memory.get(start.checked_sub(8)?, 0)? {
                    0..=LAST_STUB_KIND => Some(Code::Stub),
                    // A `RealCodeHeader`.
                    header => Some(Code::Method { start, descriptor: memory.get(header, 24)? }),
                }
            }
            Section::Precompiled(assembly) => assembly.code_at(address, &mut self.offsets, memory),
            Section::Stubs => Some(Code::Stub),
        }
    }

    /// Adds the section that holds an address, and returns its start.
    fn read_section(&mut self, address: u64, memory: &Memory) -> Option<u64> {
        let (section, [flags, module, heap]) = match self.ranges {
            Ranges::List => (self.in_list(address, memory)?, [0x28, 0x30, 0x30]),
            Ranges::Tree => (self.in_tree(address, memory)?, [0x10, 0x20, 0x28]),
        };
        let [start, end]: [u64; 2] = memory.get(section, 0)?;
        let flags: u32 = memory.get(section, flags)?;
        let section = if flags & CODE_HEAP != 0 {
            // A `HeapList`.
            let [base, map] = memory.get(memory.get(section, heap)?, 0x20)?;
            Section::Heap { base, map }
        } else if flags & RANGE_LIST != 0 && matches!(self.ranges, Ranges::Tree) {
            Section::Stubs
        } else {
            let module = memory.get(section, module)?;
            Section::Precompiled(Assembly::read(start, module, &mut self.offsets, memory)?)
        };
        if self.sections.len() >= MAX_RANGES {
            self.forget();
        }
        self.sections.insert(start, (end, section));
        Some(start)
    }

    /// The list is in falling order of address.
    fn in_list(&self, address: u64, memory: &Memory) -> Option<u64> {
        let mut section = memory.get(self.root, 0)?;
        for _ in 0..MAX_RANGES {
            let [start, end, _, next]: [u64; 4] = memory.get(section, 0)?;
            if start <= address {
                return (address < end).then_some(section);
            }
            section = next;
        }
        None
    }

    /// Each of five levels takes 8 bits of the address. A pointer's lowest bit is a flag.
    fn in_tree(&self, address: u64, memory: &Memory) -> Option<u64> {
        let mut node = self.root;
        for shift in [49, 41, 33, 25, 17] {
            node = memory.get::<u64>(node, 8 * u32::from((address >> shift) as u8))? & !1;
        }
        for _ in 0..MAX_FRAGMENTS {
            let [next, start, end, section]: [u64; 4] = memory.get(node, 0)?;
            if (start..end).contains(&address) {
                return Some(section);
            }
            node = next & !1;
        }
        None
    }
}

/// The last start of a method at or before `offset`. Each word of a nibble map covers 256 bytes, the
/// first 32 in its highest nibble. That is 0, or 1 more than the number of fours at which a method
/// starts. From .NET 10, a word that one method covers holds its start, with 9 added.
fn method_start(offset: u64, word_at: impl Fn(u64) -> Option<u32>) -> Option<u64> {
    let last = offset / 256;
    for index in (last.saturating_sub(MAX_METHOD_BYTES / 256)..=last).rev() {
        let word = u64::from(word_at(index)?);
        if word & 0xf > 8 {
            return Some((word & !0xf) + 4 * ((word & 0xf) - 9));
        }
        let start_in = |bucket: u64| {
            let fours = (word >> (28 - 4 * bucket) & 0xf).checked_sub(1)?;
            Some(256 * index + 32 * bucket + 4 * fours)
        };
        if let Some(start) = (0..8).rev().filter_map(start_in).find(|&start| start <= offset) {
            return Some(start);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Methods start at 8, 100 and 1,028. The second is long, in either of the map's two forms.
    #[test]
    fn nibble_map_gives_the_nearest_start() {
        for covered in [0, 96 + 9 + 1] {
            let map = [0x3002_0000, covered, covered, covered, 0x2000_0000];
            let start = |offset| method_start(offset, |index| map.get(index as usize).copied());
            let starts = [7, 8, 99, 100, 700, 1027, 1028, 2000].map(start);
            assert_eq!(starts.map(|it| it.unwrap_or(0)), [0, 8, 8, 100, 100, 100, 1028, 0]);
        }
    }
}
