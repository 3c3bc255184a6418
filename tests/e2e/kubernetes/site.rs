//! A cluster with Pilotlight in it, as its operator sees it.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use pilotlight_rig::{Kubernetes, Workload, output_of, wait_until};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::release::Release;

/// The directory of a cluster that `cargo xtask cluster` keeps.
const CLUSTER_VARIABLE: &str = "PILOTLIGHT_TEST_CLUSTER";
const SHOP: &str = include_str!("../../kubernetes/shop.yaml");
const SHOP_PODS: usize = 7;
const AGENT: &str = "--selector=app.kubernetes.io/component=agent";
/// The samples in a second of CPU time. It is five times the default, so a rollout's come sooner.
pub(super) const FREQUENCY: u64 = 499;
/// One sample's value.
const PERIOD_NANOS: u64 = 1_000_000_000 / FREQUENCY;

pub(super) struct Site {
    pub(super) cluster: Kubernetes,
    release: Release,
}

/// A new cluster, or the kept one without what earlier runs left on it. Its shop is starting.
fn cluster_with_shop() -> Kubernetes {
    let cluster = match std::env::var_os(CLUSTER_VARIABLE).filter(|path| !path.is_empty()) {
        Some(directory) => {
            let cluster = Kubernetes::attach(directory.into()).unwrap();
            clear(&cluster);
            cluster
        }
        None => Kubernetes::start().unwrap(),
    };
    let split = [Workload::C.build().unwrap()];
    let entrypoint = [split[0].to_str().unwrap(), "3600"];
    cluster.add_image("localhost/split:1", &split, &entrypoint).unwrap();
    cluster.renew_volume().unwrap();
    cluster.apply(SHOP).unwrap();
    // A CronJob that has missed a run makes up for it at once, and not at the next full minute.
    let earlier = Timestamp::now() - SignedDuration::from_mins(2);
    let status = json!({"status": {"lastScheduleTime": format!("{earlier:.0}")}});
    let patch =
        format!("-n shop patch cronjob backup --subresource status --type merge -p {status}");
    cluster.kubectl(&Vec::from_iter(patch.split(' '))).unwrap();
    cluster
}

/// Removes all that a step makes, wherever the last run stopped.
fn clear(cluster: &Kubernetes) {
    const NAMESPACES: &str = "pilotlight shop secret-lab crimson cobalt";
    let kubectl = |words: &str| cluster.kubectl(&Vec::from_iter(words.split(' '))).unwrap();
    let delete = |words: &str| kubectl(&format!("delete --ignore-not-found --wait=false {words}"));
    cluster.freeze_api_server(false).unwrap();
    delete(&format!("namespaces {NAMESPACES}"));
    // A namespace that finds pods in it looks again only after half of their grace period.
    for namespace in NAMESPACES.split(' ') {
        delete(&format!("pods --all -n {namespace} --grace-period 1"));
    }
    delete(&format!("nodes --field-selector metadata.name!={}", Kubernetes::NODE));
    delete("clusterroles,clusterrolebindings,priorityclasses -l app.kubernetes.io/name=pilotlight");
    delete("replicationcontroller load -n default");
    let left = format!("get namespaces {NAMESPACES} --ignore-not-found -o name");
    wait_until("the last run's namespaces to go", || Ok(kubectl(&left).is_empty())).unwrap();
    // The agent's spool, and its rules' cool-downs.
    cluster.remove_from_node("var/lib/pilotlight").unwrap();
}

impl Site {
    /// A cluster that has the shop, this build's image and `kubectl pilotlight`, and nothing installed.
    pub(super) fn start() -> Self {
        let (cluster, release) = std::thread::scope(|scope| {
            let release = scope.spawn(Release::make);
            (cluster_with_shop(), release.join().unwrap())
        });
        cluster.import(&release.image).unwrap();
        cluster.add_program(&release.unpacked.join("kubectl-pilotlight")).unwrap();
        let runtime = super::cri::chosen_runtime();
        if !runtime.is_empty() {
            let path = release.unpacked.join("deploy/pilotlight.yaml");
            let next = "            - {name: PILOTLIGHT_HOST_ROOT";
            let choice =
                format!("            - {{name: PILOTLIGHT_RUNTIME, value: {runtime}}}\n{next}");
            fs::write(&path, fs::read_to_string(&path).unwrap().replace(next, &choice)).unwrap();
        }
        Self { cluster, release }
    }

    pub(super) fn wait_for_shop(&self) {
        let running = |namespace: &str| {
            let words =
                format!("-n {namespace} get pods --field-selector status.phase=Running -o name");
            self.kubectl(&words).lines().count()
        };
        wait_until("the shop's pods", || Ok(running("shop") + running("secret-lab") == SHOP_PODS))
            .unwrap();
    }

    /// Runs kubectl with these words, in Pilotlight's namespace unless they name another.
    pub(super) fn kubectl(&self, words: &str) -> String {
        self.run(&format!("kubectl -n pilotlight {words}"))
    }

    /// Runs a command on the node, in the unpacked release.
    pub(super) fn run(&self, words: &str) -> String {
        output_of(&mut self.command(words)).unwrap()
    }

    /// Runs one that has to fail, and gives its stderr.
    pub(super) fn failure(&self, words: &str) -> String {
        let output = self.command(words).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(!output.status.success(), "{words}: {said}");
        said
    }

