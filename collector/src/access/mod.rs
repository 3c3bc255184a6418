//! Who may do what. `docs/access.md` is its reference.

mod browser;
pub(crate) mod cookie;
mod denial;
mod gate;
mod keyring;
mod keys;
mod local_user;
mod policy;

pub(crate) use self::browser::Hosts;
pub(crate) use self::denial::Denial;
pub(crate) use self::gate::{Authorization, Gate};
pub(crate) use self::keyring::Credential;
pub use self::keys::AccessError;
pub(crate) use self::keys::Keys;
pub(crate) use self::local_user::LocalUsers;
pub use self::policy::routes;
pub(crate) use self::policy::{Need, Role, SESSION_PATH, needs, only_reads};
