//! Runs a static binary in a root that has only `/proc`, `/sys`, `/dev` and a program to profile.
//!
//! xtask runs itself again for this, in namespaces that take the mounts and the network with them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pilotlight_rig::{output_of, workloads};
use xshell::{Shell, cmd};

use crate::install::{self, BUILD, CERTIFICATES, Need};
use crate::release::loopback::{self, Server};

const NEEDS: &[Need] =
    &[("dnsmasq", &["dnsmasq-base"]), ("ip", &["iproute2"]), ("openssl", &["openssl"])];

/// A name that only `/etc/hosts` has.
const IN_HOSTS: &str = "listed.test";
/// A Service's short name, which the DNS server knows only with a pod's search domain.
const IN_DNS: &str = "collector.pilotlight.svc";
const CLUSTER_DOMAIN: &str = "cluster.test";
const COLLECTOR_PORT: u16 = 4040;
const DNS_PORT: u16 = 53;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    binary: PathBuf,
    /// A static build of `split.c`
    program: PathBuf,
    /// An empty directory to mount over
    scratch: PathBuf,
}

pub(super) fn run(sh: &Shell, binary: &Path) -> Result<()> {
    install::packages(sh, &[BUILD, NEEDS])?;
    let flags = ["-O2", "-fomit-frame-pointer", "-static"];
    let program = workloads::compile_c("split_static", "split.c", &flags)?;
    let scratch = tempfile::tempdir()?;
    install::as_root(sh)?
        .args(["unshare", "--mount", "--propagation=private", "--net"])
        .arg(std::env::current_exe()?)
        .args(["release", "check-in-empty-root"])
        .args([binary, &program, scratch.path()])
        .run()
        .context("the binary does not work in an empty root")
}

pub(crate) fn inside(sh: &Shell, arguments: &Arguments) -> Result<()> {
    let Arguments { binary, program, scratch } = arguments;
    cmd!(sh, "mount -t tmpfs tmpfs {scratch}").quiet().run()?;
    let root = sh.create_dir(scratch.join("root"))?;
    for name in ["proc", "sys", "dev"] {
        let mount_point = sh.create_dir(root.join(name))?;
        cmd!(sh, "mount --rbind /{name} {mount_point}").quiet().run()?;
    }
    sh.copy_file(binary, root.join("pilotlight"))?;
    sh.copy_file(program, root.join("program"))?;
    records(&root)?;
    reaches_a_collector(sh, &root, scratch)
}

/// The binary in the root, with no environment.
fn pilotlight(root: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("/usr/sbin/chroot");
    command.env_clear().arg(root).arg("/pilotlight").args(arguments);
    command
}

fn records(root: &Path) -> Result<()> {
    let record = ["record", "--format", "folded", "--", "/program", "2"];
    let folded = output_of(&mut pilotlight(root, &record))?;
    for stack in [";main;outer;heavy", ";main;outer;light"] {
        ensure!(folded.contains(stack), "`record` found no {stack} in:\n{folded}");
    }
    eprintln!("xtask: in an empty root, `record` unwinds a program and names its functions");
    Ok(())
}

/// Adds the files that a pod has, and has the binary find itself by name and speak TLS to itself.
fn reaches_a_collector(sh: &Shell, root: &Path, scratch: &Path) -> Result<()> {
    cmd!(sh, "ip link set lo up").quiet().run()?;
    sh.write_file(root.join("etc/hosts"), format!("127.0.0.1 {IN_HOSTS}\n"))?;
    let resolver = format!("nameserver 127.0.0.1\nsearch {CLUSTER_DOMAIN}\noptions ndots:5\n");
    sh.write_file(root.join("etc/resolv.conf"), resolver)?;
    // A binary that heeded this would find no host. On a real machine, it would load the module
    // and crash: see cli/src/name_service.rs.
    sh.write_file(root.join("etc/nsswitch.conf"), "hosts: myhostname\n")?;
    let certificate = loopback::certificate(sh, root, &format!("DNS:{IN_HOSTS},DNS:{IN_DNS}"))?;

    let dns = cmd!(sh, "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts")
        .arg(format!("--host-record={IN_DNS}.{CLUSTER_DOMAIN},127.0.0.1"));
    let _dns = Server::start(dns.into(), DNS_PORT, &scratch.join("dns.log"))?;
    let mut collector = pilotlight(root, &["collector", "--data-dir", "/data"]);
    collector.args(["--listen", &format!("127.0.0.1:{COLLECTOR_PORT}")]);
    collector.args(["--allow-host", &format!("{IN_HOSTS},{IN_DNS}")]);
    collector.args(["--tls-cert", "/tls.crt", "--tls-key", "/tls.key"]);
    let _collector = Server::start(collector, COLLECTOR_PORT, &scratch.join("collector.log"))?;

    let ask = |host: &str, flags: &[&str]| {
        let url = format!("https://{host}:{COLLECTOR_PORT}");
        output_of(pilotlight(root, &["targets", "--collector", &url]).args(flags))
    };
    ask(IN_HOSTS, &["--tls-ca", "/tls.crt"])?;
    ensure!(ask(IN_HOSTS, &[]).is_err(), "the binary trusts a certificate that it was not given");
    sh.write_file(root.join(&CERTIFICATES.0[1..]), sh.read_file(certificate)?)?;
    ask(IN_DNS, &[])?;
    eprintln!("xtask: it finds a collector by /etc/hosts and by DNS, and speaks TLS to it");
    Ok(())
}
