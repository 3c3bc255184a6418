//! Finds symbols by name. Stripping leaves those that a file exports.

use std::ops::Range;

use object::{Object as _, ObjectSymbol as _};

use super::Elf;

impl<'a> Elf<'a> {
    /// A symbol's addresses.
    pub(crate) fn export(&self, name: &str) -> Option<Range<u64>> {
        self.exports().find(|it| it.0 == name.as_bytes()).map(|it| it.1)
    }

    /// The same for a function of libc, in a program that has libc linked in and is not stripped.
    pub(crate) fn symbol_of_static_libc(&self, name: &str) -> Option<Range<u64>> {
        let is_static = self.file.dynamic_symbols().all(|it| !it.is_undefined() || it.is_weak());
        let mut symbols = is_static.then(|| self.file.symbols())?;
        let symbol = symbols.find(|it| it.name_bytes() == Ok(name.as_bytes()))?;
        Some(symbol.address()..symbol.address().checked_add(symbol.size())?)
    }

    /// The addresses of some variables that are not exported. That of one that is missing is 0.
    pub(crate) fn variables<const N: usize>(&self, names: [&str; N]) -> [u64; N] {
        let mut addresses = [0; N];
        for symbol in self.file.symbols().filter(|it| it.kind() == object::SymbolKind::Data) {
            if let Some(index) =
                names.iter().position(|name| symbol.name_bytes() == Ok(name.as_bytes()))
            {
                addresses[index] = symbol.address();
            }
        }
        addresses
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
