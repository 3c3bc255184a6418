//! Logging a browser in and out.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde::{Deserialize, Serialize};

use super::HttpError;
use crate::access::{Credential, Gate, Need, Role, cookie};

pub(crate) const PATH: &str = "/api/v1/session";
const MAX_BODY_BYTES: usize = 4096;
const READ: Need = Need::Role(Role::Read);

#[derive(Serialize)]
struct Session {
    login_required: bool,
    logged_in: bool,
}

#[derive(Deserialize)]
struct Login {
    token: String,
}

pub(crate) fn route<S>(gate: &Gate) -> MethodRouter<S> {
    let methods = get(show).post(log_in).delete(log_out);
    methods.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).with_state(gate.clone())
}

fn session(gate: &Gate, logged_in: bool) -> Json<Session> {
    Json(Session { login_required: gate.keys.is_some(), logged_in })
}

async fn show(State(gate): State<Gate>, request: Parts) -> Json<Session> {
    session(&gate, matches!(gate.identify(&request, READ), Ok(Some(_))))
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
    let Some(keys) = &gate.keys else { return session(&gate, false).into_response() };
    let token = token.trim();
    if let Err(denial) = keys.check(&Credential::token(token), READ) {
        gate.record(&request, PATH, denial);
        return denial.into_response();
    }
    ([(header::SET_COOKIE, cookie::begin(&request, token))], session(&gate, true)).into_response()
}

async fn log_out(State(gate): State<Gate>, request: Parts) -> impl IntoResponse {
    ([(header::SET_COOKIE, cookie::end(&request))], session(&gate, false))
}
