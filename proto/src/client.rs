//! The one place where the command line and the agent connect to a collector.

use std::error::Error;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use tonic::transport::{Channel, Endpoint, Uri};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(15);

/// What generated clients are built on.
pub type Connection = Channel;

/// Where a collector is, parsed from `http://HOST:PORT` or `HOST:PORT`.
#[derive(Clone, Debug)]
pub struct Collector {
    uri: Uri,
}

/// The text is not a collector's address.
#[derive(Debug, thiserror::Error)]
#[error("{0} (write it like http://127.0.0.1:4040)")]
pub struct AddressError(String);

/// No connection could be made.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot reach the collector at {collector}: {cause} \
     (start one with `pilotlight up` or `pilotlight collector`, or pass its URL as --collector)"
)]
pub struct ConnectError {
    collector: String,
    cause: String,
}

impl Collector {
    /// Opens a connection, which notices by itself when the other end has gone silent.
    pub async fn connect(&self) -> Result<Connection, ConnectError> {
        Endpoint::from(self.uri.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT)
            .connect()
            .await
            .map_err(|error| self.unreachable(root_cause(&error)))
    }

    /// Says why a call failed: in the collector's words, or as a failure to reach it.
    pub fn explain(&self, status: &tonic::Status) -> String {
        match (status.source(), status.code()) {
            (Some(source), _) => self.unreachable(root_cause(source)).to_string(),
            (None, tonic::Code::Unimplemented | tonic::Code::Unknown) => format!(
                "{self} does not know this request \
                 (check that --collector names a Pilotlight collector of this release or later)"
            ),
            (None, _) => status.message().to_owned(),
        }
    }

    fn unreachable(&self, cause: String) -> ConnectError {
        ConnectError { collector: self.to_string(), cause }
    }
}

fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl FromStr for Collector {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let uri = url.parse::<Uri>().map_err(|error| AddressError(error.to_string()))?;
        if uri.scheme_str() != Some("http") {
            return Err(AddressError("the scheme must be http".into()));
        }
        if uri.path() != "/" {
            return Err(AddressError("a collector's URL has no path".into()));
        }
        // `Uri` takes any text for a port, and a connection would then go to port 80.
        if uri.port().is_none() && uri.authority().map(|a| a.as_str()) != uri.host() {
            return Err(AddressError("the port must be a number up to 65535".into()));
        }
        Ok(Self { uri })
    }
}

impl fmt::Display for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.uri.to_string().trim_end_matches('/'))
    }
}
