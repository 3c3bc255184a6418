//! A way to a collector other than TCP to its URL.

use std::sync::Arc;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::transport::{Channel, Endpoint};

/// Bytes in both directions.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

type Opening = BoxFuture<'static, io::Result<Box<dyn Stream>>>;

#[derive(Clone)]
pub struct Tunnel {
    pub(super) name: String,
    open: Arc<dyn Fn() -> Opening + Send + Sync>,
}

impl Tunnel {
    /// `name` stands for the URL in messages. `open` is called for each connection.
    pub fn new<F>(name: String, open: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Box<dyn Stream>>> + Send + 'static,
    {
        Self { name, open: Arc::new(move || Box::pin(open())) }
    }

    pub(super) async fn connect(
        &self,
        endpoint: Endpoint,
    ) -> Result<Channel, tonic::transport::Error> {
        let open = self.open.clone();
        let connector = tower::service_fn(move |_| {
            let opening = open();
            async move { opening.await.map(TokioIo::new) }
        });
        endpoint.connect_with_connector(connector).await
    }
}

impl fmt::Debug for Tunnel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tunnel").field(&self.name).finish()
    }
}
