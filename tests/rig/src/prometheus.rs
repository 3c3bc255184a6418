//! A real Prometheus on a loopback port, and its `promtool`.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::server::Server;
use crate::{conda, http};

const CONDA_PACKAGE: &str = "prometheus=2.34";

/// A running server, killed when dropped.
#[derive(Debug)]
pub struct Prometheus(Server);

impl Prometheus {
    /// Installs it in the cache, and gives the directory of `prometheus` and `promtool`.
    pub fn install() -> Result<PathBuf> {
        Ok(conda::prefix(CONDA_PACKAGE)?.join("bin"))
    }

    /// Starts one that scrapes these collectors each second with a token. As under the chart's
    /// PodMonitor, each has a `pod` of its own, which gives way to that of a series.
    pub fn scraping(collectors: &[SocketAddr], token: &str) -> Result<Self> {
        let mut server = Server::new("prometheus", Signal::KILL)?;
        let targets = collectors.iter().enumerate().map(|(number, address)| {
            json!({"targets": [address], "labels": {"pod": format!("collector-{number}")}})
        });
        let job = json!({
            "job_name": "pilotlight",
            "scrape_interval": "1s",
            "honor_labels": true,
            "authorization": {"credentials": token},
            "static_configs": Vec::from_iter(targets),
        });
        fs::write(
            server.path().join("prometheus.yml"),
            json!({"scrape_configs": [job]}).to_string(),
        )?;
        let address = SocketAddr::from(([127, 0, 0, 1], server.port));
        let mut command = Command::new(Self::install()?.join("prometheus"));
        command.current_dir(server.path()).arg(format!("--web.listen-address={address}"));
        server.run(&mut command, || {
            http::get(address, "/-/ready").is_ok_and(|(status, _)| status == 200)
        })?;
        Ok(Self(server))
    }

    /// The labels and the value of each series that an expression has now.
    pub fn query(&self, expression: &str) -> Result<Vec<(Value, f64)>> {
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let address = ([127, 0, 0, 1], self.0.port).into();
        let (status, body) = http::get(address, &format!("/api/v1/query?query={escaped}"))?;
        ensure!(status == 200, "Prometheus refused {expression}: {body}");
        let answer: Value = serde_json::from_str(&body)?;
        let series = |series: &Value| {
            Ok((series["metric"].clone(), series["value"][1].as_str().unwrap_or_default().parse()?))
        };
        answer["data"]["result"].as_array().into_iter().flatten().map(series).collect()
    }
}
