//! A run is the samples of one slice, or of a total: a header, then a row for each key.
//!
//! A row is varints: twice the gap since the key before, plus one if a count other than 1 follows;
//! then, unless every value is count times period, the value's low and high 64 bits.

use pilotlight_profile::{BlockError, Completeness, Fraction, varint};
use prost::encoding::encode_varint;
use serde::{Deserialize, Serialize};

use crate::section::{self, MALFORMED};

/// All that is known of some samples but their stacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) start: i64,
    pub(super) end: i64,
    /// The value of one sample, or 0 if they have none in common.
    pub(super) period: u64,
    pub(super) completeness: Completeness,
}

impl Header {
    pub(super) fn add_to(&self, sum: &mut Option<Self>) {
        let Some(sum) = sum else {
            *sum = Some(self.clone());
            return;
        };
        (sum.start, sum.end) = (sum.start.min(self.start), sum.end.max(self.end));
        sum.period = if sum.period == self.period { self.period } else { 0 };
        sum.completeness += &self.completeness;
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub(super) key: u32,
    pub(super) count: u64,
    pub(super) value: u128,
}

#[derive(Debug)]
pub struct Run<'a> {
    pub(super) header: Header,
    has_values: bool,
    rows: &'a [u8],
    fraction: Fraction,
}

impl<'a> Run<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self, BlockError> {
        let ((header, has_values), rows) =
            postcard::take_from_bytes(bytes).map_err(|_| MALFORMED)?;
        Ok(Self { header, has_values, rows, fraction: Fraction::ALL })
    }

    /// The same run, of which only a part is to count.
    pub fn scaled(self, fraction: Fraction) -> Self {
        Self { fraction, ..self }
    }

    /// Every key that `visit` gets is below `keys`.
    #[inline]
    pub(super) fn for_each(
        &self,
        keys: usize,
        mut visit: impl FnMut(Row),
    ) -> Result<(), BlockError> {
        if self.fraction == Fraction::ALL {
            return self.for_each_stored(keys, visit);
        }
        let (mut counts, mut values) = (self.fraction.carrying(), self.fraction.carrying());
        self.for_each_stored(keys, |Row { key, count, value }| {
            visit(Row { key, count: counts(count.into()) as u64, value: values(value) });
        })
    }

    #[inline]
    fn for_each_stored(&self, keys: usize, mut visit: impl FnMut(Row)) -> Result<(), BlockError> {
        let mut rest = self.rows;
        let mut next_key = 0u64;
        while !rest.is_empty() {
            let first = number(&mut rest)?;
            let key = next_key + (first >> 1);
            if key >= keys as u64 {
                return Err(BlockError::Corrupt("a sample's stack is not in its dictionary"));
            }
            next_key = key + 1;
            let count = if first & 1 == 0 { 1 } else { number(&mut rest)? };
            let value = if self.has_values {
                u128::from(number(&mut rest)?) | u128::from(number(&mut rest)?) << 64
            } else {
                u128::from(count) * u128::from(self.header.period)
            };
            visit(Row { key: key as u32, count, value });
        }
        Ok(())
    }
}

#[inline]
fn number(bytes: &mut &[u8]) -> Result<u64, BlockError> {
    let Some(number) = varint::take(bytes) else { return Err(MALFORMED) };
    Ok(number)
}

/// `rows` are in order of key, with no key twice.
pub(super) fn encode(header: &Header, rows: impl Iterator<Item = Row> + Clone) -> Vec<u8> {
    let period = u128::from(header.period);
    let has_values = rows.clone().any(|row| row.value != u128::from(row.count) * period);
    let mut bytes = section::put(&(header, has_values), Vec::new());
    let mut next_key = 0;
    for Row { key, count, value } in rows {
        encode_varint(u64::from(key - next_key) << 1 | u64::from(count != 1), &mut bytes);
        next_key = key + 1;
        if count != 1 {
            encode_varint(count, &mut bytes);
        }
        if has_values {
            encode_varint(value as u64, &mut bytes);
            encode_varint((value >> 64) as u64, &mut bytes);
        }
    }
    bytes
}

/// Puts rows in order of key, and makes one of those that have the same.
pub(super) fn fold(rows: &mut Vec<Row>) {
    rows.sort_unstable_by_key(|row| row.key);
    rows.dedup_by(|row, kept| {
        if row.key == kept.key {
            kept.count = kept.count.saturating_add(row.count);
            kept.value = kept.value.saturating_add(row.value);
        }
        row.key == kept.key
    });
}
