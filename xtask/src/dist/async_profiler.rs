//! Adds async-profiler, which the agent loads into JVMs, to a release.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::Shell;

const LIBRARY: &str = "libasyncProfiler.so";
/// The chart's `agent.java.asyncProfiler` looks here.
const IN_IMAGE: &str = "usr/lib/pilotlight";
/// ELF's number for this machine.
const MACHINE: u8 = if cfg!(target_arch = "aarch64") { 183 } else { 62 };

#[derive(Debug)]
pub(super) struct AsyncProfiler {
    library: Vec<u8>,
    given: PathBuf,
}

impl AsyncProfiler {
    pub(super) fn find(given: &Path) -> Result<Self> {
        let mut in_release =
            ["lib", "build", ""].into_iter().map(|it| given.join(it).join(LIBRARY));
        let path = in_release.find(|it| it.is_file()).unwrap_or_else(|| given.into());
        let remedy = format!("pass async-profiler's unpacked release, or its {LIBRARY}");
        let library = std::fs::read(&path)
            .with_context(|| format!("cannot read {} ({remedy})", path.display()))?;
        ensure!(
            library.starts_with(b"\x7fELF") && library.get(18) == Some(&MACHINE),
            "{} is not a library for {} Linux ({remedy})",
            path.display(),
            std::env::consts::ARCH
        );
        Ok(Self { library, given: std::path::absolute(given)? })
    }

    /// Puts it in the tarball and the image, and returns its terms.
    pub(super) fn add(&self, sh: &Shell, unpacked: &Path, root: &Path) -> Result<String> {
        for directory in [unpacked, &root.join(IN_IMAGE)] {
            sh.write_file(directory.join(LIBRARY), &self.library)?;
        }
        let mut terms = format!(
            "\n==== async-profiler ====\n\n{LIBRARY} is async-profiler, unmodified, from \
             https://github.com/async-profiler/async-profiler.\nIt is under the Apache License 2.0, \
             whose text is in LICENSE-APACHE.\n"
        );
        terms.extend(sh.read_file(self.given.join("NOTICE")));
        Ok(terms)
    }
}
