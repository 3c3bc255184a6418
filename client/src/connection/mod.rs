//! The one place where the command line and the agent connect to a collector.

mod explain;
mod tunnel;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use tokio::sync::watch;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Uri};

pub use self::tunnel::{Stream, Tunnel};
use crate::causes::root_cause;
use crate::credentials::{self, FormatError, Token};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A tunnel may have to be found and opened through other servers first.
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(15);
/// A ping queues behind what is being sent, which is up to the collector's window of 1 MiB.
const UPLOAD_KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_STREAM_AGE: Duration = Duration::from_secs(600);

/// Makes ring the process's cryptography. Call it before building a TLS client that takes the
/// default: reqwest panics without one, and rustls has deprecated choosing one by itself.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs no CMake")]
pub fn use_ring() {
    _ = rustls::crypto::ring::default_provider().install_default();
}

/// What generated clients are built on.
pub type Connection = InterceptedService<Channel, Bearer>;

/// Where a collector is, parsed from `http[s]://HOST:PORT` or `HOST:PORT`, and what to show it.
#[derive(Clone, Debug)]
pub struct Collector {
    uri: Uri,
    token: Option<Source<watch::Receiver<Token>>>,
    certificate: Option<ClientCertificate>,
    /// PEM. Without it, the system's CAs are trusted.
    ca: Option<Source<String>>,
    tunnel: Option<Tunnel>,
    max_stream_age: Duration,
}

/// A certificate with its key. Its `Debug` shows nothing.
#[derive(Clone)]
struct ClientCertificate(Identity);

impl fmt::Debug for ClientCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClientCertificate(..)")
    }
}

/// Where a token or a CA comes from.
#[derive(Clone, Debug)]
enum Source<T> {
    /// Read again for each connection.
    File(PathBuf),
    Value(T),
}

/// The text is not a collector's address.
#[derive(Debug, thiserror::Error)]
#[error("{0} (write it like http://127.0.0.1:4040)")]
pub struct AddressError(String);

/// No connection could be made. The message has the cause and a remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// Adds the token to each request.
#[derive(Clone, Debug)]
pub struct Bearer(Option<watch::Receiver<Token>>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        if let Some(token) = &self.0 {
            let mut value =
                AsciiMetadataValue::try_from(format!("Bearer {}", token.borrow().reveal()))
                    .expect("a token is printable ASCII");
            value.set_sensitive(true);
            request.metadata_mut().insert("authorization", value);
        }
        Ok(request)
    }
}

impl Collector {
    /// Sends the first token that the file holds at the time of each connection.
    pub fn with_token_file(self, path: PathBuf) -> Self {
        Self { token: Some(Source::File(path)), ..self }
    }

    pub fn with_token(self, token: Token) -> Self {
        self.with_changing_token(watch::channel(token).1)
    }

    /// Sends the token that the channel holds at the time of each request.
    pub(crate) fn with_changing_token(self, token: watch::Receiver<Token>) -> Self {
        Self { token: Some(Source::Value(token)), ..self }
    }

    /// Both are PEM. Without TLS there is no way to show them.
    pub(crate) fn with_certificate(self, chain: &[u8], key: &[u8]) -> Self {
        let certificate = self.is_tls().then(|| ClientCertificate(Identity::from_pem(chain, key)));
        Self { certificate, ..self }
    }

    /// Trusts only the CAs that the file holds at the time of each connection.
    pub fn with_ca_file(self, path: PathBuf) -> Self {
        Self { ca: Some(Source::File(path)), ..self }
    }

    pub fn with_ca(self, file: &[u8]) -> Result<Self, FormatError> {
        Ok(Self { ca: Some(Source::Value(authorities(file)?)), ..self })
    }

    /// Connects through `tunnel`. The URL's host is then only the name on the certificate.
    pub fn through(self, tunnel: Tunnel) -> Self {
        Self { tunnel: Some(tunnel), ..self }
    }

    pub fn with_max_stream_age(self, max_stream_age: Duration) -> Self {
        Self { max_stream_age, ..self }
    }

    /// After how long an agent connects anew, so that a load balancer can choose again.
    pub fn max_stream_age(&self) -> Duration {
        self.max_stream_age
    }

    pub fn has_credentials(&self) -> bool {
        self.token.is_some() || self.certificate.is_some()
    }

