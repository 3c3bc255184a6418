//! Makes a release: a tarball and a container image, with no registry.

pub(crate) mod async_profiler;
pub(crate) mod deploy;
mod licences;
pub(crate) mod platform;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pilotlight_rig::Tree;
use pilotlight_rig::image::{self, REPRODUCIBLE_TAR};
use serde_json::json;
use xshell::{Shell, cmd};

use self::async_profiler::AsyncProfiler;
use self::deploy::LOCAL_IMAGE;
pub(crate) use self::licences::linked_crates;
use self::platform::Platform;
use crate::install::{self, CERTIFICATES};
use crate::{run, target_directory};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
pub(crate) const OWN_LICENCES: [&str; 3] = ["LICENSE-APACHE", "LICENSE-MIT", "NOTICE"];
/// GNU's, as no other makes equal archives of equal files.
pub(crate) const TAR: &str = if cfg!(target_os = "macos") { "gtar" } else { "tar" };

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Pack this `pilotlight` instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Add async-profiler: its unpacked release, or its library
    #[arg(long, value_name = "PATH")]
    async_profiler: Option<PathBuf>,
    /// Where to put the release [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
}

/// What goes into the tarball and the image, besides the checkout's own files.
#[derive(Debug)]
pub(crate) struct Contents<'a> {
    pub(crate) binary: &'a Path,
    pub(crate) async_profiler: Option<&'a AsyncProfiler>,
    /// The image that the tarball's chart and manifest name, without a tag.
    pub(crate) image: &'a str,
    /// The licences of the C libraries that are linked into the binary.
    pub(crate) system_terms: &'a str,
}

pub(crate) fn run(sh: &Shell, arguments: Arguments) -> Result<()> {
    ensure!(Platform::HOST.is_linux(), "an image takes Linux (try `cargo xtask release build`)");
    install::packages(sh, &[&[CERTIFICATES]])?;
    let async_profiler = arguments.async_profiler.map(|it| AsyncProfiler::find(&it)).transpose()?;
    let binary =
        arguments.binary.map_or_else(|| run::build(sh), |it| Ok(std::path::absolute(it)?))?;
    let out = arguments.out_dir.map_or_else(|| Ok(target_directory()?.join("dist")), anyhow::Ok)?;
    let out = sh.create_dir(std::path::absolute(out)?)?;
    if async_profiler.is_none() {
        eprintln!("xtask: no --async-profiler, so Java captures will use Flight Recorder");
    }
    let contents = Contents {
        binary: &binary,
        async_profiler: async_profiler.as_ref(),
        image: LOCAL_IMAGE,
        system_terms: "",
    };
    pack(sh, &contents, &out)?;

    let (tarball, archive) = (Platform::HOST.tarball(), Platform::HOST.image_archive());
    let _out = sh.push_dir(&out);
    sh.write_file("SHA256SUMS", cmd!(sh, "sha256sum {tarball} {archive}").read()? + "\n")?;
    [tarball, archive].iter().try_for_each(|file| announce(&out.join(file)))
}

/// Writes this platform's tarball in `out`, and on Linux the image's archive and `rootfs`.
pub(crate) fn pack(sh: &Shell, contents: &Contents, out: &Path) -> Result<()> {
    let binary = contents.binary;
    let version = cmd!(sh, "{binary} --version").ignore_stderr().read().unwrap_or_default();
    ensure!(
        version == format!("pilotlight {VERSION}"),
        "{} does not run as pilotlight {VERSION} (pass one built from this checkout)",
        binary.display()
    );
    let staging = tempfile::tempdir_in(out)?;

    let name = Platform::HOST.stem();
    let unpacked = sh.create_dir(staging.path().join(&name))?;
    let root = sh.create_dir(staging.path().join("rootfs"))?;
    let mut third_party = licences::third_party(sh)? + contents.system_terms;
    if let Some(async_profiler) = contents.async_profiler {
        third_party += &async_profiler.add(sh, &unpacked, &root)?;
    }
    for directory in [unpacked.clone(), sh.create_dir(root.join("usr/share/doc/pilotlight"))?] {
        OWN_LICENCES.iter().try_for_each(|file| sh.copy_file(file, &directory))?;
        sh.write_file(directory.join("THIRD-PARTY"), &third_party)?;
    }

    sh.copy_file(binary, unpacked.join("pilotlight"))?;
    symlink("pilotlight", unpacked.join("kubectl-pilotlight"))?;
    symlink("pilotlight", unpacked.join("kubectl_complete-pilotlight"))?;
    deploy::copy(sh, contents.image, &unpacked.join("deploy"))?;
    cmd!(sh, "cp -R docs {unpacked}").quiet().run()?;
    compress(sh, staging.path(), &[&name], &out.join(Platform::HOST.tarball()))?;
    if !Platform::HOST.is_linux() {
        return Ok(());
    }

    fill_image(sh, binary, &root)?;
    // deploy/Dockerfile has the same settings.
    let settings = json!({
        "User": "65532:65532",
        "Env": ["PATH=/usr/bin"],
        "Entrypoint": ["/usr/bin/pilotlight"],
    });
    let archive = out.join(Platform::HOST.image_archive());
    image::write(&format!("{LOCAL_IMAGE}:{VERSION}"), &root, settings, &archive)?;
    // For deploy/Dockerfile, which has to take the files and not the archive.
    sh.remove_path(out.join("rootfs"))?;
    Ok(std::fs::rename(root, out.join("rootfs"))?)
}

/// Writes the `members` of a directory as a `.tar.gz`.
pub(crate) fn compress(sh: &Shell, directory: &Path, members: &[&str], to: &Path) -> Result<()> {
    let tar = cmd!(sh, "{TAR} {REPRODUCIBLE_TAR...} --force-local -czf {to} -C {directory}");
    Ok(tar.args(members).quiet().run()?)
}

pub(crate) fn announce(file: &Path) -> Result<()> {
    let megabytes = file.metadata()?.len() as f64 / 1e6;
    eprintln!("xtask: wrote {} ({megabytes:.1} MB)", file.display());
    Ok(())
}

/// The binary, the libraries that it loads and the machine's CAs. There is no shell.
fn fill_image(sh: &Shell, binary: &Path, root: &Path) -> Result<()> {
    sh.copy_file(binary, sh.create_dir(root.join("usr/bin"))?.join("pilotlight"))?;
    let tree = Tree::bare(root.to_owned());
    tree.add_libraries_of(binary)?;
    tree.add(Path::new(CERTIFICATES.0))?;
    for package in ["libc6", "libgcc-s1", "liblzma5", "ca-certificates"] {
        let terms = Path::new("/usr/share/doc").join(package).join("copyright");
        // Only Debian and its kin have them there.
        if terms.exists() {
            tree.add(&terms)?;
        }
    }
    sh.write_file(root.join("etc/nsswitch.conf"), "hosts: files dns\n")?;
    // Whatever the umask was, the image's user can read it all.
    Ok(cmd!(sh, "chmod -R go+rX,go-w {root}").quiet().run()?)
}
