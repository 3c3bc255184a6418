//! The symbols that a file exports, which stripping leaves.

use std::ops::Range;

use object::{Object as _, ObjectSymbol as _};

use super::Elf;

impl<'a> Elf<'a> {
    /// A symbol's addresses.
    pub(crate) fn export(&self, name: &str) -> Option<Range<u64>> {
        self.exports().find(|it| it.0 == name.as_bytes()).map(|it| it.1)
    }

    /// The value with which a 32-bit variable starts.
    pub(crate) fn exported(&self, name: &str) -> Option<u32> {
        self.export(name).map(|it| self.initial_value(it.start))
    }

    /// The same for all whose names begin with `prefix`, by the rest of their names.
    pub(crate) fn exported_with(&self, prefix: &str) -> Vec<(&'a str, u32)> {
        let constant = |(name, place): (&'a [u8], Range<u64>)| {
            Some((
                str::from_utf8(name).ok()?.strip_prefix(prefix)?,
                self.initial_value(place.start),
            ))
        };
        self.exports().filter_map(constant).collect()
    }

    fn exports(&self) -> impl Iterator<Item = (&'a [u8], Range<u64>)> {
        self.file.dynamic_symbols().filter(|it| !it.is_undefined()).filter_map(|it| {
            Some((it.name_bytes().ok()?, it.address()..it.address().checked_add(it.size())?))
        })
    }

    /// What the file does not hold starts as 0.
    fn initial_value(&self, address: u64) -> u32 {
        self.bytes_from(address)
            .and_then(<[u8]>::first_chunk)
            .map_or(0, |it| u32::from_le_bytes(*it))
    }
}
