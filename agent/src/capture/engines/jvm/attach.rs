//! HotSpot's attach protocol: a socket in `/tmp`, which the JVM opens when it is asked to.

use std::io::{ErrorKind, Read as _, Write as _};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::error::quoted;
use super::process::{Jvm, Ready};
use super::scratch::Tmp;
use super::{Error, FINISH_TIME, START_TIME};
use crate::sys::path_of;

const LISTEN_TIME: Duration = Duration::from_secs(6);
const MAX_REPLY_BYTES: usize = 64 << 10;

/// A JVM that is listening.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attached<'a> {
    pub(super) jvm: &'a Jvm,
    pub(super) tmp: &'a Tmp,
    /// The JDK's release, such as 8 or 21.
    pub(super) jdk: u32,
    /// For each reply. Flight Recorder's first takes a second of CPU, which a small pod gets slowly.
    timeout: Duration,
}

impl<'a> Attached<'a> {
    /// Attaches to a JVM. It is signalled only if it is not listening yet.
    pub(super) fn new(
        jvm: &'a Jvm,
        tmp: &'a Tmp,
        ready: Result<Ready<'_>, Error>,
    ) -> Result<Self, Error> {
        let attached = Self { jvm, tmp, jdk: 0, timeout: START_TIME };
        let stream = match attached.connect()? {
            Some(stream) => stream,
            None => attached.ask_to_listen(ready?)?,
        };
        let reply = attached.exchange(stream, ["jcmd", "VM.version", "", ""])?;
        let version = reply.lines().find_map(|line| line.strip_prefix("JDK "));
        let jdk =
            version.and_then(|text| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
        let unknown = || std::io::Error::other(format!("it says {}", quoted(&reply)));
        let jdk = jdk.ok_or_else(|| Error::Io("learn the JVM's version", unknown()))?;
        Ok(Self { jdk, ..attached })
    }

    /// Leaves time to read what a JVM has written, if it does not answer the request to stop.
    pub(super) fn finishing(self) -> Self {
        Self { timeout: FINISH_TIME / 2, ..self }
    }

    /// Runs a diagnostic command. Most of them report a failure only in what they print.
    pub(super) fn jcmd(&self, command: &str) -> Result<String, Error> {
        self.request(["jcmd", command, "", ""])
    }

    /// Loads an agent library, or calls it again. The inner error is what the JVM said.
    pub(super) fn load(&self, library: &str, options: &str) -> Result<Result<(), String>, Error> {
        let reply = self.request(["load", library, "true", options])?;
        // JDK 8 prints the bare number.
        Ok(if matches!(reply.trim(), "return code: 0" | "0") { Ok(()) } else { Err(reply) })
    }

    fn request(&self, words: [&str; 4]) -> Result<String, Error> {
        let stream = self.connect()?.ok_or_else(|| self.silence())?;
        self.exchange(stream, words)
    }

    fn silence(&self) -> Error {
        if self.jvm.is_alive() { Error::Stuck } else { Error::Gone }
    }

    /// The reply, without its first line: a status that newer JDKs leave at 0 whatever happens.
    fn exchange(&self, mut stream: UnixStream, words: [&str; 4]) -> Result<String, Error> {
        let deadline = Instant::now() + self.timeout;
        // The request is far smaller than a socket's buffer.
        let request = format!("1\0{}\0", words.join("\0"));
        let sent =
            stream.write_all(request.as_bytes()).and_then(|()| stream.set_nonblocking(false));
        sent.map_err(|_| self.silence())?;
        let mut reply = Vec::new();
        let mut buffer = [0; 4096];
        while reply.len() < MAX_REPLY_BYTES {
            // This refuses a time of zero.
            let left = deadline.saturating_duration_since(Instant::now());
            match stream.set_read_timeout(Some(left)).and_then(|()| stream.read(&mut buffer)) {
                Ok(0) => break,
                Ok(count) => reply.extend(&buffer[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => return Err(self.silence()),
            }
        }
        let reply = String::from_utf8_lossy(&reply);
        Ok(reply.split_once('\n').ok_or_else(|| self.silence())?.1.into())
    }

    /// Connects to the JVM's socket. `None` if nothing listens.
    fn connect(&self) -> Result<Option<UnixStream>, Error> {
        let name = format!(".java_pid{}", self.jvm.inner_pid);
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(located) = rustix::fs::openat(&self.tmp.directory, name, flags, Mode::empty())
        else {
            return Ok(None);
        };
        let failed = Error::io("connect to the JVM");
        let mode = rustix::fs::fstat(&located).map_err(&failed)?.st_mode;
        if FileType::from_raw_mode(mode) != FileType::Socket {
            return Err(Error::ForeignSocket);
        }
        // A blocking socket would wait for ever at a listener whose queue is full.
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None);
        let socket = socket.map_err(&failed)?;
        let address = SocketAddrUnix::new(path_of(&located)).map_err(&failed)?;
        match rustix::net::connect(&socket, &address) {
            Err(rustix::io::Errno::CONNREFUSED) => return Ok(None),
            other => other.map_err(&failed)?,
        }
        // Containers that share a /tmp may each have a JVM with this ID.
        let peer = rustix::net::sockopt::socket_peercred(&socket).map_err(&failed)?;
        if peer.pid.as_raw_pid() != self.jvm.pid.cast_signed() {
            return Err(Error::ForeignSocket);
        }
        Ok(Some(socket.into()))
    }

    fn ask_to_listen(&self, ready: Ready<'_>) -> Result<UnixStream, Error> {
        // This file tells the JVM that the signal is not a request to print its threads.
        let name = format!(".attach_pid{}", self.jvm.inner_pid);
        let remove = || _ = rustix::fs::unlinkat(&self.tmp.directory, &name, AtFlags::empty());
        remove();
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        rustix::fs::openat(&self.tmp.directory, &name, flags, Mode::RUSR)
            .map_err(Error::io("write to the container's /tmp"))?;
        let stream = ready.signal().and_then(|()| self.wait_for_listener());
        remove();
        stream
    }

    fn wait_for_listener(&self) -> Result<UnixStream, Error> {
        let deadline = Instant::now() + LISTEN_TIME;
        while Instant::now() < deadline && self.jvm.is_alive() {
            std::thread::sleep(Duration::from_millis(5));
            if let Some(stream) = self.connect()? {
                return Ok(stream);
            }
        }
        Err(self.silence())
    }
}
