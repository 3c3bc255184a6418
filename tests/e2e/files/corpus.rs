//! Other tools' real files, against values that were worked out without Pilotlight.

use std::path::{Path, PathBuf};

use pilotlight_rig::{Collector, output_of};
use serde_json::{Value, json};

use super::{BINARY, leaves};

/// Each file gives the values in `expected.json`: through `convert`, and through `import` and
/// `query`. A pprof file still does once it has been converted to pprof.
#[test]
#[ignore = "needs PILOTLIGHT_CORPUS, a directory of profiles with their expected.json"]
fn every_file_gives_its_expected_values() {
    let corpus = PathBuf::from(std::env::var_os("PILOTLIGHT_CORPUS").expect("PILOTLIGHT_CORPUS"));
    let expected = std::fs::read(corpus.join("expected.json")).unwrap();
    let expected: serde_json::Map<String, Value> = serde_json::from_slice(&expected).unwrap();
    assert!(!expected.is_empty());
    let (collector, directory) = (Collector::start(BINARY).unwrap(), tempfile::tempdir().unwrap());
    let run = |words: &[&str], file: &Path| {
        let output = collector.client(words).arg(file).output().unwrap();
        let notes = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{notes}");
        (output.stdout, notes)
    };
    for (name, expected) in &expected {
        let (file, copy) = (corpus.join(name), directory.path().join("copy.pprof"));
        let notes = run(&["import", "--label", &format!("file={name}")], &file).1;
        let skipped = expected["invalid_lines"].as_u64().unwrap_or(0);
        let words = if skipped == 0 { "skipped".into() } else { format!("skipped {skipped} line") };
        assert_eq!(notes.contains(&words), skipped > 0, "{name}: {notes}");

        let mut files = vec![&file];
        if name.starts_with("pprof/") {
            std::fs::write(&copy, run(&["convert", "--format=pprof"], &file).0).unwrap();
            files.push(&copy);
        }
        let mut totals = [0; 3];
        for (sample_type, values) in types(expected) {
            let converted = files.iter().map(|file| {
                let words = ["convert", "--format=json", "--sample-type", &sample_type];
                serde_json::from_slice::<Value>(&run(&words, file).0).unwrap()
            });
            let mut profiles: Vec<Value> = converted.collect();
            let stored_type = profiles[0]["type"].as_str().unwrap().to_owned();
            profiles.push(collector.query(&format!("{stored_type}{{file={name:?}}}")).unwrap());
            for (way, profile) in profiles.iter().enumerate() {
                check(profile, &values, &format!("{name}, {sample_type}, way {way}"));
                totals[way] += profile["total"].as_u64().unwrap();
            }
            if let Some(samples) = values["samples"].as_u64() {
                let selector = format!("{stored_type}{{file={name:?}}}");
                let folded =
                    output_of(&mut collector.client(&["query", &selector, "--format=folded"]));
                let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
                assert_eq!(folded.unwrap().lines().map(count).sum::<u64>(), samples, "{name}");
            }
        }
        if let Some(periods) = expected["period_total"].as_u64() {
            assert_eq!(totals[..2], [periods; 2], "{name}");
        }
    }
}

/// The name of each sample type in a file, and what is expected of it.
fn types(expected: &Value) -> Vec<(String, Value)> {
    if let Some(types) = expected["sample_types"].as_array() {
        return types.iter().map(|it| (it["type"].as_str().unwrap().into(), it.clone())).collect();
    }
    let Some(events) = expected["events"].as_object() else {
        return vec![("samples".into(), expected.clone())];
    };
    let of_event = |(event, samples): (&String, &Value)| {
        let name = match (event.contains("-clock"), expected["period_total"].is_null()) {
            (true, false) => "cpu",
            (true, true) => "samples",
            (false, _) => event,
        };
        (name.into(), json!({ "samples": samples }))
    };
    events.iter().map(of_event).collect()
}

fn check(profile: &Value, expected: &Value, case: &str) {
    for field in ["total", "unit"].into_iter().filter(|&field| !expected[field].is_null()) {
        assert_eq!(profile[field], expected[field], "{case}");
    }
    if let Some(stacks) = expected["stacks_nonzero"].as_u64().or(expected["stacks"].as_u64()) {
        assert_eq!(profile["stacks"].as_array().unwrap().len() as u64, stacks, "{case}");
    }
    let (mut found, mut top) = (leaves(profile), &expected["top_self"]);
    if let Some(unnamed) = expected["unsymbolized_self"].as_u64() {
        let is_unnamed = |leaf: &mut (String, u64)| leaf.0.starts_with('[');
        let sum: u64 = found.extract_if(.., is_unnamed).map(|leaf| leaf.1).sum();
        assert_eq!(sum, unnamed, "{case}");
        top = &expected["top_self_named"];
    }
    // By value, as equals may come in any order.
    for (place, entry) in top.as_array().into_iter().flatten().enumerate() {
        // The corpus keeps the mark of a Java method's tier, which is no part of its name here.
        let entry = (
            entry[0].as_str().unwrap().trim_end_matches("_[j]").to_owned(),
            entry[1].as_u64().unwrap(),
        );
        assert!(found.contains(&entry) && found[place].1 == entry.1, "{case}: {entry:?}");
    }
}
