//! Turns counters that run since a program's start into what happened between two readings.

use crate::table::IndexMap;
use crate::{Block, ProfileType, Sample, SampleLabels, Slice, StackCopier, StackId, Stacks};

/// Count and value.
type Sums = IndexMap<(StackId, SampleLabels), (u64, u128)>;

/// The last reading of one profile of one program.
#[derive(Debug, Default)]
pub struct Counters {
    stacks: Stacks,
    last: Vec<(ProfileType, Sums)>,
}

impl Counters {
    /// What was added since the last call, slice for slice. The first reading counts whole, and so
    /// does one in which a counter fell, since the program has then restarted. Types that do not
    /// run since the start (all but `alloc_*`, `block`, `lock` and `contentions`) pass unchanged.
    pub fn difference(&mut self, reading: Block) -> Block {
        let Block { mut stacks, mut slices } = reading;
        let counters = slices.iter().filter(|slice| is_cumulative(slice));
        let now: Vec<_> =
            counters.map(|slice| (slice.series.profile_type.clone(), sums(slice))).collect();
        let before = self.last_within(&mut stacks, &now).unwrap_or_default();

        let (mut used, mut copier) = (Stacks::default(), StackCopier::new(&stacks));
        for slice in &mut slices {
            if let Some(now) = find(&now, &slice.series.profile_type) {
                let before = find(&before, &slice.series.profile_type);
                let added = now.iter().map(|(key, &(count, value))| {
                    let old = before.and_then(|sums| sums.get(key)).copied().unwrap_or_default();
                    let (count, value) = (count.saturating_sub(old.0), value - old.1);
                    Sample { stack: key.0, count, value, labels: key.1.clone() }
                });
                slice.samples = added.filter(|sample| sample.value > 0).collect();
            }
            for sample in &mut slice.samples {
                sample.stack = copier.copy(sample.stack, &mut used);
            }
        }
        *self = Self { stacks, last: now };
        Block { stacks: used, slices }
    }

    /// The last reading in the IDs of the new one, unless a counter has fallen.
    fn last_within(
        &self,
        stacks: &mut Stacks,
        now: &[(ProfileType, Sums)],
    ) -> Option<Vec<(ProfileType, Sums)>> {
        let (mut copier, mut all) = (StackCopier::new(&self.stacks), Vec::new());
        for (profile_type, last) in &self.last {
            let Some(now) = find(now, profile_type) else { continue };
            let mut sums = Sums::default();
            for ((stack, labels), &old) in last {
                let key = (copier.copy(*stack, stacks), labels.clone());
                now.get(&key).filter(|new| new.1 >= old.1)?;
                sums.insert(key, old);
            }
            all.push((profile_type.clone(), sums));
        }
        Some(all)
    }
}

fn is_cumulative(slice: &Slice) -> bool {
    let name = slice.series.profile_type.name.as_str();
    name.starts_with("alloc_") || ["block", "lock", "contentions"].contains(&name)
}

fn find<'a>(all: &'a [(ProfileType, Sums)], wanted: &ProfileType) -> Option<&'a Sums> {
    all.iter().find(|(profile_type, _)| profile_type == wanted).map(|(_, sums)| sums)
}

fn sums(slice: &Slice) -> Sums {
    let mut sums = Sums::default();
    for sample in slice.samples.iter().filter(|sample| sample.value > 0) {
        let (count, value) = sums.entry((sample.stack, sample.labels.clone())).or_default();
        (*count, *value) = (count.saturating_add(sample.count), value.saturating_add(sample.value));
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::{self, PERIOD};

    /// Counters give what was added, and everything after a restart. Levels are left alone.
    #[test]
    fn readings_are_differenced_across_a_restart() {
        let mut counters = Counters::default();
        let mut read = |counts: &[(&[&str], u64)]| {
            let mut block = examples::block(counts);
            block.slices.push(block.slices[0].clone());
            block.slices[0].series.profile_type = ProfileType::named("alloc_space");
            block.slices[1].series.profile_type = ProfileType::named("inuse_space");
            let slices = counters.difference(block).slices;
            slices.iter().map(|slice| slice.total() / u128::from(PERIOD)).collect::<Vec<_>>()
        };
        assert_eq!(read(&[(&["a"], 5)]), [5, 5]);
        assert_eq!(read(&[(&["b"], 1), (&["a"], 4), (&["a"], 3)]), [3, 8]);
        assert_eq!(read(&[(&["a"], 7), (&["b"], 1)]), [0, 8]);
        assert_eq!(read(&[(&["a"], 20)]), [20, 20]);
        assert_eq!(read(&[(&["a"], 2)]), [2, 2]);
    }
}
