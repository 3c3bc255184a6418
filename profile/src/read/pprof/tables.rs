//! What the samples of a pprof file refer to: strings, mappings, functions and locations.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use pilotlight_proto::pprof::{Function, Line, Location, Mapping, ValueType};

use super::prune::Pruning;
use crate::limits::MAX_NAME_BYTES;
use crate::read::names::{kind_of, unnamed};
use crate::read::wire::{self, Value};
use crate::read::{Limits, MAX_TYPES, ReadError, Result, within};
use crate::{Frame, FrameId, FrameKind, FrameRow, Stacks};

const NO_STRING: ReadError = ReadError::Pprof("a string's index is out of range");

/// All of a file but its samples and locations.
#[derive(Default)]
pub(super) struct Tables<'a> {
    pub(super) types: Vec<ValueType>,
    pub(super) default_type: i64,
    pub(super) period_type: ValueType,
    pub(super) period: i64,
    pub(super) time_nanos: i64,
    pub(super) duration_nanos: i64,
    pub(super) drop_frames: i64,
    pub(super) keep_frames: i64,
    strings: Vec<&'a [u8]>,
    mappings: HashMap<u64, Mapping>,
    functions: HashMap<u64, Function>,
}

impl<'a> Tables<'a> {
    pub(super) fn read(bytes: &'a [u8], limits: Limits) -> Result<Self> {
        let mut tables = Self::default();
        wire::for_each_field(bytes, |tag, value| {
            match (tag, value) {
                (wire::SAMPLE_TYPE, Value::Bytes(bytes)) => tables.types.push(wire::decode(bytes)?),
                (wire::STRING, Value::Bytes(bytes)) => tables.strings.push(bytes),
                (wire::MAPPING, Value::Bytes(bytes)) => {
                    let mapping: Mapping = wire::decode(bytes)?;
                    tables.mappings.insert(mapping.id, mapping);
                }
                (wire::FUNCTION, Value::Bytes(bytes)) => {
                    let function: Function = wire::decode(bytes)?;
                    tables.functions.insert(function.id, function);
                }
                (wire::PERIOD_TYPE, Value::Bytes(bytes)) => {
                    tables.period_type = wire::decode(bytes)?
                }
                (wire::PERIOD, Value::Number(number)) => tables.period = number,
                (wire::DROP_FRAMES, Value::Number(number)) => tables.drop_frames = number,
                (wire::KEEP_FRAMES, Value::Number(number)) => tables.keep_frames = number,
                (wire::TIME, Value::Number(number)) => tables.time_nanos = number,
                (wire::DURATION, Value::Number(number)) => tables.duration_nanos = number,
                (wire::DEFAULT_TYPE, Value::Number(number)) => tables.default_type = number,
                _ => return Ok(()),
            }
            within(tables.types.len(), MAX_TYPES, "sample types")?;
            limits.check_rows(tables.strings.len(), "strings")?;
            limits.check_rows(tables.functions.len() + tables.mappings.len(), "functions")
        })?;
        if tables.types.is_empty() {
            return Err(ReadError::Pprof("it has no sample type"));
        }
        Ok(tables)
    }

    /// The string, cut to `most` bytes.
    pub(super) fn text(&self, index: i64, most: usize) -> Result<Cow<'a, str>> {
        let bytes = usize::try_from(index).ok().and_then(|index| self.strings.get(index));
        let bytes = *bytes.ok_or(NO_STRING)?;
        let mut text = String::from_utf8_lossy(&bytes[..bytes.len().min(most)]);
        if text.len() > most {
            text = text[..text.floor_char_boundary(most)].to_owned().into();
        }
        Ok(text)
    }
}

/// The frames of each location, from the outermost to the last that was inlined.
#[derive(Default)]
pub(super) struct Locations {
    /// Each with whether the file asks for it to be dropped.
    frames: Vec<(FrameId, bool)>,
    ranges: HashMap<u64, Range<usize>>,
}

impl Locations {
    pub(super) fn read(
        bytes: &[u8],
        tables: &Tables<'_>,
        stacks: &mut Stacks,
        limits: Limits,
    ) -> Result<Self> {
        let mut locations = Self::default();
        let pruning = Pruning::of(tables)?;
        // By name, so that a long one is matched once.
        let mut verdicts = HashMap::<u32, bool>::default();
        let mut builder =
            FrameBuilder { tables, stacks, interned: vec![None; tables.strings.len()] };
        wire::for_each(bytes, wire::LOCATION, |location: &Location| {
            let (start, bare) = (locations.frames.len(), [Line::default()]);
            let lines = if location.line.is_empty() { &bare[..] } else { &location.line };
            for (depth, line) in lines.iter().rev().enumerate() {
                let row = builder.row(location, line, depth > 0)?;
                let judge = || pruning.drops(builder.stacks.strings.get(row.function));
                let is_dropped = *verdicts.entry(row.function).or_insert_with(judge);
                locations.frames.push((builder.stacks.frame_row(row), is_dropped));
            }
            locations.ranges.insert(location.id, start..locations.frames.len());
            limits.check_rows(locations.frames.len(), "frames")
        })?;
        Ok(locations)
    }

    pub(super) fn frames(&self, id: u64) -> Result<&[(FrameId, bool)]> {
        match self.ranges.get(&id) {
            Some(range) => Ok(&self.frames[range.clone()]),
            None => Err(ReadError::Pprof("a sample names a location that is not there")),
        }
    }
}

/// Turns each line of a location into a [`FrameRow`], and interns its strings.
struct FrameBuilder<'a> {
    tables: &'a Tables<'a>,
    stacks: &'a mut Stacks,
    /// So that a long string is hashed once, however many frames name it.
    interned: Vec<Option<u32>>,
}

impl FrameBuilder<'_> {
    fn string(&mut self, index: i64) -> Result<u32> {
        let slot = usize::try_from(index).ok().and_then(|index| self.interned.get_mut(index));
        Ok(match slot.ok_or(NO_STRING)? {
            Some(id) => *id,
            slot => *slot.insert(self.stacks.name(&self.tables.text(index, MAX_NAME_BYTES)?)),
        })
    }

    fn row(&mut self, location: &Location, line: &Line, inlined: bool) -> Result<FrameRow> {
        let mapping = self.tables.mappings.get(&location.mapping_id).copied().unwrap_or_default();
        // Older .NET SDKs name functions that they leave out.
        let function = self.tables.functions.get(&line.function_id).copied().unwrap_or_default();
        let (module, file) = (self.string(mapping.filename)?, self.string(function.filename)?);
        let system_name = self.string(function.system_name)?;
        let mark = self.stacks.strings.get(system_name);
        let is_approximate = mark == Frame::APPROXIMATE;
        let marked = FrameKind::PPROF_MARKS.iter().find(|(_, known)| *known == mark);
        let name = match (self.string(function.name)?, system_name) {
            (0, 0) => {
                let offset = location.address.wrapping_sub(mapping.memory_start);
                let offset = offset.wrapping_add(mapping.file_offset);
                let name = unnamed(self.stacks.strings.get(module), offset);
                self.stacks.name(&name)
            }
            (0, name) | (name, _) => name,
        };
        Ok(FrameRow {
            function: name,
            module: if is_approximate { system_name } else { module },
            build_id: self.string(mapping.build_id)?,
            file,
            kind: marked.map_or_else(
                || kind_of(self.stacks.strings.get(module), self.stacks.strings.get(file)),
                |&(kind, _)| kind,
            ),
            address: location.address,
            line: line.line.try_into().unwrap_or(0),
            start_line: function.start_line.try_into().unwrap_or(0),
            inlined,
        })
    }
}
