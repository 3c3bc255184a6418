//! What the chart and `kubectl pilotlight` keep safe by default.

use std::collections::BTreeSet;

use pilotlight_rig::wait_until;
use serde_json::{Value, json};

use super::site::Site;

const CERTIFICATE: &str = "pilotlight-certificate";

/// With no value set, only TLS is served. The CronJob's certificate is taken up by the running
/// collector, and is good for those who have the CA from before.
pub(super) fn tls_is_on_and_is_renewed(site: &Site) {
    let curl = site.curl();
    let refusal = site.failure(&format!("{curl} http://{}/api/v1/targets", Site::COLLECTOR));
    assert!(refusal.contains("400"), "{refusal}");

    let agent = site.agent();
    let failures = agent.metric("uplink_failures_total");
    let first = site.secret(CERTIFICATE, "tls.crt");
    site.kubectl(&format!(r#"patch secret {CERTIFICATE} -p {{"data":{{"tls.key":""}}}}"#));
    site.kubectl("create job renewal --from cronjob/pilotlight-renewal");
    reader_needs_no_right_to_a_secret(site);
    site.kubectl("wait --for=condition=Complete --timeout 120s job/renewal");
    let second = site.secret(CERTIFICATE, "tls.crt");
    assert_ne!(first, second);
    // A change to the pod makes the kubelet refresh its files now, and not within a minute.
    site.kubectl("annotate pod pilotlight-collector-0 refreshed=yes");
    let chain = format!("{curl} -w %{{certs}} https://{}/api/v1/targets", Site::COLLECTOR);
    wait_until("the new certificate", || Ok(site.run(&chain).contains(second.trim()))).unwrap();
    assert_eq!(agent.metric("uplink_failures_total"), failures);
}

/// Someone who has a token file and no role at all gets the CA from the Service. The credentials of one
/// who only impersonates them are not shown to the collector.
fn reader_needs_no_right_to_a_secret(site: &Site) {
    let kubeconfig = kubeconfig(site, |config| config["users"][0]["user"]["as"] = json!("reader"));
    let targets = format!("kubectl pilotlight targets --kubeconfig {kubeconfig}");
    let refusal = site.failure(&targets);
    assert!(refusal.contains("you may not read") && refusal.contains("needs a token"), "{refusal}");
    let token = site.file("read-token", &site.secret("pilotlight-tokens", "read"));
    assert!(site.run(&format!("{targets} --token-file {token}")).contains("shop"));
}

/// Pods in both `shop` and `secret-lab` have the label `app`, and none in `default` has.
pub(super) fn capture_keeps_to_the_contexts_namespace(site: &Site) {
    // The plain manifest leaves no namespace out.
    site.wait_for_samples(r#"namespace="secret-lab""#, 1);
    let capture = "kubectl pilotlight capture -l app -d 1s --detach";
    let namespaces = |flags: &str| {
        let id = site.run(&format!("{capture} {flags}"));
        let answer = site.get(&format!("/api/v1/capture?id={}", id.trim()));
        let answer: Value = serde_json::from_str(&answer).unwrap();
        let targets = answer["targets"].as_array().unwrap().iter();
        let found = targets.map(|target| target["namespace"].as_str().unwrap());
        Vec::from_iter(BTreeSet::from_iter(found)).join(" ")
    };
    assert_eq!(namespaces("-A"), "secret-lab shop");
    let in_shop =
        kubeconfig(site, |config| config["contexts"][0]["context"]["namespace"] = json!("shop"));
    assert_eq!(namespaces(&format!("--kubeconfig {in_shop}")), "shop");
    let refusal = site.failure(capture);
    assert!(refusal.contains("no running container matches namespace default"), "{refusal}");

    let ca = site.file("chart-ca.crt", &site.secret(CERTIFICATE, "ca.crt"));
    let token = site.file("capture-token", &site.secret("pilotlight-tokens", "capture"));
    let by_url = format!("--collector https://{} --tls-ca {ca}", Site::COLLECTOR);
    let refusal = site.failure(&format!("{capture} {by_url} --token-file {token}"));
    assert!(refusal.contains("several namespaces: secret-lab, shop"), "{refusal}");
}

/// The path of a changed copy of the administrator's kubeconfig.
pub(super) fn kubeconfig(site: &Site, change: impl FnOnce(&mut Value)) -> String {
    let mut config = serde_json::from_str(&site.run("kubectl config view --raw -o json")).unwrap();
    change(&mut config);
    site.file("kubeconfig", &config.to_string())
}
