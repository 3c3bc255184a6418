//! A chunk stands alone: a header, events, the constants that they refer to, and their types.
//! Values stay where they are in the bytes, and are decoded when they are asked for.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;

use foldhash::HashMap;

use super::cursor::{Cursor, Text};
use super::metadata::{self, Class, Classes, Field, Layout};
use super::{JfrError, Result, rows_within, within};
use crate::limits::MAX_NAME_BYTES;

const HEADER_BYTES: usize = 68;
/// In the header: not 0 while the JDK may add to the chunk.
pub(super) const STATE_OFFSET: usize = 64;
const METADATA: u64 = 0;
const CHECKPOINT: u64 = 1;
const MAX_CHUNKS: usize = 4096;
pub(super) const MAX_CONSTANTS: usize = 1 << 20;
const MAX_NESTING: usize = 8;
/// Types can be nested so that few bytes stand for any number of values. Real files take under 10.
const STEPS_PER_BYTE: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub(super) size: usize,
    metadata_offset: usize,
    pub(super) start_nanos: i64,
    pub(super) duration_nanos: i64,
    pub(super) ticks_per_second: u64,
}

impl Header {
    /// The headers of a file's chunks, up to one that its writer did not finish.
    pub(super) fn all(mut bytes: &[u8]) -> Result<Vec<Self>> {
        let mut headers = Vec::new();
        while let Some(header) = Self::parse(bytes)? {
            headers.push(header);
            within(headers.len(), MAX_CHUNKS, "chunks")?;
            bytes = &bytes[header.size..];
        }
        if headers.is_empty() { Err(JfrError::Unfinished) } else { Ok(headers) }
    }

    fn parse(bytes: &[u8]) -> Result<Option<Self>> {
        if !b"FLR\0".starts_with(&bytes[..bytes.len().min(4)]) {
            return Err(JfrError::NotJfr);
        }
        let Some(header) = bytes.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        match u16::from_be_bytes([header[4], header[5]]) {
            2 => {}
            other => return Err(JfrError::Version(other)),
        }
        if header[HEADER_BYTES - 1] & 1 == 0 {
            return Err(JfrError::Corrupt("its numbers are not compressed"));
        }
        let word = |index: usize| u64::from_be_bytes(header.as_chunks().0[index]);
        let offset = |index| usize::try_from(word(index)).unwrap_or(usize::MAX);
        let (size, metadata_offset) = (offset(1), offset(3));
        let finished = size <= bytes.len() && (HEADER_BYTES..size).contains(&metadata_offset);
        Ok(finished.then(|| Self {
            size,
            metadata_offset,
            start_nanos: word(4).cast_signed(),
            duration_nanos: word(5).cast_signed(),
            ticks_per_second: word(7),
        }))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    pub(super) class: u64,
    pub(super) type_offset: usize,
    body_offset: usize,
    pub(super) end: usize,
}

impl Event {
    fn at(bytes: &[u8], offset: usize) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, offset);
        let size = usize::try_from(cursor.number()?).unwrap_or(usize::MAX);
        let (type_offset, end) = (cursor.offset, offset.saturating_add(size));
        let class = cursor.number()?;
        if !(cursor.offset..=bytes.len()).contains(&end) {
            return Err(JfrError::Corrupt("an event has an impossible size"));
        }
        Ok(Self { class, type_offset, body_offset: cursor.offset, end })
    }

    /// Whether it holds types or constants, and is not something that happened.
    pub(super) fn is_structure(self) -> bool {
        matches!(self.class, METADATA | CHECKPOINT)
    }

    pub(super) fn value(self) -> Value {
        Value { class: self.class, offset: self.body_offset }
    }
}

/// Where a value is. Two references to one constant give equal values.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(super) struct Value {
    pub(super) class: u64,
    offset: usize,
}

/// A string or a reference within a value.
#[derive(Clone, Debug)]
pub(super) enum Part {
    Reference {
        class: u64,
        key: u64,
    },
    /// Where the characters of a UTF-8 or Latin-1 string are.
    Bytes(Range<usize>),
    /// The same for a string of UTF-16 units, each of which is a number.
    Units(Range<usize>),
}

