//! Captures on collectors that share real PostgreSQL and S3.

use pilotlight_rig::{Collector, Containerd, Postgres, S3};
use serde_json::{Value, json};

use super::{Capture, LONG, agent, assert_near, burn, http, idle_pod, outcomes};
use crate::access::request;
use crate::batches::BINARY;

/// One collector is asked, the agent is attached to a second, and a third is watched. They also
/// keep to one limit on captures between them.
#[test]
fn capture_runs_on_the_agent_of_another_collector() {
    let (postgres, s3) = (Postgres::start().unwrap(), S3::start().unwrap());
    let collectors =
        [(); 3].map(|()| Collector::start_shared(BINARY, &postgres, &s3, &[]).unwrap());
    let [asked, attached, watched] = &collectors;
    let node = Containerd::start().unwrap();
    let pod = idle_pod(&node, "web-1");
    let mut agent = agent(&node, attached, &[]);
    let start = json!({"namespace": "shop", "duration": LONG});
    let capture = Capture::sampling(asked, start.clone());
    let url = format!("{}/api/v1/capture/watch?id={}", watched.url(), capture.0);
    let watch = request("GET", &url).timeout(std::time::Duration::from_secs(300)).send().unwrap();
    let used = burn(&pod, "2");
    capture.cancel(asked);
    let last: Value = serde_json::from_str(watch.text().unwrap().lines().last().unwrap()).unwrap();
    assert_eq!((&last["state"], outcomes(&last).len()), (&json!("finished"), 1), "{last}");
    assert_near("the profile", capture.total(watched, ""), used);
    assert_eq!(asked.metric("pilotlight_collector_agent_streams").unwrap(), 0.0);
    assert_eq!(asked.targets().unwrap()["targets"][0]["labels"]["pod"], "web-1");

    agent.kill().unwrap();
    let started: usize = std::thread::scope(|scope| {
        let ask =
            |it| (0..12).filter(|_| http(it, "captures", Some(start.clone())).0 == 200).count();
        let askers = collectors.iter().cycle().take(6).map(|it| scope.spawn(move || ask(it)));
        askers.collect::<Vec<_>>().into_iter().map(|asker| asker.join().unwrap()).sum()
    });
    assert_eq!(started, 64);
}
