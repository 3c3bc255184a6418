//! Asks a git host for one object, by the smart HTTP protocol of git's `gitprotocol-http`, in
//! version 2 or else in the first.

use std::cell::OnceCell;
use std::io::{self, Read as _};
use std::time::{Duration, Instant};

use gix_hash::ObjectId;
use gix_packetline::PacketLineRef;
use gix_packetline::blocking_io::encode::{delim_to_write, flush_to_write, text_to_write};
use gix_packetline::decode::{Stream, streaming};
use pilotlight_client::causes::root_cause;
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;

use super::hosts::Access;

/// For all that one request for source fetches and unpacks.
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 32 << 20;
const MAX_REDIRECTS: usize = 3;
/// Of a host's own words in an error.
const MAX_MESSAGE_CHARS: usize = 200;
const DISCOVERY: &str = "/info/refs?service=git-upload-pack";

/// A repository. Nothing is sent to it until an object is asked for.
pub(super) struct Remote {
    access: Access,
    pub(super) deadline: Instant,
    session: OnceCell<Result<Session, String>>,
}

struct Session {
    client: Client,
    credentials: Option<(String, String)>,
    /// The repository's, after any redirect.
    url: String,
    is_version_2: bool,
    /// Whether it can leave files out of a commit, and send each on request.
    can_filter: bool,
}

impl Remote {
    pub(super) fn new(access: Access) -> Self {
        Self { access, deadline: Instant::now() + TIMEOUT, session: OnceCell::new() }
    }

    pub(super) fn url(&self) -> &str {
        &self.access.url
    }

    /// A pack with the object. A commit comes with its trees, without its history, and without its
    /// files if the host can leave them out.
    pub(super) fn fetch(&self, id: ObjectId, is_commit: bool) -> Result<Vec<u8>, String> {
        let session = self.session.get_or_init(|| self.connect()).as_ref()?;
        let body = session.fetch_request(id, is_commit).map_err(|error| error.to_string())?;
        let request = session.client.post(format!("{}/git-upload-pack", session.url));
        let request = request.header(CONTENT_TYPE, "application/x-git-upload-pack-request");
        let (_, answer) = self.send(session, request.body(body))?;
        let mut pack = Vec::new();
        for line in lines(&answer) {
            match line {
                [1, data @ ..] => pack.extend_from_slice(data),
                [3, message @ ..] | [b'E', b'R', b'R', b' ', message @ ..] => {
                    let message = String::from_utf8_lossy(message);
                    let message = String::from_iter(message.trim().chars().take(MAX_MESSAGE_CHARS));
                    return Err(format!("it answered {message:?} (push the commit there)"));
                }
                _ => {}
            }
        }
        Some(pack)
            .filter(|pack| !pack.is_empty())
            .ok_or("it sent nothing (push the commit there)".into())
    }

    fn connect(&self) -> Result<Session, String> {
        let access = self.access.clone();
        let redirects = Policy::custom(move |attempt| {
            let is_allowed = access.covers(attempt.url().as_str());
            if is_allowed && attempt.previous().len() <= MAX_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        pilotlight_client::connection::use_ring();
        // Some hosts speak the smart protocol only to a client whose name begins so.
        let name = concat!("git/2.0 (pilotlight ", env!("CARGO_PKG_VERSION"), ")");
        let client = Client::builder().user_agent(name).redirect(redirects).build();
        let mut session = Session {
            client: client.map_err(|error| root_cause(&error))?,
            credentials: self.access.credentials().map_err(|error| error.to_string())?,
            url: String::new(),
            is_version_2: true,
            can_filter: false,
        };
        let request = session.client.get(format!("{}{DISCOVERY}", self.url()));
        let (url, answer) = self.send(&session, request)?;
        let url = url.strip_suffix(DISCOVERY).filter(|_| lines(&answer).next().is_some());
        session.url = url.ok_or("it does not answer as a git server (check the address)")?.into();
        session.is_version_2 = lines(&answer).any(|line| line.trim_ascii() == b"version 2");
        let features = lines(&answer).find_map(|line| line.strip_prefix(b"fetch="));
        let mut features = features.unwrap_or_default().split(u8::is_ascii_whitespace);
        session.can_filter = features.any(|feature| feature == b"filter");
        Ok(session)
    }

    /// The URL that answered, and its answer.
    fn send(
        &self,
        session: &Session,
        request: RequestBuilder,
    ) -> Result<(String, Vec<u8>), String> {
        let mut request = request.timeout(self.deadline.saturating_duration_since(Instant::now()));
        if session.is_version_2 {
            request = request.header("Git-Protocol", "version=2");
        }
        if let Some((user, password)) = &session.credentials {
            request = request.basic_auth(user, Some(password));
        }
        let failed = |cause: String| match Instant::now() < self.deadline {
            true => format!("{cause} (check that the collector can reach it)"),
            false => format!("it took over the limit of {} s (try again)", TIMEOUT.as_secs()),
        };
        let mut response = request.send().map_err(|error| failed(root_cause(&error)))?;
        let remedy = match response.status() {
            StatusCode::OK => None,
            status if status.is_redirection() => Some("label the image with its new address"),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                Some("if it is private, put a token for it in --source-token-file")
            }
            _ => Some("check that it has the commit, and try again"),
        };
        if let Some(remedy) = remedy {
            return Err(format!("it answered {} ({remedy})", response.status()));
        }
        let mut answer = Vec::new();
        let mut piece = vec![0; 64 << 10];
        // A timeout holds for each read alone.
        while Instant::now() < self.deadline {
            match response.read(&mut piece).map_err(|error| failed(root_cause(&error)))? {
                0 => return Ok((response.url().to_string(), answer)),
                count if answer.len() + count > MAX_ANSWER_BYTES => {
                    return Err(format!(
                        "its answer is over the limit of {} MiB (turn on uploadpack.allowFilter there)",
                        MAX_ANSWER_BYTES >> 20
                    ));
                }
                count => answer.extend_from_slice(&piece[..count]),
            }
        }
        Err(failed(String::new()))
    }
}

impl Session {
    /// The body of a request for one object.
    fn fetch_request(&self, id: ObjectId, is_commit: bool) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        if self.is_version_2 {
            text_to_write(b"command=fetch", &mut body)?;
            delim_to_write(&mut body)?;
            for line in ["ofs-delta", "no-progress", &format!("want {id}")] {
                text_to_write(line.as_bytes(), &mut body)?;
            }
        } else {
            let want = format!("want {id} side-band-64k ofs-delta shallow no-progress");
            text_to_write(want.as_bytes(), &mut body)?;
        }
        if is_commit {
            text_to_write(b"deepen 1", &mut body)?;
        }
        if is_commit && self.can_filter {
            text_to_write(b"filter blob:none", &mut body)?;
        }
        if !self.is_version_2 {
            flush_to_write(&mut body)?;
        }
        text_to_write(b"done", &mut body)?;
        if self.is_version_2 {
            flush_to_write(&mut body)?;
        }
        Ok(body)
    }
}

/// The data of an answer's packet lines, up to the first that is damaged.
fn lines(mut answer: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            let Ok(Stream::Complete { line, bytes_consumed }) = streaming(answer) else {
                return None;
            };
            answer = &answer[bytes_consumed..];
            if let PacketLineRef::Data(data) = line {
                return Some(data);
            }
        }
    })
}
