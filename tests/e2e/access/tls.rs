//! TLS with a CA of one's own.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::process::Command;

use pilotlight_client::connection;
use pilotlight_rig::{Collector, wait_until};
use tempfile::tempdir;

use super::secrets::Secrets;
use crate::batches::BINARY;
use crate::collector_errors::assert_fails_with;
use crate::delivery::{Node, counts};

const LOOPBACK: &str = "IP:127.0.0.1";

fn serve(tls: &Secrets, certificate: &str, key: &str) -> anyhow::Result<Collector> {
    let flags = ["--tls-cert", &tls.path(certificate), "--tls-key", &tls.path(key)];
    Collector::start_with(BINARY, &flags)
}

fn query(collector: &Collector, tls: &Secrets) -> Command {
    collector.client(&["query", "--tls-ca", &tls.path("ca.crt")])
}

/// Batches and queries cross TLS, a new certificate is taken up, and a broken one is not.
#[test]
fn certificate_is_replaced_while_serving() {
    let [old, new] = [(); 2].map(|()| Secrets::certificate(LOOPBACK));
    let files = |certificate: &Secrets, key: &Secrets| {
        let as_on_windows = |pem: String| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
        [("tls.crt", certificate), ("tls.key", key), ("ca.crt", certificate)]
            .map(|(name, from)| (name, as_on_windows(from.read(name))))
    };
    let (mounted, state) = (Secrets::new(&files(&old, &old)), tempdir().unwrap());
    let collector = serve(&mounted, "tls.crt", "tls.key").unwrap();
    // A peer that never begins its handshake holds nobody up.
    let _silent = TcpStream::connect(collector.address()).unwrap();
    let address = collector.url().parse::<connection::Collector>().unwrap();
    let node = Node::start_for(address.with_ca_file(mounted.path("ca.crt").into()), state.path());
    let mut sent = BTreeMap::new();
    node.send(&mut sent);
    node.drain();

    mounted.replace(&files(&new, &old));
    wait_until("the warning", || Ok(collector.stderr().contains("not the key"))).unwrap();
    assert_eq!(counts(&mut query(&collector, &old)), sent);

    mounted.replace(&files(&new, &new));
    wait_until("the reload", || Ok(collector.stderr().contains("the new certificate"))).unwrap();
    node.send(&mut sent);
    node.drain();
    assert_eq!(counts(&mut query(&collector, &new)), sent);
    assert_fails_with(&mut query(&collector, &old), &["unknown CA", "--tls-ca"]);
}

/// Each mismatch between the two ends gets one line with its cause and remedy.
#[test]
fn slips_are_named() {
    let tls = Secrets::certificate("DNS:collector.example");
    let collector = serve(&tls, "tls.crt", "tls.key").unwrap();
    assert_fails_with(&mut query(&collector, &tls), &["collector.example", "subjectAltName"]);
    let key_as_ca = ["query", "--tls-ca", &tls.path("tls.key")];
    assert_fails_with(&mut collector.client(&key_as_ca), &["no whole certificate", "PEM"]);
    let plain = ["--collector", &collector.address().to_string()];
    assert_fails_with(collector.client(&["query"]).args(plain), &["TLS", "https://"]);
    assert_fails_with(query(&collector, &tls).args(plain), &["without TLS", "https://"]);
    let (status, body) = collector.get("/").unwrap();
    assert!(status == 400 && body.contains("https://"), "{body}");

    let own_ca = serve(&tls, "ca.crt", "ca.key").unwrap();
    assert_fails_with(&mut query(&own_ca, &tls), &["CA:FALSE"]);
    let no_tls = Collector::start(BINARY).unwrap();
    let https = ["--collector", &format!("https://{}", no_tls.address())];
    assert_fails_with(query(&no_tls, &tls).args(https), &["does not speak TLS"]);

    for (certificate, key, cause) in [
        ("tls.key", "tls.key", "no whole certificate"),
        ("tls.crt", "tls.crt", "no private key"),
        ("tls.crt", "ca.key", "not the key"),
        ("tls.crt", "absent", "No such file"),
    ] {
        let error = serve(&tls, certificate, key).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
