//! Reads Ruby's strings, arrays, symbols and classes.

use super::Layout;
use crate::binary::names::MAX_NAME_BYTES;
use crate::runtimes::Memory;

/// The low bits of an object's flags, from `include/ruby/internal/value_type.h`.
const TYPE_MASK: u64 = 0x1f;
const CLASS: u64 = 0x02;
const MODULE: u64 = 0x03;
const STRING: u64 = 0x05;
const ARRAY: u64 = 0x07;
const FROZEN: u64 = 1 << 11;
/// `RSTRING_NOEMBED`, and `RARRAY_EMBED_FLAG`.
const USER_1: u64 = 1 << 13;
/// An ID below this is an operator's, and is its own serial number.
const FIRST_SHIFTED_ID: u64 = 256;
/// The symbol table has arrays of so many pairs of a string and a symbol.
const ID_ENTRY_UNIT: u64 = 512;

#[derive(Clone, Copy)]
pub(super) struct Heap<'a> {
    pub(super) version: [u8; 2],
    pub(super) layout: &'a Layout,
    pub(super) memory: &'a Memory<'a>,
}

impl Heap<'_> {
    pub(super) fn field(self, object: u64, offset: u32) -> Option<u64> {
        self.memory.get(object, offset)
    }

    fn flags(self, object: u64, types: &[u64]) -> Option<u64> {
        self.field(object, 0)
            .filter(|flags| object.is_multiple_of(8) && types.contains(&(flags & TYPE_MASK)))
    }

    pub(super) fn string(self, object: u64) -> Option<String> {
        let flags = self.flags(object, &[STRING])?;
        let (start, length) = match flags & USER_1 {
            0 if self.version == [3, 1] => (object.wrapping_add(16), flags >> 14 & 0x1f),
            0 => (object.wrapping_add(24), self.field(object, 16)?),
            _ => (self.field(object, 24)?, self.field(object, 16)?),
        };
        let bytes = self.memory.bytes(start, 0, (length as usize).min(MAX_NAME_BYTES + 1))?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub(super) fn element(self, array: u64, index: u64) -> Option<u64> {
        let flags = self.flags(array, &[ARRAY])?;
        let (start, length) = match flags & USER_1 {
            0 => (self.field(array, 32)?, self.field(array, 16)?),
            _ => (
                array.wrapping_add(16),
                flags >> 15 & if self.version == [3, 1] { 0x3 } else { 0x7f },
            ),
        };
        self.field(start.wrapping_add(index.wrapping_mul(8)), 0).filter(|_| index < length)
    }

    /// The name of an ID, by the address of `ruby_global_symbols`.
    pub(super) fn symbol(self, table: u64, id: u64) -> Option<String> {
        let serial = if id < FIRST_SHIFTED_ID { id } else { id >> 4 };
        let entries = self.element(self.field(table, 16)?, serial / ID_ENTRY_UNIT)?;
        self.string(self.element(entries, serial % ID_ENTRY_UNIT * 2)?)
    }

    /// What comes before the name of a class's method, such as `Cart#` or `Cart.`. An anonymous class
    /// and one object's own methods have none.
    pub(super) fn qualifier(self, class: u64) -> Option<String> {
        let is_singleton =
            self.flags(class, &[CLASS]).is_some_and(|it| it & self.layout.singleton_flag != 0);
        if is_singleton {
            Some(self.path(self.class_field(class, self.layout.class_attached)?)? + ".")
        } else {
            Some(self.path(class)? + "#")
        }
    }

    fn path(self, class: u64) -> Option<String> {
        self.flags(class, &[CLASS, MODULE])?;
        let path = self.class_field(class, self.layout.class_path)?;
        let is_constant =
            |path: &String| path.starts_with(char::is_uppercase) && !path.contains([' ', '#']);
        self.string(path)
            .filter(is_constant)
            .filter(|_| self.field(path, 0).is_some_and(|it| it & FROZEN != 0))
    }

    /// Until 3.3 both fields are hidden instance variables, and whichever a class has is its first.
    fn class_field(self, class: u64, offset: u32) -> Option<u64> {
        let path: &[u32] = match self.version {
            // `ptr`, its `iv_tbl`, that table's `entries`, and the first one's `record`.
            [3, 1] => &[24, 8, 48, 16],
            // `iv_ptr`.
            [3, 2] => &[32, 0],
            _ => &[offset],
        };
        path.iter().try_fold(class, |object, &offset| self.field(object, offset))
    }
}
