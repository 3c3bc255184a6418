//! A run is the samples of one slice, or of a total: a header, then a group for each set of labels.
//!
//! A group is varints: the number of its labels, its length in bytes, and then its rows. A row is
//! twice the gap since the key before, plus one if a count other than 1 follows; then, unless every
//! value is count times period, the value's low and high 64 bits.

use pilotlight_profile::{
    BlockError, Completeness, ContainerCounters, Fraction, SampleLabels, varint,
};
use prost::encoding::encode_varint;
use serde::{Deserialize, Serialize};

use crate::Version;
use crate::section::{self, MALFORMED};

const NO_SUCH_KEY: BlockError = BlockError::Corrupt("a sample's stack is not in its dictionary");

/// All that is known of some samples but their stacks and labels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) start: i64,
    pub(super) end: i64,
    /// The value of one sample, or 0 if they have none in common.
    pub(super) period: u64,
    pub(super) completeness: Completeness,
    pub(super) counters: ContainerCounters,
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
        for (name, &amount) in &self.counters {
            let counter = sum.counters.entry(name.clone()).or_default();
            *counter = counter.saturating_add(amount);
        }
    }
}

/// In the first version a header had no counters, and a run had one group.
fn take_first_header(bytes: &[u8]) -> postcard::Result<((Header, bool), &[u8])> {
    let ((start, end, period, completeness, has_values), rows) =
        postcard::take_from_bytes::<(i64, i64, u64, Completeness, bool)>(bytes)?;
    let header = Header { start, end, period, completeness, counters: ContainerCounters::new() };
    Ok(((header, has_values), rows))
}

/// The samples of a run that have one stack and one set of labels.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    /// The number of a set in its block, or 0 for no labels.
    pub(super) labels: u32,
    pub(super) key: u32,
    pub(super) count: u64,
    pub(super) value: u128,
}

impl Row {
    #[inline]
    pub(super) fn add(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.value = self.value.saturating_add(other.value);
    }
}

/// A run whose header is decoded, with the choice of which of its rows count and by how much.
#[derive(Debug)]
pub struct Run<'a> {
    pub(super) header: Header,
    has_values: bool,
    version: Version,
    body: &'a [u8],
    fraction: Fraction,
    /// The sets of its block by their numbers, if whoever reads it wants them.
    sets: &'a [SampleLabels],
    /// Which of those count. If it is empty, all do.
    wanted: &'a [bool],
}

/// The rows of a run that have one set of labels.
#[derive(Clone, Copy, Debug)]
pub(super) struct Group<'a> {
    pub(super) labels: u32,
    /// `None` if the rows have their own values.
    period: Option<u64>,
    rows: &'a [u8],
}

impl<'a> Run<'a> {
    pub fn decode(bytes: &'a [u8], version: Version) -> Result<Self, BlockError> {
        let taken = match version {
            Version::First => take_first_header(bytes),
            Version::Second => postcard::take_from_bytes(bytes),
        };
        let ((header, has_values), body) = taken.map_err(|_| MALFORMED)?;
        let fraction = Fraction::ALL;
        Ok(Self { header, has_values, version, body, fraction, sets: &[], wanted: &[] })
    }

    /// The same run, of which only a part is to count.
    pub fn scaled(self, fraction: Fraction) -> Self {
        Self { fraction, ..self }
    }

    /// The same run, whose samples are to have the labels of these sets.
    pub fn labelled(self, sets: &'a [SampleLabels]) -> Self {
        Self { sets, ..self }
    }

    /// The same run, of which only the samples with some sets of labels are to count.
    pub fn filtered(self, wanted: &'a [bool]) -> Self {
        Self { wanted, ..self }
    }

    /// What its containers' cgroups counted, whichever of its samples count.
    pub fn counters(&self) -> &ContainerCounters {
        &self.header.counters
    }

