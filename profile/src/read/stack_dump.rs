//! Stacks as bcc's tools and bpftrace print them: a frame on each line, from the leaf up.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::text::{Skipped, lines};
use super::{Limits, MAX_TYPES, ReadError, Result, check_depth, timeless, within};
use crate::{Block, Frame, FrameKind, ProfileType, Sample, StackId, Stacks};

pub(super) const EMPTY_BCC: ReadError =
    ReadError::Unknown("it is from bcc, with no whole stack: idle, or cut short");
pub(super) const EMPTY_BPFTRACE: ReadError =
    ReadError::Unknown("it is from bpftrace, with no count: idle, or cut short");
/// The first words of what bcc's tools print before their stacks.
const BCC_BANNERS: [&str; 4] = ["Sampling", "Tracing", "WARNING:", "^C"];
/// How the names of the kernel's outermost frames start.
const KERNEL_ENTRIES: [&str; 7] = [
    "entry_SYSCALL",
    "ret_from_fork",
    "asm_",
    "el0",
    "secondary_startup",
    "common_startup",
    "__secondary_switched",
];

/// The process in the line that ends one of bcc's stacks: `-   nginx (4242)`.
pub(super) fn bcc_process(line: &str) -> Option<&str> {
    let rest = line.strip_prefix('-')?.strip_prefix(char::is_whitespace)?;
    let (name, pid) = rest.strip_suffix(')')?.rsplit_once('(')?;
    pid.parse::<i64>().is_ok().then(|| name.trim())
}

pub(super) fn is_bcc_banner(line: &str) -> bool {
    BccMeasure::of_banner(line).is_some()
}

pub(super) fn is_bpftrace_banner(line: &str) -> bool {
    line.starts_with("Attach") && line.trim_end_matches(['.', 's']).ends_with("probe")
}

/// The map's name and the start of the key, in a line that opens an entry of bpftrace's: `@name[`.
pub(super) fn bpftrace_entry(line: &str) -> Option<(&str, &str)> {
    let (map, key) = line.strip_prefix('@')?.split_once('[')?;
    map.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some((map, key))
}

pub(super) fn read_bcc(text: &str, limits: Limits, skipped: &mut Skipped) -> Result<Block> {
    let (mut stacks, mut samples) = (Stacks::default(), Vec::new());
    let (mut frames, mut process) = (Vec::new(), None);
    let mut measure = BccMeasure::Unstated;
    for (line, number) in lines(text).filter(|line| !["", "--"].contains(&line.0)) {
        if let Some(name) = process.take() {
            match line.parse() {
                Ok(amount) => {
                    let stack = intern(&mut stacks, &[name], frames.drain(..))?;
                    samples.push(measure.sample(stack, amount));
                    limits.check_rows(stacks.stack_count().max(samples.len()), "stacks")?;
                }
                Err(_) => {
                    frames.drain(..).for_each(|(_, number)| skipped.add(number));
                    skipped.add(number);
                }
            }
        } else if line.split_whitespace().next().is_some_and(|word| BCC_BANNERS.contains(&word)) {
            let stated = BccMeasure::of_banner(line).unwrap_or(measure);
            if !samples.is_empty() && stated.profile_type() != measure.profile_type() {
                return Err(ReadError::Unknown("it joins what two of bcc's tools printed"));
            }
            measure = stated;
        } else if let Some(name) = bcc_process(line) {
            process = Some(name);
        } else {
            frames.push((line, number));
            check_depth(frames.len())?;
        }
    }
    frames.iter().for_each(|&(_, number)| skipped.add(number));
    if samples.is_empty() {
        return Err(EMPTY_BCC);
    }
    Ok(Block { stacks, slices: vec![timeless(measure.profile_type(), 0, samples)] })
}

/// What the numbers under bcc's stacks are, as the tool's first line tells.
#[derive(Clone, Copy)]
enum BccMeasure {
    Unstated,
    Samples { period_nanos: u64 },
    OffCpuMicros,
}

impl BccMeasure {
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

/// The key of an entry in a bpftrace map.
#[derive(Default)]
struct Key<'a> {
    /// Such as `comm`.
    scalars: Vec<&'a str>,
    /// Each from its leaf up, with the lines' numbers.
    stacks: Vec<Vec<(&'a str, usize)>>,
    in_stack: bool,
    depth: usize,
}

impl<'a> Key<'a> {
    fn add_scalars(&mut self, text: &'a str) -> Result<()> {
        self.in_stack = false;
        for scalar in text.split(',').map(str::trim).filter(|scalar| !scalar.is_empty()) {
            self.scalars.push(scalar);
            self.deepen()?;
        }
        Ok(())
    }

