//! Names kernel addresses from /proc/kallsyms, kept as two flat arrays.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::time::{Duration, Instant};

const KALLSYMS: &str = "/proc/kallsyms";
/// Reading the symbols takes a tenth of a second, so it is done again at most this often.
const MIN_RELOAD: Duration = Duration::from_secs(120);
/// No function outside the kernel's own text is longer. An address further on is in other code.
const MAX_LOADED_FUNCTION_BYTES: u64 = 64 << 10;

const HIDDEN: &str = "kernel frames have no names, because /proc/kallsyms hides their addresses \
                      (add CAP_SYSLOG, and set kernel.kptr_restrict to 0 or 1)";

/// Fails if this process is shown zeros for the kernel's addresses.
pub(crate) fn check_kernel_addresses() -> Result<(), &'static str> {
    let lines = File::open(KALLSYMS).map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let is_shown = lines.is_ok_and(|mut lines| lines.any(|line| parse_line(&line).is_some()));
    is_shown.then_some(()).ok_or(HIDDEN)
}

/// The running kernel's symbols, read when first needed and again when code has been loaded.
#[derive(Default)]
pub(super) struct KernelSymbols {
    table: Table,
    loaded_at: Option<Instant>,
    /// The addresses in modules and BPF programs that the table was read for.
    met: foldhash::HashSet<u64>,
}

impl KernelSymbols {
    /// Makes ready to name `addresses`.
    pub(super) fn prepare(&mut self, addresses: &[u64]) {
        let is_new =
            |address: &u64| !self.table.core.contains(address) && !self.met.contains(address);
        let may_load =
            self.loaded_at.is_none_or(|at| at.elapsed() > MIN_RELOAD && !self.table.is_empty());
        if !may_load || !addresses.iter().any(is_new) {
            return;
        }
        self.table = Table::default();
        let table = File::open(KALLSYMS).and_then(|file| Table::parse(BufReader::new(file)));
        self.table = table.unwrap_or_default();
        self.loaded_at = Some(Instant::now());
        self.met = addresses.iter().copied().filter(|at| !self.table.core.contains(at)).collect();
        if self.table.is_empty() {
            tracing::warn!("{HIDDEN}");
        }
    }

    /// The function at `address`, and its module.
    pub(super) fn name(&self, address: u64) -> Option<(&str, &str)> {
        self.table.name(address)
    }
}

#[derive(Default)]
struct Table {
    /// Each function's address and where its text starts, in address order.
    symbols: Vec<(u64, u32)>,
    /// `name` or `name\t[module]`, one a line.
    text: String,
    core: Range<u64>,
}

impl Table {
    fn parse(mut lines: impl BufRead) -> io::Result<Self> {
        let mut table = Self::default();
        let mut line = String::new();
        while lines.read_line(&mut line)? > 0 {
            match parse_line(&line) {
                Some((address, "_stext")) => table.core.start = address,
                Some((address, "_etext")) => table.core.end = address,
                // Padding before each function.
                Some((_, name)) if name.starts_with("__pfx_") || name.starts_with("__cfi_") => {}
                Some((address, name)) => {
                    table.symbols.push((address, table.text.len() as u32));
                    table.text.extend([name, "\n"]);
                }
                None => {}
            }
            line.clear();
        }
        table.symbols.sort_unstable();
        table.symbols.shrink_to_fit();
        table.text.shrink_to_fit();
        Ok(table)
    }

    fn is_empty(&self) -> bool {
        self.symbols.is_empty()
    }

    fn name(&self, address: u64) -> Option<(&str, &str)> {
        let index = self.symbols.partition_point(|symbol| symbol.0 <= address).checked_sub(1)?;
        let (start, text) = self.symbols[index];
        let line = self.text[text as usize..].lines().next()?;
        let is_near = self.core.contains(&address) || address - start < MAX_LOADED_FUNCTION_BYTES;
        let (name, module) = line.split_once('\t').unwrap_or((line, "kernel"));
        is_near.then(|| (name, module.trim_matches(['[', ']'])))
    }
}

/// The address and the rest of a line, if it is of a function whose address is shown.
fn parse_line(line: &str) -> Option<(u64, &str)> {
    let (address, rest) = line.trim_end().split_once(' ')?;
    let ("t" | "T" | "w" | "W", name) = rest.split_once(' ')? else { return None };
    Some((u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Functions are found in the kernel and in modules, and an address far from any is not named.
    #[test]
    fn addresses_name_their_function() {
        let text = "ffffffff81000000 T _stext\nffffffff81000000 T startup\nffffffff81000100 t inner\n\
                    ffffffff81000200 D data\nffffffff82000000 T _etext\nffffffffc0001000 t xfs_read\t[xfs]\n";
        let table = Table::parse(text.as_bytes()).unwrap();
        assert_eq!(table.name(0xffff_ffff_8100_00ff), Some(("startup", "kernel")));
        assert_eq!(table.name(0xffff_ffff_8100_0210), Some(("inner", "kernel")));
        assert_eq!(table.name(0xffff_ffff_c000_1010), Some(("xfs_read", "xfs")));
        assert_eq!(table.name(0xffff_ffff_c100_0000), None);
    }

    /// Where addresses are hidden as zeros, nothing is named after the last symbol.
    #[test]
    fn hidden_addresses_name_nothing() {
        let table =
            Table::parse(&b"0000000000000000 T _stext\n0000000000000000 T schedule\n"[..]).unwrap();
        assert!(table.is_empty());
        assert_eq!(table.name(0xffff_ffff_8100_0000), None);
    }
}
