//! What the collector tells its operator.

use std::process::Command;

use serde_json::Value;

use super::secrets::Secrets;
use crate::batches::BINARY;

/// A hundred refusals are one line of JSON in the log, and a hundred in the metrics.
#[test]
fn repeated_warning_is_logged_once_and_counted() {
    let secrets = Secrets::for_each_role();
    let collector = secrets.collector(&["--log-format", "json"]);
    (0..100).for_each(|_| assert_eq!(collector.get("/api/v1/series").unwrap().0, 401));
    let log = collector.stderr();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let warnings: Vec<_> = lines.filter(|line| line["level"] == "WARN").collect();
    assert_eq!(warnings.len(), 1, "{log}");
    assert!(warnings[0]["route"] == "/api/v1/series" && warnings[0]["peer"] == "127.0.0.1");
    let denied = r#"pilotlight_collector_denied_requests_total{reason="no_token"}"#;
    assert_eq!(collector.metric(denied).unwrap(), 100.0);
}

/// The error that ends a process is JSON too, so a log pipeline does not drop the line that matters.
#[test]
fn last_error_is_json() {
    let output = Command::new(BINARY).args(["query", "cpu{", "--log-format", "json"]).output();
    let line: Value = serde_json::from_slice(&output.unwrap().stderr).unwrap();
    assert!(line["level"] == "ERROR" && line["message"].as_str().unwrap().contains("selector"));
}
