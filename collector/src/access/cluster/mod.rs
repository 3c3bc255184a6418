//! Kubernetes' own identities: who a credential stands for there, and where RBAC lets them act.

mod api_server;
mod certificates;
mod logins;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authentication::v1::UserInfo;
use moka::future::Cache;
use pilotlight_client::cluster::is_name;

use self::api_server::ApiServer;
pub(super) use self::api_server::Queue;
use super::credential::fingerprint;
use super::{AccessError, Credential, Denial, Need, Role};
use crate::rights::{Caller, Namespaces};
use crate::store::{Store, StoreError};

/// How long a new namespace's first profiles may stay hidden from those who may read them.
const NAMESPACES_FRESH_FOR: Duration = Duration::from_secs(2);
/// Each is one more review a minute for every user without a cluster-wide right.
const MAX_NAMESPACES: usize = 10_000;
/// Of one request, so that it leaves room for those of others.
const REVIEWS_AT_ONCE: usize = 8;
/// In the `extra` of a pod's token, from Kubernetes 1.30.
const NODE_NAME: &str = "authentication.kubernetes.io/node-name";

/// Someone as the cluster knows them.
#[derive(Clone, Debug)]
pub(crate) struct User {
    info: Arc<UserInfo>,
    /// Differs between any two who could have different rights.
    key: Arc<str>,
}

impl User {
    fn new(info: UserInfo) -> Self {
        Self { key: fingerprint(&serde_json::json!(info).to_string()).into(), info: info.into() }
    }

    /// One whom the API server has not vouched for itself. It would add the same group.
    pub(crate) fn authenticated(name: String, mut groups: Vec<String>) -> Self {
        groups.push("system:authenticated".into());
        Self::new(UserInfo { username: Some(name), groups: Some(groups), ..UserInfo::default() })
    }

    pub(crate) fn name(&self) -> &str {
        self.info.username.as_deref().unwrap_or_default()
    }

    /// The namespace of a service account.
    fn home(&self) -> Option<&str> {
        Some(self.name().strip_prefix("system:serviceaccount:")?.split_once(':')?.0)
    }

    fn node(&self) -> Option<String> {
        self.info.extra.as_ref()?.get(NODE_NAME)?.first().cloned()
    }
}

#[derive(Debug)]
pub(crate) struct Cluster {
    api_server: ApiServer,
    store: Arc<Store>,
    namespaces: Cache<(), Arc<BTreeSet<String>>>,
}

impl Cluster {
    /// Takes the pod's service account, or else a kubeconfig. It does not call the API server yet.
    pub(crate) async fn new(store: Arc<Store>) -> Result<Self, AccessError> {
        let namespaces = Cache::builder().time_to_live(NAMESPACES_FRESH_FOR).build();
        Ok(Self { api_server: ApiServer::new().await?, store, namespaces })
    }

    pub(super) async fn user(&self, credential: &Credential, queue: Queue) -> Result<User, Denial> {
        match credential {
            Credential::Token(token) => self.api_server.user_of(token, queue).await,
            Credential::Certificate(chain) => {
                self.api_server.client_authorities().await?.user_of(chain)
            }
            Credential::Login(secret) => self.logged_in(secret).await,
            Credential::Session { .. } => Err(Denial::SessionOver),
        }
    }

    pub(crate) async fn user_of_token(&self, token: &str) -> Result<User, Denial> {
        self.api_server.user_of(token, Queue::Unauthenticated).await
    }

    pub(crate) async fn rights(&self, user: &User, need: Need) -> Result<Caller, Denial> {
        let caller = |namespaces| Caller { user: user.name().into(), namespaces, node: None };
        let Need::Role(role) = need else { return Ok(caller(Namespaces::none())) };
        let everywhere = self.api_server.allows(user, role, "").await?;
        match role {
            Role::Agent if everywhere => Ok(Caller {
                node: Some(user.node().ok_or(Denial::NoNode)?),
                ..caller(Namespaces::All)
            }),
            _ if everywhere => Ok(caller(Namespaces::All)),
            _ if role.can_be_held_to_namespaces() => Ok(caller(self.open_to(user, role).await?)),
            _ => Err(Denial::NotAllowed(role)),
        }
    }

    /// No call lists the namespaces in which a user has a right, so each one that has profiles is asked about.
    async fn open_to(&self, user: &User, role: Role) -> Result<Namespaces, Denial> {
        let listing = self.namespaces.try_get_with((), self.stored_namespaces());
        let mut candidates = BTreeSet::clone(&*listing.await.map_err(|denial| *denial)?);
        // A pod may push before anything else of its namespace is stored.
        candidates.extend(user.home().map(String::from));
        let review = |namespace: String| async move {
            let allowed = self.api_server.allows(user, role, &namespace).await?;
            Ok::<_, Denial>(allowed.then_some(namespace))
        };
        let reviews = stream::iter(candidates).map(review).buffer_unordered(REVIEWS_AT_ONCE);
        let open = Vec::from_iter(reviews.try_collect::<Vec<_>>().await?.into_iter().flatten());
        if open.is_empty() { Err(Denial::NotAllowed(role)) } else { Ok(Namespaces::only(open)) }
    }

    async fn stored_namespaces(&self) -> Result<Arc<BTreeSet<String>>, Denial> {
        let mut names = self.store.catalog.namespaces().await.map_err(without_catalog)?;
        // A push can put any text in the label.
        names.retain(|name| is_name(name));
        if names.len() > MAX_NAMESPACES {
            tracing::warn!(
                "the store has over {MAX_NAMESPACES} namespaces, and the last by name can be read only with a \
                 cluster-wide right (look for a pusher that makes them up)"
            );
        }
        Ok(Arc::new(names.into_iter().take(MAX_NAMESPACES).collect()))
    }
}

fn without_catalog(error: StoreError) -> Denial {
    tracing::warn!("cannot check a caller's rights: {error}");
    Denial::NoCatalog
}
