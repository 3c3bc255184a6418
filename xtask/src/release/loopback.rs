//! Servers that the checks and the rehearsal start on loopback, and their certificate.

use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use pilotlight_rig::wait_until;
use xshell::{Shell, cmd};

/// A process that listens on a TCP port, and is killed when this is dropped.
#[derive(Debug)]
pub(super) struct Server(Child);

impl Server {
    /// Returns once it listens. What it prints goes to `log`, which is quoted if it ends first.
    pub(super) fn start(mut command: Command, port: u16, log: &Path) -> Result<Self> {
        let file = std::fs::File::create(log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        let mut server = Self(child.with_context(|| format!("cannot run {command:?}"))?);
        wait_until(&format!("a server on port {port}"), || match server.0.try_wait()? {
            Some(status) => {
                bail!("{command:?} ended ({status}): {}", std::fs::read_to_string(log)?)
            }
            None => Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()),
        })?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Writes `tls.crt` and `tls.key` in `directory`, for `names` such as `DNS:a,IP:127.0.0.1`.
/// Returns the certificate's path. It signs itself, so it is also what a client has to trust.
pub(super) fn certificate(sh: &Shell, directory: &Path, names: &str) -> Result<PathBuf> {
    let (certificate, key) = (directory.join("tls.crt"), directory.join("tls.key"));
    cmd!(
        sh,
        "openssl req -x509 -nodes -days 1 -subj /CN=loopback -out {certificate} -keyout {key}"
    )
    .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"])
    .args(["-addext", &format!("subjectAltName={names}")])
    .args(["-addext", "basicConstraints=critical,CA:FALSE"])
    .quiet()
    .ignore_stderr()
    .run()?;
    Ok(certificate)
}
