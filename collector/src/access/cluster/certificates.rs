//! Reads a client certificate as the API server does. No review takes one, so it is verified here.

use std::sync::Arc;

use pilotlight_client::credentials;
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::UnixTime;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use x509_parser::x509::AttributeTypeAndValue;

use super::User;
use crate::access::Denial;
use crate::tls::{self, ClientChain};

/// The CAs that sign the cluster's users. `None` if it takes no client certificates.
#[derive(Clone, Debug)]
pub(super) struct ClientAuthorities(Option<Arc<dyn ClientCertVerifier>>);

impl ClientAuthorities {
    pub(super) fn from_pem(pem: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            credentials::certificates(pem.as_bytes()).unwrap_or_default(),
        );
        Self(
            WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider()).build().ok(),
        )
    }

    /// The common name is the user, and each organization a group.
    pub(super) fn user_of(&self, ClientChain(chain): &ClientChain) -> Result<User, Denial> {
        let user = || {
            let (own, intermediates) = chain.split_first()?;
            self.0.as_ref()?.verify_client_cert(own, intermediates, UnixTime::now()).ok()?;
            let (_, certificate) = x509_parser::parse_x509_certificate(own).ok()?;
            let subject = certificate.subject();
            let text =
                |attribute: &AttributeTypeAndValue<'_>| attribute.as_str().ok().map(String::from);
            // Of several, Go keeps the last.
            let name = text(subject.iter_common_name().last()?).filter(|name| !name.is_empty())?;
            Some(User::authenticated(name, subject.iter_organization().filter_map(text).collect()))
        };
        user().ok_or(Denial::UnknownCertificate)
    }
}
