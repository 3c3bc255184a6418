//! When each rule has fired, so that cool-downs and the budget outlast the agent.

use std::io;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::file::COOLDOWN;

const HOUR: u64 = 3600;

/// A rule, a namespace, a pod and a container, by name: a restarted container is the same one.
pub(super) type Subject = [String; 4];

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    firings: Vec<Firing>,
}

/// One time that a rule fired. Times are Unix seconds.
#[derive(Debug, Serialize, Deserialize)]
struct Firing {
    subject: Subject,
    time: u64,
    cool_at: u64,
}

impl Ledger {
    /// Reads the ledger. One that cannot be read is empty.
    pub(super) async fn load(path: &Path) -> Self {
        serde_json::from_slice(&tokio::fs::read(path).await.unwrap_or_default()).unwrap_or_default()
    }

    pub(super) async fn save(&self, path: &Path) -> io::Result<()> {
        crate::state::replace(path.to_owned(), serde_json::to_vec(self)?).await
    }

    /// A cool-down that has been shortened since counts as it is now.
    pub(super) fn is_cooling(&self, subject: &Subject, cooldown: Duration, now: u64) -> bool {
        let mut own = self.firings.iter().filter(|firing| firing.subject == *subject);
        own.any(|firing| now.abs_diff(firing.time) < cooldown.as_secs())
    }

    pub(super) fn fired_this_hour(&self, now: u64) -> usize {
        self.firings.iter().filter(|firing| now.abs_diff(firing.time) < HOUR).count()
    }

    pub(super) fn add(&mut self, subject: Subject, cooldown: Duration, now: u64) {
        let is_due = |firing: &Firing| now < firing.cool_at.max(firing.time.saturating_add(HOUR));
        self.firings.retain(|firing| is_due(firing) && now.abs_diff(firing.time) < *COOLDOWN.end());
        self.firings.push(Firing { subject, time: now, cool_at: now + cooldown.as_secs() });
    }
}
