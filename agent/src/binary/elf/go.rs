//! Go's own table of functions (`.gopclntab`), from Go 1.18 on. The runtime needs it, so stripping
//! leaves it: names, lines, inlined calls, and the stack pointer's offset at every instruction.

use std::ops::Range;

use object::{Object as _, ObjectSection as _};

use super::{Elf, text_at, u32_at, u64_at};

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
const PCDATA_INLINE_INDEX: usize = 2;
const FUNCDATA_INLINE_TREE: usize = 3;
/// The compiler stops far below this. It bounds the walk in a table that is damaged.
const MAX_INLINE_DEPTH: usize = 128;

/// The parts of a `.gopclntab`. Cheap to make again from a [`TableAddresses`].
#[derive(Clone, Copy)]
pub(crate) struct Table<'a> {
    /// Go 1.20 added the first line of each function.
    has_start_lines: bool,
    instruction_bytes: u64,
    count: usize,
    text: u64,
    names: &'a [u8],
    units: &'a [u8],
    files: &'a [u8],
    values: &'a [u8],
    functions: &'a [u8],
    funcdata: &'a [u8],
}

/// Where the tables are in a file, as addresses. Finding them takes a search.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TableAddresses {
    header: u64,
    text: u64,
    funcdata: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Function<'a> {
    table: Table<'a>,
    pub(crate) entry: u64,
    pub(crate) end: u64,
    record: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) file: &'a [u8],
    pub(crate) line: u32,
    pub(crate) start_line: u32,
}

impl TableAddresses {
    pub(crate) fn find(elf: &Elf<'_>) -> Option<Self> {
        elf.section(".go.buildinfo").or_else(|| elf.section(".gopclntab"))?;
        let own_section = elf.file.section_by_name(".gopclntab");
        let header = match own_section.as_ref() {
            Some(section) => section.address(),
            // Position-independent programs before Go 1.26 keep it among other relocated data.
            None => [".data.rel.ro.gopclntab", ".data.rel.ro"].iter().find_map(|name| {
                let (address, bytes) = elf.section(name)?;
                let at = (0..bytes.len()).step_by(8).find(|&at| is_header(&bytes[at..]))?;
                address.checked_add(at as u64)
            })?,
        };
        let bytes = elf.bytes_from(header).filter(|bytes| is_header(bytes))?;
        let module = module_data(elf, header, header.checked_add(u64_at(bytes, 32)?)?)?;
        // Words of `runtime.moduledata`. Its `gofunc` moves as fields are added, but from Go 1.26 on
        // it is the first there that points into the table's own section.
        let in_section = |address: &u64| {
            let size = own_section.as_ref().map_or(0, |section| section.size());
            address.checked_sub(header).is_some_and(|at| at < size)
        };
        let funcdata = match u32_at(bytes, 0)? {
            GO_1_18 => module[38],
            _ => module[40..].iter().copied().find(in_section).unwrap_or(module[40]),
        };
        Some(Self { header, text: module[22], funcdata })
    }

    pub(crate) fn table<'a>(&self, elf: &Elf<'a>) -> Option<Table<'a>> {
        let bytes = elf.bytes_from(self.header)?;
        let part = |word: usize| bytes.get(u64_at(bytes, word * 8)? as usize..);
        let functions = part(8)?;
        Some(Table {
            has_start_lines: u32_at(bytes, 0)? != GO_1_18,
            instruction_bytes: (*bytes.get(6)?).into(),
            count: (u64_at(bytes, 8)? as usize).min(functions.len() / 8),
            text: self.text,
            names: part(4)?,
            units: part(5)?,
            files: part(6)?,
            values: part(7)?,
            functions,
            funcdata: elf.bytes_from(self.funcdata).unwrap_or_default(),
        })
    }
}

