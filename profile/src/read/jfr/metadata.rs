//! A chunk's description of its own types: a tree of elements, of which classes and fields matter.

use std::borrow::Cow;

use foldhash::HashMap;

use super::cursor::Cursor;
use super::{JfrError, Result, within};

/// A JDK has about 2,500 strings and 6,000 elements.
const MAX_ITEMS: usize = 1 << 16;
const MAX_NESTING: usize = 16;
const MAX_NAME_BYTES: usize = 128;

/// How a value is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Bytes(u8),
    Number,
    Text,
    Fields,
}

#[derive(Debug)]
pub(super) struct Class {
    pub(super) name: String,
    pub(super) layout: Layout,
    pub(super) fields: Vec<Field>,
}

#[derive(Debug)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) class: u64,
    /// Whether the key of a constant is stored in place of the value.
    pub(super) pooled: bool,
    pub(super) array: bool,
}

pub(super) type Classes = HashMap<u64, Class>;

/// Reads the body of a metadata event.
pub(super) fn parse(mut cursor: Cursor<'_>) -> Result<Classes> {
    // Its time, duration and ID.
    (0..3).try_for_each(|_| cursor.number().map(drop))?;
    let mut strings = Vec::new();
    for _ in 0..cursor.number()? {
        within(strings.len(), MAX_ITEMS, "names of types")?;
        strings.push(cursor.text()?.decode(MAX_NAME_BYTES));
    }
    let mut tree = Tree { cursor, strings: &strings, classes: Classes::default(), elements: 0 };
    tree.element(0)?;
    Ok(tree.classes)
}

struct Tree<'a> {
    cursor: Cursor<'a>,
    strings: &'a [Cow<'a, str>],
    classes: Classes,
    elements: usize,
}

impl<'a> Tree<'a> {
    fn string(&mut self) -> Result<&'a str> {
        let index = usize::try_from(self.cursor.number()?).unwrap_or(usize::MAX);
        Ok(self.strings.get(index).ok_or(JfrError::Corrupt("a type's name is missing"))?)
    }

    /// Reads an element with all below it, and returns it if it is a field.
    fn element(&mut self, depth: usize) -> Result<Option<Field>> {
        self.elements += 1;
        within(self.elements, MAX_ITEMS, "types and fields")?;
        within(depth, MAX_NESTING, "levels of metadata")?;
        let tag = self.string()?;
        let (mut name, mut id, mut class, mut pooled, mut array) = ("", None, None, false, false);
        for _ in 0..self.cursor.number()? {
            match (self.string()?, self.string()?) {
                ("name", value) => name = value,
                ("id", value) => id = value.parse().ok(),
                ("class", value) => class = value.parse().ok(),
                ("constantPool", value) => pooled = value == "true",
                ("dimension", value) => array = value != "0",
                _ => {}
            }
        }
        let mut fields = Vec::new();
        for _ in 0..self.cursor.number()? {
            fields.extend(self.element(depth + 1)?);
        }
        if let ("class", Some(id)) = (tag, id) {
            self.classes.insert(id, Class { name: name.into(), layout: layout_of(name), fields });
        }
        let class = class.filter(|_| tag == "field");
        Ok(class.map(|class| Field { name: name.into(), class, pooled, array }))
    }
}

fn layout_of(class: &str) -> Layout {
    match class {
        "boolean" | "byte" => Layout::Bytes(1),
        "float" => Layout::Bytes(4),
        "double" => Layout::Bytes(8),
        "char" | "short" | "int" | "long" => Layout::Number,
        "java.lang.String" => Layout::Text,
        _ => Layout::Fields,
    }
}
