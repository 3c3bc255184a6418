//! Finds symbols by name. Stripping leaves those that a file exports.

use std::ops::Range;

use object::{Object as _, ObjectSymbol as _};

use super::Elf;

impl<'a> Elf<'a> {
    /// An exported symbol's addresses.
    pub(crate) fn export(&self, name: &str) -> Option<Range<u64>> {
        self.exports().find_map(|(found, range)| (found == name.as_bytes()).then_some(range))
    }

    /// The addresses of a function of libc, in a program that has libc linked in and is not
    /// stripped.
    pub(crate) fn symbol_of_static_libc(&self, name: &str) -> Option<Range<u64>> {
        let is_static =
            self.file.dynamic_symbols().all(|symbol| !symbol.is_undefined() || symbol.is_weak());
        let mut symbols = is_static.then(|| self.file.symbols())?;
        let symbol = symbols.find(|symbol| symbol.name_bytes() == Ok(name.as_bytes()))?;
        Some(symbol.address()..symbol.address().checked_add(symbol.size())?)
    }

    /// The addresses of some variables that are not exported. That of one that is missing is 0.
    pub(crate) fn variables<const N: usize>(&self, names: [&str; N]) -> [u64; N] {
        let mut addresses = [0; N];
        for symbol in self.file.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Data)
        {
            let is_its_name = |name: &&str| symbol.name_bytes() == Ok(name.as_bytes());
            if let Some(index) = names.iter().position(is_its_name) {
                addresses[index] = symbol.address();
            }
        }
        addresses
    }

    /// The value with which a 32-bit variable starts. What the file does not hold starts as 0.
    pub(crate) fn exported(&self, name: &str) -> Option<u32> {
        self.export(name).map(|variable| self.u32_at(variable.start).unwrap_or(0))
    }

    /// The first values of all variables whose names begin with `prefix`, by the rest of their
    /// names.
    pub(crate) fn exported_with(&self, prefix: &str) -> Vec<(&'a str, u32)> {
        let constant = |(name, variable): (&'a [u8], Range<u64>)| {
            let name = str::from_utf8(name).ok()?.strip_prefix(prefix)?;
            Some((name, self.u32_at(variable.start).unwrap_or(0)))
        };
        self.exports().filter_map(constant).collect()
    }

    fn exports(&self) -> impl Iterator<Item = (&'a [u8], Range<u64>)> {
        self.file.dynamic_symbols().filter(|symbol| !symbol.is_undefined()).filter_map(|symbol| {
            Some((
                symbol.name_bytes().ok()?,
                symbol.address()..symbol.address().checked_add(symbol.size())?,
            ))
        })
    }
}
