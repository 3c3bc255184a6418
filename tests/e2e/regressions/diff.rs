//! `pilotlight diff`.

use std::fs;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use pilotlight_rig::Collector;
use serde_json::Value;

use super::{SLOWER, USUAL, rollout};
use crate::batches::{BINARY, store};

/// The exit code, and all that was printed.
fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

/// The exit code tells a regression from too little data and from an error, in every format.
#[test]
fn gate_on_files_has_an_exit_code_for_each_outcome() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("runs")).unwrap();
    for (name, text) in [
        ("base", "main;parse 8000\nmain;a|`b`</script> 2000\n"),
        ("runs/1", "\u{feff}main;parse 8010\r\n\r\nmain;a|`b`</script> 1990\r\n"),
        ("runs/2", "main;parse 7990\nmain;a|`b`</script> 2010\n"),
        ("slow", "main;parse 8000\nmain;a|`b`</script> 3000\n"),
        ("fast", "main;parse 4000\nmain;a|`b`</script> 2000\n"),
        ("few", "main;parse 8\nmain;a|`b`</script> 3\n"),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    for (words, code, said) in [
        (
            "base runs --fail-over 5%",
            0,
            "unchanged\nsamples: 20000 samples in 2 runs against 10000",
        ),
        ("base slow --fail-over 5%", 3, "regression: a|`b`</script> +7.3 points"),
        ("runs slow --fail-over 8", 0, "within limit"),
        ("base slow", 0, "regression"),
        ("base fast --fail-over 5%", 0, "improvement: parse -13.3 points"),
        ("base few --fail-over 5%", 4, "too little data"),
        ("base gone --fail-over 5%", 1, "there is no file gone"),
        ("base slow --fail-over much", 2, "like 5%"),
        (
            "base slow --fail-over 5% --format Markdown",
            3,
            "| 20.0% | 27.3% | 99.99% | `` a\\|`b`</script> `` | `main` |",
        ),
        ("base slow --fail-over 5% --format json", 3, r#"{"verdict":"regression","#),
        ("base slow --fail-over 5% --format svg", 3, "&lt;/script&gt;"),
        ("base slow --fail-over 5% -o graph.html", 3, "note: regression"),
    ] {
        let mut diff = Command::new(BINARY);
        let (found, text) =
            outcome(diff.arg("diff").args(words.split(' ')).current_dir(&directory));
        assert!(found == code && text.contains(said), "{words}: {found}, {text}");
    }
    let page = fs::read_to_string(directory.path().join("graph.html")).unwrap();
    assert!(page.contains(r#""base":{"#) && !page.contains("`b`</script>"));
}

/// Queries are compared pod by pod, by their labels or by their times.
#[test]
fn gate_on_queries_takes_each_pod_as_a_run() {
    let collector = Collector::start(BINARY).unwrap();
    let time = Timestamp::now() - SignedDuration::from_mins(5);
    store(&collector, &rollout("pay", time, "cpu", [USUAL, SLOWER]));
    let diff = |words: &[&str]| {
        outcome(collector.client(&["diff", "--fail-over=5%", "--format=json"]).args(words))
    };
    let (old, new, time) = (r#"cpu{image="pay:1"}"#, r#"cpu{image="pay:2"}"#, time.to_string());
    for words in [&[old, new][..], &["cpu", "cpu", "--base-from=1h", "--from", &time]] {
        let (code, text) = diff(words);
        let judged: Value = serde_json::from_str(&text).unwrap();
        let found = (
            code,
            &judged["changes"][0]["function"],
            &judged["new"]["pods"],
            &judged["base"]["samples"],
        );
        assert_eq!(found, (3, &"price".into(), &3.into(), &36_000.into()), "{text}");
    }
    assert_eq!(diff(&[old, r#"cpu{image="pay:3"}"#]).0, 4);
    assert_eq!([diff(&["cpu", "cpu"]).0, diff(&["cpu", "0123456789abcdef"]).0], [1, 1]);
}
