//! Sends a browser to the OIDC provider, and takes it back. However that ends, it ends on the page.

use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use jiff::SignedDuration;
use pilotlight_profile::text::printable;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Answer;
use super::input::Params;
use super::session::{Logins, REFUSAL};
use crate::access::cookie::{self, Jar};
use crate::access::oidc::{Attempt, Refusal};
use crate::access::{Cluster, Oidc, READ};
use crate::protocol::HttpError;

/// The provider is not asked again, so a user's groups may be as old as this.
const LOGIN_LIFETIME: SignedDuration = SignedDuration::from_hours(12);
const TIME_AT_PROVIDER: SignedDuration = SignedDuration::from_mins(15);
const TIME_TO_SHOW_REFUSAL: SignedDuration = SignedDuration::from_mins(1);
/// Browsers drop a cookie of over 4 KiB.
const MAX_NEXT_BYTES: usize = 2000;
const MAX_REFUSAL_CHARS: usize = 500;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Departure {
    /// The query of the page to come back to.
    next: String,
}

/// What the provider adds to the redirect URI.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Arrival {
    state: String,
    code: String,
    error: String,
    error_description: String,
}

pub(crate) async fn begin(
    State(logins): State<Logins>,
    Params(Departure { next }): Params<Departure>,
    request: Parts,
) -> Answer {
    let (oidc, _, jar) = configured(&logins, &request)?;
    let next = if next.len() > MAX_NEXT_BYTES { String::new() } else { next };
    Ok(match oidc.begin().await {
        Ok((provider, attempt)) => redirect(
            &provider,
            [jar.keep(&cookie_of(&attempt.state), &(&attempt, next), TIME_AT_PROVIDER)],
        ),
        Err(refusal) => redirect(&page(oidc, &next), [refuse(&jar, refusal)]),
    })
}

pub(crate) async fn finish(
    State(logins): State<Logins>,
    Params(arrival): Params<Arrival>,
    request: Parts,
) -> Answer {
    let (oidc, cluster, jar) = configured(&logins, &request)?;
    let kept = cookie::kept::<(Attempt, String)>(&request, &cookie_of(&arrival.state));
    // Otherwise a link could log its reader in as the one who wrote it.
    let Some((attempt, next)) = kept.filter(|(attempt, _)| attempt.state == arrival.state) else {
        let cause =
            "this login was not begun in this browser, is over, or took too long (log in again)";
        return Ok(redirect(&oidc.page, [refuse(&jar, Refusal(cause.into()))]));
    };
    let spent = jar.forget(&cookie_of(&attempt.state));
    let outcome = match log_in(oidc, cluster, attempt, arrival).await {
        Ok(secret) => jar.begin_login(&secret),
        Err(refusal) => refuse(&jar, refusal),
    };
    Ok(redirect(&page(oidc, &next), [spent, outcome]))
}

async fn log_in(
    oidc: &Oidc,
    cluster: &Cluster,
    attempt: Attempt,
    arrival: Arrival,
) -> Result<String, Refusal> {
    let Arrival { code, error, error_description, .. } = arrival;
    if code.is_empty() {
        return Err(Refusal(format!(
            "the provider did not let you in: {error} {error_description}"
        )));
    }
    let user = oidc.finish(attempt, code).await?;
    let refused = |denial| Refusal(format!("you are {}, but {denial}", user.name()));
    cluster.rights(&user, READ).await.map_err(refused)?;
    cluster.log_in(&user, LOGIN_LIFETIME).await.map_err(refused)
}

fn configured<'a>(logins: &'a Logins, request: &Parts) -> Answer<(&'a Oidc, &'a Cluster, Jar)> {
    let Some((oidc, cluster)) = logins.oidc.as_deref().zip(logins.cluster()) else {
        let message = "this collector has no OIDC provider (log in with a token, or start it with --oidc-issuer)";
        return Err(HttpError(StatusCode::NOT_FOUND, message.into()));
    };
    Ok((oidc, cluster, Jar::new(request, oidc.page.scheme() == "https")))
}

/// Each attempt has its own cookie, so that several tabs can log in at once.
fn cookie_of(state: &str) -> String {
    format!("login-{state}")
}

fn refuse(jar: &Jar, Refusal(cause): Refusal) -> String {
    let cause = String::from_iter(printable(cause.trim()).chars().take(MAX_REFUSAL_CHARS));
    tracing::warn!("a login by OIDC failed: {cause}");
    jar.keep(REFUSAL, &cause, TIME_TO_SHOW_REFUSAL)
}

fn page(oidc: &Oidc, query: &str) -> Url {
    let mut page = oidc.page.clone();
    page.set_query(Some(query.trim_start_matches('?')).filter(|query| !query.is_empty()));
    page
}

fn redirect<const N: usize>(to: &Url, cookies: [String; N]) -> Response {
    let cookies = AppendHeaders(cookies.map(|cookie| (header::SET_COOKIE, cookie)));
    (cookies, Redirect::to(to.as_str())).into_response()
}
