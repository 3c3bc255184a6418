//! Makes a release: a tarball and a container image, with no registry.

mod async_profiler;
mod licences;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pilotlight_rig::Tree;
use pilotlight_rig::image::{self, REPRODUCIBLE_TAR};
use serde_json::json;
use xshell::{Shell, cmd};

use self::async_profiler::AsyncProfiler;
use crate::install::{self, CERTIFICATES};
use crate::{run, target_directory};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const OWN_LICENCES: [&str; 3] = ["LICENSE-APACHE", "LICENSE-MIT", "NOTICE"];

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

pub(crate) fn run(sh: &Shell, arguments: Arguments) -> Result<()> {
    install::packages(sh, &[&[CERTIFICATES]])?;
    let async_profiler = arguments.async_profiler.map(|it| AsyncProfiler::find(&it)).transpose()?;
    let binary =
        arguments.binary.map_or_else(|| run::build(sh), |it| Ok(std::path::absolute(it)?))?;
    let version = cmd!(sh, "{binary} --version").ignore_stderr().read().unwrap_or_default();
    ensure!(
        version == format!("pilotlight {VERSION}"),
        "{} does not run as pilotlight {VERSION} (pass one built from this checkout)",
        binary.display()
    );
    let out = arguments.out_dir.map_or_else(|| Ok(target_directory()?.join("dist")), anyhow::Ok)?;
    let out = sh.create_dir(std::path::absolute(out)?)?;
    let staging = tempfile::tempdir_in(&out)?;

    let name = format!("pilotlight-{VERSION}-{}-linux", std::env::consts::ARCH);
    let (tarball, archive) = (format!("{name}.tar.gz"), format!("{name}.image.tar"));
    let unpacked = sh.create_dir(staging.path().join(&name))?;
    let root = sh.create_dir(staging.path().join("rootfs"))?;
    let mut third_party = licences::third_party(sh)?;
    match async_profiler {
        Some(it) => third_party += &it.add(sh, &unpacked, &root)?,
        None => eprintln!("xtask: no --async-profiler, so Java captures will use Flight Recorder"),
    }
    for directory in [unpacked.clone(), sh.create_dir(root.join("usr/share/doc/pilotlight"))?] {
        OWN_LICENCES.iter().try_for_each(|file| sh.copy_file(file, &directory))?;
        sh.write_file(directory.join("THIRD-PARTY"), &third_party)?;
    }

    sh.copy_file(&binary, unpacked.join("pilotlight"))?;
    symlink("pilotlight", unpacked.join("kubectl-pilotlight"))?;
    symlink("pilotlight", unpacked.join("kubectl_complete-pilotlight"))?;
    sh.create_dir(unpacked.join("deploy"))?;
    cmd!(sh, "cp -R deploy/chart deploy/pilotlight.yaml {unpacked}/deploy").quiet().run()?;
    cmd!(sh, "cp -R docs {unpacked}").quiet().run()?;
    let staged = staging.path();
    cmd!(sh, "tar {REPRODUCIBLE_TAR...} --force-local -czf {out}/{tarball} -C {staged} {name}")
        .quiet()
        .run()?;

    fill_image(sh, &binary, &root)?;
    // deploy/Dockerfile has the same settings.
    let settings = json!({
        "User": "65532:65532",
        "Env": ["PATH=/usr/bin"],
        "Entrypoint": ["/usr/bin/pilotlight"],
    });
    image::write(&format!("localhost/pilotlight:{VERSION}"), &root, settings, &out.join(&archive))?;
    // For deploy/Dockerfile, which has to take the files and not the archive.
    sh.remove_path(out.join("rootfs"))?;
    std::fs::rename(root, out.join("rootfs"))?;

    let _out = sh.push_dir(&out);
    sh.write_file("SHA256SUMS", cmd!(sh, "sha256sum {tarball} {archive}").read()? + "\n")?;
    for file in [tarball, archive].map(|file| out.join(file)) {
        eprintln!("xtask: wrote {} ({} MB)", file.display(), file.metadata()?.len() / 1_000_000);
    }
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
