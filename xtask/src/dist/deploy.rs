//! Copies the chart and the plain manifest, and has them name the image where it is published.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

/// The image that the checkout's chart and manifest name.
pub(crate) const LOCAL_IMAGE: &str = "localhost/pilotlight";

/// Writes `chart` and `pilotlight.yaml` in a new `directory`. `image` has no tag.
pub(crate) fn copy(sh: &Shell, image: &str, directory: &Path) -> Result<()> {
    sh.create_dir(directory)?;
    cmd!(sh, "cp -R deploy/chart deploy/pilotlight.yaml {directory}").quiet().run()?;
    for file in ["chart/values.yaml", "pilotlight.yaml"] {
        let text = sh.read_file(directory.join(file))?;
        ensure!(text.contains(LOCAL_IMAGE), "deploy/{file} does not name {LOCAL_IMAGE}");
        sh.write_file(directory.join(file), text.replace(LOCAL_IMAGE, image))?;
    }
    Ok(())
}

/// Fails unless all the containers of a rendered chart or manifest have this image.
pub(crate) fn ensure_runs(manifest: &str, image: &str) -> Result<()> {
    let fields = manifest.lines().map(|line| line.trim_start_matches([' ', '-']));
    let images = fields.filter_map(|field| Some(field.strip_prefix("image: ")?.trim_matches('"')));
    let images = Vec::from_iter(images);
    ensure!(
        !images.is_empty() && images.iter().all(|named| *named == image),
        "the containers' images are {images:?}, and should all be {image}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dist::VERSION;

    /// No container of the copy is left with the checkout's image.
    #[test]
    fn copy_names_the_published_image() {
        let (sh, directory) = (Shell::new().unwrap(), tempfile::tempdir().unwrap());
        sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
        copy(&sh, "registry.test:5000/team/profiler", directory.path()).unwrap();
        let read = |file| sh.read_file(directory.path().join(file)).unwrap();
        let image = format!("registry.test:5000/team/profiler:{VERSION}");
        ensure_runs(&read("pilotlight.yaml"), &image).unwrap();
        assert!(
            read("chart/values.yaml").contains("repository: registry.test:5000/team/profiler\n")
        );
        assert!(ensure_runs(&sh.read_file("deploy/pilotlight.yaml").unwrap(), &image).is_err());
        assert!(ensure_runs("", &image).is_err());
    }
}
