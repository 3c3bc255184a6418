//! What `perf script` prints: a line for each sample, and under it the frames from the leaf up.
//!
//! inferno's collapser keeps one event of a file, rewrites names, and drops modules.

use super::names::kind_of;
use super::text::{Skipped, lines};
use super::{Limits, MAX_TYPES, ReadError, Result, check_depth, stack_of, within};
use crate::table::IndexMap;
use crate::{Block, Frame, ProfileType, Sample, Slice, StackId, Stacks};

/// The letters that `-F +misc` prints, such as `U` for a sample of user code.
const MISC_FLAGS: &str = "KUHGgMESp";
/// How the kernel's bookkeeping starts, which `--show-mmap-events` and the like print.
const RECORD: &str = "PERF_RECORD_";

/// `command pid[/tid] [[cpu]] [misc] seconds: [period] [event:] [anything]`
struct Header<'a> {
    command: &'a str,
    period: Option<u64>,
    event: &'a str,
    rest: &'a str,
}

pub(super) fn starts_sample(line: &str) -> bool {
    Header::parse(line).is_some()
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

fn last_word(text: &str) -> (&str, &str) {
    let (rest, word) = text.rsplit_once(char::is_whitespace).unwrap_or(("", text));
    (rest.trim_end(), word)
}

impl<'a> Header<'a> {
    /// A command's name can hold anything, so the fields are found from the time outwards.
    fn parse(line: &'a str) -> Option<Self> {
        let mut after = line;
        let before = loop {
            let (word, rest) = first_word(after);
            let before = &line[..line.len() - after.len()];
            after = rest;
            match word.strip_suffix(':').and_then(|time| time.split_once('.')) {
                Some((whole, part)) if is_number(whole) && is_number(part) => break before,
                _ if rest.is_empty() => return None,
                _ => {}
            }
        };
        let (mut command, mut ids) = last_word(before.trim_end());
        if !ids.is_empty() && ids.chars().all(|flag| MISC_FLAGS.contains(flag)) {
            (command, ids) = last_word(command);
        }
        if ids.starts_with('[') {
            (command, ids) = last_word(command);
        }
        if !ids.split('/').all(|id| is_number(id.trim_start_matches('-'))) {
            return None;
        }
        let period = first_word(after).0.parse().ok();
        if period.is_some() {
            after = first_word(after).1;
        }
        let (word, rest) = first_word(after);
        let (event, rest) = word.strip_suffix(':').map_or(("", after), |event| (event, rest));
        Some(Self { command, period, event, rest })
    }

    fn is_bookkeeping(&self) -> bool {
        (if self.event.is_empty() { self.rest } else { self.event }).starts_with(RECORD)
    }

    /// The clocks' periods are nanoseconds. Other events are counted under their own names.
    fn type_name(&self) -> &'a str {
        // A hybrid CPU counts one event under each kind of core, as `cpu_atom/cycles/`.
        let event = match self.event.split_once('/') {
            Some(("cpu_core" | "cpu_atom" | "cpu_lowpower", rest)) => {
                rest.rsplit_once('/').map_or(rest, |(event, _)| event)
            }
            _ => self.event,
        };
        match (event.split([':', '/']).next(), self.period) {
            (Some("cpu-clock" | "task-clock"), Some(_)) => "cpu",
            (Some("cpu-clock" | "task-clock" | ""), _) => "samples",
            _ => &event[..event.floor_char_boundary(256)],
        }
    }

    /// With no call graph, the sampled place ends the line.
    fn own_frame(&self) -> Option<Frame<'a>> {
        let is_address = |word: &str| word.len() >= 12 && u64::from_str_radix(word, 16).is_ok();
        let mut rest = self.rest;
        while self.event.contains(':') && !rest.is_empty() && !is_address(first_word(rest).0) {
            rest = first_word(rest).1;
        }
        frame(rest).or_else(|| frame(self.rest)).filter(|frame| frame.address != 0)
    }
}

