//! `/tmp/perf-PID.map`, in which a JIT lists its code: a line of `START SIZE NAME` for each piece.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead as _, BufReader, Read as _, Seek as _, SeekFrom};
use std::os::unix::fs::{FileExt as _, MetadataExt as _};
use std::path::Path;
use std::time::Duration;

use pilotlight_agent_ebpf::maps::ProcessKey;

use crate::stack::Line;
use crate::sys::{monotonic_nanos, open_in};

/// Past this many pieces of code, the older half is forgotten.
const MAX_ENTRIES: usize = 1 << 18;
const MAX_LINE_BYTES: u64 = 4096;
/// Of what is new, only this much at the end is read.
const MAX_READ_BYTES: u64 = 64 << 20;
/// Files are stamped by a coarse clock.
const CLOCK_SLACK: Duration = Duration::from_millis(50);

pub(super) struct PerfMap {
    file: File,
    inode: u64,
    read_bytes: u64,
    /// By start. Names stay in the file until they are needed.
    entries: BTreeMap<u64, Symbol>,
}

#[derive(Clone, Copy)]
struct Symbol {
    end: u64,
    line_offset: u64,
}

impl PerfMap {
    /// The process's map, if it has one, with what has been added since `old` was read.
    pub(super) fn read(old: Option<Self>, process: ProcessKey) -> Option<Self> {
        let Some(file) = open(process) else {
            // The process has gone, and its last frames are yet to be named.
            return old.map(Self::with_new_lines);
        };
        let status = file.metadata().ok()?;
        let old = old.filter(|old| old.inode == status.ino() && old.read_bytes <= status.len());
        let new = || Self { file, inode: status.ino(), read_bytes: 0, entries: BTreeMap::new() };
        Some(old.unwrap_or_else(new).with_new_lines())
    }

    pub(super) fn bytes(&self) -> usize {
        (self.entries.len() + 1) * 2 * size_of::<(u64, Symbol)>()
    }

    pub(super) fn name(&self, address: u64) -> Option<Vec<Line>> {
        let (&start, entry) =
            self.entries.range(..=address).next_back().filter(|(_, entry)| address < entry.end)?;
        let mut bytes = [0; MAX_LINE_BYTES as usize];
        let read = self.file.read_at(&mut bytes, entry.line_offset).ok()?;
        let line = String::from_utf8_lossy(bytes[..read].split(|&byte| byte == b'\n').next()?);
        let (.., name) = parse(&line).filter(|&(found, ..)| found == start)?;
        Some(vec![Line::native(name)])
    }

    fn with_new_lines(mut self) -> Self {
        let length = self.file.metadata().map_or(0, |status| status.len());
        let mut offset = self.read_bytes.max(length.saturating_sub(MAX_READ_BYTES));
        if (&self.file).seek(SeekFrom::Start(offset)).is_err() {
            return self;
        }
        let mut reader = BufReader::new((&self.file).take(length.saturating_sub(offset)));
        let mut line = Vec::new();
        let mut is_at_start = offset == self.read_bytes;
        while let Ok(bytes @ 1..) = (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)
        {
            let is_whole = line.ends_with(b"\n");
            // A last line with no end may be half written, so it is read again next time.
            if is_at_start && let Some((start, end, _)) = parse(&String::from_utf8_lossy(&line)) {
                add(&mut self.entries, start, Symbol { end, line_offset: offset });
            }
            offset += bytes as u64;
            is_at_start = is_whole;
            self.read_bytes = if is_whole { offset } else { self.read_bytes };
            line.clear();
        }
        self
    }
}

/// The file in the process's own view and under its own PID, unless an earlier process left it.
fn open(process: ProcessKey) -> Option<File> {
    let status = procfs::process::Process::new(process.pid.cast_signed()).ok()?.status().ok()?;
    let inner_pid = status.nspid.and_then(|pids| pids.last().copied()).unwrap_or(status.pid);
    let root = File::open(format!("/proc/{}/root", process.pid)).ok()?;
    let file = open_in(root, Path::new(&format!("/tmp/perf-{inner_pid}.map"))).ok()?;
    let age = Duration::from_nanos(monotonic_nanos().saturating_sub(process.start_nanos));
    let about = file.metadata().ok()?;
    let unchanged_for = about.modified().ok()?.elapsed().unwrap_or_default();
    // A link must not get a process the lines of a file that it could not read itself.
    let is_readable = about.uid() == status.fuid || about.mode() & 0o004 != 0;
    (is_readable && unchanged_for <= age + CLOCK_SLACK).then_some(file)
}

/// New code takes the place of all that it overlaps.
fn add(entries: &mut BTreeMap<u64, Symbol>, start: u64, entry: Symbol) {
    let before = entries.range(..start).next_back().filter(|(_, old)| old.end > start);
    let first = before.map_or(start, |(&start, _)| start);
    entries.extract_if(first..entry.end, |_, _| true).for_each(drop);
    entries.insert(start, entry);
    if entries.len() > MAX_ENTRIES {
        let mut offsets: Vec<_> = entries.values().map(|entry| entry.line_offset).collect();
        let middle = *offsets.select_nth_unstable(MAX_ENTRIES / 2).1;
        entries.retain(|_, entry| entry.line_offset >= middle);
    }
}

fn parse(line: &str) -> Option<(u64, u64, &str)> {
    fn number(text: &str) -> Option<(u64, &str)> {
        let (digits, rest) = text.trim_start().split_once(char::is_whitespace)?;
        let digits = digits.strip_prefix("0x").or(digits.strip_prefix("0X")).unwrap_or(digits);
        Some((u64::from_str_radix(digits, 16).ok()?, rest))
    }
    let (start, rest) = number(line)?;
    let (bytes, name) = number(rest)?;
    let name = name.trim();
    (bytes > 0 && !name.is_empty()).then_some((start, start.checked_add(bytes)?, name))
}

#[cfg(test)]
mod tests {
    use std::io::Write as _;

    use super::*;

    /// Lines count however they are spaced, later ones win, and a half line is read again.
    #[test]
    fn map_is_followed_as_it_grows() {
        let file = tempfile::tempfile().unwrap();
        let mut map = PerfMap { file, inode: 0, read_bytes: 0, entries: BTreeMap::new() };
        let long = format!("5000 10 {} 6000 10 trap\n", "x".repeat(MAX_LINE_BYTES as usize - 8));
        for (text, expected) in [
            ("1000 100 a b\r\n\n junk\n0X2000\t0xF  é\n3000 10 ha", ["a b", "é", "ha", ""]),
            ("lf\n10f0 20 other\n", ["", "é", "half", ""]),
            (&long, ["", "é", "half", ""]),
        ] {
            map.file
                .seek(SeekFrom::End(0))
                .and_then(|_| map.file.write_all(text.as_bytes()))
                .unwrap();
            map = map.with_new_lines();
            let name = |address| map.name(address).map(|lines| lines[0].function.name.clone());
            assert_eq!(
                [0x1000, 0x200e, 0x3000, 0x6000].map(|at| name(at).unwrap_or_default()),
                expected
            );
            assert_eq!(name(0x200f), None);
        }
    }
}