    /// The number of each set of labels that it has, with the value of its samples.
    pub fn values_by_labels(&self) -> Result<Vec<(u32, u128)>, BlockError> {
        let mut values = Vec::new();
        self.for_each_group(|group| {
            let mut sum = 0u128;
            group.for_each(usize::MAX, |row| sum = sum.saturating_add(row.value))?;
            values.push((group.labels, sum));
            Ok(())
        })?;
        Ok(values)
    }

    pub(super) fn labels(&self, number: u32) -> SampleLabels {
        self.sets.get(number as usize).cloned().unwrap_or_default()
    }

    /// Every key that `visit` gets is below `keys`.
    #[inline]
    pub(super) fn for_each(
        &self,
        keys: usize,
        mut visit: impl FnMut(Row),
    ) -> Result<(), BlockError> {
        if self.fraction == Fraction::ALL {
            return self.for_each_group(|group| group.for_each(keys, &mut visit));
        }
        let (mut counts, mut values) = (self.fraction.carrying(), self.fraction.carrying());
        let mut scale = |row: Row| {
            visit(Row { count: counts(row.count.into()) as u64, value: values(row.value), ..row });
        };
        self.for_each_group(|group| group.for_each(keys, &mut scale))
    }

    /// Adds each row's count to that of its key, if every value is its count times `period`, no
    /// labels are wanted and all of it counts. That is so for most runs, and far quicker. Gives the rows
    /// whose counts would have overflowed.
    pub(super) fn add_counts(
        &self,
        period: u64,
        counts: &mut [u64],
    ) -> Result<Option<Vec<Row>>, BlockError> {
        let is_plain = !self.has_values && self.header.period == period && self.sets.is_empty();
        if !is_plain || self.fraction != Fraction::ALL {
            return Ok(None);
        }
        let mut left = Vec::new();
        self.for_each_group(|Group { mut rows, .. }| {
            let mut next_key = 0u64;
            while !rows.is_empty() {
                let first = number(&mut rows)?;
                let key = next_key.saturating_add(first >> 1);
                let count = if first & 1 == 0 { 1 } else { number(&mut rows)? };
                let Some(sum) = counts.get_mut(key as usize) else { return Err(NO_SUCH_KEY) };
                match sum.checked_add(count) {
                    Some(more) => *sum = more,
                    None => {
                        let value = u128::from(count) * u128::from(period);
                        left.push(Row { labels: 0, key: key as u32, count, value });
                    }
                }
                next_key = key + 1;
            }
            Ok(())
        })?;
        Ok(Some(left))
    }

    #[inline]
    pub(super) fn for_each_group(
        &self,
        mut visit: impl FnMut(Group<'a>) -> Result<(), BlockError>,
    ) -> Result<(), BlockError> {
        let period = (!self.has_values).then_some(self.header.period);
        let mut rest = self.body;
        while !rest.is_empty() {
            let (labels, length) = match self.version {
                Version::First => (0, rest.len() as u64),
                Version::Second => (number(&mut rest)?, number(&mut rest)?),
            };
            let rows = rest.split_off(..length as usize).ok_or(MALFORMED)?;
            if self.wanted.is_empty() || *self.wanted.get(labels as usize).ok_or(MALFORMED)? {
                visit(Group { labels: labels as u32, period, rows })?;
            }
        }
        Ok(())
    }

    /// Appends it to `bytes` with other numbers for its sets, of which no two may be the same.
    pub(super) fn copy(&self, numbers: &[u32], bytes: &mut Vec<u8>) -> Result<(), BlockError> {
        *bytes = section::put(&(&self.header, self.has_values), std::mem::take(bytes));
        self.for_each_group(|group| {
            put_group(*numbers.get(group.labels as usize).ok_or(MALFORMED)?, group.rows, bytes);
            Ok(())
        })
    }
}

impl Group<'_> {
    #[inline]
    pub(super) fn for_each(
        self,
        keys: usize,
        mut visit: impl FnMut(Row),
    ) -> Result<(), BlockError> {
        let mut rest = self.rows;
        let mut next_key = 0u64;
        while !rest.is_empty() {
            let first = number(&mut rest)?;
            let key = next_key.saturating_add(first >> 1);
            if key >= keys as u64 {
                return Err(NO_SUCH_KEY);
            }
            next_key = key + 1;
            let count = if first & 1 == 0 { 1 } else { number(&mut rest)? };
            let value = match self.period {
                Some(period) => u128::from(count) * u128::from(period),
                None => u128::from(number(&mut rest)?) | u128::from(number(&mut rest)?) << 64,
            };
            visit(Row { labels: self.labels, key: key as u32, count, value });
        }
        Ok(())
    }
}