#[derive(Debug)]
pub(super) struct Chunk<'a> {
    pub(super) header: Header,
    bytes: &'a [u8],
    classes: Classes,
    /// Offsets by class and key.
    constants: HashMap<(u64, u64), usize>,
    steps_left: Cell<usize>,
}

impl<'a> Chunk<'a> {
    /// Reads the chunk at the start of `bytes`.
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = Header::parse(bytes)?.ok_or(JfrError::Unfinished)?;
        let bytes = &bytes[..header.size];
        let types = Event::at(bytes, header.metadata_offset)?;
        let classes = metadata::parse(Cursor::new(&bytes[..types.end], types.body_offset))?;
        let steps_left = Cell::new(bytes.len().saturating_mul(STEPS_PER_BYTE));
        let mut chunk = Self { header, bytes, classes, constants: HashMap::default(), steps_left };
        let mut constants = HashMap::default();
        chunk.each_constant(|key, value| {
            constants.insert((value.class, key), value.offset);
            rows_within(constants.len(), MAX_CONSTANTS, "constants in a chunk", 96)
        })?;
        chunk.constants = constants;
        Ok(chunk)
    }

    /// Calls `visit` with the key and value of each constant. A key may be defined more than once.
    pub(super) fn each_constant(
        &self,
        mut visit: impl FnMut(u64, Value) -> Result<()>,
    ) -> Result<()> {
        for event in self.events() {
            let event = event?;
            if event.class != CHECKPOINT {
                continue;
            }
            let mut cursor = Cursor::new(&self.bytes[..event.end], event.body_offset);
            // Its time, duration, distance from the one before, and flags.
            (0..3).try_for_each(|_| cursor.number().map(drop))?;
            cursor.byte()?;
            for _ in 0..cursor.number()? {
                let class = cursor.number()?;
                for _ in 0..cursor.number()? {
                    let key = cursor.number()?;
                    visit(key, Value { class, offset: cursor.offset })?;
                    self.skip(&mut cursor, class, 0, &mut |_| {})?;
                }
            }
        }
        Ok(())
    }

    /// Calls `visit` with each string in a value, and each reference that it has to a constant.
    pub(super) fn each_part(&self, value: Value, mut visit: impl FnMut(Part)) -> Result<()> {
        self.skip(&mut Cursor::new(self.bytes, value.offset), value.class, 0, &mut visit)
    }

    pub(super) fn events(&self) -> impl Iterator<Item = Result<Event>> {
        let mut offset = HEADER_BYTES;
        std::iter::from_fn(move || {
            let event = (offset < self.bytes.len()).then(|| Event::at(self.bytes, offset))?;
            offset = event.as_ref().map_or(usize::MAX, |event| event.end);
            Some(event)
        })
    }

    /// Empty for a class that the chunk does not describe.
    pub(super) fn name_of(&self, class: u64) -> &str {
        self.classes.get(&class).map_or("", |class| &class.name)
    }

    pub(super) fn constants_of(&self, name: &str) -> impl Iterator<Item = Value> {
        let all = self.constants.iter().map(|(&(class, _), &offset)| Value { class, offset });
        all.filter(move |value| self.name_of(value.class) == name)
    }

    /// Follows fields by their names. `None` if one is not there, or is null.
    pub(super) fn get(&self, mut value: Value, path: &[&str]) -> Result<Option<Value>> {
        for name in path {
            let found = self.seek(value, name)?.filter(|(field, _)| !field.array);
            let Some((field, mut cursor)) = found else { return Ok(None) };
            let Some(next) = self.item(field, &mut cursor)? else { return Ok(None) };
            value = next;
        }
        Ok(Some(value))
    }

    /// 0 for what is not there, or is not a number or a boolean.
    pub(super) fn number(&self, value: Value, path: &[&str]) -> Result<u64> {
        let Some(value) = self.get(value, path)? else { return Ok(0) };
        let mut cursor = Cursor::new(self.bytes, value.offset);
        match self.class(value.class)?.layout {
            Layout::Number => cursor.number(),
            Layout::Bytes(1) => cursor.byte().map(u64::from),
            _ => Ok(0),
        }
    }

    /// Empty for what is not there, or is not a string.
    pub(super) fn text(&self, value: Value, path: &[&str]) -> Result<Cow<'a, str>> {
        let value = match self.get(value, path)? {
            Some(value) if self.class(value.class)?.layout == Layout::Text => value,
            _ => return Ok("".into()),
        };
        let mut text = self.stored_text(&mut Cursor::new(self.bytes, value.offset))?;
        if let Text::Pooled(key) = text
            && let Some(&offset) = self.constants.get(&(value.class, key))
        {
            text = self.stored_text(&mut Cursor::new(self.bytes, offset))?;
        }
        Ok(text.decode(MAX_NAME_BYTES))
    }

    /// The first `limit` items of an array, without those that are null.
    pub(super) fn items(&self, value: Value, name: &str, limit: usize) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        if let Some((field, mut cursor)) = self.seek(value, name)?.filter(|(field, _)| field.array)
        {
            for _ in 0..cursor.number()?.min(limit as u64) {
                items.extend(self.item(field, &mut cursor)?);
                if !field.pooled {
                    self.skip(&mut cursor, field.class, 0, &mut |_| {})?;
                }
            }
        }
        Ok(items)
    }

    fn class(&self, id: u64) -> Result<&Class> {
        self.classes.get(&id).ok_or(JfrError::Corrupt("a value has an unknown type"))
    }

    fn spend(&self, steps: usize) -> Result<()> {
        let left = self.steps_left.get().checked_sub(steps);
        self.steps_left.set(left.ok_or(JfrError::Corrupt("its values take too long to read"))?);
        Ok(())
    }

    fn stored_text(&self, cursor: &mut Cursor<'a>) -> Result<Text<'a>> {
        let (start, text) = (cursor.offset, cursor.text()?);
        self.spend((cursor.offset - start) / 2)?;
        Ok(text)
    }

    fn seek(&self, value: Value, name: &str) -> Result<Option<(&Field, Cursor<'a>)>> {
        let mut cursor = Cursor::new(self.bytes, value.offset);
        for field in &self.class(value.class)?.fields {
            if field.name == name {
                return Ok(Some((field, cursor)));
            }
            self.skip_field(&mut cursor, field, 0, &mut |_| {})?;
        }
        Ok(None)
    }

    /// The value at the cursor, which moves only past a key.
    fn item(&self, field: &Field, cursor: &mut Cursor<'a>) -> Result<Option<Value>> {
        self.spend(1)?;
        let class = field.class;
        let offset = if field.pooled {
            self.constants.get(&(class, cursor.number()?)).copied()
        } else {
            Some(cursor.offset)
        };
        Ok(offset.map(|offset| Value { class, offset }))
    }

    fn skip(
        &self,
        cursor: &mut Cursor<'a>,
        id: u64,
        depth: usize,
        visit: &mut impl FnMut(Part),
    ) -> Result<()> {
        within(depth, MAX_NESTING, "levels in a value")?;
        let class = self.class(id)?;
        match class.layout {
            Layout::Bytes(count) => cursor.take(count.into()).map(drop),
            Layout::Number => cursor.number().map(drop),
            Layout::Text => {
                let text = self.stored_text(cursor)?;
                let last = |bytes: &[u8]| cursor.offset - bytes.len()..cursor.offset;
                visit(match text {
                    Text::Pooled(key) => Part::Reference { class: id, key },
                    Text::Utf8(bytes) | Text::Latin1(bytes) => Part::Bytes(last(bytes)),
                    Text::Units(bytes) => Part::Units(last(bytes)),
                });
                Ok(())
            }
            Layout::Fields => class
                .fields
                .iter()
                .try_for_each(|field| self.skip_field(cursor, field, depth, visit)),
        }
    }

    fn skip_field(
        &self,
        cursor: &mut Cursor<'a>,
        field: &Field,
        depth: usize,
        visit: &mut impl FnMut(Part),
    ) -> Result<()> {
        let count = if field.array { cursor.number()? } else { 1 };
        self.spend(usize::try_from(count).unwrap_or(usize::MAX).max(1))?;
        (0..count).try_for_each(|_| {
            if field.pooled {
                cursor.number().map(|key| visit(Part::Reference { class: field.class, key }))
            } else {
                self.skip(cursor, field.class, depth + 1, visit)
            }
        })
    }
}
