//! The kinds of column that sections share: strings, label sets and 128-bit numbers.

use std::iter::Zip;
use std::slice::Iter;

use pilotlight_proto::v1;

use super::{BlockError, within};
use crate::labels::{MAP_BYTES, PAIR_BYTES};
use crate::limits::{MAX_LABEL_BYTES, MAX_LABEL_MEMORY_BYTES, MAX_LABELS, MAX_ROWS};
use crate::table::Strings;
use crate::{Labels, meter};

pub(super) const RAGGED: BlockError = BlockError::Corrupt("its columns differ in length");
pub(crate) const DANGLING: BlockError = BlockError::Corrupt("an index is out of range");

/// The entry that a stored index names.
pub(crate) fn at<T>(table: &[T], index: impl TryInto<usize>) -> Result<&T, BlockError> {
    index.try_into().ok().and_then(|index| table.get(index)).ok_or(DANGLING)
}

pub(crate) fn same_length(rows: usize, lengths: &[usize]) -> Result<(), BlockError> {
    if lengths.iter().all(|&length| length == rows) { Ok(()) } else { Err(RAGGED) }
}

/// Cuts two columns into runs of the given sizes.
pub(super) fn runs<'a, A, B>(
    sizes: &[u32],
    mut first: &'a [A],
    mut second: &'a [B],
) -> Result<Vec<impl Iterator<Item = (&'a A, &'a B)> + Clone + use<'a, A, B>>, BlockError> {
    within(sizes.len(), MAX_ROWS, "rows in a table")?;
    same_length(sizes.iter().map(|&size| size as usize).sum(), &[first.len(), second.len()])?;
    meter::charge(sizes.len() * size_of::<Zip<Iter<'_, A>, Iter<'_, B>>>())?;
    let mut runs = Vec::with_capacity(sizes.len());
    for &size in sizes {
        let first = first.split_off(..size as usize).ok_or(RAGGED)?;
        runs.push(first.iter().zip(second.split_off(..size as usize).ok_or(RAGGED)?));
    }
    Ok(runs)
}

pub(crate) fn encode_strings(strings: &Strings) -> Result<Option<v1::Strings>, BlockError> {
    within(strings.iter().len(), MAX_ROWS, "strings")?;
    let lengths = strings.iter().map(|text| text.len() as u32).collect();
    Ok(Some(v1::Strings { lengths, text: strings.iter().collect() }))
}

pub(crate) fn decode_strings(column: Option<&v1::Strings>) -> Result<Vec<&str>, BlockError> {
    let mut strings = vec![""];
    let Some(column) = column else { return Ok(strings) };
    within(column.lengths.len(), MAX_ROWS, "strings")?;
    // Each is listed here, and its caller may copy it.
    meter::charge(column.lengths.len() * 2 * size_of::<&str>())?;
    strings.reserve_exact(column.lengths.len());
    let mut rest = column.text.as_str();
    for &length in &column.lengths {
        let (text, after) = rest.split_at_checked(length as usize).ok_or(DANGLING)?;
        strings.push(text);
        rest = after;
    }
    Ok(strings)
}

pub(super) fn encode_wide(numbers: &[u128]) -> Option<v1::WideColumn> {
    let mut column =
        v1::WideColumn { low: numbers.iter().map(|&n| n as u64).collect(), high: Vec::new() };
    if numbers.iter().any(|&number| number > u64::MAX.into()) {
        column.high = numbers.iter().map(|&number| (number >> 64) as u64).collect();
    }
    Some(column)
}

pub(super) fn decode_wide(column: Option<&v1::WideColumn>) -> Result<Vec<u128>, BlockError> {
    let Some(v1::WideColumn { low, high }) = column else { return Ok(Vec::new()) };
    within(low.len(), MAX_ROWS, "rows in a table")?;
    if !high.is_empty() {
        same_length(low.len(), &[high.len()])?;
    }
    meter::charge(low.len() * size_of::<u128>())?;
    let high = high.iter().chain(std::iter::repeat(&0));
    Ok(low.iter().zip(high).map(|(&low, &high)| u128::from(high) << 64 | u128::from(low)).collect())
}

pub(super) fn pairs(labels: &Labels) -> impl Iterator<Item = (&str, &str)> {
    labels.iter().map(|(name, value)| (name.as_str(), value.as_str()))
}

pub(super) fn encode_labels<'a>(
    sets: impl Iterator<Item = impl Iterator<Item = (&'a str, &'a str)>>,
    strings: &mut Strings,
) -> Option<v1::LabelSets> {
    let mut column = v1::LabelSets::default();
    for pairs in sets {
        let start = column.names.len();
        for (name, value) in pairs {
            column.names.push(strings.intern(name));
            column.values.push(strings.intern(value));
        }
        column.sizes.push((column.names.len() - start) as u32);
    }
    Some(column)
}

/// `make` turns the names and values of one set into what is kept of it.
pub(super) fn decode_labels<'a, T>(
    column: Option<&v1::LabelSets>,
    strings: &[&'a str],
    budget: &mut LabelBudget,
    make: impl Fn(Vec<(&'a str, &'a str)>) -> Result<T, BlockError>,
) -> Result<Vec<T>, BlockError> {
    let Some(column) = column else { return Ok(Vec::new()) };
    let runs = runs(&column.sizes, &column.names, &column.values)?;
    meter::charge(runs.len() * size_of::<T>())?;
    let mut sets = Vec::with_capacity(runs.len());
    for run in runs {
        let mut pairs = Vec::new();
        for (&name, &value) in run {
            let (name, value) = (*at(strings, name)?, *at(strings, value)?);
            budget.charge(pairs.len(), name, value)?;
            pairs.push((name, value));
        }
        sets.push(make(pairs)?);
    }
    Ok(sets)
}

/// Counts the memory that labels take once decoded, since a few bytes of a block can name the
/// same long string very many times.
#[derive(Debug, Default)]
pub(super) struct LabelBudget {
    spent_bytes: usize,
}

impl LabelBudget {
    /// Pays for a pair that is the `position`th of its map.
    pub(super) fn charge(
        &mut self,
        position: usize,
        name: &str,
        value: &str,
    ) -> Result<(), BlockError> {
        let overhead = if position == 0 { MAP_BYTES } else { PAIR_BYTES };
        within(position + 1, MAX_LABELS, "labels on a series or sample")?;
        within(name.len().max(value.len()), MAX_LABEL_BYTES, "bytes in a label")?;
        self.spent_bytes += overhead + name.len() + value.len();
        within(self.spent_bytes, MAX_LABEL_MEMORY_BYTES, "bytes of labels in all")
    }

    pub(super) fn charge_all<'a>(
        &mut self,
        pairs: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<(), BlockError> {
        pairs
            .enumerate()
            .try_for_each(|(position, (name, value))| self.charge(position, name, value))
    }
}