#[inline]
fn number(bytes: &mut &[u8]) -> Result<u64, BlockError> {
    let Some(number) = varint::take(bytes) else { return Err(MALFORMED) };
    Ok(number)
}

/// Appends a run to `bytes`. `rows` are [folded](fold).
pub(super) fn encode(header: &Header, rows: &[Row], bytes: &mut Vec<u8>) {
    let period = u128::from(header.period);
    let has_values = rows.iter().any(|row| row.value != u128::from(row.count) * period);
    *bytes = section::put(&(header, has_values), std::mem::take(bytes));
    let mut encoded = Vec::with_capacity(2 * rows.len());
    for group in rows.chunk_by(|a, b| a.labels == b.labels) {
        let mut next_key = 0;
        for &Row { key, count, value, .. } in group {
            encode_varint(u64::from(key - next_key) << 1 | u64::from(count != 1), &mut encoded);
            next_key = key.wrapping_add(1);
            if count != 1 {
                encode_varint(count, &mut encoded);
            }
            if has_values {
                encode_varint(value as u64, &mut encoded);
                encode_varint((value >> 64) as u64, &mut encoded);
            }
        }
        put_group(group[0].labels, &encoded, bytes);
        encoded.clear();
    }
}

fn put_group(labels: u32, rows: &[u8], bytes: &mut Vec<u8>) {
    encode_varint(labels.into(), bytes);
    encode_varint(rows.len() as u64, bytes);
    bytes.extend_from_slice(rows);
}

/// Puts rows in order of labels and key, and makes one of those that have the same.
pub(super) fn fold(rows: &mut Vec<Row>) {
    let order = |row: &Row| u64::from(row.labels) << 32 | u64::from(row.key);
    rows.sort_unstable_by_key(order);
    rows.dedup_by(|row, kept| {
        let is_same = order(row) == order(kept);
        if is_same {
            kept.add(row);
        }
        is_same
    });
}

/// Makes one run of many.
#[derive(Debug)]
pub(super) struct Adder {
    /// For each key, one more than the index of its row among those of the group being added up.
    slots: Vec<u32>,
    rows: Vec<Row>,
}

impl Adder {
    pub(super) fn new(keys: usize) -> Self {
        Self { slots: vec![0; keys], rows: Vec::new() }
    }

    pub(super) fn add_up<'a>(
        &mut self,
        runs: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<u8>, BlockError> {
        let (mut header, mut groups) = (None, Vec::new());
        for bytes in runs {
            let run = Run::decode(bytes, Version::Second)?;
            run.header.add_to(&mut header);
            run.for_each_group(|group| {
                groups.push(group);
                Ok(())
            })?;
        }
        groups.sort_by_key(|group| group.labels);
        let Self { slots, rows } = self;
        rows.clear();
        for groups in groups.chunk_by(|a, b| a.labels == b.labels) {
            let first = rows.len();
            for group in groups {
                group.for_each(slots.len(), |row| match &mut slots[row.key as usize] {
                    slot @ 0 => {
                        rows.push(row);
                        *slot = rows.len() as u32;
                    }
                    slot => rows[*slot as usize - 1].add(&row),
                })?;
            }
            rows[first..].iter().for_each(|row| slots[row.key as usize] = 0);
            rows[first..].sort_unstable_by_key(|row| row.key);
        }
        let mut bytes = Vec::new();
        encode(&header.ok_or(MALFORMED)?, rows, &mut bytes);
        Ok(bytes)
    }
}
