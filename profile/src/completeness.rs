//! How much of what ran is in a profile, and the main reason for the rest.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use pilotlight_proto::v1::Completeness as Message;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::reasons;

/// Less CPU time than this gives so few samples that their share is mostly chance.
const MIN_ACCOUNTED_NANOS: u64 = 500_000_000;
/// A smaller share is not worth anyone's attention.
const MIN_EXPLAINED_SHARE: f64 = 0.005;
/// How far sampling and the cgroup's accounting may differ when nothing is wrong.
const ACCOUNTING_TOLERANCE: f64 = 0.05;

/// Counters that add up over time and over series. The maps are keyed by [`reasons`].
// Compacted blocks hold these fields by position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completeness {
    /// CPU time that the cgroup accounts for.
    pub accounted_nanos: u64,
    /// CPU time that the stored samples stand for.
    pub sampled_nanos: u64,
    /// Samples stored.
    pub samples: u64,
    /// Frames, summed over the stored samples.
    pub frames: u64,
    /// Ticks that have no sample of their own.
    pub lost: BTreeMap<String, u64>,
    /// Stored samples whose stack is not whole.
    pub cut: BTreeMap<String, u64>,
    /// Frames with no name.
    pub unnamed: BTreeMap<String, u64>,
}

/// Completeness as people read it. A share is from 0 to 1, and is not given where there is too little to say.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Completeness")]
pub struct Shares {
    /// Of the CPU time that the cgroups account for.
    pub sampled: Option<f64>,
    /// Of the stacks.
    pub whole: Option<f64>,
    /// Of the frames.
    pub named: Option<f64>,
    /// What takes the most from any of the shares.
    pub reason: Option<Explanation>,
}

/// A reason in words, whether or not this release knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Explanation {
    pub name: String,
    pub cause: &'static str,
    pub remedy: &'static str,
    /// Up to three that are most at fault.
    pub files: Vec<String>,
}

impl Completeness {
    /// The share of the cgroup's CPU time that was sampled.
    pub fn sampled(&self) -> Option<f64> {
        share(self.sampled_nanos, self.accounted_nanos)
            .filter(|_| self.accounted_nanos >= MIN_ACCOUNTED_NANOS)
    }

    /// The share of stacks that are whole.
    pub fn whole(&self) -> Option<f64> {
        share(self.samples.saturating_sub(sum(&self.cut)), self.samples)
    }

    /// The share of frames that are named.
    pub fn named(&self) -> Option<f64> {
        share(self.frames.saturating_sub(sum(&self.unnamed)), self.frames)
    }

    /// The reason that takes the most from any of the three shares.
    pub fn main_reason(&self) -> Option<Explanation> {
        let taken = self.samples.saturating_add(sum(&self.lost));
        let (name, _) =
            [(&self.lost, taken), (&self.cut, self.samples), (&self.unnamed, self.frames)]
                .into_iter()
                .flat_map(|(counts, all)| {
                    counts.iter().filter_map(move |(name, &n)| Some((&**name, share(n, all)?)))
                })
                .chain(self.unexplained(taken).map(|gap| (reasons::NOT_SAMPLED.name, gap)))
                .filter(|&(_, share)| share >= MIN_EXPLAINED_SHARE)
                .max_by(|a, b| a.1.total_cmp(&b.1))?;
        let (cause, remedy) = reasons::find(name).map_or(
            ("a newer agent gave a reason that this release does not know", "upgrade Pilotlight"),
            |reason| (reason.cause, reason.remedy),
        );
        Some(Explanation { name: name.to_owned(), cause, remedy, files: Vec::new() })
    }

    pub fn shares(&self) -> Shares {
        Shares {
            sampled: self.sampled(),
            whole: self.whole(),
            named: self.named(),
            reason: self.main_reason(),
        }
    }

