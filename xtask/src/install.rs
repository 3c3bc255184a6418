//! Installs what is missing: the distribution's packages, and other tools under `target/tools`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::target_directory;

/// A program on `PATH` or a file, and the packages that may hold it, of which the first that apt
/// knows is installed.
pub(crate) type Need = (&'static str, &'static [&'static str]);

pub(crate) const BUILD: &[Need] = &[
    ("g++", &["build-essential"]),
    ("git", &["git"]),
    ("protoc", &["protobuf-compiler"]),
    ("/usr/include/google/protobuf/any.proto", &["libprotobuf-dev"]),
];

pub(crate) const CONTAINERS: &[Need] = &[
    ("containerd", &["containerd"]),
    ("runc", &["runc"]),
    ("/bin/busybox", &["busybox-static"]),
    ("musl-gcc", &["musl-tools"]),
];

pub(crate) const CHROMIUM: Need = ("chromium", &["chromium", "chromium-browser"]);

pub(crate) const POSTGRES: Need = ("pg_ctlcluster", &["postgresql"]);
pub(crate) const PGBOUNCER: Need = ("/usr/sbin/pgbouncer", &["pgbouncer"]);

pub(crate) const TESTS: &[Need] = &[
    ("qemu-system-x86_64", &["qemu-system-x86"]),
    ("cpio", &["cpio"]),
    ("debugfs", &["e2fsprogs"]),
    ("xz", &["xz-utils"]),
    ("pdftotext", &["poppler-utils"]),
    ("debuginfod", &["debuginfod"]),
    ("nginx", &["nginx-light", "nginx"]),
    ("profile-bpfcc", &["bpfcc-tools"]),
    ("script", &["bsdutils"]),
    ("objcopy", &["binutils"]),
    ("pip3", &["python3-pip"]),
    ("unzip", &["unzip"]),
    ("openssl", &["openssl"]),
    ("podman", &["podman"]),
    ("php", &["php-cli"]),
    ("ruby", &["ruby"]),
    ("/usr/share/doc/libboost-context-dev", &["libboost-context-dev"]),
    ("/usr/share/doc/libjemalloc2", &["libjemalloc2"]),
    ("/usr/share/doc/libtcmalloc-minimal4", &["libtcmalloc-minimal4"]),
    ("/usr/share/doc/libmimalloc2.0", &["libmimalloc2.0"]),
    ("/usr/lib/python3/dist-packages/greenlet", &["python3-greenlet"]),
    ("/usr/aarch64-linux-gnu/lib/libc.so.6", &["libc6-arm64-cross"]),
];

/// With [`CONTAINERS`] and [`DOWNLOADS`], what a cluster needs besides the programs that the rig
/// installs.
pub(crate) const KUBERNETES: &[Need] = &[
    ("/usr/lib/cni/bridge", &["containernetworking-plugins"]),
    ("ip", &["iproute2"]),
    ("iptables", &["iptables"]),
    ("openssl", &["openssl"]),
];

pub(crate) const CERTIFICATES: Need = ("/etc/ssl/certs/ca-certificates.crt", &["ca-certificates"]);
pub(crate) const DOWNLOADS: &[Need] = &[("curl", &["curl"]), CERTIFICATES];

/// A tool of which distributions often have too old a release.
#[derive(Debug)]
pub(crate) struct Tool {
    name: &'static str,
    version_argument: &'static str,
    oldest: (u32, u32),
    conda_package: &'static str,
    /// Its makers' archive for x86-64 and for arm64.
    releases: [&'static str; 2],
}

pub(crate) const NODE: Tool = Tool {
    name: "node",
    version_argument: "--version",
    oldest: (20, 19),
    conda_package: "nodejs>=22.12",
    releases: [
        "https://nodejs.org/dist/v22.20.0/node-v22.20.0-linux-x64.tar.gz",
        "https://nodejs.org/dist/v22.20.0/node-v22.20.0-linux-arm64.tar.gz",
    ],
};

pub(crate) const GO: Tool = Tool {
    name: "go",
    version_argument: "version",
    oldest: (1, 22),
    conda_package: "go-nocgo",
    releases: [
        "https://go.dev/dl/go1.25.1.linux-amd64.tar.gz",
        "https://go.dev/dl/go1.25.1.linux-arm64.tar.gz",
    ],
};

/// Debian 12 has no package of it, so without micromamba it is built with [`GO`].
pub(crate) fn grpcurl(sh: &Shell) -> Result<()> {
    if present(sh, "grpcurl") {
        return Ok(());
    }
    let directory = directory("grpcurl")?;
    eprintln!("xtask: no grpcurl; installing one in {}", directory.display());
    sh.remove_path(&directory)?;
    if present(sh, "micromamba") {
        return Ok(conda(sh, &directory, "grpcurl").run()?);
    }
    let install = cmd!(sh, "go install github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.3");
    Ok(install.env("GOBIN", directory.join("bin")).run()?)
}

/// `PATH` with the tools in front, and with the directories that a user's often lacks.
pub(crate) fn search_path(sh: &Shell) -> Result<OsString> {
    let tools = [directory(NODE.name)?, directory(GO.name)?, directory("grpcurl")?];
    let tools = tools.map(|tool| tool.join("bin"));
    let inherited = sh.var_os("PATH").unwrap_or_default();
    let system = ["/usr/sbin", "/sbin", "/snap/bin"].map(PathBuf::from);
    let all = tools.into_iter().chain(std::env::split_paths(&inherited)).chain(system);
    Ok(std::env::join_paths(all)?)
}

pub(crate) fn directory(tool: &str) -> Result<PathBuf> {
    Ok(target_directory()?.join("tools").join(tool))
}

/// Whether a program is on `PATH`, or an absolute path exists.
pub(crate) fn present(sh: &Shell, name: &str) -> bool {
    let path = sh.var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(name).exists())
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The start of a command line that runs as root, in this user's environment.
pub(crate) fn as_root(sh: &Shell) -> Result<Cmd<'_>> {
    if is_root() {
        return Ok(sh.cmd("env").quiet());
    }
    ensure!(present(sh, "sudo"), "this step needs root, and there is no sudo (run it as root)");
    // sudo resets these two even when told to keep the environment.
    let kept = ["PATH", "HOME"].map(|name| format!("{name}={}", sh.var(name).unwrap_or_default()));
    Ok(cmd!(sh, "sudo --preserve-env env {kept...}").quiet())
}

pub(crate) fn packages(sh: &Shell, needs: &[&[Need]]) -> Result<()> {
    let missing: Vec<_> = needs.concat().into_iter().filter(|(n, _)| !present(sh, n)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    ensure!(present(sh, "apt-get"), "missing {names}, and there is no apt-get (install them)");
    eprintln!("xtask: missing {names}");
    let apt = || {
        let apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600"];
        anyhow::Ok(as_root(sh)?.arg("DEBIAN_FRONTEND=noninteractive").args(apt))
    };
    // One broken source fails the update, and the others may still have what is needed.
    apt()?.arg("update").ignore_status().run()?;
    let mut chosen = Vec::new();
    for (name, packages) in missing {
        let known = |package: &&&str| {
            let show = cmd!(sh, "apt-cache show --no-all-versions").arg(package);
            show.ignore_stderr().read().is_ok_and(|record| !record.is_empty())
        };
        chosen.push(*packages.iter().find(known).with_context(|| {
            let packages = packages.join(" or ");
            format!("{name} is missing and apt has no {packages} (add a source that has it)")
        })?);
    }
    eprintln!("xtask: installing with apt: {}", chosen.join(" "));
    let install = apt()?.args(["install", "--yes", "--no-install-recommends"]).args(chosen);
    Ok(install.ignore_stdout().run()?)
}

pub(crate) fn tool(sh: &Shell, tool: &Tool) -> Result<()> {
    let Tool { name, version_argument, oldest, conda_package, releases } = *tool;
    let printed = cmd!(sh, "{name} {version_argument}").ignore_stderr().read().unwrap_or_default();
    if version_in(&printed).is_some_and(|version| version >= oldest) {
        return Ok(());
    }
    let directory = directory(name)?;
    let (major, minor) = oldest;
    eprintln!(
        "xtask: no {name} {major}.{minor} or later; installing one in {}",
        directory.display()
    );
    sh.remove_path(&directory)?;
    if present(sh, "micromamba") {
        return Ok(conda(sh, &directory, conda_package).run()?);
    }
    packages(sh, &[DOWNLOADS])?;
    let url = releases[usize::from(cfg!(target_arch = "aarch64"))];
    let archive = sh.create_dir(&directory)?.join("release.tar.gz");
    cmd!(sh, "curl --fail --silent --show-error --location --output {archive} {url}").run()?;
    cmd!(sh, "tar -xzf {archive} --strip-components=1 -C {directory}").quiet().run()?;
    Ok(sh.remove_path(archive)?)
}

pub(crate) fn conda<'a>(sh: &'a Shell, directory: &std::path::Path, package: &str) -> Cmd<'a> {
    cmd!(
        sh,
        "micromamba create --quiet --yes --prefix {directory} --override-channels -c conda-forge {package}"
    )
}

pub(crate) fn nextest(sh: &Shell) -> Result<()> {
    if cmd!(sh, "cargo nextest --version").ignore_stderr().read().is_err() {
        eprintln!("xtask: installing cargo-nextest with cargo, which takes some minutes");
        cmd!(sh, "cargo install --locked cargo-nextest@0.9.143").run()?;
    }
    Ok(())
}

/// Installs the web page's development dependencies, unless they match the lock file already.
pub(crate) fn ui_dependencies(sh: &Shell) -> Result<()> {
    let _ui = sh.push_dir("collector/ui");
    let (lock, stamp) = (sh.read_file("package-lock.json")?, "node_modules/.installed-lock");
    if !sh.read_file(stamp).is_ok_and(|installed| installed == lock) {
        cmd!(sh, "npm ci --include=dev --no-audit --no-fund").ignore_stdout().run()?;
        sh.write_file(stamp, lock)?;
    }
    Ok(())
}

/// The first two numbers in what a program says of its version.
fn version_in(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok());
    Some((numbers.next()?, numbers.next()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Versions compare as numbers, in Node's spelling and in Go's.
    #[test]
    fn versions_are_read_from_either_tool() {
        assert!(version_in("v20.9.0") < Some(NODE.oldest));
        assert_eq!(version_in("go version go1.26.1 linux/amd64"), Some((1, 26)));
        assert_eq!(version_in(""), None);
    }
}
