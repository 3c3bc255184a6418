//! The release on a real Kubernetes, from `helm install` to `helm uninstall`.

mod access;
mod cri;
mod go;
mod java;
mod nodes;
mod rollout;
mod site;
mod steps;
mod teams;
mod unasked;
mod volume;

use std::collections::BTreeSet;

use pilotlight_rig::wait_until;
use serde_json::Value;

use self::site::{FREQUENCY, Site};
use self::steps::Overlap::{Background, Beside};
use self::steps::Stage::{Bare, Chart, Manifest, Uninstalled};
use self::steps::Step;

/// The names of the steps to run, with commas.
const STEPS_VARIABLE: &str = "PILOTLIGHT_TEST_STEPS";
const WEB: &str = r#"namespace="shop",workload="web",label_team="checkout""#;
const LEFT_OUT: [&str; 3] = ["opted-out", "experiment", "batch"];

const STEPS: [Step; 18] = [
    Step::new("node-check", Bare, nodes::install_stops_where_the_agent_cannot_run),
    Step::new("install", Bare, install).leaves(Chart),
    Step::new("workloads", Chart, workloads_are_named_after_their_controllers),
    // It mostly waits for the collector's clock. Those beside it must put up with its pods.
    Step::new("unasked", Chart, unasked::regression_and_captures).runs(Background),
    Step::new("flame-graph", Chart, flame_graph_is_found_by_labels).runs(Beside),
    Step::new("tls", Chart, access::tls_is_on_and_is_renewed).runs(Beside),
    Step::new("pod-changes", Chart, changes_to_a_pod_are_followed).runs(Beside),
    Step::new("volume", Chart, volume::deleted_pod_frees_its_volume).runs(Beside),
    Step::new("cri", Chart, cri::cri_agrees_with_containerd).runs(Beside),
    Step::new("go", Chart, go::captures_and_scrapes).runs(Beside),
    Step::new("restarts", Chart, restarts_and_an_upgrade_lose_nothing),
    Step::new("outage", Chart, profiling_goes_on_without_the_api_server),
    Step::new("uninstall", Chart, uninstall_leaves_no_program).leaves(Uninstalled),
    Step::new("plain-manifest", Uninstalled, plain_manifest_works_with_tokens_of_its_own)
        .leaves(Manifest),
    Step::new("java", Manifest, java::one_command_captures_three_pods),
    Step::new("namespaces", Manifest, access::capture_keeps_to_the_contexts_namespace),
    Step::new("virtual-nodes", Manifest, nodes::virtual_nodes_get_no_agent),
    Step::new("teams", Manifest, teams::each_team_has_its_own_by_the_clusters_rbac),
];

/// The chart profiles the chosen pods, loses nothing through restarts, an upgrade and an outage, and
/// leaves nothing in the kernel. The steps share one cluster, which is slow to start.
#[test]
fn chart_profiles_pods_from_install_to_uninstall() {
    let names = std::env::var(STEPS_VARIABLE).unwrap_or_default();
    steps::run(&steps::named(&names).unwrap_or_else(|error| panic!("{STEPS_VARIABLE}: {error}")));
}

/// The chart's values that the install and the upgrade share.
fn values() -> String {
    format!(
        "--set agent.interval=1s --set agent.frequency={FREQUENCY} --set agent.podSelector=tier!=batch \
         --set agent.excludeNamespaces={{pilotlight,secret-*}} --set agent.dropPodLabels={{build}} \
         --set agent.runtime={}",
        cri::chosen_runtime()
    )
}

fn install(site: &Site) {
    site.cluster.apply("apiVersion: v1\nkind: Namespace\nmetadata: {name: pilotlight}").unwrap();
    go::add_etcd_secret(site);
    let values = [values(), go::values(), unasked::values(site)].join(" ");
    site.run(&format!(
        "helm install pilotlight deploy/chart -n pilotlight --wait --timeout 120s {values}"
    ));
    site.wait_until_ready();
    cri::assert_runtime_is_the_chosen_one(site);
    site.wait_for_shop();
    wait_until("the agent's first report", || Ok(!site.targets().is_empty())).unwrap();
}

