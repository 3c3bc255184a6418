//! The ID that pairs this catalog with its objects.

use super::Catalog;
use crate::store::Result;

impl Catalog {
    /// Draws an ID, unless there is one.
    pub(in crate::store) async fn propose_identity(&self) -> Result<()> {
        let insert = "INSERT INTO store_identity (only_row, id, paired) VALUES (1, $1, 0)
                      ON CONFLICT (only_row) DO NOTHING";
        self.write(statement!(insert, format!("{:032x}", rand::random::<u128>()))).await
    }

    /// The ID, and whether the objects have been marked with it.
    pub(in crate::store) async fn identity(&self) -> Result<(String, bool)> {
        let select = sqlx::query_as::<_, (String, i64)>("SELECT id, paired FROM store_identity");
        let (id, paired) = select.fetch_one(&self.readers).await?;
        Ok((id, paired != 0))
    }

    pub(in crate::store) async fn note_paired(&self) -> Result<()> {
        self.write(statement!("UPDATE store_identity SET paired = 1")).await
    }

    /// Whether it lists any object. Looks only in the tables that a catalog from before IDs has.
    pub(in crate::store) async fn lists_objects(&self) -> Result<bool> {
        let select =
            sqlx::query("SELECT id FROM segments UNION ALL SELECT id FROM captures LIMIT 1");
        Ok(select.fetch_optional(&self.readers).await?.is_some())
    }
}
