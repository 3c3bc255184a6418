//! Makes the release's page on GitHub, with its files and the commands that install it.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::{CHECKSUMS, CHECKSUMS_SIGNATURE, KREW_MANIFEST, PLAIN_MANIFEST, Pushed, Release};
use crate::dist::VERSION;
use crate::install;
use crate::release::destination::{self, Destination};

/// A second run for a tag must not replace an image that people already have.
pub(super) fn ensure_unpublished(sh: &Shell, destination: &Destination) -> Result<()> {
    install::packages(sh, &[&[("gh", &["gh"])]])?;
    let (tag, repository) = (destination::tag(), &destination.repository);
    let published = ".[] | select(.draft | not) | .tag_name";
    let tags = cmd!(sh, "gh api --paginate repos/{repository}/releases --jq {published}").read()?;
    ensure!(tags.lines().all(|line| line != tag), "{tag} is published (release a new version)");
    Ok(())
}

/// gh keeps the release a draft until it has every file.
pub(super) fn create(sh: &Shell, release: &Release, pushed: &Pushed) -> Result<()> {
    let (tag, repository) = (destination::tag(), &release.destination.repository);
    let _directory = sh.push_dir(release.directory);
    let create = cmd!(sh, "gh release create {tag} --repo {repository} --notes-file -")
        .args(["--title", &format!("Pilotlight {VERSION}")])
        .args(VERSION.contains('-').then_some("--prerelease"));
    Ok(create.args(&pushed.files).stdin(&pushed.notes).run()?)
}

/// `image` has its digest.
pub(super) fn notes(release: &Release, image: &str) -> String {
    let destination = release.destination;
    let source = format!("{}/blob/{}", destination.homepage, destination::tag());
    let (name, chart) = (destination.image(), destination.chart());
    let [plain, krew] = [PLAIN_MANIFEST, KREW_MANIFEST].map(|file| destination.download(file));
    let signer = release.signer.flags_to_verify().join(" ");
    format!(
        "\
[The changelog]({source}/CHANGELOG.md) says what is new, and how to upgrade.
[Installing]({source}/docs/install.md) explains these commands.

## On a cluster

```sh
helm install pilotlight oci://{chart} --version {VERSION} --namespace pilotlight --create-namespace --wait
kubectl krew install --manifest-url {krew}
```

Without Helm: `kubectl apply -f {plain}`

The image is `{image}`.

## On one machine

Unpack `pilotlight-{VERSION}-ARCH-linux.tar.gz`, and run `sudo ./pilotlight up`. The tarballs for macOS have the client.

## Verifying

With cosign 3 or later:

```sh
signer=({signer})
cosign verify \"${{signer[@]}}\" {name}:{VERSION}
cosign verify \"${{signer[@]}}\" {chart}:{VERSION}
cosign verify-attestation \"${{signer[@]}}\" --type cyclonedx {name}:{VERSION}
cosign verify-blob \"${{signer[@]}}\" --bundle {CHECKSUMS_SIGNATURE} {CHECKSUMS}
shasum --check --ignore-missing {CHECKSUMS}
```
"
    )
}
