//! What the commands print on a real terminal of 80 columns, and in a pipe.

use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use jiff::{SignedDuration, Timestamp};
use pilotlight_proto::v1::{NodeReport, Target};
use pilotlight_rig::{Collector, output_of};
use serde_json::Value;

use crate::batches::{BINARY, PERIOD, block, report, store};
use crate::known_waits::held_back;
use crate::regressions::{SLOWER, USUAL, judged, rollout};

const LONG: &str = "std::_Hashtable<std::basic_string<char, std::char_traits<char>>, \
                    std::pair<int, long>, std::allocator<int>>::_M_find_before_node(unsigned long) const";
const POD: &str = "checkout-frontend-canary-7d9f8b6c5d-x2x4z";

/// Both streams of a shell's command on a terminal, where `$P` is the program.
fn on_terminal(collector: &Collector, command: &str) -> String {
    let mut script = Command::new("script");
    script.args(["--quiet", "--command", &format!("stty cols 80 rows 24; {command}"), "/dev/null"]);
    script.env("P", BINARY).env("PILOTLIGHT_COLLECTOR", collector.url()).env("SHELL", "/bin/sh");
    script.env("TERM", "xterm").env_remove("NO_COLOR").env_remove("CLICOLOR").stdin(Stdio::null());
    output_of(&mut script).unwrap().replace("\r\n", "\n")
}

/// Only a command that is there to be copied may be wider than the window.
pub(crate) fn assert_fits(collector: &Collector, arguments: &str, expected: &str) {
    let text = on_terminal(collector, &format!("NO_COLOR=1 $P {arguments}"));
    eprintln!("$ pilotlight {arguments}\n{text}");
    let fits = |line: &str| line.chars().count() <= 80 || line.starts_with("  pilotlight ");
    assert!(text.contains(expected) && text.lines().all(fits), "{text}");
}

/// Thirty functions and a long one in `shop`, and one in `bank`.
fn shop() -> Collector {
    let collector = Collector::start(BINARY).unwrap();
    let names = Vec::from_iter((1..=30).map(|number| format!("step_{number}")));
    let mut counts = Vec::from_iter(names.iter().map(String::as_str).zip(1..));
    counts.push((LONG, 535));
    let labels = |namespace| {
        [
            ("namespace", namespace),
            ("workload", "checkout-frontend-canary"),
            ("pod", POD),
            ("container", "app"),
        ]
    };
    store(&collector, &block(&labels("shop"), &counts));
    store(&collector, &block(&labels("bank"), &[("settle", 7)]));
    let target = |namespace| Target {
        labels: labels(namespace).map(|(name, value)| (name.into(), value.into())).into(),
        ..Target::default()
    };
    let targets = vec![target("shop"), target("bank")];
    report(
        &collector,
        "ip-10-0-12-34.eu-west-1.compute.internal",
        NodeReport { targets, ..NodeReport::default() },
    );
    collector
}

#[test]
fn terminal_gets_the_top_twenty_and_a_pipe_gets_all() {
    let collector = shop();
    let rows = |text: &str| text.lines().filter(|line| line.matches('%').count() == 2).count() - 1;
    let plain = on_terminal(&collector, "NO_COLOR=1 $P query -n shop");
    assert!(rows(&plain) == 20 && !plain.contains('\u{1b}'), "{plain}");
    assert!(plain.contains("_M_find_before_node(…) const\n"), "{plain}");
    assert!(
        plain.contains("and 11 more, with 6.60% of SELF (--limit 31, or a pipe, gives all)\nMONTH is an estimate"),
        "{plain}"
    );
    assert!(on_terminal(&collector, "$P query").contains("\u{1b}[36m"));
    assert_eq!(rows(&on_terminal(&collector, "$P query --limit 25")), 25);

    let piped = on_terminal(&collector, "$P query -n shop | cat");
    assert!(rows(&piped) == 31 && piped.contains(LONG) && !piped.contains('\u{1b}'), "{piped}");
    let converted =
        on_terminal(&collector, "$P query --format folded | $P convert --limit 3 | cat");
    assert_eq!(rows(&converted), 3, "{converted}");
}

#[test]
fn every_line_fits_the_window() {
    let collector = shop();
    let time = Timestamp::now() - SignedDuration::from_mins(3);
    store(&collector, &rollout("payments-gateway-europe", time, "cpu", [USUAL, SLOWER]));
    judged(&collector, 1);
    let start = time.as_second() / 10 * 10;
    store(&collector, &held_back(start..start + 120));
    for (command, expected) in [
        ("query", "FUNCTION"),
        ("query --own", "$"),
        ("query -n shop --function step_30", "a month"),
        ("cost", "WORKLOAD"),
        ("advice", "workloads"),
        ("query --by namespace,workload,pod", "x2x4z"),
        ("query --throttling", "shop/held"),
        ("query 'cpu{workload=\"held\"}' --throttling", "0.6 cores"),
        ("query offcpu", "WAIT"),
        ("query 'cpu{pod=\"nowhere\"}'", "note: no samples"),
        ("query 'cpu{pod=web}'", "error: cannot read the selector"),
        ("targets", "x2x4z"),
        ("regressions", "handle ← app"),
        ("diff 'cpu{image=~\".*:1\"}' 'cpu{image=~\".*:2\"}'", "+10.0"),
        ("capture list", "no captures"),
        ("--help", "completions"),
    ] {
        assert_fits(&collector, command, expected);
    }
}