    fn add_frame(&mut self, line: &'a str, number: usize) -> Result<()> {
        match self.stacks.last_mut().filter(|_| self.in_stack) {
            Some(stack) => stack.push((line, number)),
            None => self.stacks.push(vec![(line, number)]),
        }
        self.in_stack = true;
        self.deepen()
    }

    fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        check_depth(self.depth)
    }

    /// Reports the lines of an entry that has no count.
    fn skip(self, first_line: usize, skipped: &mut Skipped) {
        skipped.add(first_line);
        self.stacks.iter().flatten().for_each(|&(_, number)| skipped.add(number));
    }

    /// The kernel's stack goes under the program's, whichever the key has first.
    fn intern(mut self, stacks: &mut Stacks) -> Result<StackId> {
        let is_kernel = |name: &str| KERNEL_ENTRIES.iter().any(|entry| name.starts_with(entry));
        self.stacks.sort_by_key(|stack| !stack.last().is_some_and(|root| is_kernel(root.0)));
        intern(stacks, &self.scalars, self.stacks.into_iter().flatten())
    }
}

pub(super) fn read_bpftrace(text: &str, limits: Limits, skipped: &mut Skipped) -> Result<Block> {
    let mut stacks = Stacks::default();
    let mut maps = IndexMap::<&str, Vec<Sample>, RandomState>::default();
    // The map, key and first line of the entry that has not ended yet.
    let mut open: Option<(&str, Key<'_>, usize)> = None;
    let mut values = 0;
    for (line, number) in lines(text).filter(|line| !line.0.is_empty()) {
        let opened = bpftrace_entry(line);
        if let Some((map, _)) = opened
            && let Some((_, unended, first_line)) = open.replace((map, Key::default(), number))
        {
            unended.skip(first_line, skipped);
        }
        let Some((map, mut key, first_line)) = open.take() else {
            if !is_bpftrace_banner(line) && line != "^C" {
                skipped.add(number);
            }
            continue;
        };
        let rest = opened.map_or(line, |(_, rest)| rest);
        if let Some((scalars, count)) = rest.rsplit_once("]:") {
            let Ok(count) = count.trim().parse() else {
                if first_line < number {
                    key.skip(first_line, skipped);
                }
                skipped.add(number);
                continue;
            };
            key.add_scalars(scalars)?;
            let sample = Sample::new(key.intern(&mut stacks)?, count, count.into());
            maps.entry(map).or_default().push(sample);
            values += 1;
            within(maps.len(), MAX_TYPES, "maps")?;
            limits.check_rows(stacks.stack_count().max(values), "stacks")?;
            continue;
        }
        if opened.is_some() || rest.starts_with(',') {
            key.add_scalars(rest)?;
        } else {
            key.add_frame(rest, number)?;
        }
        open = Some((map, key, first_line));
    }
    if let Some((_, unended, first_line)) = open {
        unended.skip(first_line, skipped);
    }
    if maps.is_empty() {
        return Err(EMPTY_BPFTRACE);
    }
    let is_alone = maps.len() == 1;
    let slice = |(map, samples): (&str, Vec<Sample>)| {
        let name = if is_alone || map.is_empty() { "samples".into() } else { format!("map_{map}") };
        timeless(ProfileType::named(&name), 1, samples)
    };
    Ok(Block { stacks, slices: maps.into_iter().map(slice).collect() })
}

/// The stack of `roots`, from the outermost, and under them `lines`, which start at the leaf.
fn intern<'a>(
    stacks: &mut Stacks,
    roots: &[&'a str],
    lines: impl DoubleEndedIterator<Item = (&'a str, usize)>,
) -> Result<StackId> {
    let root =
        |&function: &&'a str| Frame { function, kind: FrameKind::Process, ..Frame::default() };
    let frames = roots.iter().map(root).chain(lines.rev().map(|(line, _)| frame(line)));
    let mut stack = StackId::ROOT;
    for (frame, depth) in frames.zip(1..) {
        check_depth(depth)?;
        let frame = stacks.frame(&frame);
        stack = stacks.push(stack, frame);
    }
    Ok(stack)
}

/// `[address] function[+offset] [(module)]`
fn frame(line: &str) -> Frame<'_> {
    let is_hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).is_ok();
    let is_address = |word: &str| is_hex(word) && word.contains(|c: char| c.is_ascii_digit());
    let line = match line.split_once(char::is_whitespace) {
        Some((address, rest)) if address.len() >= 6 && is_address(address) => rest.trim_start(),
        _ => line,
    };
    let (place, module) = match line.strip_suffix(')').and_then(|bare| bare.rsplit_once(" (")) {
        Some((place, module)) if module.starts_with(['/', '[']) => (place.trim_end(), module),
        _ => (line, ""),
    };
    let function = match place.rsplit_once('+') {
        Some((name, offset)) if is_address(offset) => name,
        _ => place,
    };
    Frame { function, module, ..Frame::default() }
}
