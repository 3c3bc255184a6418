//! Makes one request on a connection of its own, and decides what credentials it carries.
//!
//! That is decided for the very connection that the request then takes. Nothing here knows of
//! proxies or redirects.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper::{Request, Response, header};
use hyper_util::rt::TokioIo;
use pilotlight_client::connection::Stream;
use pilotlight_client::credentials::Token;
use pilotlight_client::go::{Failure, receive};
use pilotlight_profile::reasons;
use pilotlight_proto::go::{Component, GoEvent};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::client::TlsStream;

use super::processes::{self, Instance, Owner};
use super::{Endpoint, Fetcher, tls};

const API_SERVER_NAME: &str = "kubernetes.default.svc";

type Connection = (Box<dyn Stream>, Option<Token>);

impl Fetcher {
    /// The file as the program serves it. To drop the future ends a CPU profile.
    pub(crate) async fn fetch(
        &self,
        endpoint: &Endpoint,
        event: GoEvent,
        duration: Duration,
    ) -> Result<Bytes, Failure> {
        let mut driver = JoinSet::new();
        let response = async {
            let address = self.address(endpoint)?;
            let connection = self.connect(endpoint, address).await?;
            send(connection, address, event.path(duration), &mut driver).await
        };
        receive(event, duration, response).await
    }

    fn address(&self, endpoint: &Endpoint) -> Result<SocketAddr, Failure> {
        match *endpoint {
            Endpoint::Pod { address, .. } | Endpoint::ApiService(address) => Ok(address),
            Endpoint::Component(Instance { component, address, .. }) => address.ok_or_else(|| {
                let port = self.config.components[&component];
                Failure::new(reasons::UNREACHABLE, format!("{component} is not on port {port}"))
            }),
        }
    }

    async fn connect(
        &self,
        endpoint: &Endpoint,
        address: SocketAddr,
    ) -> Result<Connection, Failure> {
        let stream = TcpStream::connect(address).await;
        let stream = stream
            .map_err(|error| Failure::new(reasons::UNREACHABLE, format!("{address}: {error}")))?;
        let instance = match endpoint {
            Endpoint::Pod { tls: false, .. } => return Ok((Box::new(stream), None)),
            Endpoint::Pod { .. } => return Ok((Box::new(tls::connect(stream, None).await?), None)),
            Endpoint::Component(instance) if instance.component == Component::Etcd => {
                return Ok((self.connect_to_etcd(instance, stream).await?, None));
            }
            Endpoint::Component(instance) => Some(instance),
            Endpoint::ApiService(_) => None,
        };
        let stream = tls::connect(stream, None).await?;
        if !self.is_certified(&stream, address) {
            let no_owner = format!("the cluster's CA has not certified {address}");
            let instance = instance.ok_or_else(|| Failure::new(reasons::UNTRUSTED, no_owner))?;
            self.check_owner(instance)?;
            let ours =
                stream.get_ref().0.local_addr().map_err(|error| Failure::unreachable(&error))?;
            let pid = instance.pid;
            let check = move || processes::has_accepted(pid, ours, address);
            if !tokio::task::spawn_blocking(check).await.unwrap_or(false) {
                let detail = format!("{address} was not answered by the process {pid}");
                return Err(Failure::new(reasons::UNTRUSTED, detail));
            }
        }
        let token = tls::load(&self.config.service_account.join("token"), Token::first_in)?;
        Ok((Box::new(stream), Some(token)))
    }

    /// etcd has a CA of its own, and takes no token. A server learns nothing from a certificate.
    async fn connect_to_etcd(
        &self,
        instance: &Instance,
        stream: TcpStream,
    ) -> Result<Box<dyn Stream>, Failure> {
        self.check_owner(instance)?;
        let Some((certificate, key)) = &self.config.etcd_identity else {
            return Ok(Box::new(stream));
        };
        Ok(Box::new(tls::connect(stream, Some((certificate, key))).await?))
    }

    fn is_certified(&self, stream: &TlsStream<TcpStream>, address: SocketAddr) -> bool {
        let names = [API_SERVER_NAME, &self.node, &address.ip().to_string()];
        tls::is_certified(stream, &self.config.service_account.join("ca.crt"), &names)
    }

    fn check_owner(&self, &Instance { pid, .. }: &Instance) -> Result<(), Failure> {
        let place = match Owner::of(pid, &self.listing.borrow()) {
            owner if owner.is_trusted() => return Ok(()),
            Owner::Container(listed) => listed.names().join("/"),
            _ => "a container that no runtime lists, or has gone".into(),
        };
        Err(Failure::new(reasons::UNTRUSTED, format!("the process {pid} is in {place}")))
    }
}

/// The connection lives as long as `driver`.
async fn send(
    (stream, token): Connection,
    address: SocketAddr,
    path: String,
    driver: &mut JoinSet<hyper::Result<()>>,
) -> Result<Response<Incoming>, Failure> {
    let mut request = Request::get(path)
        .header(header::HOST, address.to_string())
        .header(header::USER_AGENT, concat!("pilotlight/", env!("CARGO_PKG_VERSION")));
    if let Some(token) = token {
        request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.reveal()));
    }
    let request =
        request.body(Empty::<Bytes>::new()).map_err(|error| Failure::unreachable(&error))?;
    let exchange = async {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        driver.spawn(connection);
        sender.send_request(request).await
    };
    exchange.await.map_err(|error: hyper::Error| Failure::unreachable(&error))
}
