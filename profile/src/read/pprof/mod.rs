//! pprof's protobuf.

mod labels;
mod prune;
mod tables;

use pilotlight_proto::pprof;

use self::labels::LabelSets;
use self::tables::{Locations, Tables};
use super::{Contents, Kind, Limits, ReadError, Result, check_depth, wire, within};
use crate::time::timestamp;
use crate::{Block, FrameId, ProfileType, Sample, Slice, StackId, Stacks};

const MAX_TYPE_BYTES: usize = 256;
/// One byte can name a long chain of inlined frames, so the frames of all samples have a limit too.
const FRAMES_PER_ROW: usize = 32;

pub(super) fn read(bytes: &[u8], limits: Limits) -> Result<Contents> {
    let tables = Tables::read(bytes, limits)?;
    let mut stacks = Stacks::default();
    let locations = Locations::read(bytes, &tables, &mut stacks, limits)?;
    let mut slices = empty_slices(&tables)?;
    let counts = slices.iter().position(|slice| {
        let ProfileType { name, unit } = &slice.series.profile_type;
        unit == "count" && ["samples", "contentions"].contains(&name.as_str())
    });

    let mut label_sets = LabelSets::default();
    let (mut frames, mut values) = (0, 0);
    let mut fell = vec![false; slices.len()];
    // The sample before, from its root. Neighbours share callers, which then need no lookup.
    let mut path: Vec<(FrameId, StackId)> = Vec::new();
    wire::for_each(bytes, wire::SAMPLE, |sample: &pprof::Sample| {
        if sample.value.len() != slices.len() {
            return Err(ReadError::Pprof("a sample does not have a value for each type"));
        }
        for (fell, &value) in fell.iter_mut().zip(&sample.value) {
            *fell |= value < 0;
        }
        let (mut stack, mut depth) = (StackId::ROOT, 0);
        // Frames at the root are never dropped, or nothing would be left of the stack.
        let mut has_caller = false;
        'stack: for &id in sample.location_id.iter().rev() {
            for &(frame, is_dropped) in locations.frames(id)? {
                if is_dropped && has_caller {
                    break 'stack;
                }
                has_caller |= !is_dropped;
                if path.get(depth).is_none_or(|step| step.0 != frame) {
                    check_depth(depth + 1)?;
                    path.truncate(depth);
                    path.push((frame, stacks.push(stack, frame)));
                }
                (stack, depth) = (path[depth].1, depth + 1);
            }
        }
        let labels = label_sets.get(&sample.label, &tables, limits)?;
        for (slice, value) in slices.iter_mut().zip(&sample.value).filter(|(_, value)| **value > 0)
        {
            let value = value.cast_unsigned();
            let count = match counts {
                Some(column) => sample.value[column].max(0).cast_unsigned(),
                None => value.checked_div(slice.period).unwrap_or(0),
            };
            let labels = labels.clone();
            slice.samples.push(Sample { stack, count, value: value.into(), labels });
            values += 1;
        }
        frames += depth;
        within(frames, limits.rows * FRAMES_PER_ROW, "frames in all samples")?;
        limits.check_rows(stacks.stack_count(), "stacks")?;
        limits.check_rows(values, "values")
    })?;

    let named = tables.types.iter().position(|stored| stored.r#type == tables.default_type);
    let mut main_type = named.map(|column| slices[column].series.profile_type.clone());
    let notes = drop_differences(&mut slices, &fell)?.into_iter().collect();
    if let Some(cpu) = cpu_of_samples(&slices, &tables)? {
        slices.push(cpu);
        main_type = None;
    }
    let named =
        slices.iter().position(|slice| Some(&slice.series.profile_type) == main_type.as_ref());
    let main_slice = named.unwrap_or(slices.len() - 1);
    Ok(Contents { main_slice, notes, ..Contents::new(Kind::Pprof, Block { stacks, slices }) })
}

/// Leaves out the levels of a file in which one fell, as in Go's `heap?seconds=N`, and returns a
/// note of it. Any other type that fell makes the whole file a difference of two profiles.
fn drop_differences(slices: &mut Vec<Slice>, fell: &[bool]) -> Result<Option<String>> {
    if !fell.contains(&true) {
        return Ok(None);
    }
    let is_level = |slice: &Slice| slice.series.profile_type.is_level();
    let sum_fell = slices.iter().zip(fell).any(|(slice, &fell)| fell && !is_level(slice));
    if sum_fell || slices.iter().all(is_level) {
        return Err(ReadError::Negative);
    }
    let levels = slices.extract_if(.., |slice| is_level(slice));
    let names: Vec<String> = levels.map(|slice| slice.series.profile_type.name).collect();
    Ok(Some(format!("left out {}: changes over time, with negative values", names.join(", "))))
}

/// The CPU time of a file that has only a count of samples, and their period.
fn cpu_of_samples(slices: &[Slice], tables: &Tables<'_>) -> Result<Option<Slice>> {
    let [counts] = slices else { return Ok(None) };
    if tables.period <= 0
        || counts.series.profile_type != ProfileType::named("samples")
        || type_of(&tables.period_type, tables)? != ProfileType::cpu()
    {
        return Ok(None);
    }
    let mut cpu = counts.clone();
    cpu.series.profile_type = ProfileType::cpu();
    cpu.period = tables.period.cast_unsigned();
    cpu.samples.iter_mut().for_each(|sample| sample.value *= u128::from(cpu.period));
    Ok(Some(cpu))
}

fn type_of(stored: &pprof::ValueType, tables: &Tables<'_>) -> Result<ProfileType> {
    let text = |index, default: &str| {
        let text = tables.text(index, MAX_TYPE_BYTES)?;
        Result::Ok(if text.is_empty() { default.to_owned() } else { text.into_owned() })
    };
    Ok(ProfileType { name: text(stored.r#type, "samples")?, unit: text(stored.unit, "count")? })
}

fn empty_slices(tables: &Tables<'_>) -> Result<Vec<Slice>> {
    let start = tables.time_nanos.max(0);
    let end = if start == 0 { 0 } else { start.saturating_add(tables.duration_nanos.max(0)) };
    let mut slices: Vec<Slice> = Vec::new();
    for stored in &tables.types {
        let mut profile_type = type_of(stored, tables)?;
        let is_period = profile_type == type_of(&tables.period_type, tables)?;
        let period = if is_period { tables.period.max(0).cast_unsigned() } else { 0 };
        // Two columns of one name would be added up.
        if slices.iter().any(|slice| slice.series.profile_type.name == profile_type.name) {
            profile_type.name += &format!("_{}", slices.len() + 1);
        }
        let slice = Slice::timeless(profile_type, period, Vec::new());
        slices.push(Slice { start: timestamp(start), end: timestamp(end), ..slice });
    }
    Ok(slices)
}
