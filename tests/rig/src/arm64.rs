//! An arm64 machine under QEMU, which runs a cross-built test binary on Debian 13.
//!
//! It has no compiler and no network. While [`TESTS_VARIABLE`] is set, the rig builds workloads and
//! installs runtimes for arm64, in the cache of that binary, where it later finds them.

use std::fs;
use std::io::{BufRead as _, BufReader};
use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub use crate::cache::{ARM64_TESTS_VARIABLE as TESTS_VARIABLE, arm64_tests as tests};
use crate::cross::RELEASE;
use crate::debian::Archive;
use crate::kernel::{self, Linux};
use crate::vm::{exit_status, shell_line};
use crate::{cache, output_of, workloads};

const PACKAGES: &str = "bash busybox-static containerd coreutils dash grep libc-bin libstdc++6 mount \
    nodejs php8.4-cli php8.4-opcache python3 ruby sed tar util-linux";

/// The clock counts instructions, 2 ns each. So a test's result does not depend on the host's load,
/// and a tick can fall on any instruction. Otherwise QEMU interrupts only after a branch, and so
/// never inside a prologue.
const CLOCK: &str = "shift=1,sleep=off";
/// With pointer authentication, by an algorithm that is quick to emulate.
const CPU: &str = "max,pauth-impdef=on,sve=off,sme=off";
const KERNEL_ARGUMENTS: &str = "console=ttyAMA0 quiet panic=-1 cgroup_no_v1=all \
    root=/dev/nvme0n1 rootwait rw init=/boot.sh";

const BOOT: &str = "#!/bin/sh
export PATH=/usr/sbin:/usr/bin HOME=/tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
ln -s /proc/self/fd /dev/fd
busybox ip link set lo up
busybox insmod /overlay.ko
sh /command.sh </dev/null
echo \"exit status of the command: $?\"
busybox reboot -f
";

/// Boots Linux 6.1 with two CPUs, runs a command as root and powers off. The machine has the test
/// binary, its cache and `files`, each at its own path. What it prints goes to standard error as it
/// comes, and is returned with the command's exit code.
pub fn run(files: &[&Path], command: &[&str]) -> Result<(i32, String)> {
    let directory = TempDir::with_prefix_in("machine-", cache::root()?)?;
    write_disk(directory.path(), files, command)?;
    let mut qemu = Command::new("qemu-system-aarch64");
    qemu.args(["-M", "virt", "-cpu", CPU, "-icount", CLOCK, "-smp", "2", "-m", "3G"]);
    qemu.args(["-nodefaults", "-display", "none", "-nic", "none", "-no-reboot"]);
    qemu.args(["-drive", "file=disk,format=raw,if=none,id=disk,cache=unsafe"]);
    qemu.args(["-device", "nvme,drive=disk,serial=root", "-serial", "stdio"]);
    qemu.arg("-kernel").arg(kernel::image(Linux::V6_1OnArm64)?).args(["-append", KERNEL_ARGUMENTS]);
    let qemu = qemu.current_dir(&directory).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut qemu = qemu.spawn().context("cannot run qemu-system-aarch64")?;

    let mut console = String::new();
    for line in BufReader::new(qemu.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        eprintln!("{line}");
        console.extend([&line, "\n"]);
    }
    qemu.wait()?;
    Ok((exit_status(&console).context("the machine did not finish")?, console))
}

fn write_disk(directory: &Path, files: &[&Path], command: &[&str]) -> Result<()> {
    let root = directory.join("root");
    output_of(Command::new("cp").args(["--archive", "--link"]).arg(debian_root()?).arg(&root))?;
    let tests = tests().with_context(|| format!("{TESTS_VARIABLE} is not set"))?;
    let mut copy = Command::new("cp");
    // Some versions look for the parents' attributes below the current directory.
    copy.current_dir("/").args(["--archive", "--parents"]).arg(tests).args(files);
    output_of(copy.arg(cache::workloads_root()?).arg(workloads::sources()).arg(&root))?;
    fs::copy(kernel::overlay_module(Linux::V6_1OnArm64)?, root.join("overlay.ko"))?;
    for (name, script) in [("boot.sh", BOOT), ("command.sh", &shell_line(command))] {
        fs::write(root.join(name), script)?;
        fs::set_permissions(root.join(name), fs::Permissions::from_mode(0o755))?;
    }
    let mut format = Command::new("mke2fs");
    format.args(["-q", "-t", "ext4", "-O", "^has_journal,^metadata_csum", "-d", "root"]);
    output_of(format.args(["disk", "8G"]).current_dir(directory))?;
    Ok(fs::remove_dir_all(root)?)
}

fn debian_root() -> Result<PathBuf> {
    let directory = cache::entry("arm64-root", &format!("{RELEASE} {PACKAGES}"), |directory| {
        let root = directory.join("root");
        _ = fs::remove_dir_all(&root);
        for name in ["bin", "lib", "sbin"] {
            fs::create_dir_all(root.join("usr").join(name))?;
            symlink(Path::new("usr").join(name), root.join(name))?;
        }
        let archive = Archive::of(RELEASE, "arm64")?;
        let packages = archive.with_dependencies(&Vec::from_iter(PACKAGES.split_whitespace()))?;
        packages.iter().try_for_each(|package| archive.unpack(package, &root, &[]))?;
        // Its package would make this link as it is installed.
        Ok(symlink("php8.4", root.join("usr/bin/php"))?)
    })?;
    Ok(directory.join("root"))
}

/// Puts Debian's runtime of a Java release in `prefix`, with its home at `lib/jvm`.
pub(crate) fn install_java(release: u32, prefix: &Path) -> Result<()> {
    // Its settings are links into `/etc`, which a container does not have.
    const MAKE_HOME: &str = r#"set -e; mkdir lib; mv usr/lib/jvm/java-"$0"-openjdk-arm64 lib/jvm
        find lib/jvm -lname '/etc/java-*' | while read -r link; do
            file=.$(readlink "$link"); rm "$link"; [ ! -e "$file" ] || cp "$file" "$link"
        done; rm -r etc usr"#;
    let debian = match release {
        11 => "bullseye",
        17 => "bookworm",
        _ => RELEASE,
    };
    let package = format!("openjdk-{release}-jre-headless");
    Archive::of(debian, "arm64")?.unpack(&package, prefix, &[])?;
    let mut shell = Command::new("sh");
    output_of(shell.args(["-c", MAKE_HOME, &release.to_string()]).current_dir(prefix)).map(drop)
}

/// Makes the machine's own Node, which is Debian's 20, the one in `prefix`.
pub(crate) fn link_node(prefix: &Path) -> Result<()> {
    fs::create_dir_all(prefix.join("bin"))?;
    Ok(symlink("/usr/bin/node", prefix.join("bin/node"))?)
}
