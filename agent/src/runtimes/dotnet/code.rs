//! Finds the method that an address is in, as CoreCLR's `ExecutionManager` does.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Memory;
use super::layout::{Layout, Ranges};
use super::precompiled::{self, Assembly};

/// A process has one for each precompiled assembly, and some for the JIT.
const MAX_RANGES: usize = 16_384;
/// In one leaf of the tree, which covers 128 KiB.
const MAX_FRAGMENTS: usize = 64;
const MAX_METHOD_BYTES: u64 = 4 << 20;

/// Flags of a `RangeSection`.
const COLLECTIBLE: u32 = 1;
const CODE_HEAP: u32 = 2;
const RANGE_LIST: u32 = 4;
/// In place of the pointer before a method, a block of stubs has a number up to this.
const LAST_STUB_KIND: u64 = 0xf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Code {
    /// A method, one of its handlers of exceptions, or a block of stubs.
    Function {
        start: u64,
        is_permanent: bool,
    },
    Stub,
    /// The runtime lists no code there.
    Unlisted,
}

struct Section {
    end: u64,
    is_permanent: bool,
    content: Content,
}

enum Content {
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
    /// By start.
    sections: BTreeMap<u64, Section>,
    offsets: precompiled::Offsets,
}

impl CodeMap {
    pub(super) fn new(layout: Layout, root: u64) -> Self {
        Self { ranges: layout.ranges, root, sections: BTreeMap::new(), offsets: Default::default() }
    }

    pub(super) fn forget_collectible(&mut self) {
        self.sections.retain(|_, section| section.is_permanent);
    }

    pub(super) fn at(&mut self, address: u64, memory: &Memory) -> Option<Code> {
        let before = self.sections.range(..=address).next_back();
        let start = match before.filter(|(_, section)| address < section.end) {
            Some((&start, _)) => start,
            None => match self.find_section(address, memory) {
                Some(section) => self.read_section(section, memory)?,
                None => return memory.get::<u64>(self.root, 0).map(|_| Code::Unlisted),
            },
        };
        let &Section { is_permanent, ref content, .. } = self.sections.get(&start)?;
        let start = match content {
            &Content::Heap { base, map } => {
                let word = |index: u64| memory.get(map.wrapping_add(4 * index), 0);
                Some(base.checked_add(method_start(address.checked_sub(base)?, word)?)?)
            }
            Content::Precompiled(assembly) => assembly.function_at(address, memory)?,
            Content::Stubs => None,
        };
        Some(start.map_or(Code::Stub, |start| Code::Function { start, is_permanent }))
    }

    /// The entry and the `MethodDesc` of the method that a function is part of, unless it is a stub.
    pub(super) fn method(&mut self, start: u64, memory: &Memory) -> Option<Option<(u64, u64)>> {
        match &self.sections.range(..=start).next_back()?.1.content {
            Content::Heap { .. } => match memory.get(start.checked_sub(8)?, 0)? {
                0..=LAST_STUB_KIND => Some(None),
                // A `RealCodeHeader`.
                header => Some(Some((start, memory.get(header, 24)?))),
            },
            Content::Precompiled(assembly) => {
                assembly.method(start, &mut self.offsets, memory).map(Some)
            }
            Content::Stubs => Some(None),
        }
    }

    pub(super) fn section_around(&self, address: u64) -> Option<Range<u64>> {
        self.sections.range(..=address).next_back().map(|(&start, section)| start..section.end)
    }

    pub(super) fn bytes(&self) -> usize {
        2 * self.sections.len() * size_of::<(u64, Section)>()
    }

    fn find_section(&self, address: u64, memory: &Memory) -> Option<u64> {
        match self.ranges {
            Ranges::List => self.in_list(address, memory),
            Ranges::Tree => self.in_tree(address, memory),
        }
    }

    /// Adds a `RangeSection`, and returns the start of its code.
    fn read_section(&mut self, section: u64, memory: &Memory) -> Option<u64> {
        // The offsets of its flags, its `Module` and its `HeapList`.
        let [flags, module, heap] = match self.ranges {
            Ranges::List => [0x28, 0x30, 0x30],
            Ranges::Tree => [0x10, 0x20, 0x28],
        };
        let [start, end]: [u64; 2] = memory.get(section, 0)?;
        let flags: u32 = memory.get(section, flags)?;
        let content = if flags & CODE_HEAP != 0 {
            // A `HeapList`.
            let [base, map] = memory.get(memory.get(section, heap)?, 0x20)?;
            Content::Heap { base, map }
        } else if flags & RANGE_LIST != 0 && matches!(self.ranges, Ranges::Tree) {
            Content::Stubs
        } else {
            let module = memory.get(section, module)?;
            Content::Precompiled(Assembly::read(start, module, &mut self.offsets, memory)?)
        };
        if self.sections.len() >= MAX_RANGES {
            self.sections.clear();
        }
        self.sections
            .insert(start, Section { end, is_permanent: flags & COLLECTIBLE == 0, content });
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
