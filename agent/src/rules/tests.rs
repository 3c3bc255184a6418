use super::condition::Measure;
use super::ledger::Ledger;
use super::*;
use crate::usage::Cpu;

const FILE: &str = "\
cooldown: 10m
budget: 4
rules:
  - name: throttled
    namespace: shop
    selector: app=web
    when: throttling > 25%
    for: 1m
    capture: [cpu, offcpu]
  - name: leak
    when: memory > 90%
    capture: heap
    port: 6060
    cooldown: 1h
";

fn read(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    Rules::read(file.path()).map(|rules| rules.to_string()).map_err(|error| error.to_string())
}

/// A file means the same however it was saved, spaced or capitalised.
#[test]
fn file_is_read_as_people_save_it() {
    let meaning = "throttled: when throttling is above 25% of periods for 1m of pods with app=web \
        in shop, capture cpu and offcpu for 30s, then cool down for 10m\n\
        leak: when memory is above 90% of the limit for 30s, capture heap, then cool down for 1h\n\
        each node's rules may fire 4 times an hour\n";
    let mut variants: Vec<Vec<u8>> = [
        ("", ""),
        ("\n", "\r\n"),
        ("\n", "  # note\n\n"),
        ("cooldown: 10m", "\u{feff}---\nCool_Down:\t10M"),
        ("when: throttling > 25%", "WHEN:   \"Throttling>25 %\""),
        ("[cpu, offcpu]", "CPU, offcpu cpu"),
        ("[cpu, offcpu]", "\n    - cpu\n    - offcpu"),
        ("app=web", "{app: web}"),
        ("shop", "Shop"),
        ("1m", "60"),
    ]
    .map(|(from, to)| FILE.replace(from, to).into())
    .into();
    variants.push(format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect());
    for variant in variants {
        assert_eq!(read(&variant).as_deref(), Ok(meaning), "{}", String::from_utf8_lossy(&variant));
    }
    for empty in ["", "# none yet\n", "rules:\n", "rules: []\n"] {
        assert_eq!(read(empty).as_deref(), Ok("there are no rules\n"), "{empty}");
    }
}

/// Growth has no level, and is judged over a longer time.
#[test]
fn growth_is_a_condition() {
    let meaning =
        read("rules:\n  - {name: grows, when: Memory  growing, capture: heap}\n").unwrap();
    assert!(
        meaning.starts_with("grows: when memory is growing for 10m, capture heap"),
        "{meaning}"
    );
}

/// Each kind of mistake is reported with its line and its cause.
#[test]
fn mistake_has_its_line() {
    for (from, to, expected) in [
        ("rules:", "rule:", "line 3: \"rule\" is not a key"),
        ("budget: 4", "budget: many", "line 2: the budget"),
        ("namespace: shop", "namespace:", "line 5: the value is missing"),
        ("namespace: shop", "namespace: [a, b]", "line 5: a single value"),
        ("app=web", "app web", "line 6: \"app web\" is not a condition on a label"),
        ("25%", "0.25", "line 7: \"throttling > 0.25\" is not a condition"),
        ("25%", "125%", "line 7: throttling never"),
        ("for: 1m", "for: soon", "line 8: \"soon\" is not a duration"),
        ("for: 1m", "for: 2h", "line 8: it must be from 0s to 1h"),
        ("for: 1m", "For: 1m\n    for: 2m", "line 9: for is given twice"),
        ("    for: 1m", "\tfor: 1m", "line 8: YAML is indented with spaces"),
        ("    for: 1m", "     for: 1m", "line 8: this is not YAML"),
        ("[cpu, offcpu]", "\n    - cpu\n    - disk", "line 11: \"disk\" is not an event"),
        ("leak", "throttled", "line 10: two rules"),
        ("    when: memory > 90%\n", "", "line 10: this rule needs a line like `when"),
        ("capture: heap", "capture: cpu", "line 13: a port is only"),
    ] {
        let message = read(FILE.replace(from, to)).unwrap_err();
        assert!(message.contains(expected), "{to}: {message}");
    }
    assert!(read("#".repeat(1 << 20)).unwrap_err().contains("over the limit"));
    assert!(read("[".repeat(100_000)).unwrap_err().contains("line 1"));
}

/// Waits are in threads, of one class or of all, however they are spelled.
#[test]
fn waits_are_a_condition() {
    let said = |text: &str| text.parse::<Condition>().map(|condition| condition.to_string());
    assert_eq!(said("waits>2").unwrap(), "waits are above 2 threads");
    assert_eq!(said("Lock waits > 0.5 threads").unwrap(), "lock waits are above 0.5 threads");
    assert!(said("locked waits > 1").unwrap_err().contains("lock waits > 0.5"));
}

/// Throttling is a share of periods, and CPU is in cores or against the limit.
#[test]
fn levels_come_from_two_readings() {
    let after =
        Cpu { used_micros: 2_000_000, periods: 50, throttled_periods: 10, limit_cores: Some(0.5) };
    let level =
        |measure: Measure, after| measure.of_cpu(&Cpu::default(), &after, Duration::from_secs(5));
    let measures = [Measure::Throttling, Measure::Cores, Measure::CpuShare];
    assert_eq!(measures.map(|measure| level(measure, after)), [0.2, 0.4, 0.8].map(Some));
    assert_eq!(
        measures.map(|measure| level(measure, Cpu::default())),
        [Some(0.0), Some(0.0), None]
    );
    assert_eq!("cpu > 500m".parse::<Condition>(), "CPU>0.5 cores".parse());
}

/// A cool-down is one container's, the budget is the node's, and both outlast a restart.
#[tokio::test]
async fn ledger_keeps_cooldowns_and_the_budget() {
    let (directory, cooldown) = (tempfile::tempdir().unwrap(), Duration::from_secs(7200));
    let (path, pod) =
        (directory.path().join("rules.json"), |name| ["r", "shop", name, "c"].map(String::from));
    let mut ledger = Ledger::load(&path).await;
    ledger.add(pod("a"), cooldown, 1000);
    ledger.add(pod("b"), cooldown, 5000);
    ledger.save(&path).await.unwrap();
    let ledger = Ledger::load(&path).await;
    let cooling = [("a", 8199), ("a", 8200), ("c", 5000)]
        .map(|(name, now)| ledger.is_cooling(&pod(name), cooldown, now));
    assert_eq!(cooling, [true, false, false]);
    assert_eq!([5000, 8599, 8600].map(|now| ledger.fired_this_hour(now)), [1, 1, 0]);
}
