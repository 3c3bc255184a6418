//! Years of renewals, with OpenSSL as the client.

use std::fs;
use std::process::Command;

use super::*;

const HOST: &str = "pilotlight-collector.pilotlight.svc";

fn names() -> Vec<String> {
    vec![HOST.into(), "127.0.0.1".into()]
}

fn day(number: i32) -> Timestamp {
    "2030-03-01T03:17:00Z".parse::<Timestamp>().unwrap() + DAY * number
}

/// What the two Secrets hold.
#[derive(Default)]
struct Secrets {
    authorities: Authorities,
    served: KeyedCertificate,
}

impl Secrets {
    /// Whether the certificate was replaced.
    fn renew(&mut self, names: &[String], now: Timestamp) -> bool {
        pilotlight_client::connection::use_ring();
        self.authorities.renew(now).unwrap();
        let is_due = self.authorities.check(&self.served, names, now).is_err();
        if is_due {
            self.served = self.authorities.issue(names, now).unwrap();
        }
        is_due
    }

    fn is_trusted(&self, bundle: &str, time: Timestamp) -> bool {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("ca.crt"), bundle).unwrap();
        fs::write(directory.path().join("tls.crt"), &self.served.certificate).unwrap();
        let mut verify = Command::new("openssl");
        verify.args(["verify", "-x509_strict", "-purpose", "sslserver", "-trusted", "ca.crt"]);
        verify.args(["-verify_hostname", HOST, "-verify_ip", "127.0.0.1"]);
        verify.args(["-attime", &time.as_second().to_string(), "tls.crt"]);
        verify.current_dir(&directory).output().unwrap().status.success()
    }
}

/// Through two changes of CA, each certificate is good for a client whose copy of `ca.crt` is three
/// years old, and would stay good if renewals stopped for half a year.
#[test]
fn renewals_never_outrun_a_clients_copy_of_the_ca() {
    const STEP_DAYS: usize = 50;
    let mut secrets = Secrets::default();
    let mut bundles = Vec::new();
    for now in (0..16 * 365).step_by(STEP_DAYS).map(day) {
        let is_new = secrets.renew(&names(), now);
        bundles.push(secrets.authorities.bundle());
        let old_copy = &bundles[bundles.len().saturating_sub(1 + 3 * 365 / STEP_DAYS)];
        assert!(!is_new || secrets.is_trusted(old_copy, now - DAY), "{now}");
        assert!(secrets.is_trusted(old_copy, now + DAY * 183), "{now}");
    }
    assert_eq!(secrets.authorities.0.len(), 2);
    assert!(!secrets.is_trusted(&bundles[0], day(16 * 365)));
}

/// A certificate stays until it is due, lacks a name, or has lost its key or its CA.
#[test]
fn certificate_is_replaced_only_for_a_reason() {
    let mut secrets = Secrets::default();
    assert!(secrets.renew(&names(), day(0)));
    let bundle = secrets.authorities.bundle();
    assert!(!secrets.renew(&names(), day(120)));
    assert!(secrets.renew(&names(), day(126)));

    let more = [names(), vec!["profiles.example.com".into()]].concat();
    assert!(secrets.renew(&more, day(126)));
    secrets.served.key = KeyPair::generate().unwrap().serialize_pem();
    assert!(secrets.renew(&more, day(126)));
    assert_eq!(secrets.authorities.bundle(), bundle);

    secrets.authorities = Authorities::default();
    assert!(secrets.renew(&more, day(127)));
    assert!(secrets.is_trusted(&secrets.authorities.bundle(), day(127)));
}
