//! Asks clients for a certificate, which they need not have.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

/// `CN=kubernetes` in DER, without the outer sequence.
const USUAL_ISSUER: &[u8] = b"\x31\x13\x30\x11\x06\x03\x55\x04\x03\x13\x0akubernetes";

/// A client's certificates, its own first. It has proved that it has the key, and nothing more.
#[derive(Clone, Debug)]
pub(crate) struct ClientChain(pub(crate) Arc<[CertificateDer<'static>]>);

/// Takes any client certificate whose key the client has. Each request verifies the chain instead, since
/// a certificate may expire, or its CA be replaced, while the connection lasts. A refusal can then
/// also say why.
#[derive(Debug)]
pub(super) struct DeferredVerifier {
    algorithms: WebPkiSupportedAlgorithms,
    /// With no issuer named, a browser would offer its user's unrelated certificates.
    issuers: [DistinguishedName; 1],
}

impl DeferredVerifier {
    pub(super) fn new(algorithms: WebPkiSupportedAlgorithms) -> Self {
        Self { algorithms, issuers: [DistinguishedName::in_sequence(USUAL_ISSUER)] }
    }
}

impl ClientCertVerifier for DeferredVerifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
