//! Pyroscope's own SDKs, pushing to a collector that asks for tokens.

use std::process::{Command, Stdio};

use pilotlight_rig::{Collector, pyroscope, wait_until};

use super::{BINARY, leaves};

const PUSH_TOKEN: &str = "token-for-the-sdks-that-push";
const READ_TOKEN: &str = "token-for-the-test-that-reads";

/// Runs one of `tests/workloads/pushing.*` until two seconds of it are stored, and gives the leaf that
/// is on top.
fn hottest(mut program: Command, script: &str, selector: &str) -> String {
    let tokens = tempfile::tempdir().unwrap();
    std::fs::write(tokens.path().join("push"), PUSH_TOKEN).unwrap();
    std::fs::write(tokens.path().join("read"), READ_TOKEN).unwrap();
    let directory = tokens.path().to_str().unwrap();
    let environment = vec![("PILOTLIGHT_TOKEN_FILE".into(), format!("{directory}/read"))];
    let collector = Collector::start_in(BINARY, &["--token-dir", directory], environment).unwrap();

    program.arg(format!("{}/../tests/workloads/{script}", env!("CARGO_MANIFEST_DIR")));
    let mut child =
        program.args([&collector.url(), PUSH_TOKEN]).stdin(Stdio::null()).spawn().unwrap();
    let stored = wait_until("a push", || Ok(collector.total(selector)? >= 2_000_000_000));
    child.kill().unwrap();
    child.wait().unwrap();
    stored.unwrap();
    leaves(&collector.query(selector).unwrap()).swap_remove(0).0
}

/// The Python SDK pushes over Connect with basic auth, and shows as a workload.
#[test]
fn python_sdk_pushes() {
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", pyroscope::python().unwrap());
    let selector = r#"cpu{workload="shop.python", region="eu", source="push"}"#;
    assert_eq!(hottest(python, "pushing.py", selector), "burn");
}

/// The Node SDK pushes to `/ingest` with a bearer token, and shows as a workload.
#[test]
fn node_sdk_pushes() {
    let mut node = Command::new("node");
    node.env("NODE_PATH", pyroscope::node(&std::env::var_os("PATH").unwrap()).unwrap());
    let selector = r#"wall{workload="shop.node", region="eu", source="push"}"#;
    let name = hottest(node, "pushing.js", selector);
    assert!(name.contains(":burn:"), "{name}");
}
