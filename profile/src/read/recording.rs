//! A Flight Recorder file, with all that it measured.

use super::{Contents, Kind, Result};
use crate::jfr::{self, Measure, Settings};
use crate::{Block, StackCopier};

/// What async-profiler and the JDK's `profile` settings sample at.
const USUAL_PERIOD_NANOS: u64 = 10_000_000;

pub(super) fn read(bytes: &[u8]) -> Result<Contents> {
    let settings = Settings::read(bytes)?;
    let cpu = Measure::Cpu { period_nanos: settings.cpu_nanos.unwrap_or(USUAL_PERIOD_NANOS) };
    let wall = Measure::Wall { period_nanos: settings.wall_nanos.unwrap_or(USUAL_PERIOD_NANOS) };
    let (mut block, mut notes) = (Block::default(), Vec::new());
    let measures = [cpu].into_iter().chain(settings.has_wall.then_some(wall));
    for measure in measures.chain([Measure::Alloc, Measure::Lock]) {
        let Block { stacks, slices } = jfr::read(bytes, measure, None)?;
        let mut copier = StackCopier::new(&stacks);
        for mut slice in slices {
            // Imports are told apart by their blocks, so the order may not be left to chance.
            slice.samples.sort_by(|a, b| (a.stack, &a.labels).cmp(&(b.stack, &b.labels)));
            for sample in &mut slice.samples {
                sample.stack = copier.copy(sample.stack, &mut block.stacks);
            }
            let assumed = (measure == cpu && settings.cpu_nanos.is_none())
                || (measure == wall && settings.wall_nanos.is_none());
            if assumed && !slice.samples.is_empty() {
                let name = &slice.series.profile_type.name;
                notes.push(format!("it does not say how often {name} was sampled; 10ms is taken"));
            }
            block.slices.push(slice);
        }
    }
    if block.slices.iter().all(|slice| slice.samples.is_empty()) {
        block.slices.truncate(1);
    } else {
        block.slices.retain(|slice| !slice.samples.is_empty());
    }
    Ok(Contents { notes, ..Contents::new(Kind::Jfr, block) })
}
