//! A program's stacks: those that were recorded, and a long tail derived from them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashMapExt};
use pilotlight_profile::read::{self, jfr};
use pilotlight_profile::table::{IndexMap, IndexSet};
use pilotlight_profile::{FrameId, Stacks};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// A stack, or a prefix of one: its position in [`Program::nodes`], plus one. 0 is the empty stack.
pub(crate) type Node = u32;

const ENTRY_DEPTH: u32 = 6;

pub(crate) struct Program {
    pub(crate) name: &'static str,
    /// Holds the frames.
    pub(crate) recording: Stacks,
    nodes: IndexSet<(Node, FrameId)>,
    /// The recorded stacks, commonest first and with their counts, and then the derived ones.
    stacks: IndexMap<Node, u64>,
    entry_points: Vec<Node>,
    pub(crate) recorded_stacks: usize,
    pub(crate) recorded_samples: u64,
}

impl Program {
    /// Reads a recording, and derives `size` more stacks from it.
    pub(crate) fn read(name: &'static str, file: &Path, size: usize) -> Result<Self> {
        let bytes = std::fs::read(file).with_context(|| file.display().to_string())?;
        let block = match file.extension().is_some_and(|extension| extension == "jfr") {
            true => jfr::read(&bytes, jfr::Measure::Cpu { period_nanos: 1 }, Some("java"))?,
            false => read::pprof(&bytes)?,
        };
        let cpu = block.slices.iter().find(|slice| slice.series.profile_type.name == "cpu");
        let mut samples = cpu.context("a recording has no CPU samples")?.samples.clone();
        samples.sort_by_key(|sample| std::cmp::Reverse(sample.count));
        let mut program = Self {
            name,
            recording: block.stacks,
            nodes: IndexSet::default(),
            stacks: IndexMap::default(),
            entry_points: vec![0],
            recorded_stacks: 0,
            recorded_samples: samples.iter().map(|sample| sample.count).sum(),
        };
        let mut recorded = IndexMap::<_, _>::default();
        for sample in samples {
            let frames: Vec<_> = program.recording.walk(sample.stack).collect();
            let node = frames.iter().rev().fold(0, |parent, frame| program.push(parent, *frame));
            *recorded.entry(node).or_default() += sample.count.max(1);
        }
        program.recorded_stacks = recorded.len();
        program.stacks = recorded;
        program.grow(size)?;
        let mut depths = vec![0];
        for (&(parent, _), node) in program.nodes.iter().zip(1..) {
            let depth = depths[parent as usize] + 1;
            depths.push(depth);
            let inherited = program.entry_points[parent as usize];
            program.entry_points.push(if depth <= ENTRY_DEPTH { node } else { inherited });
        }
        Ok(program)
    }

    /// A rare stack mostly ends in a few frames that no other recorded stack has after the same
    /// callers. Each new stack is such an ending, put where else its last shared frame is reached.
    fn grow(&mut self, size: usize) -> Result<()> {
        let mut passing = vec![0u32; self.nodes.len() + 1];
        for &stack in self.stacks.keys() {
            self.path(stack).for_each(|(node, _)| passing[node as usize] += 1);
        }
        let ending = |&stack: &Node| {
            let own = self.path(stack).take_while(|(node, _)| passing[*node as usize] == 1);
            let own: Vec<_> = own.map(|(_, frame)| frame).collect();
            let (_, joint) = self.path(stack).nth(own.len())?;
            Some((joint, own))
        };
        let endings: Vec<_> = self.stacks.keys().filter_map(ending).collect();
        ensure!(!endings.is_empty(), "the recording of {} is empty", self.name);
        let deepest = self.stacks.keys().map(|stack| self.path(*stack).count()).max().unwrap_or(0);
        let mut places = HashMap::<FrameId, Vec<Node>>::new();
        let mut random = SmallRng::seed_from_u64(1);
        let mut placed = 0;
        for _ in 0..size * 1000 {
            if self.stacks.len() >= size + self.recorded_stacks {
                return Ok(());
            }
            for (index, (_, frame)) in self.nodes[placed..].iter().enumerate() {
                places.entry(*frame).or_default().push((placed + index + 1) as Node);
            }
            placed = self.nodes.len();
            let (joint, own) = &endings[random.random_range(..endings.len())];
            let callers = places[joint][random.random_range(..places[joint].len())];
            if self.path(callers).count() + own.len() <= deepest {
                let stack =
                    own.iter().rev().fold(callers, |parent, frame| self.push(parent, *frame));
                self.stacks.entry(stack).or_default();
            }
        }
        anyhow::bail!("the recording of {} is too short for {size} stacks (delete it)", self.name)
    }

