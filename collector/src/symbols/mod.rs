//! Names stored frames from debug files, as they are read. Nothing that is stored is rewritten.
//!
//! A file comes as an `upload`, or from one of the operator's debuginfod `servers`. It is parsed only by
//! the agent's confined reader process. `lookup` drives that, and keeps its answers. Each query has a
//! `naming`, through which its stacks pass before anything adds them up.

mod lookup;
mod naming;
mod servers;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use pilotlight_profile::debug_files::DebugFileReader;
use tokio::sync::Semaphore;

use self::lookup::Lookup;
pub(crate) use self::naming::Naming;
use self::servers::DownloadQueue;
pub use self::servers::{SymbolServers, SymbolServersError};
pub(crate) use self::upload::Expected;
use crate::store::Store;
use crate::{jobs, memory};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(30);
/// Each takes room on disk for its file. Others wait.
const UPLOADS_AT_ONCE: usize = 2;

/// Makes a reader of debug files, whose process may allocate up to so many bytes.
pub type NewReader = fn(u64) -> Box<dyn DebugFileReader>;

#[derive(Debug)]
pub(crate) struct Symbols {
    store: Arc<Store>,
    /// `None` in a build without the agent, which has the parser.
    new_reader: Option<NewReader>,
    reader_bytes: u64,
    lookup: Lookup,
    /// Set if there are servers to ask.
    downloads: Option<DownloadQueue>,
    uploads: Semaphore,
    /// Held while a new file is checked, so that at most two readers run.
    inspecting: tokio::sync::Mutex<()>,
}

impl Symbols {
    pub(crate) fn new(
        store: Arc<Store>,
        new_reader: Option<NewReader>,
        servers: Option<SymbolServers>,
    ) -> Arc<Self> {
        let limit = memory::limit();
        Arc::new(Self {
            store,
            new_reader,
            reader_bytes: (limit as u64 / 4).clamp(96 << 20, 4 << 30),
            lookup: Lookup::new((limit / 64).clamp(4 << 20, 128 << 20)),
            downloads: servers.map(DownloadQueue::new),
            uploads: Semaphore::new(UPLOADS_AT_ONCE),
            inspecting: tokio::sync::Mutex::default(),
        })
    }

    /// Frees what queries no longer use. Runs for as long as it is polled.
    pub(crate) async fn keep_tidy(&self) {
        loop {
            jobs::idle(tokio::time::sleep(UPKEEP_INTERVAL)).await;
            let used = self.lookup.tidy();
            if let Err(error) = self.store.catalog.note_use_of_debug_files(&used).await {
                tracing::warn!("cannot note which debug files are in use: {error}");
            }
        }
    }
}
