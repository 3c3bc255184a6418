//! Reads a container's image from the files of the library containers/storage:
//!
//! ```text
//! DRIVER-containers/containers.json            each container's name and image
//! DRIVER-containers/volatile-containers.json   the same, for those of `podman run --rm`
//! DRIVER-containers/ID/userdata/               the bundle
//! DRIVER-images/images.json                    each image's digest
//! DRIVER-images/ID/=BASE64("sha256:ID")        its configuration
//! ```

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::super::record::{Record, is_id, oci_labels};
use super::conmon::Conmon;
use crate::sys::path_of;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// An entry in the list of containers or of images.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    id: String,
    /// A container's image, by its ID.
    image: String,
    /// A container's [`Metadata`], as JSON.
    metadata: String,
    /// An image's digest.
    digest: String,
}

#[derive(Default, Deserialize)]
struct Metadata {
    #[serde(rename = "image-name")]
    image_name: String,
}

#[derive(Deserialize)]
struct Image {
    config: ImageConfig,
}

#[derive(Deserialize)]
struct ImageConfig {
    #[serde(rename = "Labels")]
    labels: BTreeMap<String, String>,
}

/// A container has its name even if nothing can be read of its image.
pub(super) fn describe(id: String, conmon: Conmon) -> Record {
    let Conmon { uid, container_name: name, bundle } = conmon;
    let mut record = Record { id, workload: name.clone(), name, ..Record::default() };
    add_image(&mut record, &bundle, uid);
    record
}

fn add_image(record: &mut Record, bundle: &Path, owner: u32) -> Option<()> {
    let entry = |list: &Path, id: &str| {
        read::<Vec<Stored>>(list, owner)?.into_iter().find(|stored| stored.id == id)
    };
    let containers = bundle.parent()?.parent()?;
    let lists = ["containers.json", "volatile-containers.json"];
    let container = lists.iter().find_map(|list| entry(&containers.join(list), &record.id))?;
    let metadata: Metadata = serde_json::from_str(&container.metadata).unwrap_or_default();
    record.image = metadata.image_name;

    let image_id = Some(container.image).filter(|id| is_id(id))?;
    let driver = containers.file_name()?.to_str()?.strip_suffix("-containers")?;
    let images = containers.with_file_name(format!("{driver}-images"));
    record.image_digest = entry(&images.join("images.json"), &image_id)?.digest;
    let configuration = format!("={}", BASE64_STANDARD.encode(format!("sha256:{image_id}")));
    let image: Image = read(&images.join(image_id).join(configuration), owner)?;
    record.labels = oci_labels(image.config.labels);
    Some(())
}

/// The path is `owner`'s choice, so it has to lead to a plain file of that user's own.
fn read<T: DeserializeOwned>(path: &Path, owner: u32) -> Option<T> {
    let place =
        File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?);
    place.metadata().ok().filter(|file| file.is_file() && file.uid() == owner)?;
    let file = File::open(path_of(&place)).ok()?;
    serde_json::from_reader(BufReader::new(file.take(MAX_FILE_BYTES))).ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;

    /// A container of `--rm` has its image, unless the list is another user's file.
    #[test]
    fn only_the_users_own_storage_is_read() {
        let storage = tempfile::tempdir().unwrap();
        let containers = storage.path().join("overlay-containers");
        fs::create_dir(&containers).unwrap();
        let list = json!([{"id": "c0", "metadata": json!({"image-name": "web:2"}).to_string()}]);
        fs::write(containers.join("volatile-containers.json"), list.to_string()).unwrap();
        let own = containers.metadata().unwrap().uid();
        for (uid, image) in [(own, "web:2"), (own + 1, "")] {
            let bundle = containers.join("c0/userdata");
            let record =
                describe("c0".into(), Conmon { uid, container_name: "web".into(), bundle });
            assert_eq!([record.name, record.image], ["web", image]);
        }
    }
}
