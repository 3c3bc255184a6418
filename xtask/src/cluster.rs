//! A cluster to try things on by hand, or to run single steps of the Kubernetes test on.

use std::ffi::OsString;

use anyhow::Result;
use pilotlight_rig::{Kubernetes, kubernetes};
use xshell::Shell;

use crate::install::{self, CONTAINERS, DOWNLOADS, KUBERNETES};
use crate::run;

pub(crate) fn run(sh: &Shell) -> Result<()> {
    install::packages(sh, &[CONTAINERS, DOWNLOADS, KUBERNETES])?;
    kubernetes::tools()?;
    if !install::is_root() {
        let again = [std::env::current_exe()?.into(), OsString::from("cluster")];
        return run::run_as_root(sh, again.iter());
    }
    let cluster = Kubernetes::start()?;
    cluster.add_image("localhost/busybox:1", &[], &["/bin/sh"])?;
    cluster.renew_volume()?;
    eprintln!(
        "xtask: the cluster is up, with the image localhost/busybox:1 and one free volume. As root:\n\
         \x20 {0}/node-exec kubectl get nodes\n\
         \x20 {0}/node-exec ctr -n k8s.io images import IMAGE.tar\n\
         \x20 {0}/node-exec helm install …\n\
         To run some steps of the test on it, with their names between commas:\n\
         \x20 PILOTLIGHT_TEST_CLUSTER={0} PILOTLIGHT_TEST_STEPS=go cargo xtask test kubernetes:: --no-capture\n\
         Enter removes it.",
        cluster.directory().display()
    );
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}
