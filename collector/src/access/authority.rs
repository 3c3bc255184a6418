//! Decides what a credential is good for: by the files of tokens, and then by the cluster.

use std::sync::Arc;

use super::cluster::Queue;
use super::{Cluster, Credential, Denial, Keys, Need};
use crate::rights::Caller;

/// All that can vouch for a credential: the files of tokens, and the cluster.
#[derive(Clone, Debug)]
pub(crate) struct Authority {
    pub(crate) keys: Keys,
    /// `None` without `--kubernetes-auth`.
    pub(crate) cluster: Option<Arc<Cluster>>,
}

impl Authority {
    pub(crate) async fn check(
        &self,
        credential: &Credential,
        need: Need,
    ) -> Result<Caller, Denial> {
        self.check_in(Queue::Unauthenticated, credential, need).await
    }

    /// A file's token never waits for the API server, and works while that is away.
    async fn check_in(
        &self,
        queue: Queue,
        credential: &Credential,
        need: Need,
    ) -> Result<Caller, Denial> {
        let by_files = self.keys.check(credential, need);
        let (Err(Denial::UnknownToken | Denial::SessionOver | Denial::NoToken), Some(cluster)) =
            (&by_files, &self.cluster)
        else {
            return by_files;
        };
        cluster.rights(&cluster.user(credential, queue).await?, need).await
    }
}

/// What a request was let in with, for a stream that may outlive its token or its rights.
#[derive(Clone)]
pub(crate) struct Authorization(Option<(Authority, Credential, Need)>);

impl Authorization {
    /// For a collector that asks nobody who they are.
    pub(super) const UNCHECKED: Self = Self(None);

    pub(super) fn new(authority: Authority, credential: Credential, need: Need) -> Self {
        Self(Some((authority, credential, need)))
    }

    pub(crate) fn of<T>(request: &tonic::Request<T>) -> tonic::Result<Self> {
        let skipped =
            || tonic::Status::internal("the request skipped the gate (please report this)");
        request.extensions().get().cloned().ok_or_else(skipped)
    }

    pub(crate) fn is_checked(&self) -> bool {
        self.0.is_some()
    }

    /// The caller with their rights as they are now.
    pub(crate) async fn renew(&self) -> Result<Caller, Denial> {
        match &self.0 {
            Some((authority, credential, need)) => {
                authority.check_in(Queue::Authenticated, credential, *need).await
            }
            None => Ok(Caller::unrestricted()),
        }
    }
}
