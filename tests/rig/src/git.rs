//! Git repositories, and `git http-backend` behind a small CGI server on a loopback port.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::output_of;

/// Serves its repositories until it is dropped. The start of a repository's name says how:
///
/// | name | |
/// |---|---|
/// | `private…` | needs [`Self::TOKEN`] |
/// | `old…` | has only the first version of the protocol |
/// | `moved-to-PORT` | redirects to that port of loopback |
#[derive(Debug)]
pub struct GitServer {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
    directory: TempDir,
}

/// A checkout, which is also what the server serves.
#[derive(Debug)]
pub struct Repository {
    pub path: PathBuf,
    pub url: String,
}

impl GitServer {
    pub const TOKEN: &str = "s3cret";
    /// `x-access-token:s3cret`.
    const AUTHORIZATION: &str = "Basic eC1hY2Nlc3MtdG9rZW46czNjcmV0";

    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let directory = TempDir::with_prefix("pilotlight-git-")?;
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let root = directory.path().to_owned();
        let log = Arc::downgrade(&requests);
        std::thread::spawn(move || {
            while let (Ok((stream, _)), Some(log)) = (listener.accept(), log.upgrade()) {
                _ = answer(stream, &root, &log);
            }
        });
        Ok(Self { address, requests, directory })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// The first line and the body of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn create(&self, name: &str) -> Result<Repository> {
        let path = self.directory.path().join(name);
        fs::create_dir_all(&path)?;
        let repository = Repository { path, url: format!("{}/{name}", self.url()) };
        repository.git(&["init", "--quiet", "--initial-branch=main"])?;
        Ok(repository)
    }
}

impl Drop for GitServer {
    /// The thread ends at its first connection after the log has gone.
    fn drop(&mut self) {
        self.requests = Arc::default();
        _ = TcpStream::connect(self.address);
    }
}

impl Repository {
    pub fn git(&self, arguments: &[&str]) -> Result<String> {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(&self.path);
        git.args(["-c", "user.name=Test", "-c", "user.email=test@localhost"]);
        Ok(output_of(git.args(arguments))?.trim().to_owned())
    }

    /// Writes files, each given by its path and its text, and gives the hash of their commit.
    pub fn commit<P: AsRef<Path>, T: AsRef<[u8]>>(
        &self,
        files: impl IntoIterator<Item = (P, T)>,
    ) -> Result<String> {
        for (path, text) in files {
            let path = self.path.join(path);
            fs::create_dir_all(path.parent().context("a file has no directory")?)?;
            fs::write(path, text)?;
        }
        self.git(&["add", "--all"])?;
        self.git(&["commit", "--quiet", "--message=Change"])?;
        self.git(&["rev-parse", "HEAD"])
    }
}

fn answer(mut stream: TcpStream, root: &Path, log: &Mutex<Vec<String>>) -> Result<()> {
    let mut reader = BufReader::new(&stream);
    let mut head =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = head.next().context("there is no request")?;
    let headers = BTreeMap::from_iter(head.filter_map(|line| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    }));
    let header = |name: &str| headers.get(name).map_or("", String::as_str);
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let logged = format!("{first}\n{}", String::from_utf8_lossy(&body));
    log.lock().unwrap_or_else(PoisonError::into_inner).push(logged);

    let mut words = first.split(' ');
    let (method, target) = words.next().zip(words.next()).context("the request is not HTTP")?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let reply = if let Some(rest) = target.strip_prefix("/moved-to-") {
        format!("Status: 301 Moved\r\nLocation: http://127.0.0.1:{rest}\r\n\r\n").into_bytes()
    } else if path.starts_with("/private") && header("authorization") != GitServer::AUTHORIZATION {
        b"Status: 401 Unauthorized\r\n\r\n".into()
    } else {
        let mut backend = Command::new("git");
        backend.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("GIT_PROTOCOL", if path.starts_with("/old") { "" } else { header("git-protocol") }),
            ("REQUEST_METHOD", method),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", header("content-type")),
        ]);
        let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        backend.stdin.take().context("git has no input")?.write_all(&body)?;
        backend.wait_with_output()?.stdout
    };
    let status =
        reply.strip_prefix(b"Status: ").and_then(|rest| rest.split(|&c| c == b'\r').next());
    let status = String::from_utf8_lossy(status.unwrap_or(b"200 OK"));
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n")?;
    Ok(stream.write_all(&reply)?)
}