    fn command(&self, words: &str) -> Command {
        let mut words = words.split_whitespace();
        let mut command = self.cluster.command(words.next().unwrap());
        command.args(words).current_dir(&self.release.unpacked);
        command
    }

    /// Writes a new file, and gives its path. Steps that run at once never share one.
    pub(super) fn file(&self, name: &str, text: &str) -> String {
        let file = NamedTempFile::with_suffix_in(name, &self.release.unpacked).unwrap();
        fs::write(&file, text).unwrap();
        file.keep().unwrap().1.display().to_string()
    }

    pub(super) fn wait_until_ready(&self) {
        for part in ["daemonset/pilotlight-agent", "statefulset/pilotlight-collector"] {
            self.kubectl(&format!("rollout status --timeout 120s {part}"));
        }
    }

    pub(super) fn query(&self, matchers: &str, format: &str) -> String {
        self.run(&format!("kubectl pilotlight query cpu{{{matchers}}} --format {format}"))
    }

    pub(super) fn samples(&self, matchers: &str) -> u64 {
        let profile: Value = serde_json::from_str(&self.query(matchers, "json")).unwrap();
        profile["total"].as_u64().unwrap() / PERIOD_NANOS
    }

    pub(super) fn wait_for_samples(&self, matchers: &str, least: u64) {
        wait_until(&format!("samples of {matchers}"), || Ok(self.samples(matchers) >= least))
            .unwrap();
    }

    /// The labels of each target.
    pub(super) fn targets(&self) -> Vec<Value> {
        let listed = self.run("kubectl pilotlight targets --format json");
        let listed: Value = serde_json::from_str(&listed).unwrap();
        listed["targets"].as_array().unwrap().iter().map(|it| it["labels"].clone()).collect()
    }

    pub(super) fn tokens(&self) -> Value {
        let secret = self.cluster.get(&["-n", "pilotlight", "secret", "pilotlight-tokens"]);
        secret.unwrap()["data"].take()
    }

    /// One key of one of the chart's Secrets.
    pub(super) fn secret(&self, name: &str, key: &str) -> String {
        let template = format!("go-template={{{{index .data {key:?} | base64decode}}}}");
        self.cluster.kubectl(&["-n", "pilotlight", "get", "secret", name, "-o", &template]).unwrap()
    }

    /// The host and port of the collector's Service.
    pub(super) const COLLECTOR: &str = "pilotlight-collector.pilotlight.svc.cluster.local:4040";

    /// The start of a command line for curl that has the chart's CA and a reader's token.
    pub(super) fn curl(&self) -> String {
        let token = self.secret("pilotlight-tokens", "read");
        let ca = self.file("chart-ca.crt", &self.secret("pilotlight-certificate", "ca.crt"));
        format!("curl -fsS -m 60 --cacert {ca} --oauth2-bearer {token}")
    }

    /// The body of a GET from the collector.
    pub(super) fn get(&self, path: &str) -> String {
        self.run(&format!("{} https://{}{path}", self.curl(), Self::COLLECTOR))
    }

    pub(super) fn agent(&self) -> AgentPod<'_> {
        let status =
            &self.cluster.get(&["-n", "pilotlight", "pods", AGENT]).unwrap()["items"][0]["status"];
        let id = status["containerStatuses"][0]["containerID"].as_str().unwrap();
        AgentPod {
            site: self,
            ip: status["podIP"].as_str().unwrap().to_owned(),
            container_id: id.trim_start_matches("containerd://").to_owned(),
        }
    }

    pub(super) fn delete_agent(&self) {
        self.kubectl(&format!("delete pods {AGENT}"));
        self.kubectl(&format!("wait --for=create --timeout 120s pods {AGENT}"));
        self.kubectl(&format!("wait --for=condition=Ready --timeout 120s pods {AGENT}"));
    }
}

/// The agent's pod, reached without the API server.
pub(super) struct AgentPod<'a> {
    site: &'a Site,
    ip: String,
    pub(super) container_id: String,
}

impl AgentPod<'_> {
    /// `None` while the agent does not answer.
    pub(super) fn get(&self, path: &str) -> Option<String> {
        let url = format!("http://{}:4041{path}", self.ip);
        output_of(self.site.cluster.command("curl").args(["-fsS", "-m", "20", &url])).ok()
    }

    pub(super) fn metric(&self, name: &str) -> Option<u64> {
        let (text, start) = (self.get("/metrics")?, format!("pilotlight_agent_{name} "));
        text.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    pub(super) fn wait_for(&self, metric: &str, holds: impl Fn(u64) -> bool) {
        wait_until(metric, || Ok(self.metric(metric).is_some_and(&holds))).unwrap();
    }

    /// Waits until all that was sampled before now is in the spool, or has left it.
    pub(super) fn wait_for_intervals(&self) {
        let last = "last_interval_timestamp_seconds";
        let now = Timestamp::now().as_second().unsigned_abs();
        self.wait_for(last, |time| time > now + 2);
    }

    /// The IDs of the eBPF programs that it has open.
    pub(super) fn programs(&self) -> BTreeSet<u32> {
        let tasks = self.site.run("ctr -n k8s.io tasks list");
        let task = tasks.lines().find(|line| line.starts_with(&self.container_id)).unwrap();
        let pid = task.split_whitespace().nth(1).unwrap();
        let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
        let about: String =
            descriptors.filter_map(|it| fs::read_to_string(it.path()).ok()).collect();
        about
            .lines()
            .filter_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok())
            .collect()
    }
}
