//! Tokens and certificates, and how both ends read their files.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// Room for a system's whole bundle of CAs.
const MAX_FILE_BYTES: usize = 1 << 20;
/// An ID token that lists its user's groups takes several KiB.
pub const MAX_TOKEN_BYTES: usize = 16 << 10;
/// Every request is compared with every token.
const MAX_TOKENS: usize = 1000;

/// A secret of printable ASCII. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone)]
pub struct Token(String);

/// What may follow a token on its line, as in `TOKEN name=shop-ci namespaces=shop,shop-*`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub name: Option<String>,
    /// `None` for all.
    pub namespaces: Option<Vec<String>>,
}

impl Terms {
    const KEYS: [&str; 3] = ["name", "namespace", "namespaces"];

    fn parse(text: &str) -> Option<Self> {
        let close_up =
            |text: &str, mark| Vec::from_iter(text.split(mark).map(str::trim)).join(mark);
        let mut terms = Self::default();
        for term in close_up(&close_up(text, "="), ",").split_whitespace() {
            let (key, value) = term
                .split_once('=')
                .filter(|(_, value)| !value.is_empty() && !value.contains('='))?;
            let is_repeated = match key.to_ascii_lowercase().as_str() {
                "name" => terms.name.replace(value.into()).is_some(),
                "namespace" | "namespaces" => {
                    let names =
                        Vec::from_iter(value.split_terminator(',').map(str::to_ascii_lowercase));
                    let is_pattern = |name: &String| {
                        name == "*" || is_name(name.strip_suffix('*').unwrap_or(name))
                    };
                    names.iter().all(is_pattern).then_some(())?;
                    terms.namespaces.replace(names).is_some()
                }
                _ => return None,
            };
            if is_repeated {
                return None;
            }
        }
        Some(terms)
    }
}

/// Whether it could be a Kubernetes object's name, and so is safe in a URL's path.
pub fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

/// What is wrong with a file's contents. It never quotes them.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("line {0} has a space or a character beyond ASCII (write one token a line, alone)")]
    Character(usize),
    #[error(
        "line {0} is not a token followed by its terms (write it like TOKEN name=ci namespaces=shop,lab-*)"
    )]
    Terms(usize),
    #[error("line {0} holds a token to namespaces, which this use of it cannot be (take that out)")]
    Namespaces(usize),
    #[error("line {0} is over the limit of {MAX_TOKEN_BYTES} bytes (write one token a line)")]
    TooLong(usize),
    #[error("it is over the limit of {MAX_TOKENS} tokens (remove some)")]
    TooMany,
    #[error("it holds no token (write one on a line of its own)")]
    NoToken,
    #[error("it holds no whole certificate (it must be PEM, with BEGIN CERTIFICATE)")]
    NoCertificate,
}

impl Token {
    /// One token a line, for a use that knows no namespaces.
    pub fn all_in(file: &[u8]) -> Result<Vec<Self>, FormatError> {
        Ok(Self::all_with_terms_in(file, false)?.into_iter().map(|(token, _)| token).collect())
    }

    /// One token a line. Blank lines, spacing and lines that start with `#` are skipped.
    pub fn all_with_terms_in(
        file: &[u8],
        takes_namespaces: bool,
    ) -> Result<Vec<(Self, Terms)>, FormatError> {
        let mut tokens = Vec::new();
        for (line, number) in text(file).lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (token, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            let rest = rest.split('#').next().unwrap_or(rest).trim_end();
            // Terms on a line of their own would pass for a token, with every right and easy to guess.
            let is_term = token
                .split_once('=')
                .is_some_and(|(key, _)| Terms::KEYS.contains(&&*key.to_ascii_lowercase()));
            let is_plain = token.bytes().all(|byte| byte.is_ascii_graphic());
            match Terms::parse(rest) {
                _ if !is_plain || !(rest.is_empty() || rest.contains('=')) => {
                    return Err(FormatError::Character(number));
                }
                _ if line.len() > MAX_TOKEN_BYTES => return Err(FormatError::TooLong(number)),
                _ if tokens.len() == MAX_TOKENS => return Err(FormatError::TooMany),
                Some(Terms { namespaces: Some(_), .. }) if !takes_namespaces => {
                    return Err(FormatError::Namespaces(number));
                }
                Some(terms) if !is_term => tokens.push((Self(token.to_owned()), terms)),
                _ => return Err(FormatError::Terms(number)),
            }
        }
        Ok(tokens)
    }

