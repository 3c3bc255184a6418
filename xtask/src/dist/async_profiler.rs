//! Adds async-profiler, which the agent loads into JVMs, to a release.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::install::{self, DOWNLOADS};

const LIBRARY: &str = "libasyncProfiler.so";
/// The chart's `agent.java.asyncProfiler` looks here.
const IN_IMAGE: &str = "usr/lib/pilotlight";
/// ELF's number for this machine.
const MACHINE: u8 = if cfg!(target_arch = "aarch64") { 183 } else { 62 };
/// The release that is published with Pilotlight.
const PINNED: &str = "4.5";
/// Its archives for x86-64 and for arm64, and the SHA-256 of each.
const ARCHIVES: [(&str, &str); 2] = [
    ("x64", "89546fbb9ee0fc5496c7edd4099b0709489bc78b0d8057ccbb4b801f6b032b62"),
    ("arm64", "64c41d1465d60097439c50d7e924b4946f1f62b1cbd21ce5b034fad09c0d6979"),
];

#[derive(Debug)]
pub(crate) struct AsyncProfiler {
    library: Vec<u8>,
    given: PathBuf,
    /// Not known of one that the user gave.
    pub(crate) version: Option<&'static str>,
}

impl AsyncProfiler {
    /// Fetches the pinned release from its makers, and checks it.
    pub(crate) fn download(sh: &Shell) -> Result<Self> {
        install::packages(sh, &[DOWNLOADS])?;
        let (arch, sum) = ARCHIVES[usize::from(cfg!(target_arch = "aarch64"))];
        let url = format!(
            "https://github.com/async-profiler/async-profiler/releases/download/v{PINNED}/async-profiler-{PINNED}-linux-{arch}.tar.gz"
        );
        let directory = install::directory("async-profiler")?;
        sh.remove_path(&directory)?;
        let _directory = sh.push_dir(sh.create_dir(&directory)?);
        cmd!(sh, "curl --fail --silent --show-error --location --output release.tar.gz {url}")
            .run()?;
        cmd!(sh, "sha256sum --check").stdin(format!("{sum}  release.tar.gz\n")).run()?;
        cmd!(sh, "tar -xzf release.tar.gz --strip-components=1").quiet().run()?;
        Ok(Self { version: Some(PINNED), ..Self::find(&directory)? })
    }

    pub(crate) fn find(given: &Path) -> Result<Self> {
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
        Ok(Self { library, given: std::path::absolute(given)?, version: None })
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

#[cfg(test)]
mod tests {
    use super::*;

    /// An image from the Dockerfile has the same async-profiler as a published one.
    #[test]
    fn dockerfile_pins_the_same_release() {
        let dockerfile = include_str!("../../../deploy/Dockerfile");
        assert!(dockerfile.contains(&format!("version={PINNED};")));
        for (arch, sum) in ARCHIVES {
            assert!(dockerfile.contains(&format!("arch={arch} sum={sum} ")), "{arch}");
        }
    }
}
