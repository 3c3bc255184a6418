//! What an agent shows to other users of its node and its network, and whom it leaves alone.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use pilotlight_rig::{Agent, Containerd, Workload, output_of, wait_until};
use serde_json::json;

use crate::recorded::BINARY;

/// An address on which nothing answers.
fn silent_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// Without a token the metrics are sums, and no other user can read what waits in the spool.
#[test]
fn names_and_stacks_are_kept_from_strangers() {
    let node = Containerd::start().unwrap();
    let pod = node.container("a").in_pod("hush-space", "hush-pod", "hush-container");
    pod.run(Workload::C.build().unwrap(), &["600"]).unwrap();
    let (_server, collector) = silent_server();
    let agent = Agent::start(BINARY, &node.socket(), &collector, &[]).unwrap();
    wait_until("names", || Ok(agent.metrics()?.contains(r#"pod="hush-pod""#))).unwrap();
    let public = agent.get("/metrics").unwrap();
    assert!(
        public.contains("pilotlight_agent_samples_total") && !public.contains("hush"),
        "{public}"
    );
    assert!(agent.metrics_for("guess").unwrap_err().to_string().contains("401"));

    wait_until("a batch", || Ok(agent.metric("pilotlight_agent_uplink_spool_batches")? > 0.0))
        .unwrap();
    let open = output_of(Command::new("find").arg(agent.state_dir()).args(["-perm", "/077"]));
    assert_eq!(open.unwrap(), "");
}

/// With no answer from the API server, a pod is as it was last seen. One that was never seen is left
/// out, unless it is newer than the agent.
#[test]
fn agent_without_the_api_server_respects_opt_outs() {
    let node = Containerd::start().unwrap();
    let run = |pod: &str| {
        let sandbox = node.container(&format!("{pod}-sandbox")).sandbox_of("shop", pod);
        sandbox.run("sleep", &["600"]).unwrap();
        node.container(pod).in_pod("shop", pod, "main").run("sleep", &["600"]).unwrap();
    };
    ["willing", "unwilling", "unseen"].into_iter().for_each(run);
    let directory = tempfile::tempdir().unwrap();
    let (_server, url) = silent_server();
    let kubeconfig = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": url}}],
    });
    fs::write(directory.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
    let pod = |profile: &str| json!({"labels": {}, "annotations": {"pilotlight.dev/profile": profile}, "ports": [], "images": {}});
    let remembered =
        json!([["uid-shop-willing", pod("true")], ["uid-shop-unwilling", pod("false")]]);
    fs::write(directory.path().join("pods.json"), remembered.to_string()).unwrap();

    let mut command = Command::new("sh");
    let script = r#"for word; do [ "$last" = --state-dir ] && mkdir "$word" && cp pods.json "$word"; last=$word; done; exec "$0" "$@""#;
    command.args(["-c", script, BINARY]).current_dir(&directory).env("KUBECONFIG", "kubeconfig");
    let agent = Agent::start_with(command, &node.socket(), &url, &["--watch-pods"]).unwrap();
    let counts = || {
        ["profiled", "left_out"].map(|kind| {
            agent.metric(&format!("pilotlight_agent_discovery_{kind}_containers")).unwrap()
        })
    };
    assert_eq!(counts(), [1.0, 2.0]);
    run("new");
    wait_until("the new pod", || Ok(counts() == [2.0, 2.0])).unwrap();
}
