//! Asks dpkg about the distribution's files that end up in a release.

use std::fmt::Write;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

/// What the linker takes a static binary's C code from.
const ARCHIVES: [&str; 3] = ["libc.a", "libgcc_eh.a", "liblzma.a"];

/// An installed package of Debian or Ubuntu.
#[derive(Debug)]
pub(super) struct SystemPackage {
    /// `debian` or `ubuntu`.
    pub(super) distribution: String,
    pub(super) name: String,
    pub(super) version: String,
    /// The source package, by which vulnerabilities are listed.
    pub(super) source: String,
}

impl SystemPackage {
    pub(super) fn named(sh: &Shell, name: &str) -> Result<Self> {
        let format = "${Package} ${Version} ${source:Package}";
        let printed = cmd!(sh, "dpkg-query --show --showformat {format} {name}").read()?;
        let [name, version, source] = Vec::from_iter(printed.split(' '))[..] else {
            bail!("dpkg-query gave `{printed}` for {name}");
        };
        let system = sh.read_file("/etc/os-release")?;
        let distribution = system.lines().find_map(|line| line.strip_prefix("ID="));
        Ok(Self {
            distribution: distribution.context("/etc/os-release has no ID")?.to_owned(),
            name: name.to_owned(),
            version: version.to_owned(),
            source: source.to_owned(),
        })
    }

    pub(super) fn linked_statically(sh: &Shell) -> Result<Vec<Self>> {
        let owner = |archive| {
            let path = std::fs::canonicalize(cmd!(sh, "cc -print-file-name={archive}").read()?)
                .with_context(|| format!("the C compiler finds no {archive}"))?;
            let found = cmd!(sh, "dpkg-query --search {path}").read()?;
            Self::named(sh, found.split_once(": ").context("dpkg-query named no package")?.0)
        };
        ARCHIVES.into_iter().map(owner).collect()
    }
}

/// The licences of packages that are linked in, for the end of `THIRD-PARTY`.
pub(super) fn terms(sh: &Shell, packages: &[SystemPackage]) -> Result<String> {
    let mut terms = String::new();
    for SystemPackage { distribution, name, version, source } in packages {
        let copyright = sh.read_file(format!("/usr/share/doc/{name}/copyright"))?;
        write!(
            terms,
            "\n==== {source} ====\n\nThe binary holds parts of {distribution}'s {name} {version}, \
             unmodified. Their source is that\ndistribution's source package {source}. To link \
             Pilotlight with another version, install that\nand run `cargo xtask release build` \
             in Pilotlight's source.\n\n{copyright}"
        )?;
    }
    // glibc's, and the one that GCC's runtime exception amends. Debian's files only point to them.
    for licence in ["LGPL-2.1", "GPL-3"] {
        let text = sh.read_file(format!("/usr/share/common-licenses/{licence}"))?;
        write!(terms, "\n==== {licence} ====\n\n{text}")?;
    }
    Ok(terms)
}
