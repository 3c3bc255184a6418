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
    #[error(
        "neither the collector nor the cluster knows the token, or it has expired \
         (use one that `kubectl` works with, or one for the audience `pilotlight`)"
    )]
    UnknownToCluster,
    #[error(
        "the client certificate is not of a user of this cluster, or has expired (use a token)"
    )]
    UnknownCertificate,
    #[error("{}", .0.lack_of_permission())]
    NotAllowed(Role),
    #[error(
        "the token does not name a node (give the agent its pod's own, which does from Kubernetes 1.30)"
    )]
    NoNode,
    #[error(
        "the Kubernetes API server cannot be asked for your rights \
         (try again, or use a token from the collector's --token-dir)"
    )]
    NoApiServer,
    #[error("the catalog cannot be asked for your rights (try again, and see the collector's log)")]
    NoCatalog,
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
        let [no_token, unknown_token, session_over, wrong_role, unchecked, origin, host, user] =
            DENIAL_REASONS;
        match self {
            Self::NoToken => no_token,
            Self::UnknownToken | Self::UnknownToCluster | Self::UnknownCertificate => unknown_token,
            Self::SessionOver => session_over,
            Self::WrongRole(_) | Self::NotAllowed(_) | Self::NoNode => wrong_role,
            Self::NoApiServer | Self::NoCatalog => unchecked,
            Self::ForeignOrigin => origin,
            Self::ForeignHost => host,
            Self::OtherUser => user,
        }
    }

    pub(crate) fn status(self) -> StatusCode {
        match self {
            Self::NoToken
            | Self::UnknownToken
            | Self::UnknownToCluster
            | Self::UnknownCertificate
            | Self::SessionOver => StatusCode::UNAUTHORIZED,
            Self::NoApiServer | Self::NoCatalog => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::FORBIDDEN,
        }
    }
}

impl From<Denial> for HttpError {
    fn from(denial: Denial) -> Self {
        Self(denial.status(), denial.to_string())
    }
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let challenge = [(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))];
        ((self.status() == StatusCode::UNAUTHORIZED).then_some(challenge), HttpError::from(self))
            .into_response()
    }
}

impl From<Denial> for Status {
    fn from(denial: Denial) -> Self {
        ConnectError(denial.into()).into()
    }
}
