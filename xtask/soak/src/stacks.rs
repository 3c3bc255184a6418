//! Made-up programs, and slices of their samples.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::{
    Completeness, ContainerCounters, Frame, Labels, ProfileType, Sample, Series, Slice, StackId,
    Stacks,
};

/// The nanoseconds of one sample at 100 Hz.
pub(crate) const PERIOD: u64 = 10_000_000;
const BRANCHES: u32 = 4;
/// Each choice of a callee leads through so many frames.
const FRAMES_A_STEP: u32 = 3;

/// Adds the stacks of one program to a table. They are numbered as the nodes of a heap are.
pub(crate) struct Program<'a> {
    name: &'a str,
    known: HashMap<u32, StackId>,
}

impl<'a> Program<'a> {
    pub(crate) fn new(name: &'a str) -> Self {
        Self { name, known: HashMap::new() }
    }

    pub(crate) fn stack(&mut self, number: u32, stacks: &mut Stacks) -> StackId {
        if let Some(&stack) = self.known.get(&number) {
            return stack;
        }
        let mut stack = match number {
            0 => StackId::ROOT,
            _ => self.stack((number - 1) / BRANCHES, stacks),
        };
        for step in 0..FRAMES_A_STEP {
            let function = format!("{}::module{step}::function{}", self.name, number % 1009);
            let frame = Frame { function: &function, module: self.name, ..Frame::default() };
            stack = stacks.push_frame(stack, &frame);
        }
        self.known.insert(number, stack);
        stack
    }
}

pub(crate) fn sample(stack: StackId) -> Sample {
    Sample::new(stack, 1, PERIOD.into())
}

pub(crate) fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

/// Ten seconds of CPU time.
pub(crate) fn slice(labels: Labels, end: Timestamp, samples: Vec<Sample>) -> Slice {
    Slice {
        series: Series { profile_type: ProfileType::cpu(), labels },
        start: end - Duration::from_secs(10),
        end,
        period: PERIOD,
        completeness: Completeness::default(),
        counters: ContainerCounters::new(),
        samples,
    }
}
