//! Packages of any Debian release and architecture, unpacked in the cache and never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::{cache, output_of};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Where apt looks for packages.
#[derive(Debug)]
pub(crate) struct Archive {
    /// apt's settings, unless they are this machine's.
    settings: Option<PathBuf>,
}

impl Archive {
    /// This machine's own distribution.
    pub(crate) const OWN: Self = Self { settings: None };

    /// A release such as `trixie`, from the mirror that this machine uses, with fresh lists.
    pub(crate) fn of(release: &str, architecture: &str) -> Result<Self> {
        let mut targets = Command::new("apt-get");
        targets.args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]);
        let mirrors = output_of(&mut targets)?;
        let mirror = mirrors.lines().next().with_context(|| {
            format!("apt has no Debian source to take {release} from (add one, and update)")
        })?;
        let directory = cache::entry(&format!("apt/{release}-{architecture}"), mirror, |state| {
            fs::create_dir_all(state.join("lists/partial"))?;
            fs::write(state.join("status"), "")?;
            let source = format!("deb [signed-by={KEYRING}] {mirror} {release} main\n");
            Ok(fs::write(state.join("sources.list"), source)?)
        })?;
        let state = directory.display();
        let text = format!(
            r#"APT::Architecture "{architecture}"; APT::Architectures "{architecture}";
            Dir::State "{state}"; Dir::State::status "{state}/status"; Dir::Cache "{state}";
            Dir::Etc::sourcelist "{state}/sources.list"; Dir::Etc::sourceparts "-";
            #clear APT::Update::Post-Invoke; #clear APT::Update::Post-Invoke-Success;"#
        );
        let settings = directory.join("apt.conf");
        fs::write(&settings, text.replace("; ", ";\n"))?;
        let archive = Self { settings: Some(settings) };
        output_of(archive.apt("apt-get").arg("update"))?;
        Ok(archive)
    }

    /// The newest package of the first pattern that matches any.
    pub(crate) fn newest(&self, patterns: &[&str]) -> Result<String> {
        for pattern in patterns {
            let found = output_of(self.apt("apt-cache").args(["search", "--names-only", pattern]))?;
            let numbers = |name: &&str| -> Vec<u32> {
                name.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok()).collect()
            };
            let names = found.lines().filter_map(|line| line.split(' ').next());
            if let Some(name) = names.max_by_key(numbers) {
                return Ok(name.to_owned());
            }
        }
        bail!("apt knows no package like {} (run apt-get update)", patterns.join(" or "))
    }

    /// These packages, and all that they depend on.
    pub(crate) fn with_dependencies(&self, packages: &[&str]) -> Result<Vec<String>> {
        let mut simulate = self.apt("apt-get");
        simulate.args(["install", "--simulate", "--no-install-recommends"]).args(packages);
        let plan = output_of(&mut simulate)?;
        let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        Ok(names.map(str::to_owned).collect())
    }

    /// Puts those of a package's files that match `patterns`, or all if there is none, in `directory`.
    pub(crate) fn unpack(&self, package: &str, directory: &Path, patterns: &[&str]) -> Result<()> {
        fs::create_dir_all(directory)?;
        output_of(self.apt("apt-get").args(["download", package]).current_dir(directory))?;
        let script = r#"dpkg-deb --fsys-tarfile "$0"_*.deb |
            tar -x --keep-directory-symlink --wildcards "$@" && rm "$0"_*.deb"#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script, package]).args(patterns).current_dir(directory);
        output_of(&mut shell).map(drop)
    }

    fn apt(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        if let Some(settings) = &self.settings {
            command.arg("--config-file").arg(settings);
        }
        command
    }
}
