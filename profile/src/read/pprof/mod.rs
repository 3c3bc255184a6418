//! pprof's protobuf.

mod labels;
mod tables;

use jiff::Timestamp;
use pilotlight_proto::pprof;

use self::labels::LabelSets;
use self::tables::{Locations, Tables};
use super::{Contents, Kind, Limits, ReadError, Result, check_depth, timeless, wire, within};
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
    // The sample before, from its root. Neighbours share callers, which then need no lookup.
    let mut path: Vec<(FrameId, StackId)> = Vec::new();
    wire::for_each(bytes, wire::SAMPLE, |sample: &pprof::Sample| {
        if sample.value.len() != slices.len() {
            return Err(ReadError::Pprof("a sample does not have a value for each type"));
        } else if sample.value.iter().any(|&value| value < 0) {
            return Err(ReadError::Negative);
        }
        let (mut stack, mut depth) = (StackId::ROOT, 0);
        for &id in sample.location_id.iter().rev() {
            for &frame in locations.frames(id)? {
                if path.get(depth).is_none_or(|step| step.0 != frame) {
                    check_depth(depth + 1)?;
                    path.truncate(depth);
                    path.push((frame, stacks.push(stack, frame)));
                }
                (stack, depth) = (path[depth].1, depth + 1);
            }
        }
        let labels = label_sets.get(&sample.label, &tables, limits)?;
        for (slice, value) in slices.iter_mut().zip(&sample.value).filter(|it| *it.1 > 0) {
            let value = value.cast_unsigned();
            let count = match counts {
                Some(column) => sample.value[column].cast_unsigned(),
                None => value.checked_div(slice.period).unwrap_or(0),
            };
            slice.samples.push(Sample {
                stack,
                count,
                value: value.into(),
                labels: labels.clone(),
            });
            values += 1;
        }
        frames += depth;
        within(frames, limits.rows * FRAMES_PER_ROW, "frames in all samples")?;
        limits.check_rows(stacks.stack_count(), "stacks")?;
        limits.check_rows(values, "values")
    })?;

    let named = tables.types.iter().position(|it| it.r#type == tables.default_type);
    let main_slice = named.unwrap_or(slices.len() - 1);
    Ok(Contents { kind: Kind::Pprof, block: Block { stacks, slices }, main_slice, notes: vec![] })
}

fn empty_slices(tables: &Tables<'_>) -> Result<Vec<Slice>> {
    let type_of = |stored: &pprof::ValueType| {
        let text = |index, default: &str| {
            let text = tables.text(index, MAX_TYPE_BYTES)?;
            Result::Ok(if text.is_empty() { default.to_owned() } else { text.into_owned() })
        };
        Result::Ok(ProfileType {
            name: text(stored.r#type, "samples")?,
            unit: text(stored.unit, "count")?,
        })
    };
    let time = |nanos: i64| Timestamp::from_nanosecond(nanos.into()).unwrap_or_default();
    let start = tables.time_nanos.max(0);
    let end = if start == 0 { 0 } else { start.saturating_add(tables.duration_nanos.max(0)) };
    let mut slices: Vec<Slice> = Vec::new();
    for stored in &tables.types {
        let mut profile_type = type_of(stored)?;
        let is_period = profile_type == type_of(&tables.period_type)?;
        let period = if is_period { tables.period.max(0).cast_unsigned() } else { 0 };
        // Two columns of one name would be added up.
        if slices.iter().any(|slice| slice.series.profile_type.name == profile_type.name) {
            profile_type.name += &format!("_{}", slices.len() + 1);
        }
        let slice = timeless(profile_type, period, Vec::new());
        slices.push(Slice { start: time(start), end: time(end), ..slice });
    }
    Ok(slices)
}