/// `address function[+0xoffset] (module)`
fn frame(line: &str) -> Option<Frame<'_>> {
    let (address, rest) = first_word(line);
    let address = u64::from_str_radix(address, 16).ok();
    let bare = rest.strip_suffix(" (deleted))").or(rest.strip_suffix(')'));
    let parts = bare.and_then(|bare| {
        let opens = |&(at, _): &(usize, &str)| at == 0 || bare[..at].ends_with(char::is_whitespace);
        let (at, _) = bare.rmatch_indices('(').find(opens)?;
        Some((bare[..at].trim_end(), &bare[at + 1..]))
    });
    let (function, module) = parts.or(address.map(|_| (rest, "")))?;
    let function = match function.rsplit_once("+0x") {
        Some((name, offset)) if u64::from_str_radix(offset, 16).is_ok() => name,
        _ => function,
    };
    let function = if function == "[unknown]" { "" } else { function };
    let inlined = module == "inlined";
    let module = if inlined { "" } else { module };
    let (address, kind) = (address.unwrap_or(0), kind_of(module, ""));
    Some(Frame { function, module, kind, address, inlined, ..Frame::default() })
}

/// Count and value by stack.
type Sums = IndexMap<StackId, (u64, u128)>;

#[derive(Default)]
struct Reader<'a> {
    stacks: Stacks,
    types: IndexMap<&'a str, Sums>,
    header: Option<Header<'a>>,
    frames: Vec<Frame<'a>>,
}

pub(super) fn read(text: &str, limits: Limits, skipped: &mut Skipped) -> Result<Block> {
    let mut reader = Reader::default();
    // Only the next header ends a sample, so that blank lines mean nothing.
    for (line, number) in
        lines(text).filter(|line| !line.0.is_empty() && !line.0.starts_with(RECORD))
    {
        if let Some(header) = Header::parse(line) {
            reader.end_sample(limits)?;
            reader.header = (!header.is_bookkeeping()).then_some(header);
        } else if let Some(frame) = frame(line).filter(|_| reader.header.is_some()) {
            reader.frames.push(frame);
            check_depth(reader.frames.len() + 1)?;
        } else if let Some(frame) = reader.frames.last_mut()
            && let Some((file, digits)) = first_word(line).0.rsplit_once(':')
            && let Ok(source_line) = digits.parse()
        {
            // What `-F +srcline` adds under a frame.
            (frame.file, frame.line) = (file, source_line);
        } else {
            skipped.add(number);
        }
    }
    reader.end_sample(limits)?;
    if reader.types.is_empty() {
        return Err(ReadError::Unknown("it has perf's bookkeeping records, and no sample"));
    }
    let slice = |(name, sums): (&str, Sums)| {
        let sample = |(stack, (count, value))| Sample::new(stack, count, value);
        Slice::timeless(ProfileType::named(name), 0, sums.into_iter().map(sample).collect())
    };
    Ok(Block { stacks: reader.stacks, slices: reader.types.into_iter().map(slice).collect() })
}

impl Reader<'_> {
    fn end_sample(&mut self, limits: Limits) -> Result<()> {
        let Some(header) = self.header.take() else { return Ok(()) };
        if self.frames.is_empty() {
            self.frames.extend(header.own_frame());
        }
        let frames =
            [Frame::process(header.command)].into_iter().chain(self.frames.drain(..).rev());
        let stack = stack_of(&mut self.stacks, frames)?;
        let sums = self.types.entry(header.type_name()).or_default();
        let (count, value) = sums.entry(stack).or_default();
        (*count, *value) = (*count + 1, *value + u128::from(header.period.unwrap_or(1)));
        within(self.types.len(), MAX_TYPES, "events")?;
        limits.check_rows(self.types.values().map(Sums::len).sum(), "values")?;
        limits.check_stacks(&self.stacks, 0)
    }
}
