//! A browser's login as a user of the cluster. It says only who they are: rights are asked for anew.

use jiff::{SignedDuration, Timestamp};

use super::{Cluster, User, without_catalog};
use crate::access::Denial;
use crate::access::credential::{fingerprint, hex};

impl Cluster {
    /// Returns the secret for the browser's cookie. The catalog has only its fingerprint.
    pub(crate) async fn log_in(
        &self,
        user: &User,
        lifetime: SignedDuration,
    ) -> Result<String, Denial> {
        let secret = hex(&rand::random::<[u8; 32]>());
        let info = serde_json::json!(*user.info).to_string();
        let (digest, ends) = (fingerprint(&secret), Timestamp::now() + lifetime);
        self.store
            .catalog
            .add_login(&digest, user.name(), &info, ends)
            .await
            .map_err(without_catalog)?;
        Ok(secret)
    }

    pub(crate) async fn log_out(&self, secret: &str) -> Result<(), Denial> {
        self.store.catalog.end_login(&fingerprint(secret)).await.map_err(without_catalog)
    }

    pub(super) async fn logged_in(&self, secret: &str) -> Result<User, Denial> {
        let found = self.store.catalog.login(&fingerprint(secret), Timestamp::now()).await;
        let info =
            found.map_err(without_catalog)?.and_then(|info| serde_json::from_str(&info).ok());
        info.map(User::new).ok_or(Denial::SessionOver)
    }
}
