//! Clients that stall, on real sockets and with short deadlines.

use std::net::SocketAddr;

use axum::routing::{get, post};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper_util::rt::TokioExecutor;
use prometheus_client::registry::Registry;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::*;
use crate::metrics::Metrics;

const LIMIT: Duration = Duration::from_millis(500);
/// More than the sockets' buffers hold.
const LARGE_BYTES: usize = 32 << 20;

/// A large answer's memory, which tells when it is freed.
struct Large(Vec<u8>, mpsc::Sender<()>);

impl AsRef<[u8]> for Large {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Large {
    fn drop(&mut self) {
        _ = self.1.try_send(());
    }
}

/// A server, and a message for each answer to `/large` that it frees.
fn start() -> (SocketAddr, mpsc::Receiver<()>) {
    let (frees, freed) = mpsc::channel(8);
    let large =
        move || std::future::ready(Bytes::from_owner(Large(vec![0; LARGE_BYTES], frees.clone())));
    let late = || async {
        sleep(3 * LIMIT).await;
        Ok::<_, Infallible>("late")
    };
    let quiet = move || async move {
        Body::from_stream(stream::iter([Ok("soon, ")]).chain(stream::once(late())))
    };
    let router = Router::new()
        .route("/large", get(large))
        .route("/quiet", get(quiet))
        .route("/length", post(|body: Bytes| async move { format!("{} bytes", body.len()) }));
    let metrics = Metrics::register(&mut Registry::default());
    let listener = Listener::bind(([127, 0, 0, 1], 0).into(), None, metrics).unwrap();
    let address = listener.address();
    let deadlines = Deadlines { first_request: LIMIT, idle: LIMIT, stall: LIMIT, goodbye: LIMIT };
    tokio::spawn(
        async move { serve(listener, router, deadlines, &CancellationToken::new()).await },
    );
    (address, freed)
}

async fn send(address: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

/// All that comes until the server closes the connection.
async fn rest_of(mut stream: impl AsyncReadExt + Unpin) -> String {
    let mut bytes = Vec::new();
    _ = stream.read_to_end(&mut bytes).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

#[tokio::test]
async fn connection_without_a_request_is_closed() {
    let (address, _) = start();
    let http2 = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let answered = "POST /length HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nab";
    let mut streams = Vec::new();
    for start in ["", "GET /quiet HTTP/1.1\r\nHos", "PRI * HT", http2, answered] {
        streams.push(send(address, start).await);
    }
    let answers: Vec<_> = stream::iter(streams).then(rest_of).collect().await;
    assert_eq!(answers[..3], ["", "", ""]);
    assert!(answers[4].ends_with("2 bytes"), "{answers:?}");
}

#[tokio::test]
async fn body_that_stalls_or_trickles_gets_408_and_a_steady_one_is_taken() {
    let (address, _) = start();
    let upload = async |piece_bytes: usize| {
        let head = "POST /length HTTP/1.1\r\nHost: a\r\nContent-Length: 600000\r\n\r\n";
        let (answer, mut body) = send(address, head).await.into_split();
        let sending = async {
            for _ in 0..600_000 / piece_bytes.max(1) {
                _ = body.write_all(&vec![0; piece_bytes]).await;
                sleep(LIMIT / 20).await;
            }
            std::future::pending().await
        };
        tokio::select! { answer = rest_of(answer) => answer, never = sending => never }
    };
    let (stalled, trickled, steady) = tokio::join!(upload(0), upload(1), upload(10_000));
    assert!(stalled.starts_with("HTTP/1.1 408"), "{stalled}");
    assert!(trickled.starts_with("HTTP/1.1 408"), "{trickled}");
    assert!(steady.ends_with("600000 bytes"), "{steady}");
}

#[tokio::test]
async fn unread_response_is_freed_and_a_quiet_one_goes_on() {
    let (address, mut freed) = start();
    let unread = send(address, "GET /large HTTP/1.1\r\nHost: a\r\n\r\n").await;
    let quiet = send(address, "GET /quiet HTTP/1.0\r\n\r\n").await;
    freed.recv().await.unwrap();
    assert!(rest_of(unread).await.len() < LARGE_BYTES);
    assert!(rest_of(quiet).await.ends_with("soon, late"));
}

#[tokio::test]
async fn unread_stream_is_reset_and_its_connection_goes_on() {
    let (address, mut freed) = start();
    let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream);
    let (mut client, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let mut ask = |path| {
        let request = Request::get(format!("http://{address}{path}"));
        client.send_request(request.body(Body::empty()).unwrap())
    };
    let unread = ask("/large").await.unwrap();
    let quiet = ask("/quiet").await.unwrap();
    freed.recv().await.unwrap();
    assert!(unread.collect().await.is_err());
    assert_eq!(quiet.collect().await.unwrap().to_bytes(), "soon, late");
    assert_eq!(ask("/large").await.unwrap().collect().await.unwrap().to_bytes().len(), LARGE_BYTES);
}
