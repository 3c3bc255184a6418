//! `convert`, `import`, call graphs and Pyroscope's pushes.

mod corpus;
mod levels;
mod pushes;
mod recordings;
mod sdks;

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use pilotlight_rig::Collector;
use serde_json::Value;

use crate::batches::BINARY;

fn piped(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    child.wait_with_output().unwrap()
}

fn convert(arguments: &[&str], input: impl AsRef<[u8]>) -> Vec<u8> {
    let output = piped(Command::new(BINARY).arg("convert").args(arguments), input);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Each leaf's value in what `--format json` prints, the largest first.
fn leaves(profile: &Value) -> Vec<(String, u64)> {
    let mut values = BTreeMap::<String, u64>::new();
    for stack in profile["stacks"].as_array().unwrap() {
        let leaf = stack["frames"].as_array().unwrap().last().unwrap().as_str().unwrap();
        *values.entry(leaf.into()).or_default() += stack["value"].as_u64().unwrap();
    }
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by_key(|&(_, value)| std::cmp::Reverse(value));
    values
}

/// The same file counts once, even through a kill, and again under another label or time. The
/// query that `import` prints finds it.
#[test]
fn imports_are_told_apart_by_content_labels_and_time() {
    let mut collector = Collector::start(BINARY).unwrap();
    let import = |collector: &Collector, flags: &[&str], text: &str| {
        let output = piped(collector.client(&["import"]).args(flags), text);
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let said = import(&collector, &[], "main;work 3\n");
    assert!(said.contains(r#"query 'samples{source="import"}'"#), "{said}");
    collector.kill().unwrap();
    collector.restart().unwrap();
    assert!(import(&collector, &[], "main;work 3\r\n").contains("imported before"));
    assert_eq!(collector.total(r#"samples{source="import"}"#).unwrap(), 3);
    import(&collector, &["--label", "run=2"], "main;work 3\n");
    import(&collector, &["--at", "5m"], "main;work 3\n");
    import(&collector, &[], "main;work 1\n");
    assert_eq!(collector.total("samples").unwrap(), 10);
    assert_eq!(collector.total(r#"samples{run="2"}"#).unwrap(), 3);
    for _ in 0..2 {
        let said = import(&collector, &["--at", "2001-01-01T00:00:00Z"], "main 1\n");
        assert!(said.contains("--retention"), "{said}");
    }
}

/// A file that is no profile is refused by name, and the others are still stored.
#[test]
fn bad_file_is_refused_by_name() {
    let (collector, directory) = (Collector::start(BINARY).unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(directory.path().join("notes.txt"), "Dear reader,\n").unwrap();
    let mut import = collector.client(&["import", "notes.txt", "-", "--sample-type=cpu"]);
    let output = piped(import.arg("--frequency=100").current_dir(&directory), "main 2\n");
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && said.contains("notes.txt: it is not pprof"), "{said}");
    assert_eq!(collector.total("cpu").unwrap(), 20_000_000);
}

/// A stack 10,000 deep and names that mean something to markup stay text in a call graph.
#[test]
fn call_graph_shows_names_as_text() {
    let names = ["</script><b>", "say \"hi\" & 'bye'", "<module>", "{a|b}", "x]]>\\n", "שלום"];
    let mut folded: String = names.iter().map(|name| format!("main;{name};main 10\n")).collect();
    folded += &format!("{} 10\n", "ping;pong;".repeat(5000));
    let pdf = convert(&["--format", "pdf"], folded);
    let text = piped(Command::new("pdftotext").args(["-", "-"]), pdf).stdout;
    let text = String::from_utf8(text).unwrap();
    for name in names.into_iter().chain(["ping", "60 (85.7%)", "Showing 9 of 9"]) {
        assert!(text.contains(name), "no {name} in {text}");
    }
}
