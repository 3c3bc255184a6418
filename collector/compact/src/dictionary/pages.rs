//! A page is some thousands of rows of one of a dictionary's four tables, in columns.

use pilotlight_profile::varint::take_packed;
use pilotlight_profile::{BlockError, FrameId, FrameKind, FrameRow, StackId, meter};
use prost::encoding::{encode_varint, encoded_len_varint};
use serde::{Deserialize, Serialize};

use crate::section::{self, MALFORMED};

#[derive(Serialize, Deserialize)]
pub(super) struct StringPage<'a> {
    text: &'a str,
    #[serde(deserialize_with = "section::column")]
    lengths: Vec<u32>,
}

impl<'a> StringPage<'a> {
    pub(super) fn encode(strings: &[&str]) -> Vec<u8> {
        let lengths = strings.iter().map(|text| text.len() as u32).collect();
        section::encode(&StringPage { text: &strings.concat(), lengths })
    }

    pub(super) fn rows(&self) -> usize {
        self.lengths.len()
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(&'a str)) -> Result<(), BlockError> {
        meter::charge(2 * (self.text.len() + self.lengths.len() * size_of::<usize>()))?;
        let mut rest = self.text;
        for &length in &self.lengths {
            let text;
            (text, rest) = rest.split_at_checked(length as usize).ok_or(MALFORMED)?;
            visit(text);
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct FramePage {
    /// For each frame, its function less that of the frame before.
    #[serde(deserialize_with = "section::column")]
    function_deltas: Vec<i32>,
    /// Module, build ID, kind and whether it is inlined, which seldom change between frames.
    #[serde(deserialize_with = "section::column")]
    origins: Vec<(u32, u32, u32, bool)>,
    /// File, line, first line and address.
    #[serde(deserialize_with = "section::column")]
    positions: Vec<(u32, u32, u32, u64)>,
}

impl FramePage {
    pub(super) fn encode(frames: &[FrameRow]) -> Vec<u8> {
        let rows = || frames.iter();
        section::encode(&Self {
            function_deltas: deltas(rows().map(|row| row.function)).collect(),
            origins: rows().map(|r| (r.module, r.build_id, r.kind as u32, r.inlined)).collect(),
            positions: rows().map(|r| (r.file, r.line, r.start_line, r.address)).collect(),
        })
    }

    pub(super) fn rows(&self) -> usize {
        self.function_deltas.len().min(self.origins.len()).min(self.positions.len())
    }

    /// The dictionary has so many `strings`.
    pub(super) fn for_each(
        &self,
        strings: usize,
        mut visit: impl FnMut(FrameRow),
    ) -> Result<(), BlockError> {
        meter::charge(self.rows() * size_of::<FrameRow>())?;
        let columns = sums(&self.function_deltas).zip(&self.origins).zip(&self.positions);
        for ((function, &(module, build_id, kind, inlined)), &position) in columns {
            let (file, line, start_line, address) = position;
            let kind = FrameKind::from_number(kind);
            check(function.max(module).max(build_id).max(file) as usize <= strings)?;
            visit(FrameRow {
                function,
                module,
                build_id,
                file,
                kind,
                address,
                line,
                start_line,
                inlined,
            });
        }
        Ok(())
    }
}

/// Two columns of varints: each stack's number less that of its callers, and its leaf. `first` is
/// the number of the first.
pub(super) fn encode_stacks(first: u32, nodes: &[(StackId, FrameId)]) -> Vec<u8> {
    let mut page = Vec::new();
    put_column(nodes.iter().zip(first..).map(|(node, id)| id - node.0.0), &mut page);
    put_column(nodes.iter().map(|node| node.1.0), &mut page);
    page
}

/// Fills `nodes` with the callers and the leaf of each stack. The dictionary has so many `frames`.
pub(super) fn decode_stacks(
    mut page: &[u8],
    first: u32,
    frames: usize,
    nodes: &mut [[u32; 2]],
) -> Result<(), BlockError> {
    let distances = take_column(&mut page, nodes.len())?;
    let leaves = take_column(&mut page, nodes.len())?;
    let mut is_sound = true;
    for (((node, id), distance), leaf) in nodes.iter_mut().zip(first..).zip(distances).zip(leaves) {
        is_sound &= distance.wrapping_sub(1) < id && (leaf as usize) < frames;
        *node = [id.wrapping_sub(distance), leaf];
    }
    check(is_sound)
}

/// One column of varints: each key's stack less that of the key before, with its sign in the lowest bit.
pub(super) fn encode_keys(stacks: &[StackId]) -> Vec<u8> {
    let mut page = Vec::new();
    let deltas = deltas(stacks.iter().map(|stack| stack.0));
    put_column(deltas.map(|delta| (delta << 1 ^ delta >> 31).cast_unsigned()), &mut page);
    page
}

/// The stack of each of the page's keys. The dictionary has so many `stacks`.
pub(super) fn decode_keys(
    mut page: &[u8],
    rows: usize,
    stacks: usize,
) -> Result<Vec<u32>, BlockError> {
    let mut column = take_column(&mut page, rows)?;
    let mut stack = 0u32;
    for row in &mut column {
        stack = stack.wrapping_add(*row >> 1 ^ (*row & 1).wrapping_neg());
        *row = stack;
    }
    check(column.iter().all(|&stack| (stack.wrapping_sub(1) as usize) < stacks))?;
    Ok(column)
}

fn put_column(numbers: impl Iterator<Item = u32> + Clone, page: &mut Vec<u8>) {
    let length: usize = numbers.clone().map(|number| encoded_len_varint(number.into())).sum();
    encode_varint(length as u64, page);
    numbers.for_each(|number| encode_varint(number.into(), page));
}

fn take_column(page: &mut &[u8], rows: usize) -> Result<Vec<u32>, BlockError> {
    let mut column = Vec::new();
    take_packed(page, &mut column, |number| number as u32).ok_or(MALFORMED)?;
    check(column.len() == rows).map(|()| column)
}

pub(super) fn check(holds: bool) -> Result<(), BlockError> {
    if holds { Ok(()) } else { Err(MALFORMED) }
}

fn deltas(numbers: impl Iterator<Item = u32> + Clone) -> impl Iterator<Item = i32> + Clone {
    let before = std::iter::once(0).chain(numbers.clone());
    numbers.zip(before).map(|(number, before)| number.wrapping_sub(before).cast_signed())
}

pub(super) fn sums(deltas: &[i32]) -> impl Iterator<Item = u32> {
    deltas.iter().scan(0u32, |sum, &delta| {
        *sum = sum.wrapping_add_signed(delta);
        Some(*sum)
    })
}
