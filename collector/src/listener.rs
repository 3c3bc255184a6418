//! Accepts connections: plain, TLS, and from an agent in the same process.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::serve;
use pilotlight_client::connection::{self, Stream, Tunnel};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::metrics::Metrics;
use crate::tls::{ClientChain, Tls};

/// Handshakes under way. Past it, connections wait in the kernel's queue.
const MAX_HANDSHAKES: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PIPE_BYTES: usize = 64 << 10;
/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 22;

pub(crate) struct Accepted {
    pub(crate) stream: Box<dyn Stream>,
    pub(crate) peer: SocketAddr,
    pub(crate) certificates: Option<ClientChain>,
}

impl Accepted {
    fn plain(stream: impl Stream + 'static, peer: SocketAddr) -> Self {
        Self { stream: Box::new(stream), peer, certificates: None }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause} ({})", listen_remedy(cause))]
pub struct ListenError {
    pub address: SocketAddr,
    pub cause: io::Error,
}

/// The address that a gRPC request came from.
pub(crate) fn peer_of<T>(request: &tonic::Request<T>) -> Option<std::net::IpAddr> {
    request.extensions().get::<axum::extract::ConnectInfo<SocketAddr>>().map(|info| info.0.ip())
}

fn listen_remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "stop what has the port, or pass another with --listen",
        io::ErrorKind::PermissionDenied => "pass a port from 1024 up with --listen",
        _ => "pass an address of this machine with --listen",
    }
}

#[derive(Debug)]
pub(crate) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
    handshakes: JoinSet<Option<Accepted>>,
    pipes: (mpsc::Sender<DuplexStream>, mpsc::Receiver<DuplexStream>),
    metrics: Metrics,
}

impl Listener {
    pub(crate) fn bind(
        address: SocketAddr,
        tls: Option<Tls>,
        metrics: Metrics,
    ) -> Result<Self, ListenError> {
        let (socket, address) = listen(address).map_err(|cause| ListenError { address, cause })?;
        let pipes = mpsc::channel(1);
        Ok(Self { socket, address, tls, handshakes: JoinSet::new(), pipes, metrics })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// A client whose connections are pipes in memory.
    pub(crate) fn in_process(&self) -> connection::Collector {
        let pipes = self.pipes.0.clone();
        let tunnel = Tunnel::new(self.address.to_string(), move || {
            let pipes = pipes.clone();
            let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
            async move {
                let stopped = |_| io::Error::other("the collector has stopped");
                pipes.send(ours).await.map_err(stopped)?;
                Ok(Box::new(theirs) as Box<dyn Stream>)
            }
        });
        "localhost".parse::<connection::Collector>().expect("it is a host name").through(tunnel)
    }

    pub(crate) async fn accept(&mut self) -> Accepted {
        loop {
            let has_room = self.handshakes.len() < MAX_HANDSHAKES;
            tokio::select! {
                (stream, peer) = serve::Listener::accept(&mut self.socket), if has_room => {
                    _ = stream.set_nodelay(true);
                    let Some(tls) = &self.tls else { return Accepted::plain(stream, peer) };
                    self.handshakes.spawn(greet(tls.acceptor(), stream, peer, self.metrics.clone()));
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(accepted)) = done {
                        return accepted;
                    }
                }
                Some(pipe) = self.pipes.1.recv() => return Accepted::plain(pipe, self.address),
            }
        }
    }
}

async fn greet(
    acceptor: TlsAcceptor,
    stream: TcpStream,
    peer: SocketAddr,
    metrics: Metrics,
) -> Option<Accepted> {
    let greeted = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(acceptor, stream)).await;
    match greeted.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
        Ok(stream) => {
            let stream = stream?;
            let certificates =
                stream.get_ref().1.peer_certificates().map(|chain| ClientChain(chain.into()));
            Some(Accepted { stream: Box::new(stream), peer, certificates })
        }
        Err(error) => {
            metrics.failed_handshakes.inc();
            tracing::warn!(peer = %peer.ip(), "a TLS handshake failed: {error}");
            None
        }
    }
}

/// `None` if the peer left without a word, as a TCP probe does.
async fn handshake(
    acceptor: TlsAcceptor,
    mut stream: TcpStream,
) -> io::Result<Option<TlsStream<TcpStream>>> {
    const USE_HTTPS: &[u8] = b"HTTP/1.0 400 Bad Request\r\nContent-Type: application/json\r\n\r\n\
        {\"error\":\"this collector serves TLS (write its URL with https://)\"}\n";
    let mut first = [0];
    match (stream.peek(&mut first).await, first) {
        (Ok(0) | Err(_), _) => Ok(None),
        (_, [HANDSHAKE_RECORD]) => acceptor.accept(stream).await.map(Some),
        _ => {
            stream.write_all(USE_HTTPS).await?;
            stream.shutdown().await?;
            // Closing with the request unread would reset the connection, and lose the answer.
            _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
            Err(io::Error::other("the client does not speak TLS (give it an https:// URL)"))
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit this, so those of nodes that vanish are closed in the end.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    let listener = socket.listen(1024)?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
