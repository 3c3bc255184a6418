//! The tokens in force at one moment, and what a credential proves against them.

use jiff::Timestamp;
use pilotlight_client::credentials::Token;
use ring::digest::{Digest, SHA256, digest};
use ring::hmac;
use subtle::ConstantTimeEq;

use super::{Denial, Need, Role};

/// What a request shows for itself.
#[derive(Clone)]
pub(crate) enum Credential {
    /// Digests have one length, so comparing them does not even tell a token's.
    Token(Digest),
    /// A browser's: the end of the session in Unix seconds, signed with the token that began it.
    /// So no collector has to remember it, and it goes when the token does.
    Session { ends: i64, signature: String },
}

impl Credential {
    pub(crate) fn token(text: &str) -> Self {
        Self::Token(digest(&SHA256, text.as_bytes()))
    }
}

/// The signature of a session that `token` begins.
pub(super) fn signature(token: &str, ends: i64) -> String {
    sign(&signer(token), ends)
}

fn signer(token: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes())
}

fn sign(signer: &hmac::Key, ends: i64) -> String {
    let tag = hmac::sign(signer, format!("pilotlight session until {ends}").as_bytes());
    tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Clone)]
pub(super) struct Key {
    role: Role,
    digest: Digest,
    signer: hmac::Key,
}

impl Key {
    pub(super) fn new(role: Role, token: &Token) -> Self {
        let token = token.reveal();
        Self { role, digest: digest(&SHA256, token.as_bytes()), signer: signer(token) }
    }

    fn fits(&self, credential: &Credential, now: Timestamp) -> bool {
        match credential {
            Credential::Token(digest) => self.digest.as_ref().ct_eq(digest.as_ref()).into(),
            Credential::Session { ends, signature } => {
                self.role.meets(Need::Role(Role::Read))
                    && *ends > now.as_second()
                    && sign(&self.signer, *ends).as_bytes().ct_eq(signature.as_bytes()).into()
            }
        }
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
    ) -> Result<(), Denial> {
        let (mut known, mut enough) = (false, false);
        for key in self.from_files.iter().flatten().chain(&self.minted) {
            let fits = key.fits(credential, now);
            known |= fits;
            enough |= fits & key.role.meets(need);
        }
        match (credential, need) {
            _ if enough => Ok(()),
            (_, Need::Role(role)) if known => Err(Denial::WrongRole(role)),
            (Credential::Token(_), _) => Err(Denial::UnknownToken),
            (Credential::Session { .. }, _) => Err(Denial::SessionOver),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A session holds until its end, cannot be given a later one, and never carries a writing role.
    #[test]
    fn session_is_bound_to_its_end_and_to_reading() {
        let token = Token::first_in(b"shared").unwrap();
        let minted = [Role::Read, Role::Push].map(|role| Key::new(role, &token)).into();
        let keyring = Keyring { minted, ..Keyring::default() };
        let at = |second| Timestamp::from_second(second).unwrap();
        let until = |ends| Credential::Session { ends, signature: signature("shared", 100) };
        let (session, read) = (until(100), Need::Role(Role::Read));
        assert_eq!(keyring.check(&session, read, at(99)), Ok(()));
        assert_eq!(keyring.check(&session, read, at(100)), Err(Denial::SessionOver));
        let pushing = keyring.check(&session, Need::Role(Role::Push), at(99));
        assert_eq!(pushing, Err(Denial::WrongRole(Role::Push)));
        assert_eq!(keyring.check(&until(200), read, at(99)), Err(Denial::SessionOver));
    }
}
