//! Installs Kubernetes, etcd, CoreDNS and Helm in the cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{conda, output_of};

pub const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD: &str = "3.4.16";
const COREDNS: &str = "1.8.4";
const HELM: &str = "4.2.0";

/// The directory that holds the programs. They come from conda-forge where there is `micromamba`,
/// and else from their makers' releases.
pub fn tools() -> Result<PathBuf> {
    let versions = [KUBERNETES_VERSION, ETCD, COREDNS, HELM].join(" ");
    let prefix = conda::install("kubernetes", &versions, "Kubernetes and Helm", |prefix| {
        if conda::has_micromamba() {
            from_conda_forge(prefix)
        } else {
            from_releases(&prefix.join("bin"))
        }
    })?;
    Ok(prefix.join("bin"))
}

fn from_conda_forge(prefix: &Path) -> Result<()> {
    let packages = [
        format!("kubernetes-server={KUBERNETES_VERSION}"),
        format!("kubernetes-node={KUBERNETES_VERSION}"),
        format!("kubernetes-client={KUBERNETES_VERSION}"),
        format!("etcd={ETCD}"),
        format!("coredns={COREDNS}"),
        format!("kubernetes-helm={HELM}"),
    ];
    conda::create(prefix, &packages.each_ref().map(String::as_str))
}

fn from_releases(bin: &Path) -> Result<()> {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let etcd = format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD}");
    let coredns = format!("https://github.com/coredns/coredns/releases/download/v{COREDNS}");
    let kubernetes = format!("https://dl.k8s.io/v{KUBERNETES_VERSION}");
    let archives = [
        (format!("{kubernetes}/kubernetes-server-linux-{arch}.tar.gz"), "*/bin/kube*"),
        (format!("{etcd}/etcd-v{ETCD}-linux-{arch}.tar.gz"), "*/etcd"),
        (format!("{coredns}/coredns_{COREDNS}_linux_{arch}.tgz"), "coredns"),
        (format!("https://get.helm.sh/helm-v{HELM}-linux-{arch}.tar.gz"), "*/helm"),
    ];
    let script = r#"set -o pipefail; curl --fail --silent --show-error --location "$0" |
        tar -xz --no-same-owner --transform 's,.*/,,' --exclude '*.tar' --wildcards "$1""#;
    fs::create_dir_all(bin)?;
    archives.iter().try_for_each(|(url, members)| {
        output_of(Command::new("bash").args(["-c", script, url, members]).current_dir(bin))
            .map(drop)
    })
}
