//! Makes one platform's files of a release, on that platform.

mod binary;
mod sbom;
mod system_package;

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use self::system_package::SystemPackage;
use super::destination::Destination;
use super::{Directory, check};
use crate::dist::async_profiler::AsyncProfiler;
use crate::dist::deploy::LOCAL_IMAGE;
use crate::dist::platform::Platform;
use crate::dist::{self, Contents, OWN_LICENCES, TAR};
use crate::install::CERTIFICATES;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Add this async-profiler on Linux, and download none: its unpacked release, or its library
    #[arg(long, value_name = "PATH")]
    async_profiler: Option<PathBuf>,
    /// Build with the `dev` profile, to try these steps sooner. Such a binary holds no web page
    #[arg(long)]
    dev: bool,
    #[command(flatten)]
    directory: Directory,
}

pub(super) fn run(sh: &Shell, arguments: &Arguments) -> Result<()> {
    let platform = Platform::HOST;
    let destination = Destination::from_environment(|name| sh.var(name).ok())?;
    let image = destination.map_or_else(|| LOCAL_IMAGE.to_owned(), |found| found.image());
    let async_profiler = match &arguments.async_profiler {
        _ if !platform.is_linux() => None,
        Some(given) => Some(AsyncProfiler::find(given)?),
        None => Some(AsyncProfiler::download(sh)?),
    };
    let binary = binary::build(sh, arguments.dev)?;
    check::run(sh, &binary)?;

    let out = sh.create_dir(arguments.directory.path()?)?;
    let staging = tempfile::tempdir_in(&out)?;
    let staged = staging.path();
    let mut packages = Vec::new();
    let mut system_terms = String::new();
    if platform.is_linux() {
        packages = SystemPackage::linked_statically(sh)?;
        system_terms = system_package::terms(sh, &packages)?;
        packages.push(SystemPackage::named(sh, CERTIFICATES.1[0])?);
    }
    let contents = Contents {
        binary: &binary,
        async_profiler: async_profiler.as_ref(),
        image: &image,
        system_terms: &system_terms,
    };
    dist::pack(sh, &contents, staged)?;
    pack_for_krew(sh, staged)?;
    let sbom = sbom::describe(sh, &contents, &packages)?;
    sh.write_file(staged.join(platform.sbom()), format!("{sbom:#}\n"))?;

    platform.files().iter().try_for_each(|file| {
        std::fs::rename(staged.join(file), out.join(file))?;
        dist::announce(&out.join(file))
    })
}

/// krew refuses an archive that has links, as the tarball does. So it gets the binary and the
/// licences alone.
fn pack_for_krew(sh: &Shell, staged: &Path) -> Result<()> {
    let platform = Platform::HOST;
    let tarball = staged.join(platform.tarball());
    cmd!(sh, "{TAR} --force-local -xzf {tarball} -C {staged}").quiet().run()?;
    let members = [&["pilotlight", "THIRD-PARTY"], OWN_LICENCES.as_slice()].concat();
    let archive = staged.join(platform.plugin_archive());
    dist::compress(sh, &staged.join(platform.stem()), &members, &archive)
}
