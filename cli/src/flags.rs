//! Groups of flags that several subcommands take, and parsers for their values.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytesize::ByteSize;
use pilotlight_profile::limits::MAX_INFLATED_BYTES;
use pilotlight_profile::time::parse_duration;
use pilotlight_proto::client::{Collector, Connection};
use pilotlight_proto::v1::query_service_client::QueryServiceClient;

/// For commands that talk to a collector.
#[derive(Debug, clap::Args)]
pub(crate) struct ClientFlags {
    /// The collector to talk to
    #[arg(
        long,
        env = "PILOTLIGHT_COLLECTOR",
        value_name = "URL",
        default_value = "http://127.0.0.1:4040"
    )]
    pub(crate) collector: Collector,
}

impl ClientFlags {
    /// Connects, makes one call, and words any failure.
    pub(crate) async fn ask<T>(
        &self,
        call: impl AsyncFnOnce(QueryServiceClient<Connection>) -> tonic::Result<tonic::Response<T>>,
    ) -> Result<T> {
        let client = QueryServiceClient::new(self.collector.connect().await?)
            .max_decoding_message_size(2 * MAX_INFLATED_BYTES);
        let response =
            call(client).await.map_err(|status| anyhow!(self.collector.explain(&status)));
        Ok(response?.into_inner())
    }
}

/// For commands that run a collector.
#[derive(Debug, clap::Args)]
pub(crate) struct CollectorFlags {
    /// Where to serve the web page, HTTP and gRPC
    #[arg(long, env = "PILOTLIGHT_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:4040", value_parser = address)]
    listen: SocketAddr,
    /// Where to keep profiles [default: /var/lib/pilotlight/collector for root, else
    /// ~/.local/share/pilotlight/collector]
    #[arg(long, env = "PILOTLIGHT_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How long to keep profiles
    #[arg(long, env = "PILOTLIGHT_RETENTION", value_name = "DURATION", default_value = "30d", value_parser = positive_duration)]
    retention: Duration,
    /// The most disk to use; the oldest profiles make room
    #[arg(long, env = "PILOTLIGHT_MAX_SIZE", value_name = "SIZE", default_value = "10GiB", value_parser = size)]
    max_size: u64,
}

impl CollectorFlags {
    pub(crate) fn config(self) -> Result<pilotlight_collector::Config> {
        let data_dir = match self.data_dir {
            Some(directory) => directory,
            None if rustix::process::geteuid().is_root() => "/var/lib/pilotlight/collector".into(),
            None => std::env::home_dir()
                .context("there is no home directory to keep profiles in (pass --data-dir)")?
                .join(".local/share/pilotlight/collector"),
        };
        let Self { listen, retention, max_size: max_bytes, .. } = self;
        Ok(pilotlight_collector::Config { listen, data_dir, retention, max_bytes })
    }
}

/// Reads `HOST:PORT`, or `:PORT` for every interface.
pub(crate) fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let any_host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    let addresses = format!("{any_host}{text}").to_socket_addrs();
    // For `localhost`, IPv4 is where clients look by default.
    let found = addresses.ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write a host and a port, like 127.0.0.1:4040".into())
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(Duration::ZERO) => Err("it must be longer than 0".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// Reads `500MB`, `10GiB` or `10Gi`, from 1 MB up: less is surely a forgotten unit.
pub(crate) fn size(text: &str) -> Result<u64, String> {
    match text.trim().parse::<ByteSize>() {
        Ok(size) if size >= ByteSize::mb(1) => Ok(size.as_u64()),
        _ => Err("write a size of at least 1MB, like 500MB or 10GiB".into()),
    }
}
