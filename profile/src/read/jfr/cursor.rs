//! The numbers and strings of the format.

use std::borrow::Cow;

use super::{JfrError, Result};

const SHORT: JfrError = JfrError::Corrupt("a value runs past its end");

#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    pub(super) offset: usize,
}

/// A string as it is stored.
#[derive(Clone, Copy, Debug)]
pub(super) enum Text<'a> {
    Utf8(&'a [u8]),
    Latin1(&'a [u8]),
    /// UTF-16 units, each a number.
    Units(&'a [u8]),
    /// The key of a constant.
    Pooled(u64),
}

impl<'a> Cursor<'a> {
    pub(super) fn new(bytes: &'a [u8], offset: usize) -> Self {
        Self { bytes, offset }
    }

    pub(super) fn take(&mut self, count: u64) -> Result<&'a [u8]> {
        let rest = self.bytes.get(self.offset..).ok_or(SHORT)?;
        let taken = usize::try_from(count).ok().and_then(|count| rest.get(..count)).ok_or(SHORT)?;
        self.offset += taken.len();
        Ok(taken)
    }

    pub(super) fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// Seven bits from each of up to eight bytes, and all of a ninth.
    pub(super) fn number(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Ok(number | u64::from(self.byte()?) << 56)
    }

    pub(super) fn text(&mut self) -> Result<Text<'a>> {
        Ok(match self.byte()? {
            0 | 1 => Text::Utf8(&[]),
            2 => Text::Pooled(self.number()?),
            3 => Text::Utf8(self.number().and_then(|length| self.take(length))?),
            4 => {
                let (count, start) = (self.number()?, self.offset);
                (0..count).try_for_each(|_| self.number().map(drop))?;
                Text::Units(&self.bytes[start..self.offset])
            }
            5 => Text::Latin1(self.number().and_then(|length| self.take(length))?),
            _ => return Err(JfrError::Corrupt("a string has an unknown encoding")),
        })
    }
}

impl<'a> Text<'a> {
    /// What the first `limit` bytes say. A pooled string says nothing by itself.
    pub(super) fn decode(self, limit: usize) -> Cow<'a, str> {
        let cut = |bytes: &'a [u8]| &bytes[..bytes.len().min(limit)];
        match self {
            Self::Utf8(bytes) => String::from_utf8_lossy(cut(bytes)),
            Self::Latin1(bytes) => cut(bytes).iter().copied().map(char::from).collect(),
            Self::Units(bytes) => {
                let mut cursor = Cursor::new(cut(bytes), 0);
                let units = std::iter::from_fn(|| cursor.number().ok().map(|unit| unit as u16));
                char::decode_utf16(units).map(|c| c.unwrap_or('\u{fffd}')).collect()
            }
            Self::Pooled(_) => "".into(),
        }
    }
}
