//! Parsers for the values of flags.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytesize::ByteSize;
use pilotlight_profile::time::parse_duration;
use pilotlight_proto::capture::{MAX_BUDGET_PERCENT, MAX_FREQUENCY};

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

#[cfg(feature = "agent")]
pub(crate) fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(300);
    let interval = Some(positive_duration(text)?).filter(|interval| allowed.contains(interval));
    interval.ok_or_else(|| "it must be from 1s to 5m".into())
}

/// Reads `10` or `10%`.
pub(crate) fn budget(text: &str) -> Result<u32, String> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse().ok();
    let percent = percent.filter(|percent| (1..=MAX_BUDGET_PERCENT).contains(percent));
    percent.ok_or_else(|| format!("write a whole percentage from 1% to {MAX_BUDGET_PERCENT}%"))
}

/// Reads `99` or `99Hz`.
pub(crate) fn frequency(text: &str) -> Result<u32, String> {
    let hertz = text.trim().to_lowercase().trim_end_matches("hz").trim_end().parse().ok();
    let hertz = hertz.filter(|hertz| (1..=MAX_FREQUENCY).contains(hertz));
    hertz.ok_or_else(|| format!("write a whole number from 1 to {MAX_FREQUENCY}"))
}
