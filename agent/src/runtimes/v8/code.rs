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

/// The words that begin a header: its map, its `Code`, its relocations and its size.
type Header = [u64; 4];

/// A piece of compiled code that has been read.
struct Known {
    /// Tells it from other code that later takes its addresses.
    header: Header,
    /// Its highest address that has been asked for.
    reach: u64,
    /// `None` unless it is optimised.
    inlining: Option<Inlining>,
}

/// The code of one process that frames have been in, by its start.
#[derive(Default)]
pub(super) struct CodeCache {
    by_start: BTreeMap<u64, Known>,
    /// What every header begins with, once one has been found.
    map: Option<u64>,
    pub(super) bytes: usize,
}

impl CodeCache {
    /// The optimised code at `address`, and the offset in it. The function's own pointer will not do:
    /// a frame may run code that has since been replaced.
    pub(super) fn optimised(
        &mut self,
        heap: Heap<'_>,
        address: u64,
    ) -> Option<(&mut Inlining, u64)> {
        if self.bytes > MAX_KEPT_BYTES {
            *self = Self::default();
        }
        let nearest = self.nearest(heap, address);
        let floor = nearest.map_or(address.saturating_sub(MAX_CODE_BYTES), |(_, reach)| reach);
        let start = self.search(heap, floor, address).or(nearest.map(|(start, _)| start))?;
        let header = header(heap, start)?;
        if self.by_start.get(&start).is_none_or(|known| known.header != header) {
            let inlining = Inlining::read(heap, header[1]);
            self.bytes += 2 * size_of::<Known>() + inlining.as_ref().map_or(0, Inlining::bytes);
            self.by_start.insert(start, Known { header, reach: address, inlining });
        }
        let known = self.by_start.get_mut(&start)?;
        known.reach = known.reach.max(address);
        Some((known.inlining.as_mut()?, address - start))
    }

    /// The start and the reach of the known code below `address`, if that is near and still there.
    fn nearest(&mut self, heap: Heap<'_>, address: u64) -> Option<(u64, u64)> {
        let (&start, known) = self.by_start.range(..=address).next_back()?;
        if address > known.reach.saturating_add(PIECE_BYTES) {
            return None;
        }
        if header(heap, start) == Some(known.header) {
            return Some((start, known.reach));
        }
        self.by_start.remove(&start);
        None
    }

    /// The last start of instructions that is above `floor` and not above `address`.
    fn search(&mut self, heap: Heap<'_>, floor: u64, address: u64) -> Option<u64> {
        let header_bytes = u64::from(heap.layout.stream_header_bytes);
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
