//! The tokens in force at one moment, and what a credential proves against them.

use jiff::Timestamp;
use pilotlight_client::credentials::Token;
use ring::digest::{Digest, SHA256, digest};
use ring::hmac;
use subtle::ConstantTimeEq;

use super::credential::hex;
use super::{Credential, Denial, Need, Role};
use crate::rights::Caller;

/// The signature of a session that `token` begins.
pub(super) fn signature(token: &str, ends: i64) -> String {
    sign(&signer(token), ends)
}

fn signer(token: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes())
}

fn sign(signer: &hmac::Key, ends: i64) -> String {
    let tag = hmac::sign(signer, format!("pilotlight session until {ends}").as_bytes());
    hex(tag.as_ref())
}

/// One token with one role. It keeps what is needed to recognise the token and its sessions.
#[derive(Clone)]
pub(super) struct Key {
    role: Role,
    caller: Caller,
    /// Digests have one length, so comparing them does not even tell a token's.
    digest: Digest,
    signer: hmac::Key,
}

impl Key {
    pub(super) fn new(role: Role, token: &Token, caller: Caller) -> Self {
        let token = token.reveal();
        Self { role, caller, digest: digest(&SHA256, token.as_bytes()), signer: signer(token) }
    }

    fn has_signed(&self, ends: i64, signature: &str) -> bool {
        self.role.meets(Need::Role(Role::Read))
            && sign(&self.signer, ends).as_bytes().ct_eq(signature.as_bytes()).into()
    }
}

#[derive(Clone, Default)]
pub(super) struct Keyring {
    /// In the order of [`Role::ALL`].
    pub(super) from_files: [Vec<Key>; Role::ALL.len()],
    /// Made by this process, for itself.
    pub(super) minted: Vec<Key>,
}

impl Keyring {
    /// Tries every key, so the time taken does not tell which one fitted.
    pub(super) fn check(
        &self,
        credential: &Credential,
        need: Need,
        now: Timestamp,
    ) -> Result<Caller, Denial> {
        let keys = self.from_files.iter().flatten().chain(&self.minted);
        let (fitting, unknown) = match credential {
            Credential::Token(token) => {
                let shown = digest(&SHA256, token.as_bytes());
                let fits = |key: &&Key| key.digest.as_ref().ct_eq(shown.as_ref()).into();
                (Vec::from_iter(keys.filter(fits)), Denial::UnknownToken)
            }
            Credential::Session { ends, signature } => {
                let fits = |key: &&Key| *ends > now.as_second() && key.has_signed(*ends, signature);
                (Vec::from_iter(keys.filter(fits)), Denial::SessionOver)
            }
            Credential::Login(_) => return Err(Denial::SessionOver),
            Credential::Certificate(_) => return Err(Denial::NoToken),
        };
        // A token on several lines has the rights of them all.
        let callers =
            fitting.iter().filter(|key| key.role.meets(need)).map(|key| key.caller.clone());
        let merge = |first: Caller, other: Caller| Caller {
            user: if first.user.is_empty() { other.user } else { first.user },
            namespaces: first.namespaces.union(&other.namespaces),
            node: None,
        };
        callers.reduce(merge).ok_or(match need {
            Need::Role(role) if !fitting.is_empty() => Denial::WrongRole(role),
            _ => unknown,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A session holds until its end, cannot be given a later one, and never carries a writing role.
    #[test]
    fn session_is_bound_to_its_end_and_to_reading() {
        let token = Token::first_in(b"shared").unwrap();
        let minted = [Role::Read, Role::Push]
            .map(|role| Key::new(role, &token, Caller::unrestricted()))
            .into();
        let keyring = Keyring { minted, ..Keyring::default() };
        let at = |second| Timestamp::from_second(second).unwrap();
        let until = |ends| Credential::Session { ends, signature: signature("shared", 100) };
        let (session, read) = (until(100), Need::Role(Role::Read));
        assert_eq!(keyring.check(&session, read, at(99)), Ok(Caller::unrestricted()));
        assert_eq!(keyring.check(&session, read, at(100)), Err(Denial::SessionOver));
        let pushing = keyring.check(&session, Need::Role(Role::Push), at(99));
        assert_eq!(pushing, Err(Denial::WrongRole(Role::Push)));
        assert_eq!(keyring.check(&until(200), read, at(99)), Err(Denial::SessionOver));
    }
}
