//! The browsers that have logged in as a user of the cluster. Any collector of the store knows them.

use jiff::Timestamp;

use super::{Catalog, nanos};
use crate::store::Result;

/// Past so many, a user's oldest logins end.
const MAX_LOGINS_OF_USER: i64 = 50;

impl Catalog {
    pub(crate) async fn add_login(
        &self,
        digest: &str,
        user_name: &str,
        user_info: &str,
        ends: Timestamp,
    ) -> Result<()> {
        let insert =
            "INSERT INTO logins (digest, user_name, user_info, ends) VALUES ($1, $2, $3, $4)";
        self.write(statement!(insert, digest, user_name, user_info, nanos(ends))).await?;
        let trim = "DELETE FROM logins WHERE user_name = $1 AND digest <> $2 AND digest NOT IN (
                      SELECT digest FROM logins WHERE user_name = $1 ORDER BY ends DESC LIMIT $3)";
        self.write(statement!(trim, user_name, digest, MAX_LOGINS_OF_USER)).await
    }

    /// Its `user_info`, unless it has ended.
    pub(crate) async fn login(&self, digest: &str, now: Timestamp) -> Result<Option<String>> {
        let select =
            sqlx::query_scalar("SELECT user_info FROM logins WHERE digest = $1 AND ends > $2");
        Ok(select.bind(digest).bind(nanos(now)).fetch_optional(&self.readers).await?)
    }

    pub(crate) async fn end_login(&self, digest: &str) -> Result<()> {
        self.write(statement!("DELETE FROM logins WHERE digest = $1", digest)).await
    }

    pub(in crate::store) async fn forget_logins(&self, now: Timestamp) -> Result<()> {
        self.write(statement!("DELETE FROM logins WHERE ends <= $1", nanos(now))).await
    }
}
