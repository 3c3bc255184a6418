//! The messages between the agent and a reader: a length that carries descriptors, then a body.
//! Both ends are the same binary, so there are no versions.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read as _, Write as _};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use pilotlight_profile::debug_files::{CodeAddress, Symbol};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const FD_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Comes with the file, and perhaps its root. The answer is the table's size, with the file's
    /// runtime, Go program and heap profiler. The table's bytes follow it.
    Table,
    /// Comes with the file, its root if `has_root`, and a downloaded debug file if there is one.
    Names { file: u32, path: OsString, has_root: bool, detail: Detail, offsets: Vec<u32> },
    /// Comes with the file. The answer is its allocator.
    Allocator,
    /// Comes with the file. The answer is the commit that it was built from, if it is Go's.
    GoBuild,
    /// Comes with an uploaded debug file. The answer is what it is of, if it is sound.
    Inspect,
    /// Comes with an uploaded debug file, which stays open until one with another `key` comes.
    Addresses { key: u64, with_lines: bool, addresses: Vec<CodeAddress> },
    /// Has no answer.
    Forget(u32),
}

pub(crate) type Answer<T> = Result<T, String>;

/// How much DWARF may be read for lines and inlined calls, in bytes once uncompressed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Detail {
    pub(crate) file_bytes: u64,
    pub(crate) total_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Names {
    pub(crate) build_id: Option<String>,
    /// Whether a debug file from elsewhere could add anything.
    pub(crate) lacks_debug_info: bool,
    /// One for each offset.
    pub(crate) positions: Vec<Position>,
}

/// What is at one offset of a file. `Text` is a string, or the index of one in a cache.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Position<Text = String> {
    /// The function, then each call inlined in it.
    Named(Box<[Symbol<Text>]>),
    /// The start of its function where that is known, so that a function's samples stay together.
    Unnamed {
        address: u64,
        /// How many bytes after that the instruction is. `None` if `address` is a bare offset.
        to_instruction: Option<u32>,
    },
}

pub(crate) fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let length = (body.len() as u32).to_ne_bytes();
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(fds));
    rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(socket, &[IoSlice::new(&length)], &mut control, SendFlags::NOSIGNAL)
    })?;
    socket.write_all(&body)
}

pub(crate) fn receive<T: DeserializeOwned>(
    mut socket: &UnixStream,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut length = [0; 4];
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        let buffers = &mut [IoSliceMut::new(&mut length)];
        rustix::net::recvmsg(socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    socket.read_exact(&mut length[received.bytes..])?;
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    let length = u32::from_ne_bytes(length) as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::other("the message is too large"));
    }
    let mut body = vec![0; length];
    socket.read_exact(&mut body)?;
    Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, fds))
}
