//! Holds a capture's CPU profile against the CPU time that its cgroup accounts for, so that an
//! engine that missed the work is not taken for an idle program.

use pilotlight_profile::{Block, Completeness, ProfileType};

/// With fewer samples due than this, chance can explain any shortfall.
const MIN_SAMPLES_DUE: u64 = 10;

/// A note if the profile lacks over half of the time, and an error if it lacks all.
pub(super) fn check(block: &Block, event: &str) -> Result<Option<String>, String> {
    const REMEDY: &str = "--engine ebpf sees all of its threads and processes";
    let cpu = block.slices.iter().find(|slice| slice.series.profile_type == ProfileType::cpu());
    let Some(slice) = cpu else { return Ok(None) };
    let Completeness { accounted_nanos, sampled_nanos, .. } = slice.completeness;
    let due = accounted_nanos.checked_div(slice.period).unwrap_or(0);
    if due < MIN_SAMPLES_DUE || sampled_nanos >= accounted_nanos / 2 {
        return Ok(None);
    }
    let [used, sampled] = [accounted_nanos, sampled_nanos].map(|nanos| nanos as f64 / 1e9);
    if slice.samples.is_empty() {
        return Err(format!(
            "no sample was taken, though the container used {used:.2} s of CPU ({REMEDY})"
        ));
    }
    Ok(Some(format!(
        "the {event} profile has {sampled:.2} of the {used:.2} s of CPU that the container used \
         ({REMEDY})"
    )))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use pilotlight_profile::{Labels, Sample, Series, Slice, Stacks};

    use super::*;
    use crate::usage::account;

    fn checked(samples: u64, used_millis: u64) -> Result<Option<String>, String> {
        const PERIOD: u64 = 10_000_000;
        let mut stacks = Stacks::default();
        let sample = Sample::new(stacks.named(["main"]), samples, (samples * PERIOD).into());
        let slice = Slice {
            series: Series { profile_type: ProfileType::cpu(), labels: Labels::new() },
            start: Default::default(),
            end: Default::default(),
            period: PERIOD,
            completeness: Completeness::default(),
            counters: Default::default(),
            samples: Vec::from_iter((samples > 0).then_some(sample)),
        };
        let mut block = Block { stacks, slices: vec![slice] };
        account(&mut block, Duration::from_millis(used_millis));
        check(&block, "cpu")
    }

    /// An empty profile stands for an idle container only.
    #[test]
    fn missed_work_is_not_taken_for_idleness() {
        assert_eq!([checked(0, 30), checked(75, 800)], [Ok(None), Ok(None)]);
        assert!(checked(0, 240).unwrap_err().contains("the container used 0.24 s of CPU"));
        assert!(checked(8, 800).unwrap().unwrap().contains("has 0.08 of the 0.80 s"));
    }
}
