//! Publishes the platforms' files: first to the registry, and then as a release on GitHub.

mod chart;
mod github;
mod image;
mod krew;
pub(super) mod signer;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use self::signer::Signer;
use super::destination::{self, Destination};
use super::sha256;
use crate::dist::platform::Platform;
use crate::install::{self, DOWNLOADS, Need};

const NEEDS: &[Need] = &[("skopeo", &["skopeo"]), ("openssl", &["openssl"])];

const KREW_MANIFEST: &str = "krew.yaml";
const PLAIN_MANIFEST: &str = "pilotlight.yaml";
const CHECKSUMS: &str = "SHA256SUMS";
const CHECKSUMS_SIGNATURE: &str = "SHA256SUMS.sigstore.json";

/// What is published, where, and by whom.
#[derive(Debug)]
pub(super) struct Release<'a> {
    /// Holds the platforms' files, and gets the others.
    pub(super) directory: &'a Path,
    pub(super) platforms: &'a [Platform],
    pub(super) destination: &'a Destination,
    pub(super) signer: &'a Signer,
    pub(super) user: &'a str,
    pub(super) password: &'a str,
}

/// A release that is in the registry, and is ready for GitHub.
#[derive(Debug)]
pub(super) struct Pushed {
    /// The names of the files to attach.
    pub(super) files: Vec<String>,
    /// Markdown that says how to install and verify it.
    pub(super) notes: String,
}

pub(super) fn run(sh: &Shell, directory: &Path) -> Result<()> {
    let outside = "this step runs in the release workflow (try `cargo xtask release rehearse`)";
    let destination = Destination::from_environment(|name| sh.var(name).ok())?.context(outside)?;
    let tag = destination::tag();
    ensure!(sh.var("GITHUB_REF")? == format!("refs/tags/{tag}"), "only {tag} can be published");
    github::ensure_unpublished(sh, &destination)?;
    let workflow = format!("{}/{}", sh.var("GITHUB_SERVER_URL")?, sh.var("GITHUB_WORKFLOW_REF")?);
    let release = Release {
        directory,
        platforms: &Platform::ALL,
        destination: &destination,
        signer: &Signer::of_workflow(&workflow)?,
        user: &sh.var("REGISTRY_USER")?,
        password: &sh.var("REGISTRY_PASSWORD")?,
    };
    github::create(sh, &release, &push(sh, &release)?)
}

/// Does all but make the release on GitHub, and reads back what it has pushed and signed.
pub(super) fn push(sh: &Shell, release: &Release) -> Result<Pushed> {
    let Release { directory, platforms, destination, signer, user, password } = *release;
    let mut files = Vec::from_iter(platforms.iter().flat_map(|platform| platform.files()));
    let missing = Vec::from_iter(files.iter().filter(|file| !directory.join(file).is_file()));
    ensure!(
        missing.is_empty(),
        "{} lacks {missing:?} (run `cargo xtask release build` on each platform)",
        directory.display()
    );
    install::packages(sh, &[NEEDS, DOWNLOADS])?;

    // skopeo, Helm and cosign all read Docker's format, so one login serves, and goes with `staging`.
    let staging = tempfile::tempdir()?;
    let logins = staging.path().join("config.json");
    let sh = &sh.clone();
    sh.set_var("REGISTRY_AUTH_FILE", &logins);
    sh.set_var("HELM_REGISTRY_CONFIG", &logins);
    sh.set_var("DOCKER_CONFIG", staging.path());
    let registry = &destination.registry;
    cmd!(sh, "skopeo login --username {user} --password-stdin {registry}").stdin(password).run()?;

    let image = image::push(sh, release, staging.path())?;
    files.extend([chart::push(sh, release, staging.path())?, PLAIN_MANIFEST.to_owned()]);

    let sum = |platform: &Platform| {
        anyhow::Ok((*platform, sha256(sh, &directory.join(platform.plugin_archive()))?))
    };
    let archives = platforms.iter().map(sum).collect::<Result<Vec<_>>>()?;
    sh.write_file(directory.join(KREW_MANIFEST), krew::manifest(destination, &archives))?;
    files.push(KREW_MANIFEST.to_owned());

    sh.change_dir(directory);
    sh.write_file(CHECKSUMS, cmd!(sh, "sha256sum").args(&files).read()? + "\n")?;
    signer.sign_file(sh, CHECKSUMS, CHECKSUMS_SIGNATURE)?;
    files.extend([CHECKSUMS, CHECKSUMS_SIGNATURE].map(str::to_owned));
    Ok(Pushed { files, notes: github::notes(release, &image) })
}
