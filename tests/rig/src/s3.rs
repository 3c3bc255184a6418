//! MinIO, with an empty bucket on a loopback port.

use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;

use crate::server::Server;
use crate::{conda, http, output_of};

const CONDA_PACKAGE: &str = "minio-server=2025.01.20.14.49.07";
const GO_MODULE: &str = "github.com/minio/minio@RELEASE.2025-01-20T14-49-07Z";
const BUCKET: &str = "profiles";
const KEY_ID: &str = "rig-key";

/// A running server, killed when dropped.
#[derive(Debug)]
pub struct S3(Server);

impl S3 {
    pub const SECRET_KEY: &str = "rig-bucket-secret";

    /// Installs MinIO in the cache: from conda-forge where there is `micromamba`, else with Go.
    pub fn install(search_path: &OsStr) -> Result<PathBuf> {
        let prefix = conda::install("minio", CONDA_PACKAGE, "MinIO", |prefix| {
            if conda::has_micromamba() {
                return conda::create(prefix, &[CONDA_PACKAGE]);
            }
            let mut go = Command::new("go");
            go.env("PATH", search_path).env("GOBIN", prefix.join("bin"));
            output_of(go.args(["install", GO_MODULE])).map(drop)
        })?;
        Ok(prefix.join("bin/minio"))
    }

    pub fn start() -> Result<Self> {
        let mut s3 = Self(Server::new("minio", Signal::KILL)?);
        fs::create_dir_all(s3.0.path().join("data").join(BUCKET))?;
        s3.restart()?;
        Ok(s3)
    }

    /// What to pass as `--object-store`.
    pub fn url(&self) -> String {
        format!("s3://{BUCKET}/store")
    }

    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.0.port).into()
    }

    /// The endpoint and the credentials, without which a client would look for a cloud's.
    pub fn environment(&self) -> Vec<(String, String)> {
        let endpoint = format!("http://127.0.0.1:{}", self.0.port);
        let variables = [
            ("AWS_ENDPOINT", &*endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET_KEY),
        ];
        variables.map(|(name, value)| (name.into(), value.into())).into()
    }

    /// How many calls it has had of an operation, such as `putobject`.
    pub fn requests(&self, operation: &str) -> Result<f64> {
        let (_, metrics) = http::get(self.address(), "/minio/metrics/v3/api/requests")?;
        let label = format!("name=\"{operation}\"");
        let is_count = |line: &&str| {
            line.starts_with("minio_api_requests_total{") && line.to_lowercase().contains(&label)
        };
        let counts = metrics.lines().filter(is_count).filter_map(|line| line.rsplit(' ').next());
        counts.map(|count| Ok(count.parse::<f64>()?)).sum()
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn stop(&mut self) -> Result<()> {
        self.0.stop()
    }

    /// Starts a server that has been stopped, on the same port and with the same data.
    pub fn restart(&mut self) -> Result<()> {
        let address = self.address();
        let mut command =
            Command::new(Self::install(&std::env::var_os("PATH").unwrap_or_default())?);
        command.args(["server", "--quiet", "--certs-dir", "certs"]);
        command.args(["--address", &address.to_string(), "data"]);
        command.current_dir(self.0.path()).env("HOME", self.0.path());
        command.envs([("MINIO_ROOT_USER", KEY_ID), ("MINIO_ROOT_PASSWORD", Self::SECRET_KEY)]);
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        command.env("MINIO_PROMETHEUS_AUTH_TYPE", "public");
        let ready = || http::get(address, "/minio/health/cluster").is_ok_and(|it| it.0 == 200);
        self.0.run(&mut command, ready)
    }
}
