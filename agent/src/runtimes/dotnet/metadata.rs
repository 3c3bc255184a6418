//! Reads single rows of an assembly's metadata tables (ECMA-335, II.22 and II.24) from a process.

use std::ops::Range;

use self::Column::{Blob, Coded, Fixed, Guid, Row, Text};
use super::Memory;
use super::pe::partition_point;

const TYPE_DEF: usize = 0x02;
const METHOD_DEF: usize = 0x06;
const NESTED_CLASS: usize = 0x29;
const GENERIC_PARAM: usize = 0x2a;

const MAX_STREAMS: u16 = 8;
const MAX_NAME_BYTES: u32 = 1024;
const MAX_ROWS: u32 = 1 << 24;

#[derive(Clone, Copy)]
enum Column {
    Fixed(u32),
    Text,
    Guid,
    Blob,
    /// A row of a table.
    Row(usize),
    /// A row of one of some tables, over so many bits that say which.
    Coded(u32, &'static [usize]),
}

const TYPE: Column = Coded(2, &[0x02, 0x01, 0x1b]);
const METHOD: Column = Coded(1, &[0x06, 0x0a]);
const IMPLEMENTATION: Column = Coded(2, &[0x26, 0x23, 0x27]);
const HAS_ATTRIBUTE: Column = Coded(
    5,
    &[
        0x00, 0x01, 0x02, 0x04, 0x06, 0x08, 0x09, 0x0a, 0x0e, 0x11, 0x14, 0x17, 0x1a, 0x1b, 0x20,
        0x23, 0x26, 0x27, 0x28, 0x2a, 0x2b, 0x2c,
    ],
);

/// The tables follow each other, so to find one takes the sizes of all before it.
const TABLES: [&[Column]; GENERIC_PARAM + 1] = [
    &[Fixed(2), Text, Guid, Guid, Guid],                // Module
    &[Coded(2, &[0x00, 0x1a, 0x23, 0x01]), Text, Text], // TypeRef
    &[Fixed(4), Text, Text, TYPE, Row(0x04), Row(METHOD_DEF)], // TypeDef
    &[Row(0x04)],                                       // FieldPtr
    &[Fixed(2), Text, Blob],                            // Field
    &[Row(METHOD_DEF)],                                 // MethodPtr
    &[Fixed(8), Text, Blob, Row(0x08)],                 // MethodDef
    &[Row(0x08)],                                       // ParamPtr
    &[Fixed(4), Text],                                  // Param
    &[Row(TYPE_DEF), TYPE],                             // InterfaceImpl
    &[Coded(3, &[0x02, 0x01, 0x1a, 0x06, 0x1b]), Text, Blob], // MemberRef
    &[Fixed(2), Coded(2, &[0x04, 0x08, 0x17]), Blob],   // Constant
    &[HAS_ATTRIBUTE, Coded(3, &[0x06, 0x0a]), Blob],    // CustomAttribute
    &[Coded(1, &[0x04, 0x08]), Blob],                   // FieldMarshal
    &[Fixed(2), Coded(2, &[0x02, 0x06, 0x20]), Blob],   // DeclSecurity
    &[Fixed(6), Row(TYPE_DEF)],                         // ClassLayout
    &[Fixed(4), Row(0x04)],                             // FieldLayout
    &[Blob],                                            // StandAloneSig
    &[Row(TYPE_DEF), Row(0x14)],                        // EventMap
    &[Row(0x14)],                                       // EventPtr
    &[Fixed(2), Text, TYPE],                            // Event
    &[Row(TYPE_DEF), Row(0x17)],                        // PropertyMap
    &[Row(0x17)],                                       // PropertyPtr
    &[Fixed(2), Text, Blob],                            // Property
    &[Fixed(2), Row(METHOD_DEF), Coded(1, &[0x14, 0x17])], // MethodSemantics
    &[Row(TYPE_DEF), METHOD, METHOD],                   // MethodImpl
    &[Text],                                            // ModuleRef
    &[Blob],                                            // TypeSpec
    &[Fixed(2), Coded(1, &[0x04, 0x06]), Text, Row(0x1a)], // ImplMap
    &[Fixed(4), Row(0x04)],                             // FieldRVA
    &[Fixed(8)],                                        // EncLog
    &[Fixed(4)],                                        // EncMap
    &[Fixed(16), Blob, Text, Text],                     // Assembly
    &[Fixed(4)],                                        // AssemblyProcessor
    &[Fixed(12)],                                       // AssemblyOS
    &[Fixed(12), Blob, Text, Text, Blob],               // AssemblyRef
    &[Fixed(4), Row(0x23)],                             // AssemblyRefProcessor
    &[Fixed(12), Row(0x23)],                            // AssemblyRefOS
    &[Fixed(4), Text, Blob],                            // File
    &[Fixed(8), Text, Text, IMPLEMENTATION],            // ExportedType
    &[Fixed(8), Text, IMPLEMENTATION],                  // ManifestResource
    &[Row(TYPE_DEF), Row(TYPE_DEF)],                    // NestedClass
    &[Fixed(4), Coded(1, &[0x02, 0x06]), Text],         // GenericParam
];

pub(super) struct Metadata {
    pub(super) strings: Range<u64>,
    /// Its lowest three bits say which heaps have wide indices.
    heap_sizes: u8,
    rows: [u32; 64],
    starts: [u64; TABLES.len()],
}

impl Metadata {
    pub(super) fn read(root: u64, memory: &Memory) -> Option<Self> {
        let header = stream(root, "#~", memory)?.start;
        let heap_sizes: u8 = memory.get(header, 6)?;
        let present: u64 = memory.get(header, 8)?;
        let (mut rows, mut next) = ([0; 64], header.checked_add(24)?);
        for table in (0..64).filter(|table| present >> table & 1 != 0) {
            rows[table] = memory.get(next, 0).filter(|&count| count < MAX_ROWS)?;
            next = next.checked_add(4)?;
        }
        let strings = stream(root, "#Strings", memory)?;
        let mut metadata = Self { strings, heap_sizes, rows, starts: [0; TABLES.len()] };
        for (table, columns) in TABLES.into_iter().enumerate() {
            metadata.starts[table] = next;
            next = next.checked_add(u64::from(rows[table]) * u64::from(metadata.bytes(columns)))?;
        }
        Some(metadata)
    }

