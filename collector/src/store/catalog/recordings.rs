//! When each node was recorded, which tells a workload that was idle from one that nobody watched.

use std::collections::BTreeMap;

use pilotlight_compact::Tier;
use pilotlight_profile::Labels;
use pilotlight_profile::coverage::Coverage;

use super::pool::Connection;
use super::series_cache::TRUSTED_FOR;
use super::{Catalog, SliceRow, from_json, label};
use crate::store::Result;

/// The sources whose data says nothing of what else ran on its node.
const SOURCES_OF_ONE_PROGRAM: [&str; 3] = ["push", "scrape", "import"];

/// By node and type. They are in order, so that two collectors lock rows in the same order.
type Recorded = BTreeMap<(String, String), Coverage>;

/// The node that was sampled as a whole whenever this series was.
pub(crate) fn recording_node(labels: &Labels) -> Option<&str> {
    (!SOURCES_OF_ONE_PROGRAM.contains(&label(labels, "source"))).then(|| label(labels, "node"))
}

/// Lengthens each node's recording by its slices, or begins another after a gap.
pub(super) async fn extend(
    connection: &mut Connection,
    slices: impl Iterator<Item = &SliceRow>,
) -> sqlx::Result<()> {
    let mut recorded = Recorded::new();
    for slice in slices {
        let Some(node) = &slice.node else { continue };
        let start = slice.middle - slice.duration / 2;
        let coverage = recorded.entry((node.clone(), slice.profile_type.name.clone())).or_default();
        coverage.add_lasting(&Coverage::of(start, start + slice.duration));
    }
    write(connection, recorded).await
}

async fn write(connection: &mut Connection, recorded: Recorded) -> sqlx::Result<()> {
    for ((node, type_name), mut coverage) in recorded {
        coverage.join();
        for interval in Vec::from_iter(coverage.intervals()) {
            for sql in [
                "UPDATE recordings SET last_time = CASE WHEN last_time < $4 THEN $4 ELSE last_time END
                 WHERE type = $1 AND node = $2 AND first_time <= $3 AND last_time >= $3",
                "INSERT INTO recordings (type, node, first_time, last_time) VALUES ($1, $2, $3, $4)",
            ] {
                let statement = statement!(sql, &type_name, &node, interval.start, interval.end);
                if statement.execute(&mut *connection).await?.rows_affected() > 0 {
                    break;
                }
            }
        }
    }
    Ok(())
}

impl Catalog {
    /// Gives their nodes to the series that were stored before recordings were kept. Each node is
    /// taken as recorded for as long as any of them is known to have lived.
    pub(in crate::store) async fn record_older_series(&self) -> Result<()> {
        let ahead = TRUSTED_FOR.as_nanos() as i64;
        let half_slice = Tier::Recent.resolution() / 2;
        loop {
            let select = sqlx::query_as::<_, (i64, String, String, i64, i64)>(
                "SELECT id, type, labels, first_time, last_time FROM series
                 WHERE id IN (SELECT id FROM series_without_node) ORDER BY id LIMIT 5000",
            );
            let rows = select.fetch_all(&self.writer).await?;
            let Some(&(last_id, ..)) = rows.last() else { return Ok(()) };
            let mut transaction = self.begin().await?;
            let mut recorded = Recorded::new();
            for (id, type_name, labels, first, last) in &rows {
                let labels: Labels = from_json(labels)?;
                let Some(node) = recording_node(&labels) else { continue };
                let update = statement!("UPDATE series SET node = $1 WHERE id = $2", node, id);
                update.execute(&mut transaction).await?;
                let life =
                    Coverage::of(first - half_slice, (last - ahead).max(*first) + half_slice);
                recorded.entry((node.to_owned(), type_name.clone())).or_default().add(&life);
            }
            write(&mut transaction, recorded).await?;
            let delete = sqlx::query("DELETE FROM series_without_node WHERE id <= $1");
            delete.bind(last_id).execute(&mut transaction).await?;
            transaction.commit().await?;
        }
    }

    /// Cuts the recordings off at a time, since time whose data is deleted must not read as idle.
    pub(in crate::store) async fn forget_recordings(&self, before: i64) -> Result<()> {
        for sql in [
            "DELETE FROM recordings WHERE last_time <= $1",
            "UPDATE recordings SET first_time = $1 WHERE first_time < $1",
        ] {
            self.write(statement!(sql, before)).await?;
        }
        Ok(())
    }
}