    /// Opens a connection, which notices by itself when the other end has gone silent.
    pub async fn connect(&self) -> Result<Connection, ConnectError> {
        self.connect_with(KEEPALIVE_TIMEOUT).await
    }

    /// The same for one large message, which may keep a slow link full for minutes.
    pub async fn connect_to_upload(&self) -> Result<Connection, ConnectError> {
        self.connect_with(UPLOAD_KEEPALIVE_TIMEOUT).await
    }

    async fn connect_with(&self, keepalive_timeout: Duration) -> Result<Connection, ConnectError> {
        let parse = |file: &[u8]| Ok(watch::channel(Token::first_in(file)?).1);
        let bearer =
            self.token.as_ref().map(|token| token.get("--token-file", parse)).transpose()?;
        let endpoint = self
            .endpoint()?
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(keepalive_timeout);
        let channel = match &self.tunnel {
            Some(tunnel) => tunnel.connect(endpoint.connect_timeout(TUNNEL_TIMEOUT)).await,
            None => endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await,
        };
        let channel = channel.map_err(|error| ConnectError(self.explain_failure(&error)))?;
        Ok(InterceptedService::new(channel, Bearer(bearer)))
    }

    fn is_tls(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    fn endpoint(&self) -> Result<Endpoint, ConnectError> {
        let endpoint = Endpoint::from(self.uri.clone());
        let tls = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
        let tls = match (&self.ca, self.is_tls()) {
            (None, false) => return Ok(endpoint),
            // Whoever names a CA expects the token to be encrypted.
            (Some(_), false) => {
                return Err(ConnectError(format!(
                    "--tls-ca is given, but the collector at {self} would be reached without TLS \
                     (write its URL with https://, or leave out --tls-ca)"
                )));
            }
            (None, true) => tls.with_native_roots(),
            (Some(ca), true) => {
                tls.ca_certificate(Certificate::from_pem(ca.get("--tls-ca", authorities)?))
            }
        };
        let tls = self.certificate.iter().fold(tls, |tls, own| tls.identity(own.0.clone()));
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        endpoint.tls_config(tls.domain_name(host)).map_err(|error| {
            let cause = root_cause(&error);
            ConnectError(format!("cannot set up TLS to {self}: {cause} (pass its CA as --tls-ca)"))
        })
    }
}

fn authorities(file: &[u8]) -> Result<String, FormatError> {
    credentials::certificates(file).map(|_| credentials::pem(file))
}

impl<T: Clone> Source<T> {
    fn get(
        &self,
        flag: &str,
        parse: fn(&[u8]) -> Result<T, FormatError>,
    ) -> Result<T, ConnectError> {
        let path = match self {
            Self::Value(value) => return Ok(value.clone()),
            Self::File(path) => path,
        };
        // The path is not quoted until it is known to be one: it may be the token itself.
        let bytes = credentials::read(path).map_err(|cause| {
            ConnectError(format!("cannot read {flag}: {cause} (pass the path of a file)"))
        })?;
        parse(&bytes).map_err(|cause| ConnectError(format!("cannot use {flag} {path:?}: {cause}")))
    }
}

impl FromStr for Collector {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let uri = url.parse::<Uri>().map_err(|error| AddressError(error.to_string()))?;
        if !matches!(uri.scheme_str(), Some("http" | "https")) {
            return Err(AddressError("the scheme must be http or https".into()));
        }
        if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
            return Err(AddressError("a token goes in --token-file, not in the URL".into()));
        }
        if uri.path() != "/" {
            return Err(AddressError("a collector's URL has no path".into()));
        }
        // `Uri` takes any text for a port, and a connection would then go to port 80.
        if uri.port().is_none() && uri.authority().map(|a| a.as_str()) != uri.host() {
            return Err(AddressError("the port must be a number up to 65535".into()));
        }
        Ok(Self {
            uri,
            token: None,
            certificate: None,
            ca: None,
            tunnel: None,
            max_stream_age: DEFAULT_STREAM_AGE,
        })
    }
}

impl fmt::Display for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tunnel {
            Some(tunnel) => f.write_str(&tunnel.name),
            None => f.write_str(self.uri.to_string().trim_end_matches('/')),
        }
    }
}
