//! Renders the chart as the plain manifest that is checked in.

use anyhow::{Result, ensure};
use pilotlight_rig::kubernetes::{self, KUBERNETES_VERSION};
use xshell::{Shell, cmd};

use crate::install::{self, DOWNLOADS};

const MANIFEST: &str = "deploy/pilotlight.yaml";

/// What Helm leaves to its user.
const HEAD: &str = "\
# Made from deploy/chart by `cargo xtask manifest`. It needs Kubernetes 1.30 or later.
apiVersion: v1
kind: Namespace
metadata:
  name: pilotlight
  labels:
    pod-security.kubernetes.io/enforce: privileged # for the agent
";

pub(crate) fn build(sh: &Shell, check: bool) -> Result<()> {
    install::packages(sh, &[DOWNLOADS])?;
    let helm = kubernetes::tools()?.join("helm");
    let (chart, version) = (sh.read_file("deploy/chart/Chart.yaml")?, env!("CARGO_PKG_VERSION"));
    for field in ["version", "appVersion"].map(|name| format!("{name}: {version}")) {
        ensure!(chart.lines().any(|line| line == field), "deploy/chart/Chart.yaml lacks `{field}`");
    }
    cmd!(sh, "{helm} lint --quiet --strict deploy/chart").quiet().run()?;
    let render = cmd!(sh, "{helm} template pilotlight deploy/chart --namespace pilotlight");
    let rendered = render.args(["--kube-version", KUBERNETES_VERSION]).read()?;
    let lines = rendered.lines().filter(|line| !line.is_empty() && !line.starts_with("# Source:"));
    let manifest = lines.fold(HEAD.to_owned(), |text, line| text + line + "\n");
    if !check {
        return Ok(sh.write_file(MANIFEST, manifest)?);
    }
    let fresh = sh.read_file(MANIFEST).is_ok_and(|kept| kept.lines().eq(manifest.lines()));
    ensure!(fresh, "{MANIFEST} is stale (run `cargo xtask manifest`, and commit it)");
    Ok(())
}
