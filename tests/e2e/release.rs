//! The release that `cargo xtask dist` packs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pilotlight_rig::{Cgroup, Containerd, Workload, java, output_of, signal, wait_until};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::batches::BINARY;

/// The binary under test, packed and unpacked again.
pub(crate) struct Release {
    pub(crate) image: PathBuf,
    /// What the tarball holds.
    pub(crate) unpacked: PathBuf,
    _directory: TempDir,
}

impl Release {
    pub(crate) fn make() -> Self {
        let directory = TempDir::with_prefix("pilotlight-release-").unwrap();
        let out = directory.path();
        let mut xtask = Command::new(Path::new(BINARY).with_file_name("xtask"));
        xtask.args(["dist", "--binary", BINARY, "--out-dir"]).arg(out);
        output_of(xtask.arg("--async-profiler").arg(java::async_profiler().unwrap())).unwrap();
        let name =
            format!("pilotlight-{}-{}-linux", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
        let unpack = r#"sha256sum --check SHA256SUMS && tar -xzf "$0.tar.gz""#;
        output_of(Command::new("sh").args(["-c", unpack, &name]).current_dir(out)).unwrap();
        let (image, unpacked) = (out.join(format!("{name}.image.tar")), out.join(name));
        Self { image, unpacked, _directory: directory }
    }
}

/// Unpacked in another directory, the tarball's binary runs `up`, which profiles a program and serves
/// the web page.
#[test]
fn tarball_runs_up() {
    let release = Release::make();
    let licences = fs::read_to_string(release.unpacked.join("THIRD-PARTY")).unwrap();
    assert!(licences.contains("\ninferno ") && !licences.contains("\nproptest "));
    assert!(licences.contains("==== async-profiler ===="));
    for file in
        ["LICENSE-APACHE", "LICENSE-MIT", "NOTICE", "kubectl-pilotlight", "libasyncProfiler.so"]
    {
        assert!(release.unpacked.join(file).is_file(), "{file}");
    }

    let (node, host) = (Containerd::start().unwrap(), Cgroup::create().unwrap());
    let address = pilotlight_rig::free_address().unwrap().to_string();
    let binary = release.unpacked.join("pilotlight");
    let mut up = host.command(&binary);
    up.args(["up", "--interval", "1s", "--data-dir", "data", "--state-dir", "state"]);
    up.args(["--listen", &address, "--containerd-socket"]).arg(node.socket());
    // To `up`, the test's own cgroup is then the whole host.
    up.arg("--cgroup-root").arg(host.directory());
    let mut up = up.current_dir(&release.unpacked).env_clear().spawn().unwrap();
    let mut busy = host.command(Workload::C.build().unwrap()).arg("600").spawn().unwrap();

    let url = format!("http://{address}");
    wait_until("the program's stacks", || {
        assert_eq!(up.try_wait()?, None);
        let query = ["query", "cpu", "--format", "folded", "--collector", &url];
        Ok(output_of(Command::new(&binary).args(query)).is_ok_and(|it| it.contains("outer;heavy")))
    })
    .unwrap();
    let page = output_of(Command::new("curl").args(["-fsS", "--noproxy", "*", &url])).unwrap();
    assert!(page.contains("<title>Pilotlight"), "{page}");
    signal(&up, Signal::TERM).unwrap();
    assert!(up.wait().unwrap().success());
    busy.kill().and_then(|()| busy.wait()).unwrap();
}
