//! TLS to a server that may be self-signed. Who it is gets settled before anything is sent to it.

use std::path::Path;
use std::sync::Arc;

use pilotlight_client::credentials;
use pilotlight_client::go::Failure;
use pilotlight_profile::reasons;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// Takes any certificate, from a server that proves that it has the key.
#[derive(Debug)]
struct KeyHolder(Arc<CryptoProvider>);

impl ServerCertVerifier for KeyHolder {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let known = &self.0.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signature, known)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let known = &self.0.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signature, known)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs no CMake")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

/// Reads a file of credentials anew each time, as they are rotated.
pub(super) fn load<T, E: std::fmt::Display>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<T, Failure> {
    let bytes = credentials::read(path).map_err(|error| error.to_string());
    let parsed = bytes.and_then(|bytes| parse(&bytes).map_err(|error| error.to_string()));
    parsed
        .map_err(|why| Failure::new(reasons::NO_CREDENTIALS, format!("{}: {why}", path.display())))
}

/// `identity` is a client certificate and its key.
pub(super) async fn connect(
    stream: TcpStream,
    identity: Option<(&Path, &Path)>,
) -> Result<TlsStream<TcpStream>, Failure> {
    let unusable = |error| Failure::new(reasons::NO_CREDENTIALS, error);
    let versions = ClientConfig::builder_with_provider(provider());
    let config = versions.with_safe_default_protocol_versions().map_err(unusable)?;
    let config =
        config.dangerous().with_custom_certificate_verifier(Arc::new(KeyHolder(provider())));
    let config = match identity {
        Some((certificate, key)) => {
            let key = load(key, |file| {
                let pem = credentials::pem(file);
                PrivateKeyDer::from_pem_slice(pem.as_bytes())
                    .map_err(|_| "it holds no private key in PEM".to_owned())
            })?;
            let chain = load(certificate, credentials::certificates)?;
            config.with_client_auth_cert(chain, key).map_err(unusable)?
        }
        None => config.with_no_client_auth(),
    };
    let handshake = async {
        let name = ServerName::from(stream.peer_addr()?.ip());
        TlsConnector::from(Arc::new(config)).connect(name, stream).await
    };
    handshake.await.map_err(|error| Failure::unreachable(&error))
}

/// Whether a CA in the file has certified the server under one of `names`.
pub(super) fn is_certified(stream: &TlsStream<TcpStream>, ca: &Path, names: &[&str]) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(load(ca, credentials::certificates).unwrap_or_default());
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
    let chain = stream.get_ref().1.peer_certificates().and_then(<[_]>::split_first);
    let (Ok(verifier), Some((own, others))) = (verifier, chain) else { return false };
    let mut names = names.iter().filter_map(|&name| ServerName::try_from(name).ok());
    names.any(|name| verifier.verify_server_cert(own, others, &name, &[], UnixTime::now()).is_ok())
}
