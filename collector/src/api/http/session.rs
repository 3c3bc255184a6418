//! Logging a browser in and out.

use aide::UseApi;
use aide::axum::routing::{ApiMethodRouter, get_with};
use axum::Json;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Answer;
use super::input::JsonBody;
use crate::access::{Credential, Denial, Gate, Need, Role, cookie};
use crate::api::openapi::named;
use crate::protocol::HttpError;

const MAX_BODY_BYTES: usize = 4096;
const READ: Need = Need::Role(Role::Read);
const CAPTURE: Need = Need::Role(Role::Capture);

#[derive(Serialize, JsonSchema)]
struct Session {
    login_required: bool,
    logged_in: bool,
    /// The browser has a login that has expired, or whose token has been removed.
    login_ended: bool,
    can_capture: bool,
}

/// Of up to 4,096 bytes.
#[derive(Deserialize, JsonSchema)]
struct Login {
    /// With the role `read` or `capture`.
    token: String,
}

pub(crate) fn route<S>(gate: &Gate) -> ApiMethodRouter<S> {
    let methods = get_with(show, named("getSession", "Whether a browser is logged in"))
        .post_with(log_in, named("logIn", "Trades a token for a cookie, which then stands for it"))
        .delete_with(log_out, named("logOut", "Clears the cookie"));
    methods.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).with_state(gate.clone())
}

/// `meets` says whether the browser's token is good for a need.
fn session(gate: &Gate, meets: impl Fn(Need) -> bool) -> Json<Session> {
    let login_required = gate.keys.is_some();
    let can_capture = !login_required || meets(CAPTURE);
    Json(Session { login_required, logged_in: meets(READ), login_ended: false, can_capture })
}

async fn show(State(gate): State<Gate>, request: Parts) -> Json<Session> {
    let Json(session) = session(&gate, |need| matches!(gate.identify(&request, need), Ok(Some(_))));
    let login_ended = matches!(gate.identify(&request, READ), Err(Denial::SessionOver));
    Json(Session { login_ended, ..session })
}

type WithCookie = UseApi<Response, Json<Session>>;

async fn log_in(
    State(gate): State<Gate>,
    request: Parts,
    login: Answer<JsonBody<Login>>,
) -> WithCookie {
    // The parser's own message would quote the body.
    let Ok(JsonBody(Login { token })) = login else {
        let message = format!(
            r#"send {{"token": "…"}} as application/json, in at most {MAX_BODY_BYTES} bytes"#
        );
        return HttpError::bad_request(message).into_response().into();
    };
    let Some(keys) = &gate.keys else { return session(&gate, |_| false).into_response().into() };
    let token = token.trim();
    let credential = Credential::token(token);
    if let Err(denial) = keys.check(&credential, READ) {
        gate.record(&request, crate::access::SESSION_PATH, denial);
        return denial.into_response().into();
    }
    let session = session(&gate, |need| keys.check(&credential, need).is_ok());
    ([(header::SET_COOKIE, cookie::begin(&request, token))], session).into_response().into()
}

async fn log_out(State(gate): State<Gate>, request: Parts) -> WithCookie {
    ([(header::SET_COOKIE, cookie::end(&request))], session(&gate, |_| false))
        .into_response()
        .into()
}
