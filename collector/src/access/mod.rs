//! Who may do what. `docs/access.md` is its reference.

mod authority;
mod browser;
mod cluster;
pub(crate) mod cookie;
mod credential;
mod denial;
mod gate;
mod keyring;
mod keys;
mod local_user;
pub(crate) mod oidc;
mod policy;

pub(crate) use self::authority::{Authority, Authorization};
pub(crate) use self::browser::Hosts;
pub(crate) use self::cluster::{Cluster, User};
pub(crate) use self::credential::Credential;
pub(crate) use self::denial::Denial;
pub(crate) use self::gate::Gate;
pub use self::keys::AccessError;
pub(crate) use self::keys::Keys;
pub(crate) use self::local_user::LocalUsers;
pub(crate) use self::oidc::Oidc;
pub use self::oidc::OidcSettings;
pub use self::policy::routes;
pub(crate) use self::policy::{
    CALLBACK_PATH, CAPTURE, LOGIN_PATH, Need, READ, Role, SESSION_PATH, needs, only_reads,
};