    pub(super) fn method_name(&self, method: u32, memory: &Memory) -> Option<String> {
        self.text(METHOD_DEF, method, 1, memory)
    }

    /// The type that declares a method. Each type has the row of its first.
    pub(super) fn type_of(&self, method: u32, memory: &Memory) -> Option<u32> {
        self.first_past(TYPE_DEF, 5, method, memory)?.checked_sub(1)
    }

    /// Its namespace, and its own name.
    pub(super) fn type_name(&self, row: u32, memory: &Memory) -> Option<[String; 2]> {
        Some([self.text(TYPE_DEF, row, 2, memory)?, self.text(TYPE_DEF, row, 1, memory)?])
    }

    pub(super) fn enclosing_type(&self, row: u32, memory: &Memory) -> Option<u32> {
        let last = self.first_past(NESTED_CLASS, 0, row, memory)?.checked_sub(1)?;
        self.cell(NESTED_CLASS, last, 0, memory).filter(|&nested| nested == row)?;
        self.cell(NESTED_CLASS, last, 1, memory)
    }

    /// The names of a type's last generic parameters. Those of its enclosing types come first.
    pub(super) fn parameters(&self, row: u32, count: u8, memory: &Memory) -> Option<Vec<String>> {
        let end = self.first_past(GENERIC_PARAM, 1, row << 1, memory)?;
        let rows = end.checked_sub(count.into())?..end;
        self.cell(GENERIC_PARAM, rows.start, 1, memory).filter(|&owner| owner == row << 1)?;
        rows.map(|row| self.text(GENERIC_PARAM, row, 2, memory)).collect()
    }

    /// The first row with more than `value` in a column that its table is sorted by.
    fn first_past(&self, table: usize, column: usize, value: u32, memory: &Memory) -> Option<u32> {
        let is_before = |row| Some(self.cell(table, row, column, memory)? <= value);
        partition_point(1..self.rows[table] + 1, is_before)
    }

    fn text(&self, table: usize, row: u32, column: usize, memory: &Memory) -> Option<String> {
        let offset = self.cell(table, row, column, memory)?;
        let address = self.strings.start.checked_add(offset.into())?;
        memory.c_string(self.strings.contains(&address).then_some(address)?, MAX_NAME_BYTES)
    }

    /// Rows count from 1.
    fn cell(&self, table: usize, row: u32, column: usize, memory: &Memory) -> Option<u32> {
        let columns = TABLES[table];
        let before = row.checked_sub(1).filter(|&before| before < self.rows[table])?;
        let offset = before * self.bytes(columns) + self.bytes(&columns[..column]);
        match self.bytes(&columns[column..=column]) {
            2 => memory.get::<u16>(self.starts[table], offset).map(u32::from),
            _ => memory.get(self.starts[table], offset),
        }
    }

    fn bytes(&self, columns: &[Column]) -> u32 {
        let index_bytes = |is_wide: bool| if is_wide { 4 } else { 2 };
        let of = |column: &Column| match *column {
            Fixed(bytes) => bytes,
            Text => index_bytes(self.heap_sizes & 1 != 0),
            Guid => index_bytes(self.heap_sizes & 2 != 0),
            Blob => index_bytes(self.heap_sizes & 4 != 0),
            Row(table) => index_bytes(self.rows[table] >= 1 << 16),
            Coded(bits, tables) => {
                index_bytes(tables.iter().any(|&table| self.rows[table] >= 1 << (16 - bits)))
            }
        };
        columns.iter().map(of).sum()
    }
}

/// The root has a version of some length, and then each stream's offset, size and name.
fn stream(root: u64, name: &str, memory: &Memory) -> Option<Range<u64>> {
    let version_bytes = u32::from(memory.get::<u16>(root, 12)?);
    let mut header = root.checked_add((20 + version_bytes).into())?;
    for _ in 0..memory.get::<u16>(root, 18 + version_bytes)?.min(MAX_STREAMS) {
        let [offset, bytes]: [u32; 2] = memory.get(header, 0)?;
        let found = memory.c_string(header.checked_add(8)?, 32)?;
        if found == name {
            let start = root.checked_add(offset.into())?;
            return Some(start..start.checked_add(bytes.into())?);
        }
        header = header.checked_add(8 + (found.len() as u64 + 1).next_multiple_of(4))?;
    }
    None
}
