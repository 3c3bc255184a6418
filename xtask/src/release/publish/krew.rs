//! Writes the manifest from which krew installs `kubectl pilotlight`.

use crate::dist::platform::Platform;
use crate::release::destination::{self, Destination};

/// `archives` has the SHA-256 of each platform's archive for krew.
pub(super) fn manifest(destination: &Destination, archives: &[(Platform, String)]) -> String {
    let (tag, homepage) = (destination::tag(), &destination.homepage);
    let platforms = String::from_iter(archives.iter().map(|(platform, sum)| {
        let (os, arch) = (platform.go_os(), platform.go_arch());
        let url = destination.download(&platform.plugin_archive());
        format!(
            "    - selector:
        matchLabels:
          os: {os}
          arch: {arch}
      uri: {url}
      sha256: \"{sum}\"
      bin: pilotlight
"
        )
    }));
    format!(
        "\
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: pilotlight
spec:
  version: {tag}
  homepage: {homepage}
  shortDescription: Query and capture profiles of your pods
  description: |
    Pilotlight is an always-on profiler for Kubernetes. This plugin lists the
    functions that use CPU time or memory, compares rollouts, takes captures,
    and opens the web page, all through your kubeconfig.
  caveats: |
    The cluster needs Pilotlight's Helm chart: see
    {homepage}/releases/tag/{tag}
  platforms:
{platforms}"
    )
}
