//! OpenID Connect's authorization code flow, with PKCE. It ends with a user of the cluster.

mod claims;
mod http;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt};

use moka::future::Cache;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreProviderMetadata,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClaimsVerificationError, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, IssuerUrl, Nonce, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope, TokenResponse,
};
use pilotlight_client::causes::root_cause;
use pilotlight_client::credentials::{self, Token};
use serde::{Deserialize, Serialize};
use url::Url;

use self::http::Http;
use super::{AccessError, CALLBACK_PATH, LOGIN_PATH, User};

/// For the provider's endpoints and keys.
const FRESH_FOR: Duration = Duration::from_secs(60);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// The `--oidc-…` flags. The claims and prefixes mean what the API server's flags of those names do.
#[derive(Clone, Debug)]
pub struct OidcSettings {
    pub issuer: String,
    pub client_id: String,
    /// Read at each login. A public client has none.
    pub client_secret_file: Option<PathBuf>,
    pub username_claim: String,
    pub username_prefix: String,
    pub groups_claim: String,
    pub groups_prefix: String,
    /// Beside `openid`.
    pub scopes: Vec<String>,
    /// Without it, the system's CAs are trusted.
    pub ca: Option<PathBuf>,
    /// Where people open the web page.
    pub web_url: String,
}

/// Why a login failed, in words for the person who tried.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refusal(pub(crate) String);

/// What a browser keeps while it is at the provider, so that any collector can take it back.
#[derive(Deserialize, Serialize)]
pub(crate) struct Attempt {
    pub(crate) state: String,
    nonce: String,
    verifier: String,
}

pub(crate) struct Oidc {
    settings: OidcSettings,
    issuer: IssuerUrl,
    /// It ends in a slash.
    pub(crate) page: Url,
    http: Http,
    provider: Cache<(), Arc<CoreProviderMetadata>>,
}

impl Oidc {
    /// It does not call the provider yet, which may be away without keeping the collector from starting.
    pub(crate) fn new(settings: OidcSettings) -> Result<Self, AccessError> {
        let fault = |flag, cause: &str| AccessError::Oidc { flag, cause: cause.into() };
        let issuer = IssuerUrl::new(settings.issuer.trim().into())
            .ok()
            .filter(|issuer| http::is_private(issuer.url()));
        let issuer = issuer.ok_or_else(|| {
            fault("--oidc-issuer", "it must be an https:// URL, or one on loopback")
        })?;
        let page = Url::parse(&format!("{}/", settings.web_url.trim().trim_end_matches('/'))).ok();
        let page = page.filter(|page| ["http", "https"].contains(&page.scheme()));
        let page =
            page.ok_or_else(|| fault("--web-url", "write it like https://profiles.example.com"))?;
        let http = Http::new(settings.ca.as_deref()).map_err(|cause| fault("--oidc-ca", &cause))?;
        let provider = Cache::builder().time_to_live(FRESH_FOR).build();
        let oidc = Self { settings, issuer, page, http, provider };
        oidc.secret().map_err(|cause| fault("--oidc-client-secret-file", &cause))?;
        tracing::info!(
            "the OIDC provider must allow the redirect URI {}",
            oidc.url_of(CALLBACK_PATH)
        );
        Ok(oidc)
    }

    /// Where a browser begins. Its cookie has to be on the host to which the provider sends it back.
    pub(crate) fn login_url(&self) -> Url {
        self.url_of(LOGIN_PATH)
    }

    /// Where to send a browser, and what it must bring back.
    pub(crate) async fn begin(&self) -> Result<(Url, Attempt), Refusal> {
        let client = self.client().await?;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let scopes = self.settings.scopes.iter().map(|scope| scope.trim());
        let scopes = scopes.filter(|scope| !["", "openid"].contains(scope));
        let (url, state, nonce) = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(scopes.map(|scope| Scope::new(scope.into())))
            .set_pkce_challenge(challenge)
            .url();
        let (state, nonce) = (state.into_secret(), nonce.secret().clone());
        Ok((url, Attempt { state, nonce, verifier: verifier.into_secret() }))
    }

    /// Trades the code that a browser has brought back for the user whom it stands for.
    pub(crate) async fn finish(&self, attempt: Attempt, code: String) -> Result<User, Refusal> {
        let client = self.client().await?;
        let exchange =
            client.exchange_code(AuthorizationCode::new(code)).map_err(|error| unusable(&error))?;
        let exchange = exchange.set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier));
        let tokens = exchange.request_async(&self.http).await.map_err(|error| match error {
            RequestTokenError::ServerResponse(answer) => {
                Refusal(format!("the provider refused the code: {answer}"))
            }
            error => unusable(&error),
        })?;
        let token =
            tokens.id_token().ok_or_else(|| Refusal("the provider gave no ID token".into()))?;
        let nonce = Nonce::new(attempt.nonce);
        // `claims::user` makes sure that a token with other audiences was issued to this client.
        let verify = |client: &Client| {
            token
                .claims(
                    &client.id_token_verifier().set_other_audience_verifier_fn(|_| true),
                    &nonce,
                )
                .map(drop)
        };
        let verified = match verify(&client) {
            // The provider may have changed its keys since they were read.
            Err(ClaimsVerificationError::SignatureVerification(_)) => {
                self.provider.invalidate_all();
                verify(&self.client().await?)
            }
            verified => verified,
        };
        verified.map_err(|error| Refusal(format!("the ID token is refused: {error}")))?;
        claims::user(&claims::of(&token.to_string()), &self.settings)
    }

    async fn client(&self) -> Result<Client, Refusal> {
        let discovery = async {
            CoreProviderMetadata::discover_async(self.issuer.clone(), &self.http)
                .await
                .map(Arc::new)
        };
        let provider =
            self.provider.try_get_with((), discovery).await.map_err(|error| unusable(&*error))?;
        let methods = provider.token_endpoint_auth_methods_supported();
        let takes_basic = methods
            .is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let id = ClientId::new(self.settings.client_id.trim().into());
        let secret = self
            .secret()
            .map_err(|cause| Refusal(format!("cannot use --oidc-client-secret-file: {cause}")))?;
        Ok(CoreClient::from_provider_metadata(CoreProviderMetadata::clone(&provider), id, secret)
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(RedirectUrl::from_url(self.url_of(CALLBACK_PATH))))
    }

    fn secret(&self) -> Result<Option<ClientSecret>, String> {
        let Some(path) = &self.settings.client_secret_file else { return Ok(None) };
        let file = credentials::read(path)
            .map_err(|error| format!("{error} (pass the path of a file)"))?;
        let secret = Token::first_in(&file).map_err(|error| error.to_string())?;
        Ok(Some(ClientSecret::new(secret.reveal().into())))
    }

    /// A route as the browser reaches it, under whatever prefix a proxy has given the page.
    fn url_of(&self, route: &str) -> Url {
        self.page.join(route.trim_start_matches('/')).expect("a route is a relative URL")
    }
}

fn unusable(error: &(dyn error::Error + 'static)) -> Refusal {
    Refusal(format!(
        "cannot use the OIDC provider: {} (check the collector's --oidc-issuer)",
        root_cause(error)
    ))
}

impl fmt::Debug for Oidc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Oidc").field("settings", &self.settings).finish_non_exhaustive()
    }
}
