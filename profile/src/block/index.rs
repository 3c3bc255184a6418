//! The index section: series, and the times, totals and completeness of their slices.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pilotlight_proto::v1;

use super::columns::{
    LabelBudget, at, decode_labels, decode_strings, decode_wide, encode_labels, encode_strings,
    encode_wide, pairs, runs, same_length,
};
use super::{BlockError, within};
use crate::labels::{MAP_BYTES, PAIR_BYTES};
use crate::limits::MAX_SLICES;
use crate::table::{IndexSet, Strings};
use crate::time::timestamp;
use crate::{Completeness, Labels, ProfileType, Series, Slice, meter};

const FAR_OFF: BlockError = BlockError::Corrupt("a time is outside the years 1678 to 2261");

type Counts = BTreeMap<String, u64>;

pub(super) fn encode(
    slices: &[Slice],
    budget: &mut LabelBudget,
) -> Result<v1::IndexSection, BlockError> {
    within(slices.len(), MAX_SLICES, "slices")?;
    let nanos = |time: Timestamp| i64::try_from(time.as_nanosecond()).map_err(|_| FAR_OFF);
    let mut strings = Strings::default();
    let mut all_series = IndexSet::default();
    let mut section = v1::IndexSection::default();
    let mut previous_start = 0;
    for slice in slices {
        charge_copy(&slice.series, budget)?;
        let (start, end) = (nanos(slice.start)?, nanos(slice.end)?);
        section.series.push(all_series.insert_full(&slice.series).0 as u32);
        section.start_deltas.push(start.wrapping_sub(previous_start));
        previous_start = start;
        section.duration_nanos.push(end.max(start).abs_diff(start));
        section.periods.push(slice.period);
        let completeness = &slice.completeness;
        section.accounted_nanos.push(completeness.accounted_nanos);
        section.sampled_nanos.push(completeness.sampled_nanos);
        section.samples.push(completeness.samples);
        section.frames.push(completeness.frames);
        for (column, counts) in [
            (&mut section.lost, &completeness.lost),
            (&mut section.cut, &completeness.cut),
            (&mut section.unnamed, &completeness.unnamed),
            (&mut section.counters, &slice.counters),
        ] {
            let column = column.get_or_insert_default();
            column.sizes.push(counts.len() as u32);
            for (position, (reason, &count)) in counts.iter().enumerate() {
                budget.charge(position, reason, "")?;
                column.reasons.push(strings.intern(reason));
                column.counts.push(count);
            }
        }
    }
    section.counters.take_if(|column| column.counts.is_empty());
    for series in &all_series {
        budget.charge_all(pairs(&series.labels))?;
        section.types.push(strings.intern(&series.profile_type.name));
        section.units.push(strings.intern(&series.profile_type.unit));
    }
    section.labels =
        encode_labels(all_series.iter().map(|series| pairs(&series.labels)), &mut strings);
    section.totals = encode_wide(&slices.iter().map(Slice::total).collect::<Vec<_>>());
    section.strings = encode_strings(&strings)?;
    Ok(section)
}

/// Each slice without its samples, and what their values must add up to.
pub(super) fn decode(
    section: &v1::IndexSection,
    budget: &mut LabelBudget,
) -> Result<Vec<(Slice, u128)>, BlockError> {
    let rows = section.series.len();
    within(rows.max(section.types.len()), MAX_SLICES, "slices")?;
    meter::charge(
        rows * (size_of::<(Slice, u128)>() + size_of::<Slice>() + size_of::<[Counts; 5]>()),
    )?;
    let strings = decode_strings(section.strings.as_ref())?;
    let labels = decode_labels(section.labels.as_ref(), &strings, budget, |pairs| {
        let text_bytes: usize = pairs.iter().map(|(name, value)| name.len() + value.len()).sum();
        meter::charge(MAP_BYTES + pairs.len() * PAIR_BYTES + text_bytes)?;
        Ok(Labels::from_iter(pairs.into_iter().map(|(name, value)| (name.into(), value.into()))))
    })?;
    same_length(labels.len(), &[section.types.len(), section.units.len()])?;
    let totals = decode_wide(section.totals.as_ref())?;
    let mut counts = |column: &Option<v1::ReasonCounts>| match column {
        Some(column) => decode_counts(column, &strings, budget),
        None => Ok(vec![Counts::new(); rows]),
    };
    let (mut lost, mut cut, mut unnamed) =
        (counts(&section.lost)?, counts(&section.cut)?, counts(&section.unnamed)?);
    let mut counters = counts(&section.counters)?;
    same_length(rows, &[totals.len(), lost.len(), cut.len(), unnamed.len(), counters.len()])?;
    same_length(rows, &[section.start_deltas.len(), section.duration_nanos.len()])?;
    same_length(rows, &[section.periods.len(), section.samples.len(), section.frames.len()])?;
    same_length(rows, &[section.accounted_nanos.len(), section.sampled_nanos.len()])?;

    let mut summaries = Vec::with_capacity(rows);
    let mut start = 0i64;
    for row in 0..rows {
        let number = section.series[row];
        let profile_type = ProfileType {
            name: (*at(&strings, *at(&section.types, number)?)?).to_owned(),
            unit: (*at(&strings, *at(&section.units, number)?)?).to_owned(),
        };
        let series = Series { profile_type, labels: at(&labels, number)?.clone() };
        charge_copy(&series, budget)?;
        meter::charge(series.memory_bytes())?;
        start = start.wrapping_add(section.start_deltas[row]);
        let slice = Slice {
            series,
            start: timestamp(start),
            end: timestamp(start.checked_add_unsigned(section.duration_nanos[row]).ok_or(FAR_OFF)?),
            period: section.periods[row],
            samples: Vec::new(),
            counters: std::mem::take(&mut counters[row]),
            completeness: Completeness {
                accounted_nanos: section.accounted_nanos[row],
                sampled_nanos: section.sampled_nanos[row],
                samples: section.samples[row],
                frames: section.frames[row],
                lost: std::mem::take(&mut lost[row]),
                cut: std::mem::take(&mut cut[row]),
                unnamed: std::mem::take(&mut unnamed[row]),
            },
        };
        summaries.push((slice, totals[row]));
    }
    Ok(summaries)
}

/// Pays for the copy of its series that each slice owns.
fn charge_copy(series: &Series, budget: &mut LabelBudget) -> Result<(), BlockError> {
    budget.charge(1, &series.profile_type.name, &series.profile_type.unit)?;
    budget.charge_all(pairs(&series.labels))
}

fn decode_counts(
    column: &v1::ReasonCounts,
    strings: &[&str],
    budget: &mut LabelBudget,
) -> Result<Vec<Counts>, BlockError> {
    within(column.sizes.len(), MAX_SLICES, "slices")?;
    let mut slices = Vec::new();
    for pairs in runs(&column.sizes, &column.reasons, &column.counts)? {
        let mut counts = Counts::new();
        for (&reason, &count) in pairs {
            let reason = *at(strings, reason)?;
            budget.charge(counts.len(), reason, "")?;
            meter::charge(reason.len() + if counts.is_empty() { MAP_BYTES } else { PAIR_BYTES })?;
            counts.insert(reason.to_owned(), count);
        }
        slices.push(counts);
    }
    Ok(slices)
}
