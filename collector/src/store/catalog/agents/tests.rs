use pilotlight_proto::v1::{EndpointList, Target};
use tempfile::{TempDir, tempdir};

use super::*;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + seconds).unwrap()
}

fn heard(node: &str, seconds: i64, state: State) -> Presence {
    let last_seen = at(seconds);
    Presence { node: node.into(), version: "1".into(), last_seen, state, clock_skew_seconds: None }
}

async fn open(directory: &TempDir) -> Catalog {
    Catalog::open(&directory.path().join("catalog.db")).await.unwrap()
}

/// An agent that no longer speaks is silent, then stopped, and keeps its targets for a day.
#[tokio::test]
async fn silent_agent_stays_listed_as_stopped() {
    let directory = tempdir().unwrap();
    let catalog = open(&directory).await;
    let targets = vec![Target { container_id: "c".into(), ..Target::default() }];
    let list = TargetList { targets: targets.clone() };
    catalog.saw_agent(&heard("a", -30, State::Running), Some(&list));
    catalog.write_reports().await;
    catalog.saw_agent(&heard("a", 0, State::Running), None);
    for (seconds, state) in
        [(40, State::Running), (90, State::Silent), (145, State::Stopped), (86_000, State::Stopped)]
    {
        catalog.forget_stopped_agents(at(seconds)).await.unwrap();
        let agent = catalog.agents(at(seconds)).await.unwrap().remove(0);
        assert_eq!((agent.state(), agent.silent_seconds), (state, seconds as u64));
        assert_eq!(agent.targets, targets);
    }
    assert_eq!(catalog.agents(at(87_000)).await.unwrap(), []);
}

/// The end of an agent's old stream says nothing of its new one.
#[tokio::test]
async fn late_end_of_an_old_stream_is_passed_over() {
    let directory = tempdir().unwrap();
    let catalog = open(&directory).await;
    catalog.saw_agent(&heard("a", 10, State::Running), None);
    // First while the newer report waits, and then once it is written.
    for _ in 0..2 {
        catalog.saw_agent(&heard("a", 0, State::Silent), None);
        assert_eq!(catalog.agents(at(11)).await.unwrap()[0].state(), State::Running);
    }
}

/// However many nodes have come and gone, the list has those that run and the latest of the rest.
#[tokio::test]
async fn stopped_agents_are_limited_to_the_latest() {
    let directory = tempdir().unwrap();
    let catalog = open(&directory).await;
    for second in (0..=MAX_STOPPED).chain([1000]) {
        catalog.saw_agent(&heard(&format!("{second:04}"), second, State::Running), None);
    }
    let agents = catalog.agents(at(1000)).await.unwrap();
    assert_eq!((agents.len() as i64, &*agents[0].node), (MAX_STOPPED + 1, "0001"));
}

/// An agent's streams have heartbeats of their own, so they time out apart when it dies. That does
/// not make it an agent that is too old for captures.
#[tokio::test]
async fn dead_agent_is_not_taken_for_an_old_one() {
    let directory = tempdir().unwrap();
    let catalog = open(&directory).await;
    let endpoints = EndpointList { node: "dead".into(), endpoints: Vec::new() };
    catalog.saw_node("dead", None, at(0)).await.unwrap();
    catalog.saw_endpoints(&endpoints, at(0)).await.unwrap();
    catalog.saw_agent(&heard("dead", 25, State::Running), None);
    for seconds in [30, 130, 150] {
        catalog.saw_agent(&heard("old", seconds, State::Running), None);
        catalog.forget_stopped_agents(at(seconds)).await.unwrap();
        for is_go in [false, true] {
            assert_eq!(catalog.nodes_without_captures(is_go, at(seconds)).await.unwrap(), ["old"]);
        }
    }
}
