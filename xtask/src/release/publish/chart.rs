//! Pushes and signs the chart, and writes the plain manifest. Both name the published image.

use std::path::Path;

use anyhow::{Context, Result};
use pilotlight_rig::kubernetes::{self, KUBERNETES_VERSION};
use xshell::{Shell, cmd};

use super::{PLAIN_MANIFEST, Release};
use crate::dist::{VERSION, deploy};
use crate::release::sha256;

/// Returns the name of the chart's archive, which is in the release's directory too.
pub(super) fn push(sh: &Shell, release: &Release, staging: &Path) -> Result<String> {
    let Release { directory, destination, signer, .. } = *release;
    let helm = kubernetes::tools()?.join("helm");
    let (image, copy) = (destination.image(), staging.join("deploy"));
    let tagged = format!("{image}:{VERSION}");
    deploy::copy(sh, &image, &copy)?;
    let plain = sh.read_file(copy.join(PLAIN_MANIFEST))?;
    deploy::ensure_runs(&plain, &tagged).context("the plain manifest is wrong")?;
    sh.write_file(directory.join(PLAIN_MANIFEST), plain)?;

    let (charts, chart) = (destination.charts(), destination.chart());
    let archive = format!("pilotlight-{VERSION}.tgz");
    cmd!(sh, "{helm} package {copy}/chart --destination {directory}").run()?;
    cmd!(sh, "{helm} push {directory}/{archive} oci://{charts}").run()?;

    let render = cmd!(sh, "{helm} template pilotlight oci://{chart} --version {VERSION}");
    let rendered = render.args(["--kube-version", KUBERNETES_VERSION]).read()?;
    deploy::ensure_runs(&rendered, &tagged).context("the chart in the registry is wrong")?;

    let manifest = staging.join("chart.json");
    let pushed = cmd!(sh, "skopeo inspect --raw docker://{chart}:{VERSION}").output()?;
    sh.write_file(&manifest, pushed.stdout)?;
    signer.sign(sh, &format!("{chart}@sha256:{}", sha256(sh, &manifest)?))?;
    Ok(archive)
}
