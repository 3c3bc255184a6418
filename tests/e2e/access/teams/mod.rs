//! Two teams on one collector. Every name of a team's holds the name of its namespace, so one search
//! of each answer shows whether anything of the other's is in it.

pub(crate) mod client;
mod data;
mod probes;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use pilotlight_client::connection;
use pilotlight_rig::{output_of, wait_until};
use serde_json::{Value, json};

use self::client::{Client, Request};
pub(crate) use self::data::{TEAMS, TeamData, store};
use self::probes::{Gives, probes};
use super::secrets::{Secrets, token};

/// In the names of what belongs to no namespace.
const HOST: &str = "sshd";

/// Those who call a collector.
pub(crate) struct Callers {
    /// It may speak for any node.
    pub(crate) agent: Client,
    /// May read, and take captures, in every namespace.
    pub(crate) operator: Client,
    /// In the order of [`TEAMS`]. Each may read, push and take captures in its own namespace.
    pub(crate) teams: [Client; 2],
}

/// Asks every route and RPC as each team, and then as the operator.
///
/// The operator's answers show that the questions are ones that would bring the names out.
pub(crate) fn assert_kept_apart(callers: &Callers, held: &[TeamData; 2]) {
    let mut faults = BTreeSet::new();
    for (client, [own, other]) in
        callers.teams.iter().zip([[&held[0], &held[1]], [&held[1], &held[0]]])
    {
        for (method, path) in pilotlight_collector::routes() {
            data::report(&callers.agent);
            let (gives, requests) = probes(method, path, own, other);
            let mut shows_own = false;
            for request in &requests {
                let answer = client.ask(method, path, request);
                let asked = format!("{} asked {method} {path} {}", own.team, request.text());
                let unasked = without_words_of(request, &answer.text);
                if let Some(at) = unasked.find(other.team).or_else(|| unasked.find(HOST)) {
                    let near = unasked.floor_char_boundary(at.saturating_sub(150));
                    faults.insert(format!("{asked}, and got: {:.300}", &unasked[near..]));
                }
                if answer.status == 500 || (request.must_fail && answer.status == 200) {
                    faults.insert(format!(
                        "{asked}, and got {}: {:.300}",
                        answer.status, answer.text
                    ));
                }
                shows_own |= answer.status == 200 && unasked.contains(own.team);
            }
            if gives == Gives::Names && !shows_own {
                let first = client.ask(method, path, &requests[0]).text;
                faults.insert(format!(
                    "{method} {path} gave {} nothing of its own: {first:.300}",
                    own.team
                ));
            }
        }
    }
    for (method, path) in pilotlight_collector::routes() {
        data::report(&callers.agent);
        let (gives, requests) = probes(method, path, &held[0], &held[1]);
        let shows_other = |request| {
            let answer = callers.operator.ask(method, path, request);
            answer.status == 200 && without_words_of(request, &answer.text).contains(held[1].team)
        };
        if gives == Gives::Names && !requests.iter().any(shows_other) {
            faults.insert(format!(
                "{method} {path} is not asked in a way that could show the other team"
            ));
        }
    }
    assert!(faults.is_empty(), "{}", Vec::from_iter(faults).join("\n\n"));
}

/// An answer may repeat what it was asked.
fn without_words_of(request: &Request, answer: &str) -> String {
    let words = |text| str::split(text, |c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    let asked = request.text();
    // These come back joined to other text, as in the name of a download.
    let names =
        TEAMS.iter().flat_map(|team| ["-web-20", "_type"].map(|end| format!("{team}{end}")));
    let repeated = names.filter(|name| asked.contains(name));
    let answer = &repeated.fold(answer.to_owned(), |answer, name| answer.replace(&name, " "));
    let asked = BTreeSet::from_iter(words(&asked));
    Vec::from_iter(words(answer).filter(|word| !word.is_empty() && !asked.contains(word))).join(" ")
}

/// With tokens from files, in data as it was sent and once it is compacted. The Kubernetes test does
/// the same with the cluster's users.
#[test]
fn nothing_of_one_team_reaches_the_other() {
    let lines = |role: &str| {
        let teams = TEAMS.map(|team| format!("{} name={team}-ci namespaces={team}\n", token(team)));
        // The first team's token also has the line from before it was held.
        format!("{}\n{}\n{}", token(role), token(TEAMS[0]), teams.concat())
    };
    let watches = TEAMS.map(|team| json!({"name": format!("{team}_watch"), "selector": format!("cpu{{namespace='{team}'}}")}));
    let everything = json!({"name": "all", "selector": "cpu", "by": ["workload"]});
    let secrets = Secrets::new(&[
        ("agent", token("agent")),
        ("capture", lines("capture")),
        ("push", lines("push")),
        ("watches", json!({"watches": [watches[0], watches[1], everything]}).to_string()),
    ]);
    let collector = secrets.collector(&["--watches", &secrets.path("watches")]);
    let address = collector.url().parse::<connection::Collector>().unwrap();
    let client = |who: &str| Client::new(&address, &token(who));
    let callers =
        Callers { agent: client("agent"), operator: client("capture"), teams: TEAMS.map(client) };

    let held = store(&callers, Timestamp::now());
    assert_kept_apart(&callers, &held);
    let capture = callers.teams[0].json(&format!("/api/v1/capture?id={}", held[0].capture));
    assert_eq!(capture["user"], format!("{}-ci", TEAMS[0]));

    let long_ago = Timestamp::now() - SignedDuration::from_hours(220);
    data::send_profiles(&callers.agent, long_ago);
    wait_until("the hourly tier", || {
        let mut verify = collector.client(&["store", "verify", "--format", "json", "--data-dir"]);
        let report = output_of(verify.arg(collector.data_dir())).unwrap_or_default();
        let report = serde_json::from_str::<Value>(&report).unwrap_or_default();
        let is_done = collector.metric("pilotlight_collector_compaction_backlog")? == 0.0;
        Ok(is_done && report["tiers"][3]["samples"].as_u64() > Some(0))
    })
    .unwrap();
    assert_kept_apart(
        &callers,
        &held.map(|held| TeamData { from: long_ago - SignedDuration::from_hours(2), ..held }),
    );
}
