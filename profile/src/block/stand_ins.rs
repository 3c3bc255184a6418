//! The section of stand-ins. A stand-in is a stack of one frame, which names a stack that the block
//! does not hold: see [`offer`](crate::offer). They come after all of a block's other stacks.

use pilotlight_proto::v1;

use super::columns::same_length;
use super::{BlockError, within};
use crate::limits::MAX_ROWS;
use crate::{FrameId, FrameRow, StackId, Stacks, meter};

/// The frames of the stand-ins with which a table ends.
pub(super) fn at_end(Stacks { frames, nodes, .. }: &Stacks) -> &[FrameRow] {
    let is_stand_in = |&((number, row), node): &((usize, &FrameRow), &(StackId, FrameId))| {
        *row == FrameRow::stand_in(row.address, row.line)
            && *node == (StackId::ROOT, FrameId(number as u32))
    };
    let pairs = frames.iter().enumerate().rev().zip(nodes.iter().rev());
    &frames[frames.len() - pairs.take_while(is_stand_in).count()..]
}

pub(super) fn encode(rows: &[FrameRow]) -> v1::StandInsSection {
    let runs = || rows.chunk_by(|a, b| a.address == b.address);
    v1::StandInsSection {
        places: runs().map(|run| run[0].address).collect(),
        sizes: runs().map(|run| run.len() as u32).collect(),
        keys: rows.iter().map(|row| row.line).collect(),
    }
}

pub(super) fn decode(section: &v1::StandInsSection, into: &mut Stacks) -> Result<(), BlockError> {
    let v1::StandInsSection { places, sizes, keys } = section;
    within(into.frames.len().max(into.nodes.len()) + keys.len(), MAX_ROWS, "frames or stacks")?;
    same_length(places.len(), &[sizes.len()])?;
    same_length(keys.len(), &[sizes.iter().map(|&size| size as usize).sum()])?;
    meter::charge(into.memory_bytes() + keys.len() * size_of::<(FrameRow, StackId, FrameId)>())?;
    into.frames.reserve(keys.len());
    into.nodes.reserve(keys.len());
    let runs = places.iter().zip(sizes);
    let places = runs.flat_map(|(&place, &size)| std::iter::repeat_n(place, size as usize));
    for (place, &key) in places.zip(keys) {
        into.append_stand_in(place, key);
    }
    Ok(())
}
