//! Lists a process's mappings, from `/proc/PID/maps`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead as _, BufReader};
use std::os::unix::ffi::OsStrExt as _;

use crate::binary::CodeRange;

/// How much of a process's list of mappings is read.
const MAX_LISTING_BYTES: u64 = 64 << 20;

#[derive(Debug)]
struct Line {
    range: CodeRange,
    is_executable: bool,
}

/// The executable mappings of `process`, which is a PID or `self`.
pub(super) fn list(process: &str) -> io::Result<Vec<CodeRange>> {
    read(process).map(executable)
}

/// The mappings that have a name, whether or not they hold code.
pub(crate) fn list_named(process: &str) -> io::Result<Vec<CodeRange>> {
    let ranges = read(process)?.into_iter().map(|line| line.range);
    Ok(ranges.filter(|range| !range.path.as_os_str().is_empty()).collect())
}

fn read(process: &str) -> io::Result<Vec<Line>> {
    let maps = io::Read::take(File::open(format!("/proc/{process}/maps"))?, MAX_LISTING_BYTES);
    let lines = BufReader::new(maps).split(b'\n');
    lines.filter_map(|line| line.map(|line| parse(&line)).transpose()).collect()
}

fn executable(mut lines: Vec<Line>) -> Vec<CodeRange> {
    for index in 2..lines.len() {
        let [before, middle, after] = [2, 1, 0].map(|back| &lines[index - back].range);
        if let Some(code) = moved_code(before, middle, after) {
            lines[index - 1].range = code;
        }
    }
    lines.into_iter().filter(|line| line.is_executable).map(|line| line.range).collect()
}

/// Some programs copy their code to huge pages at the same addresses. That leaves anonymous memory
/// that exactly fills a hole in their file's mappings.
fn moved_code(before: &CodeRange, middle: &CodeRange, after: &CodeRange) -> Option<CodeRange> {
    let offset_at =
        |address: u64| before.file_offset.wrapping_add(address.wrapping_sub(before.start));
    let fills_hole = middle.is_anonymous()
        && !before.is_anonymous()
        && [before.end, middle.end] == [middle.start, after.start]
        && (after.inode, after.file_offset) == (before.inode, offset_at(after.start));
    let CodeRange { start, end, .. } = *middle;
    fills_hole.then(|| CodeRange { start, end, file_offset: offset_at(start), ..before.clone() })
}

/// Paths are bytes, and need not be UTF-8.
fn parse(line: &[u8]) -> Option<Line> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (start, end) = text()?.split_once('-')?;
    let [permissions, offset, _device, inode] = [text()?, text()?, text()?, text()?];
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let range = CodeRange {
        start: hex(start)?,
        end: hex(end)?,
        file_offset: hex(offset)?,
        inode: inode.parse().ok()?,
        is_shared: permissions.ends_with('s'),
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    };
    Some(Line { range, is_executable: permissions.contains('x') })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(text: &[u8]) -> Vec<CodeRange> {
        executable(text.split(|&byte| byte == b'\n').filter_map(parse).collect())
    }

    /// Paths keep their spaces and odd bytes, and only executable mappings are listed.
    #[test]
    fn maps_lines_are_parsed() {
        let line = b"7f10-7f20 r-xp 00028000 fe:00 1234      /a b/\xff (deleted)";
        let path = OsStr::from_bytes(b"/a b/\xff (deleted)").into();
        let range = CodeRange {
            start: 0x7f10,
            end: 0x7f20,
            file_offset: 0x28000,
            inode: 1234,
            is_shared: false,
            path,
        };
        assert_eq!(listed(line), [range]);
        assert_eq!(listed(b"7f10-7f20 rwxp 00000000 00:00 0 ")[0].path.as_os_str(), "");
        assert!(listed(b"7f10-7f20 r-xs 00000000 00:01 9 /memfd:a")[0].is_shared);
        assert_eq!(listed(b"7f10-7f20 rw-p 00000000 00:00 0 [heap]"), []);
    }

    /// Anonymous code between two parts of a file is that file's only if their offsets leave room for it.
    #[test]
    fn code_that_fills_a_hole_is_the_files() {
        let middle = |last_offset: &str| {
            let text = format!(
                "1000-2000 r--p 0 0:1 7 /app\n2000-5000 r-xp 0 0:0 0\n5000-6000 r--p {last_offset} 0:1 7 /app"
            );
            let range = listed(text.as_bytes()).remove(0);
            (range.inode, range.file_offset)
        };
        assert_eq!([middle("4000"), middle("1000")], [(7, 0x1000), (0, 0)]);
    }
}
