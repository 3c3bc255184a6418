//! Tokens and certificates, and how both ends read their files.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// Room for a system's whole bundle of CAs.
const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_TOKEN_BYTES: usize = 1024;
/// Every request is compared with every token.
const MAX_TOKENS: usize = 1000;

/// A secret of printable ASCII. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone)]
pub struct Token(String);

/// What is wrong with a file's contents. It never quotes them.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("line {0} has a space or a character beyond ASCII (write one token a line, alone)")]
    Character(usize),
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
    /// One token a line. Blank lines, spacing and lines that start with `#` are skipped.
    pub fn all_in(file: &[u8]) -> Result<Vec<Self>, FormatError> {
        let mut tokens = Vec::new();
        for (line, number) in text(file).lines().map(str::trim).zip(1..) {
            match line {
                _ if line.is_empty() || line.starts_with('#') => {}
                _ if !line.bytes().all(|byte| byte.is_ascii_graphic()) => {
                    return Err(FormatError::Character(number));
                }
                _ if line.len() > MAX_TOKEN_BYTES => return Err(FormatError::TooLong(number)),
                _ if tokens.len() == MAX_TOKENS => return Err(FormatError::TooMany),
                _ => tokens.push(Self(line.to_owned())),
            }
        }
        Ok(tokens)
    }

    /// The one that a client sends.
    pub fn first_in(file: &[u8]) -> Result<Self, FormatError> {
        Self::all_in(file)?.into_iter().next().ok_or(FormatError::NoToken)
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

    /// What cannot be a token is refused by its line, and is not guessed at.
    #[test]
    fn faults_are_named() {
        let fault = |file: &[u8]| Token::first_in(file).unwrap_err();
        assert_eq!(fault(b"a1\r\nBearer b2"), FormatError::Character(2));
        assert_eq!(fault(&[b'a'; 1025]), FormatError::TooLong(1));
        assert_eq!(fault(&b"a\n".repeat(1001)), FormatError::TooMany);
        assert_eq!(fault(b"\n# none\n"), FormatError::NoToken);
    }
}
