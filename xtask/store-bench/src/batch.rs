//! Makes blocks of drawn samples, and gives an encoded one new labels and times at little cost.

use anyhow::Result;
use bytes::{Buf, BufMut};
use foldhash::HashMap;
use jiff::Timestamp;
use pilotlight_profile::sample_labels::{PROCESS, THREAD};
use pilotlight_profile::{
    Block, Completeness, ContainerCounters, Frame, FrameId, Labels, ProfileType, Sample,
    SampleLabels, Series, Slice, StackId, Stacks,
};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::fleet::Fleet;
use crate::program::{Node, Program};

/// The nanoseconds of one sample at 99 Hz.
pub(crate) const PERIOD: u64 = 10_101_010;
/// The pools of threads in each program.
const THREADS: usize = 8;
/// Each release moves the lines of one file in so many, and so renews every stack that passes through it.
const EDITED_EVERY: usize = 50;

/// A slice's labels, and its start and end in Unix seconds.
pub(crate) type Place = (Labels, i64, i64);

/// A slice for each workload and number of samples, with no labels or times yet. Its programs
/// are those of one `release`.
pub(crate) fn draw(fleet: &Fleet, [seed, release]: [usize; 2], slices: &[(usize, usize)]) -> Block {
    let (mut random, mut block) = (SmallRng::seed_from_u64(seed as u64), Block::default());
    let mut builds = HashMap::<usize, Build>::default();
    let thread = |pool| {
        SampleLabels::of_pairs(vec![
            (PROCESS, "server"),
            (THREAD, &format!("pool-{pool}-thread-N")),
        ])
    };
    let threads = Vec::from_iter((0..THREADS).map(thread));
    for &(workload, samples) in slices {
        let build = builds.entry(workload).or_insert_with(|| Build::new(workload, release));
        let program = fleet.workload(workload).0;
        let sample = |(node, count)| {
            let stack = build.copy(program, node, &mut block.stacks);
            let labels = threads[program.entry_point(node) as usize % THREADS].clone();
            Sample { stack, count, value: u128::from(count * PERIOD), labels }
        };
        let drawn = fleet.workload(workload).1.draw(samples, &mut random);
        let samples = drawn.into_iter().map(sample).collect();
        block.slices.push(slice(Place::default(), samples));
    }
    block
}

pub(crate) fn slice((labels, start, end): Place, samples: Vec<Sample>) -> Slice {
    let count: u64 = samples.iter().map(|sample| sample.count).sum();
    let at = |second| Timestamp::from_second(second).expect("it is near the present");
    let completeness = Completeness {
        accounted_nanos: count * PERIOD,
        sampled_nanos: count * PERIOD,
        samples: count,
        frames: count * 30,
        ..Completeness::default()
    };
    let series = Series { profile_type: ProfileType::cpu(), labels };
    Slice {
        series,
        start: at(start),
        end: at(end),
        period: PERIOD,
        completeness,
        counters: ContainerCounters::new(),
        samples,
    }
}

/// A workload's own build of a program. It shares names with other workloads, but no frames
/// except the kernel's.
#[derive(Default)]
struct Build {
    release: usize,
    id: String,
    /// Named frames have this as their build ID in every release, where an agent's have none.
    workload_mark: String,
    frames: HashMap<FrameId, FrameId>,
    stacks: HashMap<Node, StackId>,
    path: Vec<(Node, FrameId)>,
}

impl Build {
    fn new(workload: usize, release: usize) -> Self {
        let id = |release: usize| {
            let number = ((release as u128) << 32) + workload as u128 + 1;
            format!("{:040x}", number.wrapping_mul(u128::MAX / 1009))
        };
        Self { release, id: id(release), workload_mark: id(0), ..Self::default() }
    }

    /// A recorded frame as this build has it.
    fn frame<'a>(&'a self, frame: Frame<'a>) -> Frame<'a> {
        let turn = crc32fast::hash(frame.file.as_bytes()) as usize % EDITED_EVERY;
        let edits = (self.release + turn) / EDITED_EVERY;
        match frame {
            _ if frame.module.contains("kernel") => frame,
            _ if frame.function.starts_with('[') => Frame { build_id: &self.id, ..frame },
            _ => Frame { build_id: &self.workload_mark, line: frame.line + edits as u32, ..frame },
        }
    }

    fn copy(&mut self, program: &Program, stack: Node, into: &mut Stacks) -> StackId {
        let mut copy = StackId::ROOT;
        for (node, frame) in program.path(stack) {
            if let Some(known) = self.stacks.get(&node) {
                copy = *known;
                break;
            }
            self.path.push((node, frame));
        }
        while let Some((node, frame)) = self.path.pop() {
            let known = self.frames.get(&frame).copied();
            let own =
                known.unwrap_or_else(|| into.frame(&self.frame(program.recording.get(frame))));
            self.frames.insert(frame, own);
            copy = into.push(copy, own);
            self.stacks.insert(node, copy);
        }
        copy
    }
}

/// An encoded block, whose index can be replaced.
pub(crate) struct Encoded {
    pub(crate) bytes: Box<[u8]>,
    /// The samples of each slice.
    pub(crate) counts: Vec<u64>,
    /// Distinct stacks, summed over the slices.
    pub(crate) rows: usize,
    /// Stacks with their prefixes.
    pub(crate) nodes: usize,
}

impl Encoded {
    pub(crate) fn new(block: &Block) -> Result<Self> {
        Ok(Self {
            bytes: block.encode()?.into(),
            counts: block.slices.iter().map(|slice| slice.completeness.samples).collect(),
            rows: block.slices.iter().map(|slice| slice.samples.len()).sum(),
            nodes: block.stacks.stack_count(),
        })
    }

    /// Takes the index from a block with the same totals and no stacks. The index is the first
    /// section, and `docs/storage.md` gives the header.
    pub(crate) fn placed(&self, places: impl IntoIterator<Item = Place>) -> Result<Vec<u8>> {
        const INDEX_ENTRY_END: usize = 8 + 16;
        let total = |count: u64| vec![Sample::new(StackId::ROOT, count, (count * PERIOD).into())];
        let slices = places.into_iter().zip(&self.counts).map(|(at, n)| slice(at, total(*n)));
        let donor = Block { stacks: Stacks::default(), slices: slices.collect() }.encode()?;
        let checksum_at = 8 + 16 * usize::from((&donor[6..]).get_u16_le());
        let index_at = checksum_at + 4;
        let index_end = |block: &[u8]| index_at + (&block[12..]).get_u32_le() as usize;
        let mut block = Vec::with_capacity(self.bytes.len() + index_end(&donor));
        block.put_slice(&donor[..INDEX_ENTRY_END]);
        block.put_slice(&self.bytes[INDEX_ENTRY_END..checksum_at]);
        block.put_u32_le(crc32fast::hash(&block));
        block.put_slice(&donor[index_at..index_end(&donor)]);
        block.put_slice(&self.bytes[index_end(&self.bytes)..]);
        Ok(block)
    }
}
