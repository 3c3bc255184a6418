//! Gives an account of each OOM kill. `docs/rules.md` says how to read one.
//!
//! `gather` reads the `evidence`: the kill's own profiles, and the continuous ones before it, among
//! which `history` chooses. The rest is pure. `account` puts together a `ranking` of the functions that
//! `blame` picks from stacks, the `verdict` on it, the `replicas` and the `next_steps`. `announce`
//! posts the account to the webhook.

mod account;
mod announce;
mod blame;
mod evidence;
mod gather;
mod history;
mod next_steps;
mod ranking;
mod replicas;
#[cfg(test)]
mod tests;
mod verdict;

use std::sync::Arc;

use pilotlight_proto::capture::OOM_KILL;
use pilotlight_proto::v1::KillAccount;
use tonic::{Result, Status};

use crate::captures::Captures;
use crate::memory;
use crate::metrics::Metrics;
use crate::query::{Querier, QueryError};
use crate::store::Store;

#[derive(Clone, Debug)]
pub(crate) struct Kills {
    store: Arc<Store>,
    querier: Querier,
    captures: Captures,
    metrics: Metrics,
}

impl Kills {
    pub(crate) fn new(
        store: Arc<Store>,
        querier: Querier,
        captures: Captures,
        metrics: Metrics,
    ) -> Self {
        Self { store, querier, captures, metrics }
    }

    /// The same kills, as another's querier may see them.
    pub(crate) fn with_querier(&self, querier: Querier) -> Self {
        Self { captures: self.captures.with_querier(querier.clone()), querier, ..self.clone() }
    }

    /// It is worked out anew each time, so readings that came late are in it.
    pub(crate) async fn account(&self, id: &str) -> Result<KillAccount> {
        let capture = self.captures.get(id).await?;
        let is_kill = capture.request.as_ref().is_some_and(|asked| asked.requested_by == OOM_KILL);
        let (true, [target]) = (is_kill, &*capture.targets) else {
            return Err(Status::not_found(format!(
                "capture {} is not of an OOM kill (in the list of captures, those are by {OOM_KILL})",
                capture.id
            )));
        };
        if !target.state().is_settled() {
            let message = "the kill's profiles are still being stored (try again)";
            return Err(Status::failed_precondition(message));
        }
        let evidence = self.gather(&capture, target).await?;
        let account = memory::blocking(move || account::of(&evidence)).await;
        Ok(account.map_err(QueryError::from)?.0)
    }
}
