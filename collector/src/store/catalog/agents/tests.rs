use pilotlight_proto::v1::Container;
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
    catalog.saw_agent(&heard("a", -30, State::Running), Some(targets.clone()), None);
    catalog.write_reports().await;
    catalog.saw_agent(&heard("a", 0, State::Running), None, None);
    for (seconds, state) in
        [(40, State::Running), (90, State::Silent), (145, State::Stopped), (86_000, State::Stopped)]
    {
        catalog.forget_stopped_agents(at(seconds)).await.unwrap();
        let agent = catalog.agents(at(seconds), &Namespaces::All).await.unwrap().remove(0);
        assert_eq!((agent.state(), agent.silent_seconds), (state, seconds as u64));
        assert_eq!(agent.targets, targets);
    }
    assert_eq!(catalog.agents(at(87_000), &Namespaces::All).await.unwrap(), []);
}

/// The end of an agent's old stream says nothing of its new one.
#[tokio::test]
async fn late_end_of_an_old_stream_is_passed_over() {
    let directory = tempdir().unwrap();
    let catalog = open(&directory).await;
    catalog.saw_agent(&heard("a", 10, State::Running), None, None);
    // First while the newer report waits, and then once it is written.
    for _ in 0..2 {
        catalog.saw_agent(&heard("a", 0, State::Silent), None, None);
        assert_eq!(
            catalog.agents(at(11), &Namespaces::All).await.unwrap()[0].state(),
            State::Running
        );
    }
}

/// However many nodes have come and gone, the list has those that run and the latest of the rest.
#[tokio::test]
async fn stopped_agents_are_limited_to_the_latest() {
    let directory = tempdir().unwrap();
    let catalog = open(&directory).await;
    for second in (0..=MAX_STOPPED).chain([1000]) {
        catalog.saw_agent(&heard(&format!("{second:04}"), second, State::Running), None, None);
    }
    let agents = catalog.agents(at(1000), &Namespaces::All).await.unwrap();
    assert_eq!((agents.len() as i64, &*agents[0].node), (MAX_STOPPED + 1, "0001"));
}

/// An inventory outlasts the reports that leave it out, and a write that fails.
#[tokio::test]
async fn inventory_is_kept_until_it_is_replaced() {
    let directory = tempdir().unwrap();
    let catalog = open(&directory).await;
    let containers = vec![Container { id: "c".into(), ..Container::default() }];
    let inventory = Inventory { containers, endpoints: Vec::new() };
    let rename = async |statement| sqlx::query(statement).execute(&catalog.writer).await.unwrap();
    rename("ALTER TABLE agents RENAME TO away").await;
    catalog.saw_agent(&heard("a", 0, State::Running), None, Some(inventory.clone()));
    catalog.write_reports().await;
    rename("ALTER TABLE away RENAME TO agents").await;
    for seconds in [30, 60] {
        for node in ["a", "starting"] {
            catalog.saw_agent(&heard(node, seconds, State::Running), Some(Vec::new()), None);
        }
        let (nodes, unreported) = catalog.nodes(at(seconds), &Namespaces::All).await.unwrap();
        assert_eq!((nodes.len(), &nodes[0].inventory), (1, &inventory));
        assert_eq!(unreported, ["starting"]);
    }
    catalog.saw_agent(&heard("a", 61, State::Running), None, Some(Inventory::default()));
    assert_eq!(
        catalog.nodes(at(61), &Namespaces::All).await.unwrap().0[0].inventory,
        Inventory::default()
    );
    assert!(catalog.nodes(at(200), &Namespaces::All).await.unwrap().0.is_empty());
}
