//! Publishes to a registry on loopback, which asks for TLS and a password as a real one does.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;
use xshell::{Shell, cmd};

use super::destination::Destination;
use super::loopback::{self, Server};
use super::publish::signer::Signer;
use super::publish::{self, Release};
use crate::dist::platform::Platform;
use crate::install::{self, Need};

const NEEDS: &[Need] = &[
    ("docker-registry", &["docker-registry"]),
    ("htpasswd", &["apache2-utils"]),
    ("openssl", &["openssl"]),
];
/// The user and the password.
const LOGIN: &str = "rehearsal";

/// Takes the platforms that have been built.
pub(super) fn run(sh: &Shell, directory: &Path) -> Result<()> {
    let is_built = |platform: &Platform| directory.join(platform.tarball()).exists();
    let platforms = Vec::from_iter(Platform::ALL.into_iter().filter(is_built));
    ensure!(
        platforms.iter().any(|platform| platform.is_linux()),
        "{} has no build for Linux (run `cargo xtask release build`)",
        directory.display()
    );
    install::packages(sh, &[NEEDS])?;
    let scratch = tempfile::tempdir()?;
    let certificate = loopback::certificate(sh, scratch.path(), "IP:127.0.0.1")?;
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let _registry = start_registry(sh, scratch.path(), port)?;

    let sh = &sh.clone();
    // Go's programs trust the system's CAs besides, which tools that are missing are fetched with.
    sh.set_var("SSL_CERT_DIR", certificate.with_file_name(""));
    let destination = Destination {
        homepage: "https://localhost/rehearsal/pilotlight".to_owned(),
        registry: format!("127.0.0.1:{port}"),
        repository: "rehearsal/pilotlight".to_owned(),
    };
    let release = Release {
        directory,
        platforms: &platforms,
        destination: &destination,
        signer: &Signer::with_new_key(sh, scratch.path())?,
        user: LOGIN,
        password: LOGIN,
    };
    let pushed = publish::push(sh, &release)?;
    eprintln!("xtask: GitHub would get {}, and these notes:\n", pushed.files.join(", "));
    eprintln!("{}", pushed.notes);
    Ok(())
}

fn start_registry(sh: &Shell, directory: &Path, port: u16) -> Result<Server> {
    let _directory = sh.push_dir(directory);
    cmd!(sh, "htpasswd -cbB logins {LOGIN} {LOGIN}").quiet().ignore_stderr().run()?;
    let settings = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": directory.join("registry")}},
        "auth": {"htpasswd": {"realm": "rehearsal", "path": "logins"}},
        "http": {
            "addr": format!("127.0.0.1:{port}"),
            "tls": {"certificate": "tls.crt", "key": "tls.key"},
        },
    });
    sh.write_file("registry.json", settings.to_string())?;
    let registry = cmd!(sh, "docker-registry serve registry.json");
    Server::start(registry.into(), port, &directory.join("registry.log"))
}
