//! Logging a browser in and out.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde::{Deserialize, Serialize};

use crate::access::{Credential, Denial, Gate, Need, Role, cookie};
use crate::protocol::HttpError;

const MAX_BODY_BYTES: usize = 4096;
const READ: Need = Need::Role(Role::Read);
const CAPTURE: Need = Need::Role(Role::Capture);

#[derive(Serialize)]
struct Session {
    login_required: bool,
    logged_in: bool,
    /// The browser has a login that has expired, or whose token has been removed.
    login_ended: bool,
    can_capture: bool,
}

#[derive(Deserialize)]
struct Login {
    token: String,
}

pub(crate) fn route<S>(gate: &Gate) -> MethodRouter<S> {
    let methods = get(show).post(log_in).delete(log_out);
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

async fn log_in(
    State(gate): State<Gate>,
    request: Parts,
    login: Result<Json<Login>, JsonRejection>,
) -> Response {
    // The parser's own message would quote the body.
    let Ok(Json(Login { token })) = login else {
        let message = format!(
            r#"send {{"token": "…"}} as application/json, in at most {MAX_BODY_BYTES} bytes"#
        );
        return HttpError::bad_request(message).into_response();
    };
    let Some(keys) = &gate.keys else { return session(&gate, |_| false).into_response() };
    let token = token.trim();
    let credential = Credential::token(token);
    if let Err(denial) = keys.check(&credential, READ) {
        gate.record(&request, crate::access::SESSION_PATH, denial);
        return denial.into_response();
    }
    let session = session(&gate, |need| keys.check(&credential, need).is_ok());
    ([(header::SET_COOKIE, cookie::begin(&request, token))], session).into_response()
}

async fn log_out(State(gate): State<Gate>, request: Parts) -> impl IntoResponse {
    ([(header::SET_COOKIE, cookie::end(&request))], session(&gate, |_| false))
}
