//! The labels that say what a program was built from, and the forms that their values have.

/// The URL of a git repository, as [`repository`] gives it.
pub const REPOSITORY: &str = "git_repository";
/// A commit's hash, perhaps followed by [`DIRTY`], as [`revision`] gives it.
pub const REVISION: &str = "git_revision";
/// Ends the revision of a build from files that had uncommitted changes.
pub const DIRTY: &str = "-dirty";

const MAX_URL_BYTES: usize = 1024;

/// A repository's web address, from any way in which people write one. It has no user, password,
/// query or fragment, and nothing that a server could read as a way out of its path.
pub fn repository(text: &str) -> Option<String> {
    let text = Some(text.trim()).filter(|text| text.len() <= MAX_URL_BYTES)?;
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let scheme = scheme.to_ascii_lowercase();
    let scheme = scheme.trim_start_matches("git+");
    // A password that was not escaped may hold any character, so all before the last `@` goes.
    let rest = rest.rsplit('@').next()?.split(['?', '#']).next()?;
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, after_colon) = authority.split_once(':').unwrap_or((authority, ""));
    let is_port = after_colon.parse::<u16>().is_ok();
    let (port, first_component) = match scheme {
        "http" | "https" | "" if is_port => (format!(":{after_colon}"), ""),
        // As in `git@github.com:acme/shop.git`.
        "" => (String::new(), after_colon),
        "http" | "https" if after_colon.is_empty() => (String::new(), ""),
        "ssh" | "git" => (String::new(), ""),
        _ => return None,
    };
    let components = [first_component].into_iter().chain(path.split('/'));
    let components = Vec::from_iter(components.filter(|component| !component.is_empty()));
    let is_plain = |part: &str| {
        let fits = |c: char| c.is_ascii_alphanumeric() || "-._~+".contains(c);
        part.chars().all(fits) && !part.chars().all(|c| c == '.')
    };
    let is_host = is_plain(host) && (!scheme.is_empty() || host.contains('.') || is_port);
    if !is_host || !components.iter().all(|component| is_plain(component)) {
        return None;
    }
    let scheme = if scheme == "http" { "http" } else { "https" };
    let path = String::from_iter(components.into_iter().flat_map(|component| ["/", component]));
    Some(format!("{scheme}://{}{port}{path}", host.to_ascii_lowercase()))
}

/// A whole or shortened hash in lower case. A branch or a tag is none, since it can move.
pub fn revision(text: &str) -> Option<String> {
    let text = text.trim().to_ascii_lowercase();
    let hash = text.strip_suffix(DIRTY).unwrap_or(&text);
    let is_hash = (7..=64).contains(&hash.len()) && hash.bytes().all(|c| c.is_ascii_hexdigit());
    is_hash.then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every spelling gives one address, and no credential is left in it.
    #[test]
    fn repository_is_a_plain_web_address() {
        for text in [
            " HTTPS://GitHub.com/acme/shop/\r\n",
            "https://ci:s3cret@github.com/acme/shop?token=s3cret#main",
            "https://ci:s3/c@r#t@github.com/acme/shop",
            "git@github.com:acme/shop",
            "ssh://git@github.com:2222/acme/shop",
            "git+https://github.com/acme/shop",
            "github.com/acme/shop",
        ] {
            assert_eq!(repository(text).as_deref(), Some("https://github.com/acme/shop"), "{text}");
        }
        let local = "http://127.0.0.1:8080/shop.git";
        assert_eq!(repository(local).as_deref(), Some(local));
        for text in ["", "shop", "file:///srv/shop", "javascript:alert(1)", "https://a.io/b/../c"] {
            assert_eq!(repository(text), None, "{text}");
        }
        assert_eq!(repository("https://a.io/b/%2e%2e/c"), None);
    }

    #[test]
    fn revision_is_a_hash() {
        assert_eq!(revision(" 1A2B3C4-dirty\n").as_deref(), Some("1a2b3c4-dirty"));
        assert_eq!(["main", "v1.2.3", "--all", "abc"].map(revision), [None, None, None, None]);
    }
}
