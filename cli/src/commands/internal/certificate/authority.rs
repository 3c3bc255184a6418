//! The chart's certificate authorities (CAs), and when they and their certificates are replaced.
//!
//! Clients trust a bundle of CAs. A new CA joins it four years before it signs anything, so that
//! every client has it by then:
//!
//! ```text
//! year       0         5       9  10      14  15
//! first CA   |----- signs -----|--|
//! second CA            |.......|-- signs --|--|
//! ```

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};

const DAY: SignedDuration = SignedDuration::from_hours(24);
const CA_LIFETIME: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);
const CERTIFICATE_LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
/// A certificate is replaced when it has less than this left, so renewals may fail for as long.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_hours(240 * 24);

/// A certificate and its private key, both as PEM.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct KeyedCertificate {
    pub(super) certificate: String,
    pub(super) key: String,
}

/// One CA.
#[derive(Deserialize, Serialize)]
struct Authority {
    /// The common name of its subject.
    name: String,
    expires_unix_seconds: i64,
    own: KeyedCertificate,
}

/// The CAs that clients are to trust, oldest first.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Authorities(Vec<Authority>);

impl Authorities {
    /// Drops the CAs that have expired, and adds one if all are past half of their lifetime.
    pub(super) fn renew(&mut self, now: Timestamp) -> Result<()> {
        self.0.retain(|authority| authority.outlasts(now));
        if !self.0.iter().any(|authority| authority.outlasts(now + CA_LIFETIME / 2)) {
            self.0.push(Authority::new(now).context("cannot make a CA")?);
        }
        Ok(())
    }

    /// The text of `ca.crt`.
    pub(super) fn bundle(&self) -> String {
        self.0.iter().map(|authority| authority.own.certificate.as_str()).collect()
    }

    /// Makes a server's certificate. The oldest CA that can signs it, as most clients have that one.
    pub(super) fn issue(&self, names: &[String], now: Timestamp) -> Result<KeyedCertificate> {
        let expires = now + CERTIFICATE_LIFETIME;
        let signer = self.0.iter().find(|authority| authority.outlasts(expires));
        let signer = signer.context("no CA outlasts a new certificate")?;
        let signing_key = KeyPair::from_pem(&signer.own.key).context("cannot read the CA's key")?;
        let issuer = Issuer::new(ca_parameters(&signer.name), signing_key);

        let mut parameters = CertificateParams::new(names).context("cannot certify these names")?;
        parameters.distinguished_name.push(DnType::CommonName, "Pilotlight collector");
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python's default checks refuse a certificate without it.
        parameters.use_authority_key_identifier_extension = true;
        set_validity(&mut parameters, now, expires);
        let key = KeyPair::generate()?;
        let certificate = parameters.signed_by(&key, &issuer)?.pem();
        Ok(KeyedCertificate { certificate, key: key.serialize_pem() })
    }

    /// Says why `served` has to be replaced, if a client would refuse it now or within the margin.
    pub(super) fn check(
        &self,
        served: &KeyedCertificate,
        names: &[String],
        now: Timestamp,
    ) -> Result<()> {
        let provider = CryptoProvider::get_default().context("no cryptography is set up")?;
        let certificate = CertificateDer::from_pem_slice(served.certificate.as_bytes());
        let certificate = certificate.context("it has no certificate")?;
        let key = PrivateKeyDer::from_pem_slice(served.key.as_bytes()).context("it has no key")?;
        CertifiedKey::from_der(vec![certificate.clone()], key, provider)?;

        let mut roots = RootCertStore::empty();
        for authority in &self.0 {
            roots.add(CertificateDer::from_pem_slice(authority.own.certificate.as_bytes())?)?;
        }
        let verifier =
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone());
        let verifier = verifier.build()?;
        for time in [now, now + RENEWAL_MARGIN] {
            let time = UnixTime::since_unix_epoch(Duration::try_from(time.as_duration())?);
            for name in names {
                let name = ServerName::try_from(name.as_str())?;
                verifier.verify_server_cert(&certificate, &[], &name, &[], time)?;
            }
        }
        Ok(())
    }
}

impl Authority {
    fn new(now: Timestamp) -> Result<Self, rcgen::Error> {
        let name = format!("Pilotlight CA of {now:.0}");
        let expires = now + CA_LIFETIME;
        let mut parameters = ca_parameters(&name);
        set_validity(&mut parameters, now, expires);
        let key = KeyPair::generate()?;
        let certificate = parameters.self_signed(&key)?.pem();
        let own = KeyedCertificate { certificate, key: key.serialize_pem() };
        Ok(Self { name, expires_unix_seconds: expires.as_second(), own })
    }

    fn outlasts(&self, time: Timestamp) -> bool {
        self.expires_unix_seconds > time.as_second()
    }
}

fn ca_parameters(name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

/// In whole days. It begins at least a day ago, for the nodes whose clocks are behind.
fn set_validity(parameters: &mut CertificateParams, now: Timestamp, expires: Timestamp) {
    let midnight_before = |time: Timestamp| {
        let date = Offset::UTC.to_datetime(time).date();
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    parameters.not_before = midnight_before(now - DAY);
    parameters.not_after = midnight_before(expires);
}

#[cfg(test)]
mod tests;
