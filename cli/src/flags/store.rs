//! The flags that say where a store is.

use std::path::PathBuf;

use anyhow::{Context, Result};
use pilotlight_collector::Backends;

/// The URLs are parsed later, since clap would quote one that it refuses, password and all.
#[derive(Debug, clap::Args)]
pub(crate) struct StoreFlags {
    /// Where to keep profiles [default: /var/lib/pilotlight/collector for root, else
    /// ~/.local/share/pilotlight/collector]
    #[arg(long, env = "PILOTLIGHT_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Keep profiles here instead: s3://BUCKET/PREFIX, gs://…, az://… or file:///PATH. Credentials
    /// come from the environment, like AWS_ACCESS_KEY_ID
    #[arg(long, env = "PILOTLIGHT_OBJECT_STORE", hide_env_values = true, value_name = "URL")]
    object_store: Option<String>,
    /// Index them in postgres://USER:PASSWORD@HOST/DATABASE, which any number of collectors can
    /// share [default: SQLite in --data-dir]
    #[arg(long, env = "PILOTLIGHT_CATALOG", hide_env_values = true, value_name = "URL")]
    catalog: Option<String>,
}

impl StoreFlags {
    /// The data directory, and what is kept elsewhere.
    pub(crate) fn resolve(self) -> Result<(PathBuf, Backends)> {
        let backends = Backends::new(self.object_store.as_deref(), self.catalog.as_deref())?;
        let data_dir = match self.data_dir {
            Some(directory) => directory,
            None if self.catalog.is_some() || rustix::process::geteuid().is_root() => {
                "/var/lib/pilotlight/collector".into()
            }
            None => std::env::home_dir()
                .context("there is no home directory to keep profiles in (pass --data-dir)")?
                .join(".local/share/pilotlight/collector"),
        };
        Ok((data_dir, backends))
    }
}
