//! When each OOM kill is to be posted. Of several collectors, the one that moves `post_due` posts.

use super::Catalog;
use crate::store::{CaptureId, Result};

impl Catalog {
    /// Does nothing for a kill that is scheduled or posted, so a repeated delivery may call it.
    pub(crate) async fn schedule_kill_post(&self, id: CaptureId, due: i64) -> Result<()> {
        let update = "UPDATE captures SET post_due = $1 WHERE id = $2 AND post_due IS NULL";
        self.write(statement!(update, due, id)).await
    }

    /// Takes the kill that has been due for longest, until `release`. Gives its ID and its time.
    pub(crate) async fn claim_kill_post(
        &self,
        now: i64,
        release: i64,
    ) -> Result<Option<(CaptureId, i64)>> {
        loop {
            let first = format!(
                "SELECT id, created, post_due FROM captures WHERE post_due <= {now}
                 ORDER BY post_due LIMIT 1"
            );
            let found = self.select::<(CaptureId, i64, i64)>(first).await?.pop();
            let Some((id, created, due)) = found else { return Ok(None) };
            let update = "UPDATE captures SET post_due = $1 WHERE id = $2 AND post_due = $3";
            let update = statement!(update, release, id, due);
            if update.execute(&self.writer).await?.rows_affected() > 0 {
                return Ok(Some((id, created)));
            }
        }
    }

    /// Gives up a claim: until `retry`, or else for good.
    pub(crate) async fn release_kill_post(&self, id: CaptureId, retry: Option<i64>) -> Result<()> {
        let update = "UPDATE captures SET post_due = $1 WHERE id = $2";
        self.write(statement!(update, retry.unwrap_or(i64::MAX), id)).await
    }
}
