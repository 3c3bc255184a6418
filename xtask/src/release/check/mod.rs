//! Checks that a binary will run on a machine other than the one that built it.

pub(super) mod empty_root;

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::dist::platform::Platform;
use crate::install;

pub(super) fn run(sh: &Shell, binary: &Path) -> Result<()> {
    if !Platform::HOST.is_linux() {
        let listing = cmd!(sh, "otool -L {binary}").read()?;
        let foreign = not_part_of_macos(&listing);
        ensure!(foreign.is_empty(), "{} needs {foreign:?}, which macOS lacks", binary.display());
        return Ok(());
    }
    install::packages(sh, &[&[("readelf", &["binutils"])]])?;
    let headers = cmd!(sh, "readelf --program-headers --dynamic {binary}").read()?;
    ensure!(
        !headers.contains(" INTERP ") && !headers.contains("(NEEDED)"),
        "{} is not static (build it with `cargo xtask release build`)",
        binary.display()
    );
    eprintln!("xtask: the binary is static");
    empty_root::run(sh, binary)
}

/// The libraries in `otool -L`'s list that came from elsewhere, as from the builder's Homebrew.
fn not_part_of_macos(listing: &str) -> Vec<&str> {
    let libraries = listing.lines().filter_map(|line| line.strip_prefix('\t')?.split(" (").next());
    libraries
        .filter(|path| !path.starts_with("/usr/lib/") && !path.starts_with("/System/"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The binary's own name and the system's libraries pass, and Homebrew's do not.
    #[test]
    fn homebrew_is_not_part_of_macos() {
        let listing = "target/release/pilotlight:\n\
            \t/System/Library/Frameworks/Security.framework/Versions/A/Security (compatibility version 1.0.0)\n\
            \t/opt/homebrew/opt/xz/lib/liblzma.5.dylib (compatibility version 12.0.0)\n\
            \t/usr/lib/libSystem.B.dylib (compatibility version 1.0.0)";
        assert_eq!(not_part_of_macos(listing), ["/opt/homebrew/opt/xz/lib/liblzma.5.dylib"]);
    }
}
