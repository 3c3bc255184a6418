//! Finds the compiled code at an address, and keeps what has been read of it.

use std::collections::BTreeMap;

use super::heap::Heap;
use super::inlined::Inlining;

/// Instructions begin at a multiple of this, right after the header of their `InstructionStream`.
const ALIGNMENT: u64 = 32;
const MAX_CODE_BYTES: u64 = 512 << 10;
/// The header is looked for in pieces of this size, each within one page.
const PIECE_BYTES: u64 = 4096;
/// Past this, all is forgotten. What is still hot is soon read again.
const MAX_KEPT_BYTES: usize = 2 << 20;

/// The words that begin an `InstructionStream`. The first two are its map and its `Code`.
type Header = [u64; 4];

/// A piece of compiled code that has been read.
pub(super) struct Code {
    /// Tells it from other code that later takes its addresses.
    header: Header,
    /// The address after its last instruction.
    end: u64,
    /// `None` unless it is optimised.
    pub(super) inlining: Option<Inlining>,
}

/// The code of one process that frames have been in, by its start.
#[derive(Default)]
pub(super) struct CodeCache {
    by_start: BTreeMap<u64, Code>,
    /// What every header begins with, once one has been found.
    map: Option<u64>,
    pub(super) bytes: usize,
}

impl CodeCache {
    /// The code at `address`, and the offset in it, unless that has been freed or cannot be read just now.
    /// The function's own pointer will not do: a frame may run code that has since been replaced.
    pub(super) fn at(&mut self, heap: Heap<'_>, address: u64) -> Option<(&mut Code, u64)> {
        if self.bytes > MAX_KEPT_BYTES {
            *self = Self::default();
        }
        let start = self.known_start(heap, address).or_else(|| self.read(heap, address))?;
        Some((self.by_start.get_mut(&start)?, address - start))
    }

    /// The start of the known code that has `address`, if that is still there.
    fn known_start(&self, heap: Heap<'_>, address: u64) -> Option<u64> {
        let below = self.by_start.range(..=address).next_back();
        let (&start, code) = below.filter(|(_, code)| address < code.end)?;
        (header(heap, start) == Some(code.header)).then_some(start)
    }

    /// Adds the code that has `address`, in place of any that had its addresses, and gives its start.
    fn read(&mut self, heap: Heap<'_>, address: u64) -> Option<u64> {
        let start = self.search(heap, address)?;
        let header @ [_, object, ..] = header(heap, start)?;
        let end = start + u64::from(heap.field(object, heap.layout.code_bytes)? as u32);
        // From code that has been freed, the search goes on to its neighbour.
        (address < end).then_some(())?;
        let inlining = match Inlining::is_in(heap, object)? {
            true => Some(Inlining::read(heap, object)?),
            false => None,
        };
        self.bytes += 2 * size_of::<Code>() + inlining.as_ref().map_or(0, Inlining::bytes);
        self.by_start.extract_if(start..end, |_, _| true).for_each(drop);
        self.by_start.insert(start, Code { header, end, inlining });
        Some(start)
    }

    /// The last start of instructions that is not above `address`.
    fn search(&mut self, heap: Heap<'_>, address: u64) -> Option<u64> {
        let header_bytes = u64::from(heap.layout.stream_header_bytes);
        let floor = address.saturating_sub(MAX_CODE_BYTES);
        let mut piece = (u64::MAX, Vec::new());
        let starts =
            (floor / ALIGNMENT + 1..=address / ALIGNMENT).rev().map(|index| index * ALIGNMENT);
        for start in starts {
            let at = start.checked_sub(header_bytes)?;
            if at < piece.0 {
                let first = at - at % PIECE_BYTES;
                piece = (first, heap.memory.bytes(first, 0, (at - first) as usize + 16)?);
            }
            let words = piece.1[(at - piece.0) as usize..].first_chunk::<16>()?;
            let [map, code]: [u64; 2] = bytemuck::cast(*words);
            if self.map.map_or_else(|| Heap::may_be_pointer(map), |known| known == map)
                && heap.field(code, heap.layout.code_start) == Some(start)
            {
                self.map = Some(map);
                return Some(start);
            }
        }
        None
    }
}

fn header(heap: Heap<'_>, start: u64) -> Option<Header> {
    heap.memory.get(start.checked_sub(heap.layout.stream_header_bytes.into())?, 0)
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::super::binary::Layout;
    use super::*;
    use crate::runtimes::Memory;

    /// An address in freed code is in no code, and in the new code once that has taken its place.
    #[test]
    fn freed_code_is_not_taken_for_its_neighbour() {
        #[repr(align(4096))]
        struct Page([u64; 512]);
        let layout =
            Layout { stream_header_bytes: 32, code_start: 8, code_bytes: 16, ..Layout::default() };
        let (mut page, file) = (Page([0; 512]), File::open("/proc/self/mem").unwrap());
        let base = page.0.as_ptr() as u64;
        // Its `Code` is at the word `object`, and it has 200 bytes of instructions at the word `start`.
        let compile = |page: &mut Page, object: usize, start: usize| {
            page.0[object..][..3].copy_from_slice(&[base + 1, base + 8 * start as u64, 200]);
            page.0[start - 4..][..2].copy_from_slice(&[base + 1, base + 8 * object as u64 + 1]);
            std::hint::black_box(page);
        };
        let mut cache = CodeCache::default();
        let mut offset_at = |word: u64| {
            let heap = Heap { layout: &layout, memory: &Memory::new(Some(&file)) };
            cache.at(heap, base + 8 * word).map(|(_, offset)| offset)
        };
        compile(&mut page, 400, 100);
        assert_eq!([110, 150].map(&mut offset_at), [Some(80), None]);
        compile(&mut page, 410, 140);
        assert_eq!([145, 110].map(&mut offset_at), [Some(40), Some(80)]);
    }
}
