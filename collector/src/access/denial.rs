//! Why a request is turned away, and how it is told so.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use tonic::Status;

use super::Role;
use crate::metrics::DENIAL_REASONS;
use crate::protocol::HttpError;
use crate::protocol::connect::ConnectError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denial {
    #[error("this needs a token (log in, or send the header `Authorization: Bearer TOKEN`)")]
    NoToken,
    #[error("the token is not known (use one from the collector's --token-dir)")]
    UnknownToken,
    #[error("the session is over (log in again)")]
    SessionOver,
    #[error("the token is for another role (use one with the role `{}`)", .0.name())]
    WrongRole(Role),
    #[error("the request comes from another site's page (open the collector's own page)")]
    ForeignOrigin,
    #[error(
        "the collector does not answer to this host name \
         (use localhost or its IP address, or pass the name as --allow-host)"
    )]
    ForeignHost,
    #[error(
        "only root and the user who started `pilotlight up` may use it \
         (be one of them, or start it with --token-dir)"
    )]
    OtherUser,
}

impl Denial {
    pub(super) fn reason(self) -> &'static str {
        let [no_token, unknown_token, session_over, wrong_role, origin, host, user] =
            DENIAL_REASONS;
        match self {
            Self::NoToken => no_token,
            Self::UnknownToken => unknown_token,
            Self::SessionOver => session_over,
            Self::WrongRole(_) => wrong_role,
            Self::ForeignOrigin => origin,
            Self::ForeignHost => host,
            Self::OtherUser => user,
        }
    }

    fn is_unauthenticated(self) -> bool {
        matches!(self, Self::NoToken | Self::UnknownToken | Self::SessionOver)
    }
}

impl From<Denial> for HttpError {
    fn from(denial: Denial) -> Self {
        let status = if denial.is_unauthenticated() {
            StatusCode::UNAUTHORIZED
        } else {
            StatusCode::FORBIDDEN
        };
        Self(status, denial.to_string())
    }
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let challenge = [(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))];
        (self.is_unauthenticated().then_some(challenge), HttpError::from(self)).into_response()
    }
}

impl From<Denial> for Status {
    fn from(denial: Denial) -> Self {
        ConnectError(denial.into()).into()
    }
}
