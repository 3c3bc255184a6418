//! Clients of object stores: a directory, or a bucket.

use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ObjectStore, Result, RetryConfig};
use url::Url;

/// Senders keep what fails and send it again, so a long wait here would only hold memory.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(100),
        max_backoff: Duration::from_secs(2),
        base: 2.0,
    },
    max_retries: 4,
    retry_timeout: Duration::from_secs(15),
};

pub(super) fn in_directory(directory: &std::path::Path) -> Result<Arc<dyn ObjectStore>> {
    Ok(Arc::new(LocalFileSystem::new_with_prefix(directory)?.with_fsync(true)))
}

/// Each try of a request has the client's default of 5 s to connect and 30 s in all.
pub(super) fn in_bucket(url: &Url, settings: &[(String, String)]) -> Result<Arc<dyn ObjectStore>> {
    pilotlight_client::connection::use_ring();
    let bucket = &url[..url::Position::BeforePath];
    let prefix = Path::from_url_path(url.path())?;
    // The builders have the same methods, but no trait.
    macro_rules! client {
        ($builder:ty) => {{
            let mut builder = <$builder>::from_env().with_url(bucket).with_retry(RETRIES);
            for (name, value) in settings {
                builder = builder.with_config(name.to_ascii_lowercase().parse()?, value);
            }
            Arc::new(PrefixStore::new(builder.build()?, prefix))
        }};
    }
    Ok(match url.scheme() {
        "gs" => client!(GoogleCloudStorageBuilder),
        "az" => client!(MicrosoftAzureBuilder),
        _ => client!(AmazonS3Builder),
    })
}

/// A local write is staged as `NAME#N`, which no listing shows and a crash leaves behind. Of what is in
/// `directory`, only the files and folders whose names are `ours` are looked at.
pub(super) fn remove_partial_writes(
    directory: &std::path::Path,
    ours: &dyn Fn(&str) -> bool,
    age: Duration,
) -> io::Result<()> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() && ours(&name) {
            remove_partial_writes(&entry.path(), &|_| true, age)?;
        } else if name.split_once('#').is_some_and(|(object, _)| ours(object)) {
            let written = entry.metadata().and_then(|file| file.modified());
            // Another collector may have finished or removed it meanwhile.
            if written.is_ok_and(|written| written.elapsed().unwrap_or_default() >= age)
                && fs::remove_file(entry.path()).is_ok()
            {
                tracing::info!(reason = "orphan", "deleted {:?}, a write cut short", entry.path());
            }
        }
    }
    Ok(())
}
