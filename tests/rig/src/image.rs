//! Packs a directory as a container image, with no registry or daemon.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::output_of;

/// Flags with which `tar` makes equal archives of equal files.
pub const REPRODUCIBLE_TAR: [&str; 6] =
    ["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "--mode=go+rX,go-w"];

/// Writes a one-layer OCI archive, which `docker load` reads too. `name` is the full one, such as
/// `localhost/web:1`, and `settings` is the image's `config`: `Entrypoint`, `User` and so on.
pub fn write(name: &str, root: &Path, settings: Value, archive: &Path) -> Result<()> {
    let staging = TempDir::new_in(archive.parent().context("the archive has no directory")?)?;
    let (layout, next) = (staging.path(), staging.path().join("next"));
    fs::create_dir_all(layout.join("blobs/sha256"))?;
    // Files the next blob under its digest, and gives its descriptor and its path.
    let file = |kind: &str| {
        let sum = output_of(Command::new("sha256sum").stdin(fs::File::open(&next)?))?;
        let sum = sum.split(' ').next().context("sha256sum printed nothing")?;
        let (size, path) = (next.metadata()?.len(), format!("blobs/sha256/{sum}"));
        fs::rename(&next, layout.join(&path))?;
        let kind = format!("application/vnd.oci.image.{kind}");
        let descriptor =
            json!({"mediaType": kind, "digest": format!("sha256:{sum}"), "size": size});
        anyhow::Ok((descriptor, path))
    };

    tar(&next, root, &["."])?;
    let (layer, layer_path) = file("layer.v1.tar")?;
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": settings,
        // The layer is not compressed, so its digest is also its diff ID.
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    fs::write(&next, config.to_string())?;
    let (config, config_path) = file("config.v1+json")?;
    let kind = "application/vnd.oci.image.manifest.v1+json";
    let manifest =
        json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]});
    fs::write(&next, manifest.to_string())?;
    let (mut manifest, _) = file("manifest.v1+json")?;
    manifest["annotations"] = json!({
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": name.rsplit(':').next(),
    });

    let index = json!({"schemaVersion": 2, "manifests": [manifest]});
    let for_docker = json!([{"Config": config_path, "RepoTags": [name], "Layers": [layer_path]}]);
    fs::write(layout.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)?;
    fs::write(layout.join("index.json"), index.to_string())?;
    fs::write(layout.join("manifest.json"), for_docker.to_string())?;
    tar(archive, layout, &["oci-layout", "index.json", "manifest.json", "blobs"])
}

fn tar(archive: &Path, directory: &Path, members: &[&str]) -> Result<()> {
    let mut tar = Command::new("tar");
    tar.args(REPRODUCIBLE_TAR).args(["--force-local", "-cf"]).arg(archive);
    output_of(tar.arg("-C").arg(directory).args(members)).map(drop)
}
