//! Keeps the keyring in step with `--token-dir`.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use pilotlight_client::credentials::{FormatError, Terms, Token};
use tokio::sync::watch;

use super::keyring::{Key, Keyring};
use super::{Credential, Denial, Need, Role};
use crate::metrics::Metrics;
use crate::reload::{self, Contents};
use crate::rights::{Caller, Namespaces};

/// Nothing slows guesses down, so a token's length is its only defence.
const SAFE_TOKEN_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error(
        "--token-dir {0:?} has no tokens \
         (pass a directory with files named agent, push, read, capture or symbols, each with a token a line)"
    )]
    NoTokens(PathBuf),
    #[error(
        "cannot read {path:?}: {cause} \
         (--token-dir must be a directory of files that the collector's user can read)"
    )]
    Unreadable { path: PathBuf, cause: String },
    #[error("cannot use {path:?}: {cause}")]
    Format { path: PathBuf, cause: FormatError },
    #[error(
        "cannot use --kubernetes-auth: {0} (run in a pod that has its service account's token, or set KUBECONFIG)"
    )]
    NoCluster(String),
    #[error("cannot use {flag}: {cause}")]
    Oidc { flag: &'static str, cause: String },
}

/// The current [`Keyring`], and the files from which it is reloaded.
#[derive(Clone, Default)]
pub(crate) struct Keys {
    keyring: watch::Sender<Keyring>,
    files: Option<Arc<Files>>,
}

struct Files {
    paths: [PathBuf; Role::ALL.len()],
    first: [Contents; Role::ALL.len()],
    metrics: Metrics,
}

impl Keys {
    pub(crate) fn load(directory: PathBuf, metrics: Metrics) -> Result<Self, AccessError> {
        let paths = Role::ALL.map(|role| directory.join(role.name()));
        let files = Files { first: reload::read(&paths), paths, metrics };
        let mut keyring = Keyring::default();
        if let Some(error) = files.fill(&mut keyring, &files.first).into_iter().next() {
            return Err(error);
        }
        if keyring.from_files.iter().all(Vec::is_empty) {
            return Err(AccessError::NoTokens(directory));
        }
        log_counts(&keyring);
        Ok(Self { keyring: watch::Sender::new(keyring), files: Some(Arc::new(files)) })
    }

    /// Runs for as long as it is polled.
    pub(crate) async fn follow(&self) {
        let Some(files) = &self.files else {
            return crate::jobs::idle(std::future::pending()).await;
        };
        let changed = |contents: &[Contents; Role::ALL.len()]| {
            let mut keyring = self.keyring.borrow().clone();
            for error in files.fill(&mut keyring, contents) {
                match error {
                    AccessError::Format { .. } => tracing::warn!("{error}; its role has no tokens"),
                    _ => tracing::warn!("{error}; its role keeps the tokens that it had"),
                }
            }
            self.keyring.send_replace(keyring);
            log_counts(&self.keyring.borrow());
        };
        reload::follow(files.paths.clone(), files.first.clone(), changed).await;
    }

    /// A new token, which lasts as long as the process.
    pub(crate) fn mint(&self, role: Role) -> Token {
        let token = Token::from_random(rand::random());
        let key = Key::new(role, &token, Caller::unrestricted());
        self.keyring.send_modify(|keyring| keyring.minted.push(key));
        token
    }

    pub(crate) fn check(&self, credential: &Credential, need: Need) -> Result<Caller, Denial> {
        self.keyring.borrow().check(credential, need, Timestamp::now())
    }
}

impl Files {
    /// A file that cannot be read may be a passing fault of the machine, so its keys stay. One that
    /// is malformed was edited, perhaps to take a token out, so they go.
    fn fill(
        &self,
        keyring: &mut Keyring,
        contents: &[Contents; Role::ALL.len()],
    ) -> Vec<AccessError> {
        let mut errors = Vec::new();
        for (index, role) in Role::ALL.into_iter().enumerate() {
            let keys = &mut keyring.from_files[index];
            match parse(role, &self.paths[index], &contents[index]) {
                Ok(parsed) => *keys = parsed,
                Err(error) => {
                    if matches!(error, AccessError::Format { .. }) {
                        keys.clear();
                    }
                    errors.push(error);
                }
            }
            self.metrics.tokens.of(role.name()).set(keys.len() as i64);
        }
        self.metrics.reload_failing.of("tokens").set((!errors.is_empty()).into());
        errors
    }
}

fn parse(role: Role, path: &Path, contents: &Contents) -> Result<Vec<Key>, AccessError> {
    let tokens = match contents {
        Ok(bytes) => Token::all_with_terms_in(bytes, role.can_be_held_to_namespaces())
            .map_err(|cause| AccessError::Format { path: path.to_owned(), cause })?,
        Err(error) if error.absent => Vec::new(),
        Err(error) => {
            let (path, cause) = (path.to_owned(), error.cause.clone());
            return Err(AccessError::Unreadable { path, cause });
        }
    };
    if tokens.iter().any(|(token, _)| token.reveal().len() < SAFE_TOKEN_BYTES) {
        tracing::warn!(
            "{path:?} has a token that is short enough to guess (`openssl rand -hex 24` makes one)"
        );
    }
    // Whoever holds a token to namespaces on a new line may forget its old one.
    let held = tokens.iter().filter(|(_, terms)| terms.namespaces.is_some());
    let held = BTreeSet::from_iter(held.map(|(token, _)| token.reveal().to_owned()));
    let tokens = tokens
        .into_iter()
        .filter(|(token, terms)| terms.namespaces.is_some() || !held.contains(token.reveal()));
    let key = |(token, Terms { name, namespaces })| {
        let namespaces = namespaces.map_or(Namespaces::All, Namespaces::only);
        Key::new(role, &token, Caller { user: name.unwrap_or_default(), namespaces, node: None })
    };
    Ok(tokens.map(key).collect())
}

fn log_counts(keyring: &Keyring) {
    let [agent, push, read, capture, symbols] = keyring.from_files.each_ref().map(Vec::len);
    tracing::info!(agent, push, read, capture, symbols, "tokens in force");
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}
