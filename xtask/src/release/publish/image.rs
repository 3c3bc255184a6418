//! Joins the architectures' images under one tag, pushes it, and signs it with its SBOMs.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use super::Release;
use crate::dist::VERSION;
use crate::dist::platform::Platform;
use crate::release::sha256;

const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
/// The annotation that tags an entry of an OCI layout.
const TAG: &str = "org.opencontainers.image.ref.name";

/// Returns the image's name with its digest.
pub(super) fn push(sh: &Shell, release: &Release, staging: &Path) -> Result<String> {
    let (name, layout) = (release.destination.image(), staging.join("image"));
    let platforms = Vec::from_iter(release.platforms.iter().filter(|platform| platform.is_linux()));
    let add = |platform: &&Platform| add_image(sh, release.directory, **platform, &layout);
    let manifests = platforms.iter().map(add).collect::<Result<Vec<_>>>()?;
    let digest = add_index(sh, &manifests, &release.destination.homepage, &layout)?;
    cmd!(sh, "skopeo copy --quiet --all --preserve-digests")
        .arg(format!("oci:{}:{VERSION}", layout.display()))
        .arg(format!("docker://{name}:{VERSION}"))
        .run()?;

    let whole = format!("{name}@{digest}");
    release.signer.sign(sh, &whole)?;
    for (platform, manifest) in platforms.into_iter().zip(&manifests) {
        let digest = manifest["digest"].as_str().context("skopeo gave an image no digest")?;
        let own = format!("{name}@{digest}");
        release.signer.sign(sh, &own)?;
        // People ask by the tag, which is the index's, and a node knows its own architecture's.
        for subject in [&whole, &own] {
            release.signer.attest_sbom(sh, subject, &release.directory.join(platform.sbom()))?;
        }
    }
    Ok(whole)
}

/// Copies a platform's archive into the layout, which compresses it. Returns its entry for an index.
fn add_image(sh: &Shell, directory: &Path, platform: Platform, layout: &Path) -> Result<Value> {
    let (archive, arch) = (directory.join(platform.image_archive()), platform.go_arch());
    let copy = format!("oci:{}:{arch}", layout.display());
    cmd!(sh, "skopeo copy --quiet oci-archive:{archive} {copy}").run()?;
    let config: Value = serde_json::from_str(&cmd!(sh, "skopeo inspect --config {copy}").read()?)?;
    ensure!(config["architecture"] == arch, "{} is not for {arch}", archive.display());

    let listed: Value = serde_json::from_str(&sh.read_file(layout.join("index.json"))?)?;
    let mut entries = listed["manifests"].as_array().into_iter().flatten();
    let entry = entries.find(|entry| entry["annotations"][TAG] == arch);
    let entry = entry.with_context(|| format!("skopeo did not write {copy}"))?;
    Ok(json!({
        "mediaType": entry["mediaType"],
        "digest": entry["digest"],
        "size": entry["size"],
        "platform": {"os": platform.go_os(), "architecture": arch},
    }))
}

/// Writes an index of the images as the layout's one entry, and returns its digest.
fn add_index(sh: &Shell, manifests: &[Value], homepage: &str, layout: &Path) -> Result<String> {
    let index = json!({
        "schemaVersion": 2,
        "mediaType": INDEX_TYPE,
        "manifests": manifests,
        "annotations": {
            "org.opencontainers.image.source": homepage,
            "org.opencontainers.image.version": VERSION,
        },
    });
    let (index, file) = (index.to_string(), layout.join("next"));
    sh.write_file(&file, &index)?;
    let sum = sha256(sh, &file)?;
    std::fs::rename(file, layout.join("blobs/sha256").join(&sum))?;
    let digest = format!("sha256:{sum}");
    let entry = json!({
        "mediaType": INDEX_TYPE,
        "digest": digest,
        "size": index.len(),
        "annotations": {TAG: VERSION},
    });
    let listed = json!({"schemaVersion": 2, "manifests": [entry]});
    sh.write_file(layout.join("index.json"), listed.to_string())?;
    Ok(digest)
}
