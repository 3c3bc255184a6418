//! The stacks that bcc's `profile` and `offcputime` print.

use super::intern;
use crate::read::text::{Skipped, lines};
use crate::read::{Limits, ReadError, Result, check_depth};
use crate::{Block, ProfileType, Sample, Slice, StackId, Stacks};

pub(in crate::read) const EMPTY: ReadError =
    ReadError::Unknown("it is from bcc, with no whole stack: idle, or cut short");
/// The first words of what bcc's tools print before their stacks.
const BANNERS: [&str; 4] = ["Sampling", "Tracing", "WARNING:", "^C"];

/// The process in the line that ends one of bcc's stacks: `-   nginx (4242)`.
pub(in crate::read) fn process_in(line: &str) -> Option<&str> {
    let rest = line.strip_prefix('-')?.strip_prefix(char::is_whitespace)?;
    let (name, pid) = rest.strip_suffix(')')?.rsplit_once('(')?;
    pid.parse::<i64>().is_ok().then(|| name.trim())
}

pub(in crate::read) fn is_banner(line: &str) -> bool {
    Measure::of_banner(line).is_some()
}

pub(in crate::read) fn read(text: &str, limits: Limits, skipped: &mut Skipped) -> Result<Block> {
    let (mut stacks, mut samples) = (Stacks::default(), Vec::new());
    let (mut frames, mut process) = (Vec::new(), None);
    let mut measure = Measure::Unstated;
    for (line, number) in lines(text).filter(|line| !["", "--"].contains(&line.0)) {
        if let Some(name) = process.take() {
            match line.parse() {
                Ok(amount) => {
                    let stack = intern(&mut stacks, &[name], frames.drain(..))?;
                    samples.push(measure.sample(stack, amount));
                    limits.check_stacks(&stacks, samples.len())?;
                }
                Err(_) => {
                    frames.drain(..).for_each(|(_, number)| skipped.add(number));
                    skipped.add(number);
                }
            }
        } else if line.split_whitespace().next().is_some_and(|word| BANNERS.contains(&word)) {
            let stated = Measure::of_banner(line).unwrap_or(measure);
            if !samples.is_empty() && stated.profile_type() != measure.profile_type() {
                return Err(ReadError::Unknown("it joins what two of bcc's tools printed"));
            }
            measure = stated;
        } else if let Some(name) = process_in(line) {
            process = Some(name);
        } else {
            frames.push((line, number));
            check_depth(frames.len())?;
        }
    }
    frames.iter().for_each(|&(_, number)| skipped.add(number));
    if samples.is_empty() {
        return Err(EMPTY);
    }
    Ok(Block { stacks, slices: vec![Slice::timeless(measure.profile_type(), 0, samples)] })
}

/// What the numbers under bcc's stacks are, as the tool's first line tells.
#[derive(Clone, Copy)]
enum Measure {
    Unstated,
    Samples { period_nanos: u64 },
    OffCpuMicros,
}

impl Measure {
    fn of_banner(line: &str) -> Option<Self> {
        match line.split_whitespace().take(4).collect::<Vec<_>>()[..] {
            ["Tracing", "off-CPU", "time", "(us)"] => Some(Self::OffCpuMicros),
            ["Sampling", "at", hertz, "Hertz"] => {
                let period_nanos = 1_000_000_000_u64.checked_div(hertz.parse().ok()?)?;
                Some(Self::Samples { period_nanos })
            }
            _ => None,
        }
    }

    fn profile_type(self) -> ProfileType {
        ProfileType::named(match self {
            Self::Unstated => "samples",
            Self::Samples { .. } => "cpu",
            Self::OffCpuMicros => "offcpu",
        })
    }

    fn sample(self, stack: StackId, amount: u64) -> Sample {
        let (count, scale) = match self {
            Self::Unstated => (amount, 1),
            Self::Samples { period_nanos } => (amount, period_nanos),
            Self::OffCpuMicros => (0, 1000),
        };
        Sample::new(stack, count, u128::from(amount) * u128::from(scale))
    }
}
