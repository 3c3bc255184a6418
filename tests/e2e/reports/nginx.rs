//! An nginx on loopback that takes uploads by WebDAV, with basic auth, over HTTP and TLS.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use pilotlight_rig::wait_until;
use tempfile::TempDir;

use super::{Running, read};
use crate::access::secrets::Secrets;

pub(super) const USER: &str = "ci";
pub(super) const PASSWORD: &str = "s3cret pässword";

pub(super) struct Nginx {
    _process: Running,
    pub(super) http: SocketAddr,
    pub(super) https: SocketAddr,
    pub(super) certificate: Secrets,
    directory: TempDir,
}

impl Nginx {
    /// It answers 503 while it has a file `down`.
    pub(super) fn start() -> Self {
        let (directory, certificate) =
            (tempfile::tempdir().unwrap(), Secrets::certificate("IP:127.0.0.1"));
        let [http, https] = [(); 2].map(|()| pilotlight_rig::free_address().unwrap());
        let (here, [crt, key]) =
            (directory.path().display(), ["tls.crt", "tls.key"].map(|it| certificate.path(it)));
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|it| format!("{it}_temp_path {here}/{it};")).concat();
        let config = format!(
            "daemon off; master_process off; pid {here}/pid; events {{}}
            http {{
                {temporary}
                log_format brief '$request_method $status $content_type $request_uri';
                access_log {here}/log brief;
                server {{
                    listen {http}; listen {https} ssl;
                    ssl_certificate {crt}; ssl_certificate_key {key};
                    root {here}/store; dav_methods PUT; create_full_put_path on;
                    auth_basic uploads; auth_basic_user_file {here}/users;
                    if (-f {here}/down) {{ return 503; }}
                    location /moved/ {{ return 307 /elsewhere/; }}
                    location /partly/sidecar/ {{ deny all; }}
                }}
            }}"
        );
        let path = |name| directory.path().join(name);
        fs::create_dir(path("store")).unwrap();
        fs::write(path("users"), format!("{USER}:{{PLAIN}}{PASSWORD}\n")).unwrap();
        fs::write(path("config"), config).unwrap();
        let mut process =
            Running::start(Command::new("nginx").args(["-e", "stderr", "-c"]).arg(path("config")));
        wait_until("nginx to listen", || {
            anyhow::ensure!(process.process.try_wait()?.is_none(), process.printed("stderr"));
            Ok(TcpStream::connect(https).is_ok())
        })
        .unwrap();
        Self { _process: process, http, https, certificate, directory }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// nginx logs a request after it has answered.
    pub(super) fn assert_requests(&self, part: &str, count: usize) {
        wait_until("nginx to log", || Ok(self.requests(part).len() >= count)).unwrap();
        assert_eq!(self.requests(part).len(), count);
    }

    /// `METHOD STATUS TYPE PATH` of each request so far whose path holds `part`.
    pub(super) fn requests(&self, part: &str) -> Vec<String> {
        read(self.path("log")).lines().filter(|it| it.contains(part)).map(String::from).collect()
    }
}
