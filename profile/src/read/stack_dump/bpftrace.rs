//! The maps that bpftrace prints, whose keys hold stacks.

use super::intern;
use crate::read::text::{Skipped, lines};
use crate::read::{Limits, MAX_TYPES, ReadError, Result, check_depth, within};
use crate::table::IndexMap;
use crate::{Block, ProfileType, Sample, Slice, StackId, Stacks};

pub(in crate::read) const EMPTY: ReadError =
    ReadError::Unknown("it is from bpftrace, with no count: idle, or cut short");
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

pub(in crate::read) fn is_banner(line: &str) -> bool {
    line.starts_with("Attach") && line.trim_end_matches(['.', 's']).ends_with("probe")
}

/// The map's name and the start of the key, in a line that opens an entry of bpftrace's: `@name[`.
pub(in crate::read) fn entry_in(line: &str) -> Option<(&str, &str)> {
    let (map, key) = line.strip_prefix('@')?.split_once('[')?;
    map.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some((map, key))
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

pub(in crate::read) fn read(text: &str, limits: Limits, skipped: &mut Skipped) -> Result<Block> {
    let mut stacks = Stacks::default();
    let mut maps = IndexMap::<&str, Vec<Sample>>::default();
    // The map, key and first line of the entry that has not ended yet.
    let mut open: Option<(&str, Key<'_>, usize)> = None;
    let mut values = 0;
    for (line, number) in lines(text).filter(|line| !line.0.is_empty()) {
        let opened = entry_in(line);
        if let Some((map, _)) = opened
            && let Some((_, unended, first_line)) = open.replace((map, Key::default(), number))
        {
            unended.skip(first_line, skipped);
        }
        let Some((map, mut key, first_line)) = open.take() else {
            if !is_banner(line) && line != "^C" {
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
            limits.check_stacks(&stacks, values)?;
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
        return Err(EMPTY);
    }
    let is_alone = maps.len() == 1;
    let slice = |(map, samples): (&str, Vec<Sample>)| {
        let name = if is_alone || map.is_empty() { "samples".into() } else { format!("map_{map}") };
        Slice::timeless(ProfileType::named(&name), 1, samples)
    };
    Ok(Block { stacks, slices: maps.into_iter().map(slice).collect() })
}
