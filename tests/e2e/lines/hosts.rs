//! Which git hosts the collector asks, and what it makes of their answers.

use jiff::Timestamp;
use pilotlight_rig::{Collector, GitServer};
use serde_json::Value;

use super::get;
use super::revisions::{OLD, taxing};
use crate::batches::{BINARY, store};

/// The source that the collector gives for a program with these labels.
fn source_of(collector: &Collector, repository: &str, revision: &str) -> Value {
    let labels = [("git_repository", repository), ("git_revision", revision)];
    store(collector, &taxing(Timestamp::now(), &labels, 2, 10));
    let query = format!("{{git_repository={repository:?}, git_revision={revision:?}}}");
    get(collector, "source", &[("query", &query), ("function", "tax")])["files"][0].take()
}

#[track_caller]
fn assert_refused(source: &Value, problem: &str) {
    let says = source["problem"].as_str().is_some_and(|text| text.contains(problem));
    assert!(says && source["lines"] == Value::Array(Vec::new()), "{source}");
}

/// A host that is not listed gets no request, directly or by a redirect, and its file is a link.
#[test]
fn only_listed_hosts_are_asked() {
    let [listed, other] = [(); 2].map(|()| GitServer::start().unwrap());
    let collector = Collector::start_with(BINARY, &["--source-hosts", &listed.url()]).unwrap();
    let repository = other.create("tax").unwrap();
    let hash = repository.commit([("tax.py", OLD)]).unwrap();
    let source = source_of(&collector, &repository.url, &hash);
    assert_refused(&source, "add it to --source-hosts");
    assert_eq!(source["url"], format!("{}/blob/{hash}/tax.py#L2", repository.url));
    let moved = |to: &GitServer| format!("{}/moved-to-{}/tax", listed.url(), to.port());
    assert_refused(&source_of(&collector, &moved(&other), &hash), "answered 301");
    assert_eq!(other.requests(), [""; 0]);

    let hash = listed.create("tax").unwrap().commit([("tax.py", OLD)]).unwrap();
    assert_eq!(source_of(&collector, &moved(&listed), &hash)["path"], "tax.py");
}

/// A host may want a token, speak the first protocol, send files as changes to others, or lack a commit.
#[test]
fn each_kind_of_host_gives_source_or_a_remedy() {
    let server = GitServer::start().unwrap();
    let tokens = tempfile::NamedTempFile::new().unwrap();
    let flags =
        ["--source-hosts", &server.url(), "--source-token-file", tokens.path().to_str().unwrap()];
    let collector = Collector::start_with(BINARY, &flags).unwrap();
    let padding = String::from_iter((0..200).map(|number| format!("RATE_{number} = {number}\n")));
    let commit = |name: &str| {
        let repository = server.create(name).unwrap();
        let files = [
            ("tax.py", format!("{OLD}{padding}")),
            ("copy.py", format!("{OLD}{padding}MORE = 1\n")),
        ];
        let hash = repository.commit(files).unwrap();
        (repository, hash)
    };
    for name in ["plain", "old"] {
        let (repository, hash) = commit(name);
        let source = source_of(&collector, &repository.url, &hash);
        assert_eq!(source["lines"][1]["text"], "    return x * 19", "{source}");
        assert_refused(&source_of(&collector, &repository.url, &"1".repeat(40)), "the commit");
        assert_refused(&source_of(&collector, &repository.url, &hash[..7]), "all 40 digits");
    }
    let (private, hash) = commit("private");
    assert_refused(&source_of(&collector, &private.url, &hash), "--source-token-file");
    std::fs::write(&tokens, format!("{}\r\n", GitServer::TOKEN)).unwrap();
    assert_eq!(source_of(&collector, &private.url, &hash)["path"], "tax.py");

    let large = server.create("large").unwrap();
    let hash = large.commit([("tax.py", format!("{OLD}{}", "\n".repeat(5 << 20)))]).unwrap();
    assert_refused(&source_of(&collector, &large.url, &hash), "over the limit of 4 MiB");
}
