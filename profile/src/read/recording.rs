//! A Flight Recorder file, with all that it measured.

use super::jfr::{self, Measure, Settings};
use super::{Contents, Kind, Result};
use crate::{Block, StackCopier};

/// What async-profiler and the JDK's `profile` settings sample at.
const USUAL_PERIOD_NANOS: u64 = 10_000_000;
/// Close to the 1,024 that async-profiler can follow at once.
const MANY_LIVE_OBJECTS: u64 = 900;
const TOO_MANY_LIVE: &str = "async-profiler follows at most 1,024 live objects, so inuse_space may \
                             be too low (record with a larger --alloc)";

pub(super) fn read(bytes: &[u8]) -> Result<Contents> {
    let settings = Settings::read(bytes)?;
    let cpu = Measure::Cpu { period_nanos: settings.cpu_nanos.unwrap_or(USUAL_PERIOD_NANOS) };
    let wall = Measure::Wall { period_nanos: settings.wall_nanos.unwrap_or(USUAL_PERIOD_NANOS) };
    let live = Measure::Live { interval_bytes: settings.alloc_bytes.unwrap_or(0) };
    let malloc = Measure::Malloc { interval_bytes: settings.malloc_bytes.unwrap_or(0) };
    let measures = [
        Some(cpu),
        settings.has_wall.then_some(wall),
        Some(Measure::Alloc),
        Some(Measure::Lock),
        settings.has_live.then_some(live),
        settings.has_malloc.then_some(malloc),
    ];
    let mut contents = Contents::new(Kind::Jfr, Block::default());
    for measure in measures.into_iter().flatten() {
        let Block { stacks, slices } = jfr::read(bytes, measure, None)?;
        let mut copier = StackCopier::new(&stacks);
        for mut slice in slices {
            // Imports are told apart by their blocks, so the order may not be left to chance.
            slice.samples.sort_by(|a, b| (a.stack, &a.labels).cmp(&(b.stack, &b.labels)));
            for sample in &mut slice.samples {
                sample.stack = copier.copy(sample.stack, &mut contents.block.stacks);
            }
            let assumed = (measure == cpu && settings.cpu_nanos.is_none())
                || (measure == wall && settings.wall_nanos.is_none());
            if assumed && slice.period != 0 && !slice.samples.is_empty() {
                contents.assume_period(&slice.series.profile_type.name);
            }
            if measure == live && slice.completeness.samples >= MANY_LIVE_OBJECTS {
                contents.notes.push(TOO_MANY_LIVE.into());
            }
            contents.block.slices.push(slice);
        }
    }
    if let lost @ 1.. = settings.lost_samples {
        contents.notes.push(format!("cpu lacks the samples that the JVM lost: {lost}"));
    }
    let block = &mut contents.block;
    if block.slices.iter().all(|slice| slice.samples.is_empty()) {
        block.slices.truncate(1);
    } else {
        block.slices.retain(|slice| !slice.samples.is_empty());
    }
    Ok(contents)
}
