//! What is found and captured with nobody asking: a slower rollout, a throttled pod and a leak.

use std::fs;

use pilotlight_rig::wait_for;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::rollout;
use super::site::{FREQUENCY, Site};

const RULES: &str = "rules:\r\n- {name: throttled, selector: app=starved, when: throttling > 50%, for: 5s, duration: 2s}\r\n";

/// The chart's value for the rules.
pub(super) fn values(site: &Site) -> String {
    format!("--set-file agent.rules={}", site.file("rules.yaml", RULES))
}

/// The captures are taken while the first image gathers its samples.
pub(super) fn regression_and_captures(site: &Site) {
    rollout::add_images(site);
    let pod = |app: &str, argument: &str, limits: Value| {
        let resources = json!({"limits": limits, "requests": {"cpu": "10m"}});
        let ports = json!([{"containerPort": 6060}]);
        let container = json!({"name": "server", "image": "localhost/pay:1", "args": [argument], "resources": resources, "ports": ports});
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": app, "namespace": "shop", "labels": {"app": app, "step": "unasked"}},
            "spec": {"containers": [container], "terminationGracePeriodSeconds": 1},
        })
    };
    let mut leaky = pod("leaky", "leak", json!({"memory": "128Mi"}));
    leaky["metadata"]["annotations"] = json!({"pilotlight.dev/scrape": "heap"});
    leaky["spec"]["restartPolicy"] = "Never".into();
    let pay = pod("pay", "3600", json!({"cpu": "300m"}));
    let template = json!({"metadata": {"labels": pay["metadata"]["labels"]}, "spec": pay["spec"]});
    let pay = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": pay["metadata"],
        "spec": {"replicas": 3, "selector": {"matchLabels": {"app": "pay"}}, "template": template},
    });
    let mut starved = pod("starved", "3600", json!({"cpu": "100m"}));
    // On a busy node too, it gets enough CPU to reach its limit.
    starved["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "100m".into();
    let items = [leaky, starved, pay];
    site.cluster
        .apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
        .unwrap();

    let (why, top) = capture_by(site, "rule throttled", "cpu");
    assert!(
        why.contains("throttling is above 50% of periods for 5s, now at")
            && top.contains("main.mix"),
        "{why}\n{top}"
    );
    let (row, top) = capture_by(site, "oom-kill", "inuse_space");
    assert!(top.contains("main.remember"), "{top}");
    let account = site.run(&format!("kubectl pilotlight capture explain {}", &row[..16]));
    assert!(account.contains("Memory from `main.remember`"), "{account}");
    // At their limits, the pods need 20 s for this. An image that ran for under 15 s has no rollout.
    site.wait_for_samples(r#"workload="pay""#, 18 * FREQUENCY);
    rollout::regression_is_found_and_kept(site);

    // It has been throttled all this time.
    let captures = site.run("kubectl pilotlight capture list");
    assert_eq!(
        ["rule throttled", "oom-kill"].map(|who| captures.matches(who).count()),
        [1, 1],
        "{captures}"
    );
    site.kubectl("-n shop delete deployments,pods -l step=unasked");
}

/// Its row in the list, and its report whose name holds `part`.
fn capture_by(site: &Site, who: &str, part: &str) -> (String, String) {
    let row = wait_for(&format!("a capture by {who}"), || {
        let list = site.run("kubectl pilotlight capture list");
        Ok(list.lines().find(|row| row.contains(who) && row.contains("finished")).map(String::from))
    });
    let (row, out) = (row.unwrap(), TempDir::new().unwrap());
    site.run(&format!(
        "kubectl pilotlight capture get {} --format top --out-dir {}",
        &row[..16],
        out.path().display()
    ));
    let mut files = fs::read_dir(out.path()).unwrap().flatten();
    let file = files.find(|file| file.file_name().to_str().unwrap().contains(part)).unwrap();
    (row, fs::read_to_string(file.path()).unwrap())
}
