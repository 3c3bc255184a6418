//! Serves HTTP/1 and HTTP/2, and drops clients that stall.

mod request_body;
mod response_body;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto::Builder;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::response_body::{ResponseBody, StreamExecutor, until_unread};
use crate::listener::{Accepted, Listener};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadlines {
    /// From connecting until the first request's headers are whole.
    first_request: Duration,
    /// From the end of the last response until the next request's headers are whole.
    idle: Duration,
    /// For a client to send more of a request's body, or to take more of a response.
    stall: Duration,
    /// For a client to leave once it has been told to.
    goodbye: Duration,
}

pub(crate) const DEADLINES: Deadlines = Deadlines {
    first_request: Duration::from_secs(30),
    // Load balancers commonly keep a connection for 60 s, and should be the ones to close it.
    idle: Duration::from_secs(65),
    stall: Duration::from_secs(30),
    goodbye: Duration::from_secs(5),
};

/// Counts as one of its connection's requests until it is dropped.
#[derive(Debug)]
struct InProgress(watch::Sender<usize>);

impl InProgress {
    fn new(requests: &watch::Sender<usize>) -> Self {
        requests.send_modify(|count| *count += 1);
        Self(requests.clone())
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

/// Accepts until `shutdown` is cancelled, and then waits for the requests that are in progress.
pub(crate) async fn serve(
    mut listener: Listener,
    router: Router,
    deadlines: Deadlines,
    shutdown: &CancellationToken,
) {
    // Routes are built once here, and not for each request.
    let router = router.with_state(());
    let mut connections = JoinSet::new();
    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        while connections.try_join_next().is_some() {}
        let served = connection(accepted, router.clone(), deadlines, shutdown.clone());
        connections.spawn(until_unread(deadlines.stall, served));
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn connection(
    Accepted { stream, peer, certificates }: Accepted,
    router: Router,
    deadlines: Deadlines,
    shutdown: CancellationToken,
) {
    let (counter, mut requests) = watch::channel(0);
    let service = service_fn(move |mut request: Request<Incoming>| {
        let in_progress = InProgress::new(&counter);
        let router = router.clone();
        request.extensions_mut().insert(ConnectInfo(peer));
        if let Some(certificates) = certificates.clone() {
            request.extensions_mut().insert(certificates);
        }
        async move {
            let response =
                request_body::respond(router, request.map(Body::new), deadlines.stall).await;
            Ok::<_, Infallible>(response.map(|body| ResponseBody::new(body, in_progress)))
        }
    });
    let builder = Builder::new(StreamExecutor { stall: deadlines.stall });
    let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut serving => return,
        () = idle(&mut requests, deadlines.first_request, deadlines.idle) => {}
        () = shutdown.cancelled() => {}
    }
    // HTTP/2 tells the client, and still serves a request that was already on its way.
    serving.as_mut().graceful_shutdown();
    tokio::select! {
        _ = serving => {}
        () = idle(&mut requests, deadlines.goodbye, deadlines.goodbye) => {}
    }
}

/// Ends once no request has been in progress for `first` from now, or for `later` after one.
async fn idle(requests: &mut watch::Receiver<usize>, first: Duration, later: Duration) {
    let mut limit = first;
    loop {
        let is_idle = *requests.borrow_and_update() == 0;
        match timeout(limit, requests.changed()).await {
            Ok(Ok(())) => limit = later,
            Err(_) if !is_idle => {}
            Ok(Err(_)) | Err(_) => return,
        }
    }
}
