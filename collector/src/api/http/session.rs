//! Logging a browser in and out, and telling a caller who they are.

use std::sync::Arc;

use aide::UseApi;
use aide::axum::routing::{ApiMethodRouter, get_with};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use jiff::SignedDuration;
use pilotlight_client::credentials::MAX_TOKEN_BYTES;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Answer;
use super::input::JsonBody;
use crate::access::cookie::{self, Jar};
use crate::access::{
    Authority, CAPTURE, Cluster, Credential, Denial, Gate, Oidc, READ, SESSION_PATH,
};
use crate::api::openapi::named;
use crate::protocol::HttpError;
use crate::rights::Caller;

const MAX_BODY_BYTES: usize = MAX_TOKEN_BYTES + 4096;
/// The token is not kept, so nothing tells when it expires or is revoked.
const CLUSTER_TOKEN_LOGIN: SignedDuration = SignedDuration::from_hours(1);
/// The cookie that tells the page why a login by OIDC has failed.
pub(super) const REFUSAL: &str = "refusal";

/// The ways to log in.
#[derive(Clone, Debug)]
pub(crate) struct Logins {
    pub(crate) gate: Gate,
    pub(crate) oidc: Option<Arc<Oidc>>,
}

#[derive(Serialize, JsonSchema)]
struct Session {
    login_required: bool,
    logged_in: bool,
    /// The browser has a login that has expired, or whose token has been removed.
    login_ended: bool,
    can_capture: bool,
    /// Where a browser logs in by OIDC. A parameter `next` is the query of the page to come back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    login_url: Option<String>,
    /// Why the browser is not let in, though it has just logged in or tried to.
    #[serde(skip_serializing_if = "Option::is_none")]
    refusal: Option<String>,
}

/// Of up to 20 KiB.
#[derive(Deserialize, JsonSchema)]
struct Login {
    /// With the role `read` or `capture`, or of a user of the cluster.
    token: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Identity {
    /// Empty if the token has no name.
    user: String,
    /// The namespaces that the caller may read, or null for all. A name may end in `*`.
    read: Option<Vec<String>>,
    /// The same for taking captures.
    capture: Option<Vec<String>>,
}

pub(crate) fn methods() -> ApiMethodRouter<Logins> {
    let methods = get_with(show, named("getSession", "Whether a browser is logged in"))
        .post_with(log_in, named("logIn", "Trades a token for a cookie, which then stands for it"))
        .delete_with(log_out, named("logOut", "Ends the login, and clears the cookie"));
    methods.layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

impl Logins {
    /// `None` without `--kubernetes-auth`.
    pub(super) fn cluster(&self) -> Option<&Cluster> {
        self.gate.authority.as_ref()?.cluster.as_deref()
    }

    /// The session of a browser that shows this.
    async fn session(&self, credential: Option<Credential>) -> Result<Session, Denial> {
        let login_required = self.gate.authority.is_some();
        let mut session = Session {
            login_required,
            logged_in: false,
            login_ended: false,
            can_capture: !login_required,
            login_url: self.oidc.as_ref().map(|oidc| oidc.login_url().into()),
            refusal: None,
        };
        let Some((authority, credential)) = self.gate.authority.as_ref().zip(credential) else {
            return Ok(session);
        };
        match authority.check(&credential, READ).await {
            Ok(_) => {
                session.logged_in = true;
                session.can_capture =
                    unless_refused(authority.check(&credential, CAPTURE).await)?.is_some();
            }
            Err(Denial::SessionOver) => session.login_ended = true,
            // The form is still shown, since a file's token gets in while the API server is away.
            Err(denial @ (Denial::NotAllowed(_) | Denial::NoApiServer | Denial::NoCatalog)) => {
                session.refusal = Some(denial.to_string());
            }
            Err(_) => {}
        }
        Ok(session)
    }
}

/// `None` if the caller lacks the right. It is an error if that could not be found out.
fn unless_refused(checked: Result<Caller, Denial>) -> Result<Option<Caller>, Denial> {
    match checked {
        Err(denial) if denial.status() != StatusCode::SERVICE_UNAVAILABLE => Ok(None),
        checked => checked.map(Some),
    }
}

type WithCookie = Answer<UseApi<Response, Json<Session>>>;

fn with_cookie(cookie: Option<String>, session: Session) -> WithCookie {
    Ok((cookie.map(|cookie| [(header::SET_COOKIE, cookie)]), Json(session)).into_response().into())
}

async fn show(State(logins): State<Logins>, request: Parts) -> WithCookie {
    let session = logins.session(Credential::of(&request, READ)).await?;
    match cookie::kept(&request, REFUSAL) {
        Some(refusal) => {
            with_cookie(Some(Jar::of(&request).forget(REFUSAL)), Session { refusal, ..session })
        }
        None => with_cookie(None, session),
    }
}

async fn log_in(
    State(logins): State<Logins>,
    request: Parts,
    login: Answer<JsonBody<Login>>,
) -> WithCookie {
    // The parser's own message would quote the body.
    let Ok(JsonBody(Login { token })) = login else {
        return Err(HttpError::bad_request(format!(
            r#"send {{"token": "…"}} as application/json, in at most {MAX_BODY_BYTES} bytes"#
        )));
    };
    let Some(authority) = &logins.gate.authority else {
        return with_cookie(None, logins.session(None).await?);
    };
    let token = token.trim();
    match cookie_for(token, authority, Jar::of(&request)).await {
        Ok(cookie) => {
            with_cookie(Some(cookie), logins.session(Some(Credential::Token(token.into()))).await?)
        }
        Err(denial) => {
            logins.gate.record(&request, SESSION_PATH, denial);
            Ok(denial.into_response().into())
        }
    }
}

async fn cookie_for(token: &str, authority: &Authority, jar: Jar) -> Result<String, Denial> {
    match (authority.keys.check(&Credential::Token(token.into()), READ), &authority.cluster) {
        (Err(Denial::UnknownToken), Some(cluster)) => {
            let user = cluster.user_of_token(token).await?;
            cluster.rights(&user, READ).await?;
            Ok(jar.begin_login(&cluster.log_in(&user, CLUSTER_TOKEN_LOGIN).await?))
        }
        (by_files, _) => by_files.map(|_| jar.begin_session(token)),
    }
}

async fn log_out(State(logins): State<Logins>, request: Parts) -> WithCookie {
    let cluster = logins.cluster();
    if let Some((cluster, Credential::Login(secret))) = cluster.zip(cookie::session(&request)) {
        cluster.log_out(&secret).await?;
    }
    with_cookie(Some(Jar::of(&request).end_session()), logins.session(None).await?)
}

pub(crate) async fn identity(
    State(logins): State<Logins>,
    Extension(reader): Extension<Caller>,
    request: Parts,
) -> Answer<Json<Identity>> {
    let capturer = unless_refused(logins.gate.identify(&request, CAPTURE).await)?;
    let capture = Caller::of(capturer.as_ref()).namespaces.listed();
    Ok(Json(Identity { read: reader.namespaces.listed(), capture, user: reader.user }))
}
