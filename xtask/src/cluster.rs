//! A cluster to try things on by hand.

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
    cluster.add_volume("first")?;
    let on_node = cluster.directory().join("node-exec");
    eprintln!(
        "xtask: the cluster is up, with the image localhost/busybox:1 and one free volume. As root:\n\
         \x20 {0} kubectl get nodes\n\
         \x20 {0} ctr -n k8s.io images import IMAGE.tar\n\
         \x20 {0} helm install …\n\
         Enter removes it.",
        on_node.display()
    );
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}
