//! The git hosts that the operator has listed, and their tokens. A repository's address comes from a
//! label, which whoever builds an image writes, so no request goes anywhere else.

use std::path::{Path, PathBuf};

use pilotlight_profile::origin;

/// Where the collector may fetch source. By default that is nowhere.
#[derive(Clone, Debug, Default)]
pub struct SourceHosts {
    /// Each is a scheme, a host and perhaps the start of a path.
    prefixes: Vec<String>,
    token_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum SourceHostsError {
    #[error(
        "entry {0} of --source-hosts is not a host (write it like github.com/acme or \
         http://git.internal:3000, and put any password in --source-token-file)"
    )]
    Host(usize),
    #[error("cannot read {}: {cause} (correct --source-token-file)", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error(
        "line {line} of {} does not begin with an entry of --source-hosts (write it like \
         `github.com/acme TOKEN`; only a single host's token may stand alone)",
        path.display()
    )]
    Token { path: PathBuf, line: usize },
}

/// A repository that may be fetched from.
#[derive(Clone)]
pub(super) struct Access {
    pub(super) url: String,
    /// The entry that allows it.
    prefix: String,
    hosts: SourceHosts,
}

impl SourceHosts {
    pub fn new(entries: &[String], token_file: Option<PathBuf>) -> Result<Self, SourceHostsError> {
        let entries = (1..).zip(entries).filter(|(_, entry)| !entry.trim().is_empty());
        let prefixes =
            entries.map(|(number, entry)| prefix(entry).ok_or(SourceHostsError::Host(number)));
        let hosts = Self { prefixes: prefixes.collect::<Result<_, _>>()?, token_file };
        hosts.tokens()?;
        Ok(hosts)
    }

    /// The scheme is the operator's choice, whatever the label has.
    pub(super) fn access_to(&self, repository: &str) -> Option<Access> {
        let repository = origin::repository(repository)?;
        let allowing = self.prefixes.iter().filter_map(|prefix| {
            Some((prefix, below(without_scheme(prefix), without_scheme(&repository))?))
        });
        let (prefix, rest) = allowing.max_by_key(|(prefix, _)| prefix.len())?;
        Some(Access { url: format!("{prefix}{rest}"), prefix: prefix.clone(), hosts: self.clone() })
    }

    /// Each with its entry. The file is read anew each time, since tokens are rotated.
    fn tokens(&self) -> Result<Vec<(String, String)>, SourceHostsError> {
        let Some(path) = &self.token_file else { return Ok(Vec::new()) };
        let text = std::fs::read_to_string(path)
            .map_err(|cause| SourceHostsError::Unreadable { path: path.clone(), cause })?;
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        lines.map(|(number, line)| self.token_in(line, number, path)).collect()
    }

    fn token_in(
        &self,
        text: &str,
        line: usize,
        path: &Path,
    ) -> Result<(String, String), SourceHostsError> {
        let listed = |entry: &str| {
            let entry = prefix(entry)?;
            let is_same =
                |own: &&String| without_scheme(own).eq_ignore_ascii_case(without_scheme(&entry));
            self.prefixes.iter().find(is_same)
        };
        let found = match (text.split_once(char::is_whitespace), &self.prefixes[..]) {
            (Some((entry, token)), _) => listed(entry).map(|entry| (entry, token.trim())),
            (None, [only]) => Some((only, text)),
            (None, _) => None,
        };
        let found = found.map(|(entry, token)| (entry.clone(), token.to_owned()));
        found.ok_or_else(|| SourceHostsError::Token { path: path.to_owned(), line })
    }
}

impl Access {
    /// The user and the password to give, if there are any.
    pub(super) fn credentials(&self) -> Result<Option<(String, String)>, SourceHostsError> {
        let token = self.hosts.tokens()?.into_iter().find(|(entry, _)| *entry == self.prefix);
        Ok(token.map(|(_, token)| {
            let (user, password) = token.split_once(':').unwrap_or(("x-access-token", &token));
            (user.to_owned(), password.to_owned())
        }))
    }

    /// Whether a redirect to this URL stays within the same entry.
    pub(super) fn covers(&self, url: &str) -> bool {
        !url.contains('%') && below(&self.prefix, url).is_some()
    }
}

fn prefix(entry: &str) -> Option<String> {
    let entry = Some(entry.trim()).filter(|entry| !entry.contains(['@', '?', '#']))?;
    let scheme = if entry.contains("://") { "" } else { "https://" };
    let prefix = origin::repository(&format!("{scheme}{entry}"))?;
    Some(prefix.trim_end_matches(".git").to_owned())
}

fn without_scheme(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, rest)| rest)
}

/// What follows `prefix` in `url`, if that is the same place or one inside it.
fn below<'a>(prefix: &str, url: &'a str) -> Option<&'a str> {
    let (start, rest) = url.split_at_checked(prefix.len())?;
    // After a bare host, `.git` would make another host.
    let has_path = without_scheme(prefix).contains('/');
    let inside = rest.strip_prefix(".git").filter(|_| has_path).unwrap_or(rest);
    let is_inside = inside.is_empty() || inside.starts_with('/');
    (start.eq_ignore_ascii_case(prefix) && is_inside).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A label cannot lead to another host, port, owner or scheme.
    #[test]
    fn only_what_is_listed_is_reached() {
        let hosts = SourceHosts::new(&["GitHub.com/acme/".into(), "git.io".into()], None).unwrap();
        for (label, url) in [
            ("http://github.com/Acme/shop.git", Some("https://github.com/acme/shop.git")),
            ("git@git.io:a/b", Some("https://git.io/a/b")),
            ("https://github.com/acme-other/shop", None),
            ("https://github.com/acme/../other/shop", None),
            ("https://git.io.example.com/a", None),
            ("https://git.io.git/a", None),
            ("https://git.io:8443/a", None),
            ("https://git.io@example.com/a", None),
        ] {
            assert_eq!(hosts.access_to(label).map(|access| access.url).as_deref(), url, "{label}");
        }
    }

    /// A token goes only to its own entry, from a file as Windows saves it too.
    #[test]
    fn token_belongs_to_one_entry() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let hosts = || SourceHosts::new(&["a.io".into(), "b.io".into()], Some(file.path().into()));
        std::fs::write(&file, "\u{feff}# CI\r\n\r\nA.io  ci:s3cret\r\n").unwrap();
        let of = |url| hosts().unwrap().access_to(url).unwrap().credentials().unwrap();
        assert_eq!(of("https://a.io/shop"), Some(("ci".into(), "s3cret".into())));
        assert_eq!(of("https://b.io/shop"), None);
        std::fs::write(&file, "s3cret\n").unwrap();
        let error = hosts().unwrap_err().to_string();
        assert!(error.starts_with("line 1 of") && !error.contains("s3cret"), "{error}");
    }
}
