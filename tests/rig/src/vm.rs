//! A virtual machine with cgroup v2 only, for tests that need another kernel or
//! change the whole machine.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::kernel::{self, Linux};
use crate::tree::Tree;
use crate::{cache, output_of, workloads};

/// The initial root cannot be pivoted or unmounted, so a mount of it takes its place.
const INIT: &str = "#!/bin/sh
mkdir /.root && mount --bind / /.root && cd /.root && mount --move . / && exec chroot . /boot.sh
";

/// The command writes to the second serial port, apart from the kernel's messages on the first.
const BOOT: &str = "#!/bin/sh
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
ln -s /proc/self/fd /dev/fd
chmod 1777 /tmp
ip link set lo up
stty -F /dev/ttyS1 raw
(sh /command.sh </dev/null 2>&1; echo $? >/status) | cat >/dev/ttyS1
echo \"exit status of the command: $(cat /status)\"
reboot -f
";

/// A machine yet to be booted. It is emulated, and so about ten times slower than its host.
#[derive(Debug)]
#[must_use]
pub struct Vm {
    files: Vec<PathBuf>,
    kernel: Linux,
    kernel_arguments: String,
    timeout: Duration,
}

/// What a command did in a machine.
#[derive(Debug)]
pub struct VmOutput {
    pub code: i32,
    /// Its standard output and standard error, interleaved.
    pub output: String,
    /// The kernel's warnings.
    pub console: String,
}

impl Default for Vm {
    fn default() -> Self {
        let kernel_arguments = "console=ttyS0 quiet panic=-1 cgroup_no_v1=all".to_owned();
        Self {
            files: Vec::new(),
            kernel: Linux::V6_1,
            kernel_arguments,
            timeout: Duration::from_secs(600),
        }
    }
}

impl Vm {
    /// Adds a file of the host with its libraries, or a whole directory, at the same path.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self
    }

    /// Adds every workload built so far, so that asking for one again needs no compiler.
    pub fn built_workloads(self) -> Result<Self> {
        Ok(self.file(workloads::sources()).file(cache::root()?.join("workloads")))
    }

    /// Boots this kernel, in place of Linux 6.1.
    pub fn kernel(self, kernel: Linux) -> Self {
        Self { kernel, ..self }
    }

    /// Adds to the kernel's command line: `maxcpus=1` boots with the second CPU offline.
    pub fn kernel_argument(mut self, argument: &str) -> Self {
        self.kernel_arguments.extend([" ", argument]);
        self
    }

    /// How long it may run, in place of ten minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Boots with two CPUs, runs a program as root and powers off. The program is a path on the
    /// host or the bare name of a busybox applet.
    pub fn run(self, program: impl AsRef<Path>, arguments: &[&str]) -> Result<VmOutput> {
        let directory = TempDir::with_prefix("pilotlight-vm-")?;
        self.pack(directory.path(), program.as_ref(), arguments)?;
        let mut qemu = Command::new("timeout");
        qemu.arg("--foreground").arg(self.timeout.as_secs().to_string()).current_dir(&directory);
        qemu.args(["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "3G"]);
        qemu.args(["-nodefaults", "-display", "none", "-nic", "none", "-no-reboot"]);
        qemu.args(["-serial", "file:console", "-serial", "file:output", "-initrd", "initramfs"]);
        qemu.arg("-kernel")
            .arg(kernel::image(self.kernel)?)
            .args(["-append", &self.kernel_arguments]);
        let ended = output_of(&mut qemu);

        let [console, output] = ["console", "output"].map(|name| {
            let bytes = fs::read(directory.path().join(name)).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let code = ended.and_then(|_| exit_status(&console).context("it crashed"));
        let code =
            code.with_context(|| format!("the machine did not finish:\n{console}\n{output}"))?;
        Ok(VmOutput { code, output, console })
    }

    fn pack(&self, directory: &Path, program: &Path, arguments: &[&str]) -> Result<()> {
        let tree = Tree::create(directory.join("tree"))?;
        let files = self.files.iter().map(PathBuf::as_path);
        files.chain(program.is_absolute().then_some(program)).try_for_each(|f| tree.add(f))?;
        let program = program.to_string_lossy();
        let command = shell_line(&[&[&*program], arguments].concat());
        for (name, script) in [("init", INIT), ("boot.sh", BOOT), ("command.sh", &command)] {
            fs::write(tree.root().join(name), script)?;
            fs::set_permissions(tree.root().join(name), fs::Permissions::from_mode(0o755))?;
        }
        let archive = "find . | cpio --create --quiet --format=newc >../initramfs";
        output_of(Command::new("sh").args(["-c", archive]).current_dir(tree.root())).map(drop)
    }
}

/// The command's exit code, from what a machine wrote to its console.
pub(crate) fn exit_status(console: &str) -> Option<i32> {
    console.split_once("exit status of the command: ")?.1.lines().next()?.parse().ok()
}

pub(crate) fn shell_line(words: &[&str]) -> String {
    let quoted = words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''")));
    Vec::from_iter(quoted).join(" ")
}
