//! What the connections to containerd and to CRI have in common.

use std::path::Path;
use std::time::Duration;

use tonic::transport::Channel;
use tonic::{Response, Status};

use super::{Runtime, endpoint};
use crate::discovery::Error;

pub(super) async fn channel(runtime: Runtime, socket: &Path) -> Result<Channel, Error> {
    endpoint::check_listener(socket).await?;
    let channel = containerd_client::connect(socket).await;
    channel.map_err(|error| Error::answer(runtime, socket, error))
}

pub(super) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded(format!("no reply in {} s", limit.as_secs()));
    Ok(tokio::time::timeout(limit, call).await.map_err(late)??.into_inner())
}
