//! A function that ran in several builds, and in builds that name no commit.

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::{Block, Frame, FrameKind, StackId};
use pilotlight_rig::{Collector, GitServer, Repository, output_of, wait_until};

use super::{first_in_api, first_in_table, get};
use crate::batches::{BINARY, block_ending, store};

pub(super) const OLD: &str = "def tax(x):\n    return x * 19\n";
const NEW: &str = "import rates\n\ndef tax(x):\n    return rates.of(x)\n";

/// Ten seconds in which `checkout` calls `tax`, which starts on the line before the hot one.
pub(super) fn taxing(end: Timestamp, labels: &[(&str, &str)], line: u32, count: u64) -> Block {
    let mut block = block_ending(end, labels, &[("unused", count)]);
    let frame = |function, file, line| Frame {
        function,
        file,
        line,
        start_line: line - 1,
        kind: FrameKind::Python,
        ..Frame::default()
    };
    let frames = [frame("checkout", "/app/web.py", 9), frame("tax", "/app/tax.py", line)];
    let push = |parent, frame| block.stacks.push_frame(parent, frame);
    block.slices[0].samples[0].stack = frames.iter().fold(StackId::ROOT, push);
    block
}

/// The workload `tax`, in the 50 seconds before `end`. A quarter of the function is in an old
/// revision, at each end of that time, and the rest in a new one. Gives the two hashes.
pub(crate) fn store_two(
    collector: &Collector,
    server: &GitServer,
    end: Timestamp,
) -> (Repository, [String; 2]) {
    let repository = server.create("tax").unwrap();
    let hashes = [OLD, NEW].map(|text| repository.commit([("src/tax.py", text)]).unwrap());
    for (age, pod, hash, line, count) in [
        (40, "db-0", &hashes[0], 2, 10),
        (20, "new", &hashes[1], 4, 60),
        (0, "db-0", &hashes[0], 2, 10),
    ] {
        let labels = [
            ("workload", "tax"),
            ("pod", pod),
            ("git_repository", &repository.url),
            ("git_revision", hash),
        ];
        store(collector, &taxing(end - SignedDuration::from_secs(age), &labels, line, count));
    }
    (repository, hashes)
}

/// Lines are those of the revision in which the function costs most, though the other is busier.
#[test]
fn lines_are_of_one_revision() {
    let server = GitServer::start().unwrap();
    let collector = Collector::start_with(BINARY, &["--source-hosts", &server.url()]).unwrap();
    let (repository, [old, new]) = store_two(&collector, &server, Timestamp::now());
    let labels = [("git_repository", &*repository.url), ("git_revision", &old)];
    store(&collector, &block_ending(Timestamp::now(), &labels, &[("other", 900)]));
    let query = |more: &[&str]| {
        let mut query = collector.client(&[&["query", "--function", "tax"], more].concat());
        query.current_dir(&repository.path);
        query
    };
    for (revision, line, text) in [("", 4, "return rates.of(x)"), (&old[..7], 2, "return x * 19")] {
        let expected = (line, text.to_owned());
        assert_eq!(first_in_table(&mut query(&["--revision", revision])), expected);
        assert_eq!(
            first_in_api(&collector, &[("function", "tax"), ("revision", revision)]),
            expected
        );
    }
    let table = output_of(&mut query(&[])).unwrap();
    let note = format!(
        "of {new:.12} (75.0%) alone, one of 2 revisions; --revision chooses another: {old:.12} (25.0%)"
    );
    assert!(table.contains(&note) && table.contains("total 800.00ms"), "{table}");
    let answer = get(&collector, "function", &[("function", "tax")]);
    assert_eq!(answer["function"]["lines"].as_array().unwrap().len(), 1, "{answer}");

    let other = server.create("other").unwrap();
    other.commit([("src/tax.py", NEW), ("README", "")]).unwrap();
    let table = output_of(&mut query(&["--source", other.path.to_str().unwrap()])).unwrap();
    let remedy = format!("does not have the commit {new} (run `git fetch` there");
    assert!(table.contains(&remedy) && !table.contains("return"), "{table}");
    for (flags, error) in [
        (
            &["query", "--function", "tax", "--revision", "0000000"][..],
            "no samples of the revision",
        ),
        (&["query", "--function", "tx"], r#"did you mean "tax"?"#),
        (&["query", "--function", "tax", "--format", "svg"], "choose top or json"),
    ] {
        let failure = output_of(&mut collector.client(flags)).unwrap_err().to_string();
        assert!(failure.contains(error), "{failure}");
    }
}

/// Lines and revisions outlast compaction into the coarsest tier.
#[test]
fn old_profiles_keep_their_lines() {
    let server = GitServer::start().unwrap();
    let collector = Collector::start_with(BINARY, &["--source-hosts", &server.url()]).unwrap();
    let end = Timestamp::now() - SignedDuration::from_hours(220);
    let (_, [old, _]) = store_two(&collector, &server, end);
    let is_compacted = || Ok(collector.store_report()?["tiers"][3]["samples"] == 80);
    wait_until("the hourly tier", is_compacted).unwrap();
    let asked = |revision| [("function", "tax"), ("from", "10d"), ("revision", revision)];
    assert_eq!(get(&collector, "function", &asked(""))["version"]["share"], 0.75);
    assert_eq!(first_in_api(&collector, &asked("")), (4, "return rates.of(x)".into()));
    assert_eq!(first_in_api(&collector, &asked(&old)), (2, "return x * 19".into()));
}

/// A dirty build, an unlabelled one and a file get source only on the user's word.
#[test]
fn unknown_revision_has_no_source_until_it_is_stated() {
    let server = GitServer::start().unwrap();
    let collector = Collector::start_with(BINARY, &["--source-hosts", &server.url()]).unwrap();
    let repository = server.create("tax").unwrap();
    let hash = repository.commit([("tax.py", OLD)]).unwrap();
    std::fs::write(repository.path.join("tax.py"), OLD.replace("19", "21")).unwrap();
    let dirty = format!("{hash}-dirty");
    for (pod, revision) in [("dirty", &[("git_revision", &*dirty)][..]), ("plain", &[])] {
        let labels = [&[("pod", pod), ("git_repository", &repository.url)], revision].concat();
        store(&collector, &taxing(Timestamp::now(), &labels, 2, 10));
    }
    let file = tempfile::NamedTempFile::with_suffix(".pprof").unwrap();
    let file = file.path().to_str().unwrap();
    output_of(&mut collector.client(&["query", "-o", file])).unwrap();
    for (subject, why) in [
        (["query", r#"{pod="dirty"}"#], "uncommitted changes"),
        (["query", r#"{pod="plain"}"#], "does not say which revision"),
        (["convert", file], "does not say which revision"),
    ] {
        let command = |more: &[&str]| {
            let mut command = collector.client(&subject);
            command.args(["--function", "tax"]).args(more).current_dir(&repository.path);
            command
        };
        let table = output_of(&mut command(&[])).unwrap();
        assert!(table.contains(why) && !table.contains("return"), "{table}");
        for (revision, text) in [("HEAD", "return x * 19"), ("worktree", "return x * 21")] {
            assert_eq!(first_in_table(&mut command(&["--revision", revision])), (2, text.into()));
        }
        if subject[0] == "query" {
            let source = get(&collector, "source", &[("query", subject[1]), ("function", "tax")]);
            assert!(source["files"][0]["problem"].as_str().unwrap().contains(why), "{source}");
        }
    }
    assert_eq!(server.requests(), [""; 0]);
}
