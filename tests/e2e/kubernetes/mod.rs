//! The release on a real Kubernetes, from `helm install` to `helm uninstall`.

mod access;
mod go;
mod java;
mod nodes;
mod rollout;
mod site;
mod unasked;
mod volume;

use std::collections::BTreeSet;
use std::time::Instant;

use pilotlight_rig::wait_until;

use self::site::Site;

const SHOP: &str = include_str!("../../kubernetes/shop.yaml");
const WEB: &str = r#"namespace="shop",workload="web",label_team="checkout""#;
const LEFT_OUT: [&str; 3] = ["opted-out", "experiment", "batch"];
const VALUES: &str = "--set agent.interval=1s --set agent.podSelector=tier!=batch \
    --set agent.excludeNamespaces={pilotlight,secret-*} --set agent.dropPodLabels={build}";

type Step = fn(&Site);

/// The chart profiles the chosen pods, loses nothing through restarts, an upgrade and an outage, and
/// leaves nothing in the kernel. The steps share one cluster, which is slow to start.
#[test]
fn chart_profiles_pods_from_install_to_uninstall() {
    let began = Instant::now();
    let site = Site::start();
    let steps: [(&str, Step); 16] = [
        ("node check", nodes::install_stops_where_the_agent_cannot_run),
        ("install", install),
        ("flame graph", flame_graph_is_found_by_labels),
        ("tls", access::tls_is_on_and_is_renewed),
        ("pod changes", changes_to_a_pod_are_followed),
        ("workloads", workloads_are_named_after_their_controllers),
        ("volume", volume::deleted_pod_frees_its_volume),
        ("go", go::captures_and_scrapes),
        ("unasked", unasked::regression_and_captures),
        ("restarts", restarts_and_an_upgrade_lose_nothing),
        ("outage", profiling_goes_on_without_the_api_server),
        ("uninstall", uninstall_leaves_no_program),
        ("plain manifest", plain_manifest_works_with_tokens_of_its_own),
        ("namespaces", access::capture_keeps_to_the_contexts_namespace),
        ("java", java::one_command_captures_three_pods),
        ("virtual nodes", nodes::virtual_nodes_get_no_agent),
    ];
    for (name, step) in steps {
        eprintln!("{:.0?}: {name}", began.elapsed());
        step(&site);
    }
}

fn install(site: &Site) {
    site.cluster.apply(SHOP).unwrap();
    let install = "helm install pilotlight deploy/chart -n pilotlight";
    go::add_etcd_secret(site);
    site.run(&format!(
        "{install} --wait --timeout 120s {VALUES} {} {}",
        go::values(),
        unasked::values(site)
    ));
    site.wait_until_ready();
}

fn flame_graph_is_found_by_labels(site: &Site) {
    site.wait_for_samples(WEB, 100);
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
    wait_until("the CronJob's first run", || Ok(site.targets().len() == 4)).unwrap();
    let targets = site.targets();
    let found: BTreeSet<_> = targets.iter().map(|it| it["workload"].as_str().unwrap()).collect();
    let long = "log-shipper-with-a-name-that-is-longer-than-a-pods-prefix-may-be";
    assert_eq!(found, ["backup", "db-2", long, "web"].into());
    let names = targets.iter().flat_map(|labels| labels.as_object().unwrap().keys());
    let names: BTreeSet<_> = names.filter_map(|name| name.strip_prefix("label_")).collect();
    assert_eq!(names, ["app", "canary", "team"].into());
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
    site.kubectl("-n shop annotate pods -l tier!=batch pilotlight.dev/profile=false --overwrite");
    agent.wait_for("discovery_profiled_containers", |count| count == 0);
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
    site.run(&format!("{upgrade} {VALUES} --set collector.tls.secretName=tls"));
    site.wait_until_ready();
    site.kubectl("wait --for=condition=Complete --timeout 120s jobs --all");
    assert_eq!(site.tokens(), tokens);
    site.agent().wait_for("uplink_spool_batches", |waiting| waiting == 0);
    assert_eq!(site.samples(""), taken);
}

/// An agent that starts while the API server is away remembers the opt-outs, and profiles the rest.
fn profiling_goes_on_without_the_api_server(site: &Site) {
    let (agent, before) = (site.agent(), site.samples(WEB));
    site.kubectl("-n shop annotate pods -l app=web pilotlight.dev/profile-");
    agent.wait_for("discovery_profiled_containers", |count| count == 1);
    agent.wait_for_intervals();
    site.cluster.freeze_api_server(true).unwrap();
    site.run(&format!("ctr -n k8s.io tasks kill --signal TERM {}", agent.container_id));
    agent.wait_for("discovery_watched_pods", |pods| pods == 0);
    // containerd does not know of the annotations that the last step added.
    agent.wait_for("samples_total", |samples| samples >= 30);
    assert_eq!(agent.metric("discovery_profiled_containers"), Some(1));
    assert_eq!(agent.get("/readyz").as_deref(), Some("ok\n"));
    site.cluster.freeze_api_server(false).unwrap();
    agent.wait_for("discovery_watched_pods", |pods| pods > 0);
    site.wait_for_samples(WEB, before + 20);
    assert_left_out(site);
}

fn uninstall_leaves_no_program(site: &Site) {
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

/// It takes over the volume that `helm uninstall` has kept.
fn plain_manifest_works_with_tokens_of_its_own(site: &Site) {
    site.kubectl("apply -f deploy/pilotlight.yaml");
    site.wait_until_ready();
    let tokens = site.tokens();
    let distinct: BTreeSet<_> =
        tokens.as_object().unwrap().values().map(|it| it.as_str()).collect();
    assert_eq!(distinct.len(), 4);
    site.kubectl("apply -f deploy/pilotlight.yaml");
    assert_eq!(site.tokens(), tokens);
    assert!(site.samples(WEB) > 100);
    site.wait_for_samples(r#"namespace="secret-lab""#, 1);
}