    /// The one that a client sends. Its terms are for the collector.
    pub fn first_in(file: &[u8]) -> Result<Self, FormatError> {
        Ok(Self::all_with_terms_in(file, true)?.into_iter().next().ok_or(FormatError::NoToken)?.0)
    }

    /// The token that spells these random bytes.
    pub fn from_random(bytes: [u8; 24]) -> Self {
        Self(bytes.map(|byte| format!("{byte:02x}")).concat())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// The certificates in a PEM file: at least one.
pub fn certificates(file: &[u8]) -> Result<Vec<CertificateDer<'static>>, FormatError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem(file).as_bytes()).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or(FormatError::NoCertificate)
}

/// A PEM file without the indentation that it has when it is pasted from YAML.
pub fn pem(file: &[u8]) -> String {
    text(file).lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

fn text(file: &[u8]) -> String {
    // Files that were joined have a byte order mark in the middle too.
    encoding_rs::UTF_8
        .decode(file)
        .0
        .replace('\u{feff}', "")
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// Reads a file of tokens, certificates or a key.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is over {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// However an editor saved the file, the tokens are the same.
    #[test]
    fn line_ends_marks_and_comments_do_not_matter() {
        for file in [
            "a1\nb2",
            "\u{feff}a1\r\n\r\nb2\r\n",
            "a1\rb2\r",
            "# für CI\n\t a1 \u{a0}\n\n\u{feff}b2\n#c3\n",
        ] {
            let tokens = Token::all_in(file.as_bytes()).unwrap();
            assert_eq!(tokens.iter().map(Token::reveal).collect::<Vec<_>>(), ["a1", "b2"]);
        }
        assert_eq!(Token::first_in(b"\xff\xfea\x001\x00").unwrap().reveal(), "a1", "UTF-16");
    }

    /// Terms are read however they are spaced, and a slip in them never leaves a token with every namespace.
    #[test]
    fn terms_are_read_or_refused() {
        let read = |line: &str| {
            Token::all_with_terms_in(line.as_bytes(), true).map(|mut all| all.remove(0).1)
        };
        let terms = || Terms {
            name: Some("CI".into()),
            namespaces: Some(vec!["shop".into(), "lab-*".into()]),
        };
        for line in [
            "t name=CI namespaces=shop,lab-*",
            "t\tNamespace = Shop , lab-*  NAME= CI # a note\r\n",
        ] {
            assert_eq!(read(line), Ok(terms()), "{line}");
        }
        for line in [
            "t namespaces=",
            "t namespaces= name=a",
            "t namespaces=a b",
            "t ns=a",
            "t namespaces=a*b",
            "t namespaces=a namespaces=b",
            "t namespaces=\"a\"",
            "namespaces=a",
            "namespaces = a",
        ] {
            assert_eq!(read(line), Err(FormatError::Terms(1)), "{line}");
        }
        assert_eq!(Token::all_in(b"t namespaces=a").unwrap_err(), FormatError::Namespaces(1));
    }

    /// What cannot be a token is refused by its line, and is not guessed at.
    #[test]
    fn faults_are_named() {
        let fault = |file: &[u8]| Token::first_in(file).unwrap_err();
        assert_eq!(fault(b"a1\r\nBearer b2"), FormatError::Character(2));
        assert_eq!(fault(&[b'a'; MAX_TOKEN_BYTES + 1]), FormatError::TooLong(1));
        assert_eq!(fault(&b"a\n".repeat(1001)), FormatError::TooMany);
        assert_eq!(fault(b"\n# none\n"), FormatError::NoToken);
    }
}
