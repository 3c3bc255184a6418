//! The store's bounds, and what deleting has to remember.

use super::Catalog;
use crate::store::Result;

/// One of the store's bounds. Its text is its flag without the dashes, in the catalog too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr, strum::Display, strum::EnumIter)]
pub(in crate::store) enum BoundName {
    #[strum(serialize = "retention")]
    Age,
    #[strum(serialize = "capture-retention")]
    CaptureAge,
    #[strum(serialize = "max-size")]
    Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum Bound {
    /// Milliseconds or bytes.
    Given(u64),
    Default,
    /// The store held more than the default allows. Until a flag decides, this deletes nothing.
    Undecided,
}

/// Each is `None` until a collector has held the store against its default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::store) struct StoredBounds {
    pub(in crate::store) age: Option<Bound>,
    pub(in crate::store) capture_age: Option<Bound>,
    pub(in crate::store) size: Option<Bound>,
}

impl StoredBounds {
    pub(in crate::store) fn get(self, name: BoundName) -> Option<Bound> {
        match name {
            BoundName::Age => self.age,
            BoundName::CaptureAge => self.capture_age,
            BoundName::Size => self.size,
        }
    }
}

impl Catalog {
    pub(in crate::store) async fn bounds(&self) -> Result<StoredBounds> {
        let select = sqlx::query_as("SELECT name, state, amount FROM bounds");
        let rows: Vec<(String, String, i64)> = select.fetch_all(&self.readers).await?;
        let names = [BoundName::Age, BoundName::CaptureAge, BoundName::Size];
        let [age, capture_age, size] = names.map(|name| {
            let (_, state, amount) = rows.iter().find(|row| row.0 == name.as_ref())?;
            Some(match state.as_str() {
                "given" => Bound::Given(*amount as u64),
                "default" => Bound::Default,
                _ => Bound::Undecided,
            })
        });
        Ok(StoredBounds { age, capture_age, size })
    }

    pub(in crate::store) async fn set_bound(&self, name: BoundName, bound: Bound) -> Result<()> {
        let upsert = "INSERT INTO bounds (name, state, amount) VALUES ($1, $2, $3)
                      ON CONFLICT (name) DO UPDATE SET state = $2, amount = $3";
        self.write_bound(upsert, name, bound).await
    }

    /// Sets a bound, but gives way to whatever another collector has stored meanwhile.
    pub(in crate::store) async fn propose_bound(
        &self,
        name: BoundName,
        bound: Bound,
    ) -> Result<()> {
        let insert = "INSERT INTO bounds (name, state, amount) VALUES ($1, $2, $3)
                      ON CONFLICT (name) DO NOTHING";
        self.write_bound(insert, name, bound).await
    }

    async fn write_bound(&self, sql: &'static str, name: BoundName, bound: Bound) -> Result<()> {
        let (state, amount) = match bound {
            Bound::Given(amount) => ("given", amount.try_into().unwrap_or(i64::MAX)),
            Bound::Default => ("default", 0),
            Bound::Undecided => ("undecided", 0),
        };
        self.write(statement!(sql, name.as_ref(), state, amount)).await
    }

    /// The JSON of the store's clock, which is empty until one is saved.
    pub(in crate::store) async fn clock(&self) -> Result<String> {
        Ok(sqlx::query_scalar("SELECT clock FROM upkeep").fetch_one(&self.readers).await?)
    }

    pub(in crate::store) async fn save_clock(&self, clock: &str) -> Result<()> {
        self.write(statement!("UPDATE upkeep SET clock = $1", clock)).await
    }

    /// About when a collector last stored anything, by its own clock.
    pub(in crate::store) async fn last_write(&self) -> Result<Option<i64>> {
        let select = sqlx::query_scalar::<_, i64>(
            "SELECT COALESCE(MAX(written), 0) FROM (
               SELECT MAX(touched_at) AS written FROM series
               UNION ALL SELECT MAX(updated_at) FROM spools
               UNION ALL SELECT MAX(created) FROM captures) AS times",
        );
        Ok(Some(select.fetch_one(&self.readers).await?).filter(|&time| time > 0))
    }

    /// Notes that data up to then is about to be deleted.
    pub(in crate::store) async fn note_deletion(&self, until: i64, by: BoundName) -> Result<()> {
        let sql = "UPDATE upkeep SET deleted_until = $1, deleted_by = $2 WHERE deleted_until < $1";
        self.write(statement!(sql, until, by.as_ref())).await
    }

    /// The catalog's generation, and the number up to which orphans are kept.
    pub(in crate::store) async fn generation(&self) -> Result<(i64, i64)> {
        let select = sqlx::query_as("SELECT generation, orphans_kept_until FROM upkeep");
        Ok(select.fetch_one(&self.readers).await?)
    }

    pub(in crate::store) async fn raise_generation(&self, to: i64) -> Result<()> {
        self.write(statement!("UPDATE upkeep SET generation = $1 WHERE generation < $1", to)).await
    }

    pub(in crate::store) async fn keep_orphans_until(&self, number: i64) -> Result<()> {
        let update = "UPDATE upkeep SET orphans_kept_until = $1 WHERE orphans_kept_until < $1";
        self.write(statement!(update, number)).await
    }

    /// Does nothing if another collector has raised the number meanwhile.
    pub(in crate::store) async fn stop_keeping_orphans(&self, number: i64) -> Result<()> {
        let update = "UPDATE upkeep SET orphans_kept_until = 0 WHERE orphans_kept_until = $1";
        self.write(statement!(update, number)).await
    }
}