/// The `N` of the Go 1.`N` that built a file.
pub(crate) fn minor_version(elf: &Elf<'_>) -> Option<u32> {
    // After a header comes the version's length, and then a text such as `go1.25.1`.
    let text = elf.section(".go.buildinfo")?.1.get(33..)?;
    let at = text.windows(4).take(16).position(|word| word == b"go1.")?;
    str::from_utf8(text[at + 4..].split(|byte| !byte.is_ascii_digit()).next()?).ok()?.parse().ok()
}

fn is_header(bytes: &[u8]) -> bool {
    matches!(u32_at(bytes, 0), Some(GO_1_18 | GO_1_20))
        && matches!(bytes.get(4..8), Some([0, 0, 1 | 4, 8]))
        && u64_at(bytes, 32).is_some_and(|names| (72..=128).contains(&names))
}

/// The first words of `runtime.moduledata`, which starts with pointers to the header and the names.
fn module_data(elf: &Elf<'_>, header: u64, names: u64) -> Option<[u64; 48]> {
    let relocations = elf.section(".rela.dyn").or_else(|| elf.section(".rela"));
    let relocations = relocations.unwrap_or_default().1.as_chunks::<24>().0;
    let pointers =
        || relocations.iter().filter_map(|rela| Some((u64_at(rela, 0)?, u64_at(rela, 16)?)));
    let words_at = |address: u64| {
        let bytes = elf.bytes_from(address)?;
        let mut words = std::array::from_fn(|index| u64_at(bytes, index * 8).unwrap_or(0));
        // Some linkers leave a relocated pointer as zero in the file.
        for (place, value) in pointers() {
            if let Some(word) = words.get_mut((place.wrapping_sub(address) / 8) as usize) {
                *word = value;
            }
        }
        Some(words).filter(|words: &[u64; 48]| words[..2] == [header, names])
    };
    let relocated = pointers().filter(|&(_, value)| value == header).map(|(place, _)| place);
    let plain = elf.segments.iter().filter(|segment| segment.writable).flat_map(|segment| {
        let start = segment.address.checked_next_multiple_of(8).unwrap_or(0);
        let words = elf.bytes_from(start).unwrap_or_default().as_chunks::<8>().0.iter().enumerate();
        words
            .filter(|(_, word)| **word == header.to_le_bytes())
            .map(move |(at, _)| start + 8 * at as u64)
    });
    relocated.chain(plain).take(16).find_map(words_at)
}

impl<'a> Table<'a> {
    /// Each function with its index, in address order.
    pub(crate) fn functions(&self) -> impl Iterator<Item = (u32, Function<'a>)> {
        (0..self.count as u32).filter_map(|index| Some((index, self.function(index)?)))
    }

    pub(crate) fn function(&self, index: u32) -> Option<Function<'a>> {
        let at = index as usize * 8;
        let address = |at: usize| self.text.checked_add(u32_at(self.functions, at)?.into());
        let record = self.functions.get(u32_at(self.functions, at + 4)? as usize..)?;
        Some(Function { table: *self, entry: address(at)?, end: address(at + 8)?, record })
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<Function<'a>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let entries = &self.functions.as_chunks::<8>().0[..self.count];
        let after = entries.partition_point(|entry| u32_at(entry, 0) <= Some(offset));
        self.function(after.checked_sub(1)? as u32).filter(|function| address < function.end)
    }
}

