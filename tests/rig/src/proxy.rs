//! A TCP proxy on a loopback port that fails as real networks and load balancers do.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

const CHUNK_BYTES: usize = 16 << 10;

/// Passes connections on to a server. Dropping it closes them all.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    /// `None` once the proxy is dropped.
    upstream: Option<SocketAddr>,
    /// The bytes to look for, and what then happens to the connection that carried them.
    trap: Option<(Vec<u8>, Fault)>,
    faults: usize,
    bytes_per_second: Option<u32>,
    links: Vec<Arc<Link>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Fault {
    Silence,
    Answer(Vec<u8>),
}

/// A client's connection, and the one to the server that stands for it.
#[derive(Debug)]
struct Link {
    client: TcpStream,
    server: TcpStream,
    fault: Mutex<Option<Fault>>,
}

impl Proxy {
    pub fn start(upstream: SocketAddr) -> io::Result<Self> {
        Self::start_into(None, upstream)
    }

    /// The server may be in another network namespace.
    pub(crate) fn start_into(network: Option<File>, upstream: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let state = Arc::new(Mutex::new(State {
            upstream: Some(upstream),
            trap: None,
            faults: 0,
            bytes_per_second: None,
            links: Vec::new(),
        }));
        let proxy = Self { address: listener.local_addr()?, state: state.clone() };
        thread::spawn(move || {
            // The listener stays where it was made. If this fails, it closes, and nothing connects from here.
            let enter = |network: File| {
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
            };
            if network.map_or(Ok(()), enter).is_err() {
                return;
            }
            for client in listener.incoming().flatten() {
                let Some(upstream) = lock(&state).upstream else { return };
                _ = connect(client, upstream, &state);
            }
        });
        Ok(proxy)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sends new connections to another server. Those that are open stay where they are.
    pub fn redirect(&self, upstream: SocketAddr) {
        lock(&self.state).upstream = Some(upstream);
    }

    /// Silences the next connection whose client sends `bytes`, or sends anything if they are empty.
    /// The server still gets those. After them nothing passes, not even that one end has closed.
    ///
    /// A PostgreSQL client sends the text of a prepared statement only once on each connection.
    pub fn silence_after(&self, bytes: impl AsRef<[u8]>) {
        lock(&self.state).trap = Some((bytes.as_ref().to_vec(), Fault::Silence));
    }

    /// Silences every connection that is open, as a fail-over does. New ones work.
    pub fn silence_all(&self) {
        for link in &lock(&self.state).links {
            *lock(&link.fault) = Some(Fault::Silence);
        }
    }

    /// The server gets the next request that holds `bytes`. When it answers, the client gets
    /// `answer` instead, and the connection is closed.
    pub fn replace_answer_to(&self, bytes: impl AsRef<[u8]>, answer: impl AsRef<[u8]>) {
        let fault = Fault::Answer(answer.as_ref().to_vec());
        lock(&self.state).trap = Some((bytes.as_ref().to_vec(), fault));
    }

    /// How often [`Self::silence_after`] and [`Self::replace_answer_to`] have met their bytes.
    pub fn faults(&self) -> usize {
        lock(&self.state).faults
    }

    /// Slows what each client sends.
    pub fn limit_uploads(&self, bytes_per_second: u32) {
        lock(&self.state).bytes_per_second = Some(bytes_per_second);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        state.upstream = None;
        state.links.drain(..).for_each(|link| link.close());
        // This wakes the thread that accepts, which then ends.
        _ = TcpStream::connect(self.address);
    }
}

fn connect(client: TcpStream, upstream: SocketAddr, state: &Arc<Mutex<State>>) -> io::Result<()> {
    let server = TcpStream::connect(upstream)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let link = Arc::new(Link { client, server, fault: Mutex::default() });
    lock(state).links.push(link.clone());
    for pass in [Link::pass_requests, Link::pass_answers] {
        let link = link.clone();
        let state = state.clone();
        thread::spawn(move || {
            _ = pass(&link, &state);
            if !link.is_silent() {
                link.close();
                lock(&state).links.retain(|other| !Arc::ptr_eq(other, &link));
            }
        });
    }
    Ok(())
}

impl Link {
    fn pass_requests(&self, state: &Mutex<State>) -> io::Result<()> {
        let mut buffer = [0; CHUNK_BYTES];
        loop {
            let length = (&self.client).read(&mut buffer)?;
            if length == 0 || self.is_silent() {
                return Ok(());
            }
            let chunk = &buffer[..length];
            let mut state = lock(state);
            if let Some((_, fault)) = state.trap.take_if(|(bytes, _)| contains(chunk, bytes)) {
                *lock(&self.fault) = Some(fault);
                state.faults += 1;
            }
            let pause =
                state.bytes_per_second.map(|rate| Duration::from_secs(length as u64) / rate);
            drop(state);
            (&self.server).write_all(chunk)?;
            thread::sleep(pause.unwrap_or_default());
        }
    }

    fn pass_answers(&self, _: &Mutex<State>) -> io::Result<()> {
        let mut buffer = [0; CHUNK_BYTES];
        loop {
            let length = (&self.server).read(&mut buffer)?;
            let fault = lock(&self.fault).clone();
            match fault {
                _ if length == 0 => return Ok(()),
                Some(Fault::Silence) => return Ok(()),
                Some(Fault::Answer(answer)) => return (&self.client).write_all(&answer),
                None => (&self.client).write_all(&buffer[..length])?,
            }
        }
    }

    fn is_silent(&self) -> bool {
        *lock(&self.fault) == Some(Fault::Silence)
    }

    fn close(&self) {
        _ = self.client.shutdown(Shutdown::Both);
        _ = self.server.shutdown(Shutdown::Both);
    }
}

fn contains(chunk: &[u8], bytes: &[u8]) -> bool {
    bytes.is_empty() || chunk.windows(bytes.len()).any(|window| window == bytes)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
