//! Words a failure to talk to a collector, with its remedy.

use std::error::Error;

use rustls::CertificateError;
use tonic::{Code, Status};

use super::{Collector, Source};
use crate::causes::{chain, root_cause};

impl Collector {
    /// Says why a call failed: in the collector's words, or as a failure to reach it.
    pub fn explain(&self, status: &Status) -> String {
        let message = status.message();
        match (status.source(), status.code(), &self.token) {
            (Some(source), ..) => self.explain_failure(source),
            (_, Code::Unimplemented | Code::Unknown, _) => format!(
                "{self} does not know this request \
                 (check that --collector names a Pilotlight collector of this release or later)"
            ),
            (_, Code::Unauthenticated, _) if !self.has_credentials() => {
                format!(
                    "the collector at {self} needs a token (pass a file with one as --token-file)"
                )
            }
            (_, Code::Unauthenticated | Code::PermissionDenied, Some(Source::File(path))) => {
                format!("the collector at {self} refused the token in {path:?}: {message}")
            }
            _ => message.to_owned(),
        }
    }

    /// Says why the collector was not reached.
    pub fn explain_failure(&self, error: &(dyn Error + 'static)) -> String {
        let cause = root_cause(error);
        let remedy = match chain(error).find_map(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(fault)) => {
                return format!("cannot trust the collector at {self}: {}", certificate(fault));
            }
            Some(rustls::Error::InvalidMessage(_)) => {
                return format!(
                    "the collector at {self} does not speak TLS \
                     (write its URL with http://, or start it with --tls-cert)"
                );
            }
            // A tunnel's errors bring their own remedy.
            _ if self.tunnel.is_some() => return format!("cannot reach {self}: {cause}"),
            _ if !self.is_tls() && !chain(error).any(|cause| cause.is::<tonic::ConnectError>()) => {
                "check that it is running, and if it serves TLS write its URL with https://"
            }
            _ => {
                "start one with `pilotlight up` or `pilotlight collector`, \
                 or pass its URL as --collector"
            }
        };
        format!("cannot reach the collector at {self}: {cause} ({remedy})")
    }
}

fn certificate(fault: &CertificateError) -> String {
    match fault {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "its certificate is from an unknown CA (pass that CA's certificate as --tls-ca)".into()
        }
        CertificateError::NotValidForNameContext { .. } => {
            format!("{fault} (use a name that it has, or add this one to its subjectAltName)")
        }
        // rustls has no variant for this, which is what a plain `openssl req -x509` makes.
        CertificateError::Other(other) if format!("{other:?}").contains("CaUsedAsEndEntity") => {
            "it serves a CA's certificate as its own \
             (make one with basicConstraints=critical,CA:FALSE)"
                .into()
        }
        _ => format!("{fault} (renew its --tls-cert, and check this machine's clock)"),
    }
}
