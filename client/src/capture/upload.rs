//! PUTs files to a raw repository, such as Nexus's or a WebDAV server's.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Response, Url};
use rustls::CertificateError;

use crate::Note;
use crate::causes::{chain, root_cause};

pub const HOW_TO_LOG_IN: &str =
    "PILOTLIGHT_UPLOAD_USER and PILOTLIGHT_UPLOAD_PASSWORD, or --upload-auth-file";

/// The seconds to wait before each further attempt.
const PAUSES: [u64; 3] = [1, 2, 4];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An attempt has this long, and a second more for each [`SLOWEST_BYTES_PER_SECOND`] of the file.
const TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: u64 = 100_000;

pub struct Login {
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Login(..)")
    }
}

#[derive(Debug)]
pub struct Uploader {
    client: Client,
    base: Url,
    login: Option<Login>,
    /// The last file used up its attempts. Until one gets through, each has only one.
    down: bool,
    note: Note,
}

/// Why an attempt failed. Only a transient failure is tried again.
enum Failure {
    Transient(String),
    Permanent(String),
}

impl Uploader {
    pub fn new(
        base: Url,
        login: Option<Login>,
        authorities: Option<Vec<Certificate>>,
        note: Note,
    ) -> Result<Self> {
        crate::connection::use_ring();
        let client = Client::builder()
            .user_agent(concat!("pilotlight/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            // A redirect would turn the PUT into a GET, or send the file where nobody asked.
            .redirect(Policy::none());
        // Plain HTTP has to work on a machine that has no CAs.
        let client = match authorities.or_else(|| (base.scheme() == "http").then(Vec::new)) {
            Some(authorities) => client.tls_certs_only(authorities),
            None => client,
        };
        let client = client.build().map_err(|error| {
            let cause = root_cause(&error);
            anyhow!("cannot set up TLS to {base}: {cause} (pass its CA as --upload-ca)")
        })?;
        Ok(Self { client, base, login, down: false, note })
    }

    /// Uploads a file, with retries, and returns where it now is.
    pub async fn put(
        &mut self,
        directory: &str,
        name: &str,
        path: &Path,
        media_type: &str,
    ) -> Result<Url> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend([directory, name]);
        }
        let body = tokio::fs::read(path).await?;
        let mut pauses = PAUSES.iter().take(if self.down { 0 } else { PAUSES.len() });
        loop {
            let outcome = self.attempt(&url, media_type, body.clone()).await;
            self.down = matches!(outcome, Err(Failure::Transient(_)));
            match (outcome, pauses.next()) {
                (Ok(()), _) => return Ok(url),
                (Err(Failure::Transient(cause)), Some(&seconds)) => {
                    (self.note)(&format!("{url}: {cause}; trying again in {seconds} s"));
                    tokio::time::sleep(Duration::from_secs(seconds)).await;
                }
                (Err(Failure::Transient(cause)), None) => {
                    bail!("{cause} (check --upload, and the server's log)")
                }
                (Err(Failure::Permanent(cause)), _) => bail!(cause),
            }
        }
    }

    async fn attempt(&self, url: &Url, media_type: &str, body: Vec<u8>) -> Result<(), Failure> {
        let timeout = TIMEOUT + Duration::from_secs(body.len() as u64 / SLOWEST_BYTES_PER_SECOND);
        let mut request = self.client.put(url.clone()).header(CONTENT_TYPE, media_type);
        if let Some(Login { user, password }) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        let response = request.timeout(timeout).body(body).send().await;
        self.judge(&response.map_err(|error| unanswered(&error))?)
    }

    fn judge(&self, response: &Response) -> Result<(), Failure> {
        let answer = format!("the server answered {}", response.status());
        let remedy = match response.status().as_u16() {
            200..=299 => return Ok(()),
            408 | 429 | 500 | 502.. => return Err(Failure::Transient(answer)),
            300..=399 => {
                let place = response.headers().get(LOCATION);
                let place = place.and_then(|value| value.to_str().ok()).unwrap_or("nowhere");
                format!("it points to {place}; put the right place in --upload")
            }
            401 | 403 if self.login.is_none() => format!("log in with {HOW_TO_LOG_IN}"),
            401 => format!("check {HOW_TO_LOG_IN}"),
            403 => "give the user the right to write there".into(),
            413 => "raise the server's limit on the size of a request".into(),
            _ => "check that --upload takes PUT, and makes directories as it needs them".into(),
        };
        Err(Failure::Permanent(format!("{answer} ({remedy})")))
    }
}

fn unanswered(error: &reqwest::Error) -> Failure {
    Failure::Permanent(match chain(error).find_map(|cause| cause.downcast_ref()) {
        None => return Failure::Transient(root_cause(error)),
        Some(rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        )) => {
            "the server's certificate is from an unknown CA (pass that CA's as --upload-ca)".into()
        }
        Some(rustls::Error::InvalidCertificate(fault)) => {
            format!(
                "cannot trust the server: {fault} (check the name in --upload, and its certificate)"
            )
        }
        Some(other) => format!("TLS failed: {other} (check that the server speaks https there)"),
    })
}
