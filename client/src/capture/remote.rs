//! Calls to the collector's capture service, which outlast a restart of the collector.

use std::error::Error as _;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use pilotlight_profile::limits::MAX_INFLATED_BYTES;
use pilotlight_proto::v1::capture_service_client::CaptureServiceClient;
use pilotlight_proto::v1::{Capture, CaptureRef};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Response, Status};

use crate::connection::{Collector, Connection};

/// How long the collector may stay away once it is needed.
pub const MAX_OUTAGE: Duration = Duration::from_secs(120);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub type Client = CaptureServiceClient<Connection>;

/// A connection to a collector, which opens again by itself after it breaks.
#[derive(Debug)]
pub struct Remote {
    collector: Collector,
    connection: Connection,
    client: Client,
}

/// The collector did not come back in time.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Gone(pub String);

impl Remote {
    pub async fn connect(collector: Collector) -> Result<Self> {
        let connection = collector.connect().await?;
        let client = Client::new(connection.clone());
        let client = client.max_decoding_message_size(2 * MAX_INFLATED_BYTES);
        Ok(Self { collector, connection, client })
    }

    /// For the collector's other services.
    pub fn connection(&self) -> Connection {
        self.connection.clone()
    }

    pub fn collector(&self) -> &Collector {
        &self.collector
    }

    /// Makes a call that must not, or need not, be repeated.
    pub async fn once<T>(
        &self,
        call: impl AsyncFnOnce(Client) -> tonic::Result<Response<T>>,
    ) -> Result<T> {
        let answer = with_timeout(call(self.client.clone())).await.map(Response::into_inner);
        answer.map_err(|status| anyhow!(self.collector.explain(&status)))
    }

    /// The capture of this ID, as it is now.
    pub async fn capture(&self, id: &str) -> Result<Capture> {
        self.once(async |mut client| client.get_capture(CaptureRef { id: id.into() }).await).await
    }

    /// Repeats a call for as long as the collector is away, up to `max_outage`.
    pub async fn retry<T>(
        &self,
        max_outage: Duration,
        mut call: impl AsyncFnMut(Client) -> tonic::Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        loop {
            let status = match with_timeout(call(self.client.clone())).await {
                Ok(answer) => return Ok(answer),
                Err(status) => status,
            };
            let message = self.collector.explain(&status);
            if !is_transient(&status) {
                bail!(message);
            } else if start.elapsed() >= max_outage {
                return Err(Gone(message).into());
            }
            pause().await;
        }
    }
}

pub async fn pause() {
    sleep(RETRY_INTERVAL).await;
}

async fn with_timeout<T>(call: impl Future<Output = tonic::Result<T>>) -> tonic::Result<T> {
    timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| {
        let seconds = CALL_TIMEOUT.as_secs();
        Err(Status::unavailable(format!("the collector gave no answer in {seconds} s (try again)")))
    })
}

/// Whether trying again may help. A status with a source is the connection's, not the collector's.
fn is_transient(status: &Status) -> bool {
    status.source().is_some() || matches!(status.code(), Code::Unavailable | Code::Cancelled)
}
