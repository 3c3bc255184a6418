//! Pods, agents and collectors that go in the middle of a capture.

use pilotlight_rig::{Agent, Collector, Containerd, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{Capture, LONG, agent, assert_near, burn, idle_pod, outcomes};
use crate::batches::BINARY;

/// A deleted pod gives what it had run until then and says so, while the other pod goes on.
#[test]
fn deleted_pod_gives_its_partial_profile() {
    let (node, collector) = (Containerd::start().unwrap(), Collector::start(BINARY).unwrap());
    let [doomed, other] = ["web-1", "web-2"].map(|pod| idle_pod(&node, pod));
    let _agent = agent(&node, &collector, &[]);
    let request = json!({"namespace": "shop", "frequency": 499, "duration": LONG});
    let capture = Capture::sampling(&collector, request);
    let before = burn(&doomed, "2");
    doomed.remove().unwrap();
    let noticed = || Ok(outcomes(&capture.get(&collector)) == ["finishing", "sampling"]);
    wait_until("the deletion to be noticed", noticed).unwrap();
    let after = burn(&other, "1");

    let finished = capture.cancel(&collector);
    assert_eq!(outcomes(&finished), ["partial container_gone", "partial cancelled"]);
    assert!(finished["targets"][0]["message"].as_str().unwrap().contains("pod was deleted after"));
    assert_near("the deleted pod", capture.total(&collector, "&target=0"), before);
    assert_near("both pods", capture.total(&collector, ""), before + after);
    assert!(capture.profile(&collector, "&target=0").to_string().contains("heavy"));
}

/// A capture goes on through one restart of the collector, and its result waits out another.
#[test]
fn collector_restart_loses_nothing() {
    let (node, mut collector) = (Containerd::start().unwrap(), Collector::start(BINARY).unwrap());
    let pod = idle_pod(&node, "web-1");
    let mut agent = agent(&node, &collector, &[]);
    let lasting = |time| json!({"namespace": "shop", "frequency": 499, "duration": time});
    let long = Capture::sampling(&collector, lasting(LONG));
    let mut spent = burn(&pod, "1");
    collector.kill().unwrap();
    spent += burn(&pod, "1");
    collector.restart().unwrap();
    assert_eq!(outcomes(&long.cancel(&collector)), ["partial cancelled"]);
    assert_near("the capture", long.total(&collector, ""), spent);

    let short = Capture::sampling(&collector, lasting("3s"));
    collector.kill().unwrap();
    let outbox = agent.state_dir().join("captures");
    let kept = outbox.join(format!("{}-0.result", short.0));
    wait_until("the agent to end the capture by itself", || Ok(kept.exists())).unwrap();
    agent.kill().unwrap();
    collector.restart().unwrap();
    agent.restart().unwrap();
    assert_eq!(outcomes(&short.finished(&collector)), ["done"]);
    wait_until("the result to be let go", || Ok(outbox.read_dir()?.next().is_none())).unwrap();
}

/// An agent that is stopped hands over what it has, and one that was killed owns up to the loss.
#[test]
fn restarted_agent_settles_its_targets() {
    let (node, collector) = (Containerd::start().unwrap(), Collector::start(BINARY).unwrap());
    let pod = idle_pod(&node, "web-1");
    let mut agent = agent(&node, &collector, &[]);
    let request = || json!({"namespace": "shop", "frequency": 499, "duration": LONG});
    let lost = Capture::sampling(&collector, request());
    agent.kill().and_then(|()| agent.restart()).unwrap();
    assert_eq!(outcomes(&lost.finished(&collector)), ["failed agent_stopped"]);

    let kept = Capture::sampling(&collector, request());
    let spent = burn(&pod, "1");
    assert!(agent.terminate().unwrap().success());
    assert_eq!(outcomes(&kept.finished(&collector)), ["partial agent_stopped"]);
    assert_near("the capture", kept.total(&collector, ""), spent);
}

/// A dead agent and a frozen one fail by the deadline, and the frozen one's late result is taken.
#[test]
fn silent_agents_fail_by_the_deadline() {
    let (node, collector) = (Containerd::start().unwrap(), Collector::start(BINARY).unwrap());
    let _pod = idle_pod(&node, "web-1");
    let [mut dead, frozen] = ["a", "b"].map(|name| agent(&node, &collector, &["--node", name]));
    let signal = |agent: &Agent, signal| {
        kill_process(Pid::from_raw(agent.pid().try_into().unwrap()).unwrap(), signal).unwrap();
    };
    let capture = Capture::sampling(&collector, json!({"namespace": "shop", "duration": "3s"}));
    signal(&frozen, Signal::STOP);
    dead.kill().unwrap();
    let finished = capture.finished(&collector);
    assert_eq!(outcomes(&finished), ["failed deadline", "failed deadline"]);
    assert!(finished["targets"][0]["message"].as_str().unwrap().contains("the agent on a"));

    signal(&frozen, Signal::CONT);
    let late = || Ok(capture.get(&collector)["targets"][1]["results"][0]["error"] == "");
    wait_until("the late result", late).unwrap();
    assert_eq!(outcomes(&capture.get(&collector))[0], "failed deadline");
}
