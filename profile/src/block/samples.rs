//! The samples section: each slice's stacks, counts, values and labels.

use pilotlight_proto::v1;

use super::columns::{
    DANGLING, LabelBudget, RAGGED, at, decode_labels, decode_strings, decode_wide, encode_labels,
    encode_strings, encode_wide, runs, same_length,
};
use super::{Block, BlockError, within};
use crate::limits::MAX_ROWS;
use crate::table::{IndexSet, Strings};
use crate::{Sample, SampleLabels, Slice, StackId, meter};

struct Row {
    stack: u32,
    labels: u32,
    count: u64,
    value: u128,
}

pub(super) fn encode(
    block: &Block,
    budget: &mut LabelBudget,
) -> Result<v1::SamplesSection, BlockError> {
    let mut section = v1::SamplesSection::default();
    let mut label_sets = IndexSet::default();
    let mut values = Vec::new();
    for slice in &block.slices {
        let rows = fold(slice, &mut label_sets);
        if rows.last().is_some_and(|row| row.stack as usize > block.stacks.stack_count()) {
            return Err(DANGLING);
        }
        let has_values = rows.iter().any(|row| row.value != implied(row.count, slice.period));
        section.sizes.push(rows.len() as u32);
        section.has_values.push(has_values);
        let mut previous = 0;
        for row in rows {
            section.stack_deltas.push(row.stack - previous);
            previous = row.stack;
            section.counts.push(row.count);
            section.labels.push(row.labels);
            values.extend(has_values.then_some(row.value));
        }
    }
    within(section.counts.len(), MAX_ROWS, "samples")?;
    if label_sets.is_empty() {
        section.labels.clear();
    }
    label_sets.iter().try_for_each(|labels| budget.charge_all(labels.iter()))?;
    let mut strings = Strings::default();
    section.label_sets =
        encode_labels(label_sets.into_iter().map(SampleLabels::iter), &mut strings);
    section.strings = encode_strings(&strings)?;
    section.values = encode_wide(&values);
    Ok(section)
}

/// One row for each stack and set of labels, in order of stack.
fn fold<'a>(slice: &'a Slice, label_sets: &mut IndexSet<&'a SampleLabels>) -> Vec<Row> {
    let to_row = |sample: &'a Sample| Row {
        stack: sample.stack.0,
        labels: match sample.labels.is_empty() {
            true => 0,
            false => label_sets.insert_full(&sample.labels).0 as u32 + 1,
        },
        count: sample.count,
        value: sample.value,
    };
    let mut rows: Vec<Row> = slice.samples.iter().map(to_row).collect();
    rows.sort_unstable_by_key(|row| (row.stack, row.labels));
    rows.dedup_by(|row, kept| {
        let same = (row.stack, row.labels) == (kept.stack, kept.labels);
        if same {
            kept.count = kept.count.saturating_add(row.count);
            kept.value = kept.value.saturating_add(row.value);
        }
        same
    });
    rows
}

pub(super) fn decode(
    section: &v1::SamplesSection,
    summaries: Vec<(Slice, u128)>,
    stack_count: usize,
    budget: &mut LabelBudget,
) -> Result<Vec<Slice>, BlockError> {
    within(section.counts.len(), MAX_ROWS, "samples")?;
    same_length(summaries.len(), &[section.sizes.len(), section.has_values.len()])?;
    if !section.labels.is_empty() {
        same_length(section.counts.len(), &[section.labels.len()])?;
    }
    let strings = decode_strings(section.strings.as_ref())?;
    let label_sets = decode_labels(section.label_sets.as_ref(), &strings, budget, |pairs| {
        let labels = SampleLabels::of_pairs(pairs);
        meter::charge(labels.memory_bytes())?;
        Ok(labels)
    })?;
    meter::charge(section.counts.len() * size_of::<Sample>())?;
    let mut labels = section.labels.iter().copied();
    let mut values = decode_wide(section.values.as_ref())?.into_iter();

    let runs = runs(&section.sizes, &section.stack_deltas, &section.counts)?;
    let runs = runs.into_iter().zip(&section.has_values);
    let mut slices = Vec::with_capacity(summaries.len());
    for ((mut slice, total), (rows, &has_values)) in summaries.into_iter().zip(runs) {
        slice.samples.reserve_exact(rows.size_hint().0);
        let mut stack = 0u32;
        for (&delta, &count) in rows {
            let next = stack.checked_add(delta).filter(|&next| next as usize <= stack_count);
            stack = next.ok_or(DANGLING)?;
            slice.samples.push(Sample {
                stack: StackId(stack),
                count,
                value: if has_values {
                    values.next().ok_or(RAGGED)?
                } else {
                    implied(count, slice.period)
                },
                labels: match labels.next().unwrap_or(0) {
                    0 => SampleLabels::default(),
                    number => at(&label_sets, number - 1)?.clone(),
                },
            });
        }
        if slice.total() != total {
            return Err(BlockError::Corrupt("a slice's samples do not add up to its total"));
        }
        slices.push(slice);
    }
    same_length(0, &[values.len()])?;
    Ok(slices)
}

fn implied(count: u64, period: u64) -> u128 {
    u128::from(count) * u128::from(period)
}