    /// The share of CPU time that is neither sampled nor counted as lost, if chance cannot
    /// account for it.
    fn unexplained(&self, taken: u64) -> Option<f64> {
        let gap = 1.0 - self.sampled()? - share(sum(&self.lost), taken).unwrap_or(0.0);
        // Three standard deviations of a count of ticks.
        let chance = (3.0 / (taken as f64).sqrt()).min(0.5);
        (gap > ACCOUNTING_TOLERANCE + chance).then_some(gap)
    }
}

fn sum(counts: &BTreeMap<String, u64>) -> u64 {
    counts.values().fold(0, |sum, &count| sum.saturating_add(count))
}

fn share(part: u64, all: u64) -> Option<f64> {
    (all > 0).then(|| (part as f64 / all as f64).min(1.0))
}

impl AddAssign<&Self> for Completeness {
    fn add_assign(&mut self, other: &Self) {
        // Halving both keeps their ratio where a month of a large cluster would overflow.
        let (mut accounted, mut sampled) = (
            u128::from(self.accounted_nanos) + u128::from(other.accounted_nanos),
            u128::from(self.sampled_nanos) + u128::from(other.sampled_nanos),
        );
        if accounted.max(sampled) > u64::MAX.into() {
            (accounted, sampled) = (accounted / 2, sampled / 2);
        }
        (self.accounted_nanos, self.sampled_nanos) = (accounted as u64, sampled as u64);
        self.samples = self.samples.saturating_add(other.samples);
        self.frames = self.frames.saturating_add(other.frames);
        for (ours, theirs) in [
            (&mut self.lost, &other.lost),
            (&mut self.cut, &other.cut),
            (&mut self.unnamed, &other.unnamed),
        ] {
            for (reason, &count) in theirs {
                let sum = ours.entry(reason.clone()).or_default();
                *sum = sum.saturating_add(count);
            }
        }
    }
}

impl From<Message> for Completeness {
    fn from(message: Message) -> Self {
        let Message { accounted_nanos, sampled_nanos, samples, frames, lost, cut, unnamed } =
            message;
        Self { accounted_nanos, sampled_nanos, samples, frames, lost, cut, unnamed }
    }
}

impl From<Completeness> for Message {
    fn from(counters: Completeness) -> Self {
        let Completeness { accounted_nanos, sampled_nanos, samples, frames, lost, cut, unnamed } =
            counters;
        Self { accounted_nanos, sampled_nanos, samples, frames, lost, cut, unnamed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ten_seconds(samples: u64) -> Completeness {
        Completeness {
            accounted_nanos: 10_000_000_000,
            sampled_nanos: samples * 10_000_000,
            samples,
            frames: samples * 10,
            ..Completeness::default()
        }
    }

    /// An idle container has no shares, rather than 0% or 100%.
    #[test]
    fn too_little_says_nothing() {
        let idle = Completeness { accounted_nanos: 3_000_000, ..Completeness::default() };
        assert_eq!(idle.shares(), Shares { sampled: None, whole: None, named: None, reason: None });
    }

    /// Reasons compete by share, not by count, and one from a newer agent keeps its name.
    #[test]
    fn main_reason_has_the_largest_share() {
        let mut sum = ten_seconds(1000);
        sum.unnamed.insert("many_frames".into(), 500);
        sum += &Completeness { cut: [("from_the_future".into(), 100)].into(), ..ten_seconds(1000) };
        assert_eq!((sum.sampled(), sum.whole(), sum.named()), (Some(1.0), Some(0.95), Some(0.975)));
        assert_eq!(sum.main_reason().unwrap().name, "from_the_future");
    }

    /// Missing CPU time is put down to counted losses first, and to chance if it is small.
    #[test]
    fn missing_time_gets_a_reason() {
        let reason = |completeness: Completeness| completeness.main_reason().map(|r| r.name);
        let lost = [(reasons::RING_FULL.name.into(), 400)].into();
        assert_eq!(reason(Completeness { lost, ..ten_seconds(600) }).unwrap(), "ring_full");
        assert_eq!(reason(ten_seconds(600)).unwrap(), "not_sampled");
        assert_eq!(reason(ten_seconds(950)), None);
    }
}
