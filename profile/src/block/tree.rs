//! The stacks section: strings, frames and the prefix tree.

use pilotlight_proto::v1;
use prost::Message;
use prost::encoding::WireType::LengthDelimited;
use prost::encoding::{DecodeContext, decode_key};

use super::columns::{DANGLING, at, decode_strings, encode_strings, same_length};
use super::directory::{Directory, NOT_PROTOBUF, Section};
use super::{BlockError, within};
use crate::limits::{MAX_DEPTH, MAX_NAME_BYTES, MAX_ROWS};
use crate::varint::take_packed;
use crate::{FrameId, FrameKind, FrameRow, StackId, Stacks, meter};

/// A stack, and its depth while that is checked.
const NODE_BYTES: usize = size_of::<(StackId, FrameId, u16)>();

/// Encodes a table without its last `left_out` frames and stacks, which are stand-ins.
pub(crate) fn encode(stacks: &Stacks, left_out: usize) -> Result<v1::StacksSection, BlockError> {
    let frames = &stacks.frames[..stacks.frames.len() - left_out];
    let nodes = &stacks.nodes[..stacks.nodes.len() - left_out];
    check_depth(frames, nodes)?;
    let frames = || frames.iter();
    Ok(v1::StacksSection {
        strings: encode_strings(&stacks.strings)?,
        function_deltas: deltas(frames().map(|frame| frame.function)),
        modules: frames().map(|frame| frame.module).collect(),
        build_ids: frames().map(|frame| frame.build_id).collect(),
        files: frames().map(|frame| frame.file).collect(),
        kinds: frames().map(|frame| frame.kind as u32).collect(),
        addresses: frames().map(|frame| frame.address).collect(),
        lines: frames().map(|frame| frame.line).collect(),
        start_lines: frames().map(|frame| frame.start_line).collect(),
        inlined: frames().map(|frame| frame.inlined).collect(),
        parent_distances: nodes.iter().zip(1..).map(|(node, id)| id - node.0.0).collect(),
        leaf_deltas: deltas(nodes.iter().map(|node| node.1.0)),
    })
}

/// Checks, inflates and decodes the stacks section of a block.
pub(crate) fn read(directory: &Directory, block: &[u8]) -> Result<Stacks, BlockError> {
    let section = parse(&directory.read(Section::Stacks, block)?).ok_or(NOT_PROTOBUF)?;
    decode(&section)
}

/// Gives what [`Message::decode`] would, sooner: these columns are most of a batch.
fn parse(mut bytes: &[u8]) -> Option<v1::StacksSection> {
    let (mut section, rest) = (v1::StacksSection::default(), &mut bytes);
    let narrow = |number: u64| number as u32;
    let signed = |number: u64| (number >> 1).cast_signed() ^ -(number & 1).cast_signed();
    while !rest.is_empty() {
        match decode_key(rest).ok()? {
            (2, LengthDelimited) => take_packed(rest, &mut section.function_deltas, signed),
            (3, LengthDelimited) => take_packed(rest, &mut section.modules, narrow),
            (4, LengthDelimited) => take_packed(rest, &mut section.build_ids, narrow),
            (5, LengthDelimited) => take_packed(rest, &mut section.files, narrow),
            (6, LengthDelimited) => take_packed(rest, &mut section.kinds, narrow),
            (7, LengthDelimited) => take_packed(rest, &mut section.addresses, |number| number),
            (8, LengthDelimited) => take_packed(rest, &mut section.lines, narrow),
            (9, LengthDelimited) => take_packed(rest, &mut section.start_lines, narrow),
            (10, LengthDelimited) => take_packed(rest, &mut section.inlined, |number| number != 0),
            (11, LengthDelimited) => take_packed(rest, &mut section.parent_distances, narrow),
            (12, LengthDelimited) => take_packed(rest, &mut section.leaf_deltas, signed),
            (tag, kind) => section.merge_field(tag, kind, rest, DecodeContext::default()).ok(),
        }?;
    }
    Some(section)
}

/// Builds the tables without hashing, so what the writer repeated stays so until it is merged.
fn decode(section: &v1::StacksSection) -> Result<Stacks, BlockError> {
    let (frame_rows, stack_rows) = (section.function_deltas.len(), section.leaf_deltas.len());
    within(frame_rows.max(stack_rows), MAX_ROWS, "frames or stacks")?;
    same_length(frame_rows, &[section.modules.len(), section.build_ids.len()])?;
    same_length(frame_rows, &[section.files.len(), section.kinds.len(), section.lines.len()])?;
    same_length(frame_rows, &[section.addresses.len(), section.start_lines.len()])?;
    same_length(frame_rows, &[section.inlined.len()])?;
    same_length(stack_rows, &[section.parent_distances.len()])?;

    meter::charge(frame_rows * size_of::<FrameRow>() + stack_rows * NODE_BYTES)?;
    let mut stacks = Stacks::default();
    let strings = decode_strings(section.strings.as_ref())?;
    for text in &strings[1..] {
        stacks.strings.append(&text[..text.floor_char_boundary(MAX_NAME_BYTES)]);
    }
    let string = |id: i64| at(&strings, id).map(|_| id as u32);

    stacks.frames.reserve(frame_rows);
    for (row, function) in sums(&section.function_deltas).enumerate() {
        stacks.frames.append(FrameRow {
            function: string(function)?,
            module: string(section.modules[row].into())?,
            build_id: string(section.build_ids[row].into())?,
            file: string(section.files[row].into())?,
            kind: FrameKind::from_number(section.kinds[row]),
            address: section.addresses[row],
            line: section.lines[row],
            start_line: section.start_lines[row],
            inlined: section.inlined[row],
        });
    }

    stacks.nodes.reserve(stack_rows);
    let nodes = section.parent_distances.iter().zip(sums(&section.leaf_deltas));
    for (id, (&distance, leaf)) in (1u32..).zip(nodes) {
        let (Some(parent), Ok(leaf)) = (id.checked_sub(distance), u32::try_from(leaf)) else {
            return Err(DANGLING);
        };
        stacks.nodes.append((StackId(parent), FrameId(leaf)));
    }
    check_depth(&stacks.frames, &stacks.nodes)?;
    Ok(stacks)
}

/// Refuses a stack that is too deep, and IDs that were made by another table.
fn check_depth(frames: &[FrameRow], nodes: &[(StackId, FrameId)]) -> Result<(), BlockError> {
    let mut depths = Vec::with_capacity(nodes.len() + 1);
    depths.push(0u16);
    for (parent, leaf) in nodes {
        at(frames, leaf.0)?;
        let depth = at(&depths, parent.0)? + 1;
        within(depth.into(), MAX_DEPTH, "frames in a stack")?;
        depths.push(depth);
    }
    Ok(())
}

fn deltas(numbers: impl Iterator<Item = u32>) -> Vec<i64> {
    let mut previous = 0;
    numbers.map(i64::from).map(|n| n - std::mem::replace(&mut previous, n)).collect()
}

fn sums(deltas: &[i64]) -> impl Iterator<Item = i64> {
    deltas.iter().scan(0i64, |sum, &delta| {
        *sum = sum.wrapping_add(delta);
        Some(*sum)
    })
}