    fn push(&mut self, parent: Node, frame: FrameId) -> Node {
        self.nodes.insert_full((parent, frame)).0 as Node + 1
    }

    /// A stack's outermost frames, which tell its thread.
    pub(crate) fn entry_point(&self, stack: Node) -> Node {
        self.entry_points[stack as usize]
    }

    /// A stack and its prefixes, each with its last frame, from the leaf to the root.
    pub(crate) fn path(&self, mut stack: Node) -> impl Iterator<Item = (Node, FrameId)> {
        std::iter::from_fn(move || {
            let (parent, frame) = self.nodes[stack.checked_sub(1)? as usize];
            Some((std::mem::replace(&mut stack, parent), frame))
        })
    }

    /// `size` stacks, with the chance of each. Half of all samples are on recorded stacks, as often
    /// as they were recorded. In the tail, a stack's chance falls with its rank, as in Zipf's law.
    pub(crate) fn mix(&self, size: usize) -> Mix {
        let head = self.recorded_stacks.min(size / 2);
        let recorded = self.stacks[..head].iter().map(|(stack, count)| (*stack, *count as f64));
        let tail = self.stacks[self.recorded_stacks..].keys().zip(head..size);
        let halves: [Vec<_>; 2] =
            [recorded.collect(), tail.map(|(stack, rank)| (*stack, 1.0 / rank as f64)).collect()];
        let (mut mix, mut below) = (Mix::default(), 0.0);
        for half in halves {
            let sum: f64 = half.iter().map(|(_, weight)| weight).sum();
            for (stack, weight) in half {
                below += weight / sum / 2.0;
                mix.stacks.push((stack, weight / sum / 2.0));
                mix.cumulative.push(below);
            }
        }
        mix
    }
}

/// The distribution that a workload's samples are drawn from: stacks, each with its chance.
#[derive(Default)]
pub(crate) struct Mix {
    pub(crate) stacks: Vec<(Node, f64)>,
    cumulative: Vec<f64>,
}

impl Mix {
    /// Stacks and their counts. Many samples are drawn stack by stack, so only about `samples`.
    pub(crate) fn draw(&self, samples: usize, random: &mut SmallRng) -> Vec<(Node, u64)> {
        if samples > self.stacks.len() {
            let count = |&(stack, chance)| (stack, poisson(chance * samples as f64, random));
            return self.stacks.iter().map(count).filter(|(_, count)| *count > 0).collect();
        }
        let one = |_| {
            let point: f64 = random.random();
            self.cumulative.partition_point(|below| *below < point).min(self.stacks.len() - 1)
        };
        let mut ranks: Vec<_> = (0..samples).map(one).collect();
        ranks.sort_unstable();
        ranks.chunk_by(usize::eq).map(|run| (self.stacks[run[0]].0, run.len() as u64)).collect()
    }
}

fn poisson(mean: f64, random: &mut SmallRng) -> u64 {
    if mean > 30.0 {
        // By now it is close to normal, and so is a sum of four uniform numbers.
        let normal = ((0..4).map(|_| random.random::<f64>()).sum::<f64>() - 2.0) * 3f64.sqrt();
        return (mean + normal * mean.sqrt()).round() as u64;
    }
    let (mut count, mut chance) = (0, (-mean).exp());
    let mut rest = random.random::<f64>() - chance;
    while rest > 0.0 && count < 200 {
        count += 1;
        chance *= mean / count as f64;
        rest -= chance;
    }
    count
}
