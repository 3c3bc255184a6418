//! The questions that are put to the API server, and its answers of the last minute.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, Client, Config};
use moka::future::Cache;
use pilotlight_client::causes::root_cause;
use pilotlight_client::credentials::MAX_TOKEN_BYTES;
use tokio::sync::Semaphore;

use super::User;
use super::certificates::ClientAuthorities;
use crate::access::credential::fingerprint;
use crate::access::{AccessError, Denial, Role};

/// So long after a right or a token is taken away, it may still work.
const FRESH_FOR: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(5);
const CALLS_AT_ONCE: usize = 32;
const MAX_USERS: u64 = 20_000;
const MAX_DECISIONS: u64 = 200_000;
/// A token for this audience is useless against the API server, should the collector lose it.
const AUDIENCE: &str = "pilotlight";
/// RBAC takes any names, so no CRD stands behind this group.
const API_GROUP: &str = "pilotlight.dev";
/// Where the API server publishes the CAs whose client certificates it takes.
const CLIENT_CA: (&str, &str, &str) =
    ("kube-system", "extension-apiserver-authentication", "client-ca-file");

/// The queue in which a call to the API server waits, by whether its caller has been let in before.
/// There are two, so that a flood of bad tokens cannot end the agents' streams.
#[derive(Clone, Copy, Debug)]
pub(in crate::access) enum Queue {
    Unauthenticated,
    Authenticated,
}

pub(super) struct ApiServer {
    client: Client,
    /// By [`Queue`].
    turns: [Semaphore; 2],
    /// By the token's fingerprint.
    users: Cache<String, User>,
    /// By user, role and namespace.
    decisions: Cache<(Arc<str>, Role, String), bool>,
    authorities: Cache<(), ClientAuthorities>,
}

impl ApiServer {
    pub(super) async fn new() -> Result<Self, AccessError> {
        pilotlight_client::connection::use_ring();
        // After its first line, a YAML error quotes the file, which holds credentials.
        let unusable =
            |cause: String| AccessError::NoCluster(cause.lines().next().unwrap_or_default().into());
        let config = Config::infer().await.map_err(|error| unusable(error.to_string()))?;
        Ok(Self {
            client: Client::try_from(config).map_err(|error| unusable(error.to_string()))?,
            turns: [(); 2].map(|()| Semaphore::new(CALLS_AT_ONCE)),
            users: Cache::builder().time_to_live(FRESH_FOR).max_capacity(MAX_USERS).build(),
            decisions: Cache::builder().time_to_live(FRESH_FOR).max_capacity(MAX_DECISIONS).build(),
            authorities: Cache::builder().time_to_live(FRESH_FOR).build(),
        })
    }

    pub(super) async fn user_of(&self, token: &str, queue: Queue) -> Result<User, Denial> {
        if token.is_empty() || token.len() > MAX_TOKEN_BYTES {
            return Err(Denial::UnknownToCluster);
        }
        let reviews = async {
            // With no audience, the API server takes its own, which a kubeconfig's token has.
            for audience in [Some(AUDIENCE), None] {
                if let Some(info) = self.review_token(token, audience, queue).await? {
                    return Ok(User::new(info));
                }
            }
            Err(Denial::UnknownToCluster)
        };
        self.users.try_get_with(fingerprint(token), reviews).await.map_err(|denial| *denial)
    }

    async fn review_token(
        &self,
        token: &str,
        audience: Option<&str>,
        queue: Queue,
    ) -> Result<Option<UserInfo>, Denial> {
        let audiences = audience.map(|audience| vec![audience.to_owned()]);
        let spec = TokenReviewSpec { token: token.to_owned(), audiences };
        let (api, review) =
            (Api::all(self.client.clone()), TokenReview { spec, ..TokenReview::default() });
        let answer = self.call(queue, api.create(&PostParams::default(), &review)).await?;
        let status = answer.status.unwrap_or_default();
        // An authenticator that knows nothing of audiences leaves them out.
        let is_for_us = audience
            .is_none_or(|ours| status.audiences.iter().flatten().any(|given| given == ours));
        Ok(status.user.filter(|_| is_for_us && status.authenticated == Some(true)))
    }

    /// An empty namespace asks about all of them.
    pub(super) async fn allows(
        &self,
        user: &User,
        role: Role,
        namespace: &str,
    ) -> Result<bool, Denial> {
        let review = async {
            let (verb, resource) = role.permission();
            let UserInfo { username, uid, groups, extra } = UserInfo::clone(&user.info);
            let resource_attributes = Some(ResourceAttributes {
                group: Some(API_GROUP.into()),
                resource: Some(resource.into()),
                verb: Some(verb.into()),
                namespace: Some(namespace.into()),
                ..ResourceAttributes::default()
            });
            let spec = SubjectAccessReviewSpec {
                user: username,
                uid,
                groups,
                extra,
                resource_attributes,
                non_resource_attributes: None,
            };
            let api = Api::all(self.client.clone());
            let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            let answer = self
                .call(Queue::Authenticated, api.create(&PostParams::default(), &review))
                .await?;
            Ok::<_, Denial>(answer.status.is_some_and(|status| status.allowed))
        };
        let key = (user.key.clone(), role, namespace.to_owned());
        self.decisions.try_get_with(key, review).await.map_err(|denial| *denial)
    }

    pub(super) async fn client_authorities(&self) -> Result<ClientAuthorities, Denial> {
        let reading = async {
            let (namespace, name, key) = CLIENT_CA;
            let api = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
            let published = self.call(Queue::Unauthenticated, api.get_opt(name)).await?;
            let pem = published.and_then(|published| published.data?.remove(key));
            Ok::<_, Denial>(ClientAuthorities::from_pem(&pem.unwrap_or_default()))
        };
        self.authorities.try_get_with((), reading).await.map_err(|denial| *denial)
    }

    async fn call<T>(
        &self,
        queue: Queue,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Denial> {
        let in_turn = async {
            let _turn = self.turns[queue as usize].acquire().await;
            Box::pin(request).await
        };
        let cause = match tokio::time::timeout(TIMEOUT, in_turn).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                format!(
                    "{} (give the collector's service account the roles that docs/teams.md lists)",
                    status.message
                )
            }
            Ok(Err(error)) => root_cause(&error),
            Err(_) => format!("it gave no answer in {} s", TIMEOUT.as_secs()),
        };
        tracing::warn!("cannot ask the Kubernetes API server: {cause}");
        Err(Denial::NoApiServer)
    }
}

impl fmt::Debug for ApiServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiServer").finish_non_exhaustive()
    }
}