#[test]
fn namespace_narrows_queries_and_lists() {
    let collector = shop();
    store(
        &collector,
        &rollout("pay", Timestamp::now() - SignedDuration::from_mins(3), "cpu", [USUAL, SLOWER]),
    );
    judged(&collector, 1);
    let json = |words: &[&str]| -> Value {
        serde_json::from_str(
            &output_of(collector.client(words).args(["--format", "json"])).unwrap(),
        )
        .unwrap()
    };
    for selector in ["cpu", "{}", "cpu{container=\"app\",}", "cpu{namespace=~\"bank|shop\"}"] {
        assert_eq!(json(&["query", selector, "-n", "bank"])["total"], 7 * PERIOD, "{selector}");
    }
    assert_eq!(json(&["query", "-n", "bank", "-A"])["total"], json(&["query"])["total"]);
    let count = |words: &[&str], list: &str| json(words)[list].as_array().unwrap().len();
    assert_eq!(
        [count(&["targets"], "targets"), count(&["targets", "-n", "bank"], "targets")],
        [2, 1]
    );
    assert_eq!(
        ["till", "bank"].map(|name| count(&["regressions", "-n", name], "rollouts")),
        [1, 0]
    );
    assert_eq!(count(&["capture", "list"], "captures"), 0);

    for (words, expected) in [
        (&["query", "-n", "shpo"][..], "did you mean namespace=\"shop\"?"),
        (&["query", "{namspace=\"shop\"}"], "did you mean the label namespace, for namspace?"),
        (&["query", "{pod=\"checkout\"}"], "did you mean pod=\"checkout-frontend-canary-"),
        (&["query", "{namespace=\"bank\", workload=\"pay\"}"], "check their names and values"),
        (&["query", "--by", "worklaod"], "did you mean workload?"),
        (&["query", "{namespace=\"shop\"}", "-n", "bank"], "which the selector rules out"),
        (&["targets", "-n", "bnak"], "did you mean bank?"),
    ] {
        let said = String::from_utf8(collector.client(words).output().unwrap().stderr).unwrap();
        assert!(said.contains(expected), "{words:?}: {said}");
    }
    let (_, page) =
        collector.get("/api/v1/flamegraph?query=cpu%7Bnamespace%3D%22shpo%22%7D").unwrap();
    assert!(page.contains("did you mean namespace="), "{page}");
}

/// kubectl would keep to that namespace, so its user is told. No cluster is needed for that.
#[test]
fn context_with_a_namespace_gets_a_note() {
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let text = "{current-context: own, contexts: [{name: own, context: {cluster: none, user: none, namespace: shop}}]}";
    std::fs::write(&kubeconfig, text).unwrap();
    let is_told = |words: &[&str]| {
        let ran =
            Command::new(BINARY).args(words).arg("--kubeconfig").arg(kubeconfig.path()).output();
        String::from_utf8(ran.unwrap().stderr).unwrap().contains("you may read (-n shop keeps")
    };
    assert!(is_told(&["query"]) && is_told(&["targets"]) && is_told(&["regressions"]));
    assert!(!is_told(&["query", "-A"]) && !is_told(&["query", "{namespace=\"bank\"}"]));
}

#[test]
fn bash_and_kubectl_complete_words() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["pilotlight", "kubectl-pilotlight", "kubectl_complete-pilotlight"] {
        symlink(BINARY, directory.path().join(name)).unwrap();
    }
    let path = format!("{}:/usr/bin:/bin", directory.path().display());
    let script = r#"source <(pilotlight completions bash)
        COMP_WORDS=(pilotlight query --lim); COMP_CWORD=2; COMP_TYPE=9
        $(complete -p pilotlight | sed 's/.*-F \([^ ]*\).*/\1/') pilotlight --lim query; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        output_of(Command::new("bash").args(["-c", script]).env("PATH", &path)).unwrap().trim(),
        "--limit"
    );

    // Its scripts for every shell ask it in this way.
    let kubectl = pilotlight_rig::kubernetes::tools().unwrap().join("kubectl");
    let complete = |words: &[&str]| {
        let mut command = Command::new(&kubectl);
        command
            .args(["__complete", "pilotlight"])
            .args(words)
            .env("PATH", &path)
            .env("KUBECONFIG", "/dev/null");
        output_of(&mut command).unwrap()
    };
    assert!(
        complete(&["regr"]).starts_with("regressions\tList rollouts"),
        "{}",
        complete(&["regr"])
    );
    assert_eq!(complete(&["query", "--format", "pp"]).trim(), "pprof\n:4");
    assert_eq!(complete(&["query", "--format=pp"]).trim(), "pprof\n:4");
    assert!(!complete(&[""]).contains("internal"));
}