impl<'a> Function<'a> {
    pub(crate) fn name(&self) -> &'a [u8] {
        self.field(4).and_then(|at| text_at(self.table.names, at)).unwrap_or_default()
    }

    /// Whether the runtime's own tracebacks end here.
    pub(crate) fn is_top_frame(&self) -> bool {
        self.flags() & 1 != 0
    }

    /// Whether it moves to another stack, so that [`Self::stack_offsets`] does not hold.
    pub(crate) fn switches_stack(&self) -> bool {
        self.flags() & 2 != 0
    }

    /// How far the stack pointer is below its value on entry, for each run of instructions.
    pub(crate) fn stack_offsets(&self) -> impl Iterator<Item = (Range<u64>, i32)> {
        self.runs(self.field(16).unwrap_or(0))
    }

    /// The frames at `address`, from the innermost inlined call to the function itself. There are
    /// none for C code that Go's linker listed: it has no lines here.
    pub(crate) fn frames(&self, mut address: u64) -> Option<Vec<Frame<'a>>> {
        let mut frames = Vec::new();
        while frames.len() < MAX_INLINE_DEPTH {
            let line = self.value(self.field(24)?, address)?;
            let file = self.file(address).unwrap_or_default();
            let Some(call) = self.inlined_call(address) else {
                let start_line = if self.table.has_start_lines { self.field(36)? } else { 0 };
                frames.push(Frame { name: self.name(), file, line, start_line });
                return Some(frames);
            };
            let (name, call_site, start_line) = match self.table.has_start_lines {
                true => (u32_at(call, 4)?, u32_at(call, 8)?, u32_at(call, 12)?),
                false => (u32_at(call, 12)?, u32_at(call, 16)?, 0),
            };
            frames.push(Frame { name: text_at(self.table.names, name)?, file, line, start_line });
            address = self.entry.checked_add(call_site.into())?;
        }
        None
    }

    fn file(&self, address: u64) -> Option<&'a [u8]> {
        let index = self.field(32)? as usize + self.value(self.field(20)?, address)? as usize;
        text_at(self.table.files, u32_at(self.table.units, index * 4)?)
    }

    /// The record of the innermost call that was inlined at `address`.
    fn inlined_call(&self, address: u64) -> Option<&'a [u8]> {
        let pcdata = self.field(28)? as usize;
        let funcdata = usize::from(*self.record.get(self.fixed_bytes() - 1)?);
        if pcdata <= PCDATA_INLINE_INDEX || funcdata <= FUNCDATA_INLINE_TREE {
            return None;
        }
        let index =
            self.value(self.field(self.fixed_bytes() + 4 * PCDATA_INLINE_INDEX)?, address)?;
        let tree = self.field(self.fixed_bytes() + 4 * (pcdata + FUNCDATA_INLINE_TREE))?;
        let size = if self.table.has_start_lines { 16 } else { 20 };
        self.table.funcdata.get(tree as usize + index as usize * size..)
    }

    /// The size of `runtime._func`, after which come its offsets of pcdata and funcdata.
    fn fixed_bytes(&self) -> usize {
        if self.table.has_start_lines { 44 } else { 40 }
    }

    fn flags(&self) -> u8 {
        self.record.get(self.fixed_bytes() - 3).copied().unwrap_or(0)
    }

    fn field(&self, offset: usize) -> Option<u32> {
        u32_at(self.record, offset)
    }

    /// The value at `address`, unless it is negative, which means none.
    fn value(&self, table: u32, address: u64) -> Option<u32> {
        self.runs(table).find(|(run, _)| run.contains(&address))?.1.try_into().ok()
    }

    /// A table is pairs of varints: the change in value (zig-zag), and the length of its run.
    fn runs(&self, table: u32) -> impl Iterator<Item = (Range<u64>, i32)> {
        let bytes = self.table.values.get(table as usize..).filter(|_| table != 0);
        let mut bytes = super::Slice::new(bytes.unwrap_or_default(), gimli::LittleEndian);
        let mut start = self.entry;
        let mut value = -1_i32;
        std::iter::from_fn(move || {
            let change = gimli::leb128::read::unsigned(&mut bytes).ok()? as u32;
            if (change == 0 && start != self.entry) || start >= self.end {
                return None;
            }
            value = value.wrapping_add(((change >> 1) ^ (change & 1).wrapping_neg()).cast_signed());
            let instructions = gimli::leb128::read::unsigned(&mut bytes).ok()?;
            let end = start.checked_add(instructions.checked_mul(self.table.instruction_bytes)?)?;
            Some((std::mem::replace(&mut start, end)..end, value))
        })
    }
}
