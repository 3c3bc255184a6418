//! The latest reading of each pushed series, from which any collector can place the next.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::coverage::Coverage;

use super::pool::Connection;
use super::series_cache::json;
use super::{Catalog, IDS_PER_STATEMENT, from_json, list, nanos, run};
use crate::store::{Result, SeriesId};

/// Far longer than a reading stands.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);

/// A series' latest reading, in Unix nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LastReading {
    pub(crate) taken: i64,
    /// The time since the reading before. 0 for the first.
    pub(crate) gap: i64,
    /// The time that it stands for.
    pub(crate) start: i64,
    pub(crate) end: i64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SeriesReadings {
    pub(crate) last: Option<LastReading>,
    /// The time that its levels stand for so far.
    pub(crate) covered: Coverage,
}

pub(crate) type LastReadings = BTreeMap<SeriesId, SeriesReadings>;

impl Catalog {
    pub(crate) async fn last_readings(&self, series: &[SeriesId]) -> Result<LastReadings> {
        let mut readings = LastReadings::new();
        for ids in series.chunks(IDS_PER_STATEMENT) {
            let sql = format!(
                "SELECT series_id, taken, gap, span_start, span_end, covered FROM readings
                 WHERE series_id IN ({})",
                list(ids)
            );
            let rows: Vec<(SeriesId, i64, i64, i64, i64, String)> = self.select(sql).await?;
            for (id, taken, gap, start, end, covered) in rows {
                let last = Some(LastReading { taken, gap, start, end });
                readings.insert(id, SeriesReadings { last, covered: from_json(&covered)? });
            }
        }
        Ok(readings)
    }

    pub(in crate::store) async fn forget_readings(&self, now: Timestamp) -> Result<()> {
        let delete = "DELETE FROM readings WHERE updated_at < $1";
        self.write(statement!(delete, nanos(now - KEPT_FOR))).await
    }
}

/// Stores readings in order of ID, so that two collectors never wait for each other.
pub(super) async fn write(
    connection: &mut Connection,
    readings: LastReadings,
    now: Timestamp,
) -> sqlx::Result<()> {
    let row = |(SeriesId(id), SeriesReadings { last, covered })| {
        let LastReading { taken, gap, start, end } = last?;
        // The JSON holds only numbers.
        Some(format!("({id},{taken},{gap},{start},{end},'{}',{})", json(&covered), nanos(now)))
    };
    for rows in Vec::from_iter(readings.into_iter().filter_map(row)).chunks(IDS_PER_STATEMENT) {
        let sql = format!(
            "INSERT INTO readings (series_id, taken, gap, span_start, span_end, covered, updated_at)
             VALUES {} ON CONFLICT (series_id) DO UPDATE SET taken = excluded.taken,
               gap = excluded.gap, span_start = excluded.span_start, span_end = excluded.span_end,
               covered = excluded.covered, updated_at = excluded.updated_at",
            rows.join(",")
        );
        run(connection, sql).await?;
    }
    Ok(())
}