fn flame_graph_is_found_by_labels(site: &Site) {
    site.wait_for_samples(WEB, FREQUENCY);
    let folded = site.query(WEB, "folded");
    let count = |frames: &str| -> u64 {
        let stacks = folded.lines().filter(|stack| stack.contains(frames));
        stacks.map(|stack| stack.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    let (heavy, light) = (count(";main;outer;heavy"), count(";main;outer;light"));
    assert!(heavy > light && light > 0 && (heavy + light) * 10 > count("") * 9, "{folded}");
    assert!(site.query(WEB, "svg").contains("heavy"));

    let agent = site.agent();
    // The three busy ones, the agent and the collector.
    agent.wait_for("discovery_left_out_containers", |count| count == 5);
    agent.wait_for_intervals();
    assert_left_out(site);
    let log = site.kubectl("logs daemonset/pilotlight-agent");
    assert!(!log.contains("CAP_"), "{log}");
}

fn assert_left_out(site: &Site) {
    assert_eq!(site.samples(&format!(r#"workload=~"{}""#, LEFT_OUT.join("|"))), 0);
}

fn changes_to_a_pod_are_followed(site: &Site) {
    site.kubectl("-n shop label pods -l app=web canary=yes");
    site.wait_for_samples(&format!(r#"{WEB},label_canary="yes""#), 1);
    wait_until("the label to be listed", || Ok(pod_label_names(site).contains("canary"))).unwrap();
    let mut listed = pod_label_names(site);
    // The pods of the step `unasked` have this one.
    listed.remove("step");
    assert_eq!(Vec::from_iter(listed), ["app", "canary", "team"]);

    let web_is_listed = || site.targets().iter().any(|labels| labels["workload"] == "web");
    site.kubectl("-n shop annotate pods -l app=web pilotlight.dev/profile=false");
    wait_until("web to be left out", || Ok(!web_is_listed())).unwrap();
    let agent = site.agent();
    agent.wait_for_intervals();
    let before = site.samples(WEB);
    agent.wait_for_intervals();
    assert_eq!(site.samples(WEB), before);
    site.kubectl("-n shop annotate pods -l app=web pilotlight.dev/profile-");
    site.wait_for_samples(WEB, before + 1);
}

fn workloads_are_named_after_their_controllers(site: &Site) {
    wait_until("the shop's four targets", || Ok(site.targets().len() == 4)).unwrap();
    let targets = site.targets();
    let found: BTreeSet<_> =
        targets.iter().map(|labels| labels["workload"].as_str().unwrap()).collect();
    let long = "log-shipper-with-a-name-that-is-longer-than-a-pods-prefix-may-be";
    assert_eq!(found, ["backup", "db-2", long, "web"].into());
    assert_eq!(Vec::from_iter(pod_label_names(site)), ["app", "team"]);
}

/// The names of the pods' labels that the targets have.
fn pod_label_names(site: &Site) -> BTreeSet<String> {
    let targets = site.targets();
    let names = targets.iter().flat_map(|labels| labels.as_object().unwrap().keys());
    names.filter_map(|name| name.strip_prefix("label_")).map(String::from).collect()
}

/// Leaves the agent with nothing to profile.
fn opt_out_the_shop(site: &Site) {
    site.kubectl("-n shop annotate pods -l tier!=batch pilotlight.dev/profile=false --overwrite");
    site.agent().wait_for("discovery_profiled_containers", |count| count == 0);
}

/// In the end the collector has exactly the samples that the first agent counted.
fn restarts_and_an_upgrade_lose_nothing(site: &Site) {
    let (agent, tokens) = (site.agent(), site.tokens());
    let acknowledged = site.samples("");
    site.kubectl("delete pod pilotlight-collector-0");
    site.kubectl("wait --for=create --timeout 120s pod/pilotlight-collector-0");
    site.kubectl("wait --for=condition=Ready --timeout 120s pod/pilotlight-collector-0");
    site.wait_for_samples("", acknowledged + 1);

    // With no collector, the last of the samples can be only in the spool.
    site.kubectl("scale statefulset/pilotlight-collector --replicas 0");
    site.kubectl("wait --for=delete --timeout 120s pod/pilotlight-collector-0");
    agent.wait_for("uplink_spool_batches", |waiting| waiting >= 3);
    opt_out_the_shop(site);
    agent.wait_for_intervals();
    let taken = agent.metric("samples_total").unwrap();
    site.delete_agent();
    assert!(site.agent().metric("uplink_spool_batches").unwrap() >= 3);

    // The upgrade brings a certificate of the user's own, so it replaces both pods while the batches wait.
    let key = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    site.run(&format!("openssl req {key} -subj /CN=ca -keyout ca.key -out ca.crt"));
    site.run(&format!(
        "openssl req {key} -subj /CN=collector -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
         -addext basicConstraints=CA:FALSE \
         -addext subjectAltName=DNS:pilotlight-collector.pilotlight.svc"
    ));
    site.kubectl(
        "create secret generic tls --from-file=ca.crt --from-file=tls.crt --from-file=tls.key",
    );
    // `kubectl scale` has taken the number of replicas from Helm.
    let upgrade = "helm upgrade pilotlight deploy/chart -n pilotlight --force-conflicts";
    site.run(&format!("{upgrade} {} --set collector.tls.secretName=tls", values()));
    site.wait_until_ready();
    site.kubectl("wait --for=condition=Complete --timeout 120s jobs --all");
    assert_eq!(site.tokens(), tokens);
    site.agent().wait_for("uplink_spool_batches", |waiting| waiting == 0);
    assert_eq!(site.samples(""), taken);
}

/// An agent that starts while the API server is away remembers the opt-outs, and profiles the rest.
fn profiling_goes_on_without_the_api_server(site: &Site) {
    opt_out_the_shop(site);
    let agent = site.agent();
    let before = site.samples(WEB);
    site.kubectl("-n shop annotate pods -l app=web pilotlight.dev/profile-");
    agent.wait_for("discovery_profiled_containers", |count| count == 1);
    agent.wait_for_intervals();
    site.cluster.freeze_api_server(true).unwrap();
    site.run(&format!("ctr -n k8s.io tasks kill --signal TERM {}", agent.container_id));
    agent.wait_for("discovery_watched_pods", |pods| pods == 0);
    // containerd does not know of the annotations that were added to running pods.
    agent.wait_for("samples_total", |samples| samples >= FREQUENCY / 3);
    assert_eq!(agent.metric("discovery_profiled_containers"), Some(1));
    assert_eq!(agent.get("/readyz").as_deref(), Some("ok\n"));
    site.cluster.freeze_api_server(false).unwrap();
    agent.wait_for("discovery_watched_pods", |pods| pods > 0);
    site.wait_for_samples(WEB, before + FREQUENCY / 5);
    assert_left_out(site);
}

fn uninstall_leaves_no_program(site: &Site) {
    // Later steps need `web` to be profiled, and its samples to be on the volume.
    site.kubectl("-n shop annotate pods -l app=web pilotlight.dev/profile-");
    site.wait_for_samples(WEB, FREQUENCY + 1);
    site.wait_until_ready();
    wait_until("the pod's status", || {
        let tasks = site.run("ctr -n k8s.io tasks list --quiet");
        Ok(tasks.contains(&site.agent().container_id))
    })
    .unwrap();
    let programs = site.agent().programs();
    let loaded = || {
        let all = aya::programs::loaded_programs().flatten();
        all.filter(|program| programs.contains(&program.id())).count()
    };
    assert!(!programs.is_empty() && loaded() == programs.len());
    site.run("helm uninstall pilotlight -n pilotlight --wait --cascade foreground");
    wait_until("the programs to be unloaded", || Ok(loaded() == 0)).unwrap();
}

fn apply_manifest(site: &Site) {
    site.kubectl("apply -f deploy/pilotlight.yaml");
    site.wait_until_ready();
    cri::assert_runtime_is_the_chosen_one(site);
    site.wait_for_shop();
}

/// It takes over the volume that `helm uninstall` has kept.
fn plain_manifest_works_with_tokens_of_its_own(site: &Site) {
    apply_manifest(site);
    let tokens = site.tokens();
    let distinct: BTreeSet<_> = tokens.as_object().unwrap().values().map(Value::as_str).collect();
    assert_eq!(distinct.len(), 5);
    site.kubectl("apply -f deploy/pilotlight.yaml");
    assert_eq!(site.tokens(), tokens);
    assert!(site.samples(WEB) > FREQUENCY);
}
