//! The collector's certificate, which can be replaced while it runs.

mod clients;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pilotlight_client::credentials;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{self, ServerConfig};

pub(crate) use self::clients::ClientChain;
use self::clients::DeferredVerifier;
use crate::metrics::Metrics;
use crate::reload::{self, Contents};

/// The files of `--tls-cert` and `--tls-key`. Both are PEM.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The collector's certificate, then any intermediate ones.
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {flag} {path:?}: {cause}")]
pub struct TlsError {
    flag: &'static str,
    path: PathBuf,
    cause: String,
}

#[derive(Clone)]
pub(crate) struct Tls {
    paths: [PathBuf; 2],
    asks_clients: bool,
    first: Arc<[Contents; 2]>,
    config: watch::Sender<Arc<ServerConfig>>,
    metrics: Metrics,
}

impl Tls {
    /// With `asks_clients`, they may show a certificate of their own.
    pub(crate) fn load(
        files: TlsFiles,
        asks_clients: bool,
        metrics: Metrics,
    ) -> Result<Self, TlsError> {
        let paths = [files.certificate, files.key];
        let first = Arc::new(reload::read(&paths));
        let config = watch::Sender::new(configure(&paths, &first, asks_clients)?);
        metrics.reload_failing.of("tls").set(0);
        Ok(Self { paths, asks_clients, first, config, metrics })
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.config.borrow().clone().into()
    }

    /// Runs for as long as it is polled. Connections that are open keep their certificate.
    pub(crate) async fn follow(&self) {
        let changed = |contents: &[Contents; 2]| {
            let config = configure(&self.paths, contents, self.asks_clients);
            self.metrics.reload_failing.of("tls").set(config.is_err().into());
            match config {
                Ok(config) => {
                    self.config.send_replace(config);
                    tracing::info!("serving the new certificate in {:?}", self.paths[0]);
                }
                Err(error) => tracing::warn!("{error}; the last good certificate is still served"),
            }
        };
        reload::follow(self.paths.clone(), (*self.first).clone(), changed).await;
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs no CMake")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn configure(
    paths: &[PathBuf; 2],
    [chain, key]: &[Contents; 2],
    asks_clients: bool,
) -> Result<Arc<ServerConfig>, TlsError> {
    let fault = |flag, path: &Path, cause| TlsError { flag, path: path.to_owned(), cause };
    let bad_chain = |cause| fault("--tls-cert", &paths[0], cause);
    let bad_key = |cause| fault("--tls-key", &paths[1], cause);
    let bytes = |contents: &Contents| {
        let remedy = "pass a file that the collector's user can read";
        contents.clone().map_err(|error| format!("{} ({remedy})", error.cause))
    };
    let chain = credentials::certificates(&bytes(chain).map_err(bad_chain)?)
        .map_err(|error| bad_chain(error.to_string()))?;
    let key = credentials::pem(&bytes(key).map_err(bad_key)?);
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
        bad_key("it holds no private key (it must be PEM, with no password)".into())
    })?;
    let provider = provider();
    let clients = Arc::new(DeferredVerifier::new(provider.signature_verification_algorithms));
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map(|builder| {
            if asks_clients {
                builder.with_client_cert_verifier(clients)
            } else {
                builder.with_no_client_auth()
            }
        })
        .and_then(|builder| builder.with_single_cert(chain, key))
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => bad_key(
                "it is not the key of the first certificate in --tls-cert (pass a pair)".into(),
            ),
            rustls::Error::InvalidCertificate(fault) => {
                bad_chain(format!("{fault} (it must be X.509 v3, with a subjectAltName)"))
            }
            error => bad_key(format!("{error} (use RSA from 2048 bits, P-256, P-384 or Ed25519)")),
        })?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("paths", &self.paths).finish_non_exhaustive()
    }
}
