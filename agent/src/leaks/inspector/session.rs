//! A connection to Node's inspector, which speaks the DevTools protocol over a WebSocket.

use std::io::{ErrorKind, Read as _, Write as _};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Message, WebSocket};

use super::Error;

/// An answer may have to wait for a collection of the whole heap.
const ANSWER_TIME: Duration = Duration::from_secs(20);
const QUIET_TIME: Duration = Duration::from_millis(100);
const MAX_LIST_BYTES: usize = 64 << 10;
const MAX_MESSAGE_BYTES: usize = 32 << 20;

pub(super) struct Session {
    socket: WebSocket<TcpStream>,
    last_id: u32,
    is_exiting: bool,
}

/// An answer or an event.
#[derive(Deserialize)]
struct Incoming {
    id: Option<u32>,
    method: Option<String>,
    result: Option<Box<RawValue>>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Listed {
    id: String,
}

impl Session {
    pub(super) fn connect(address: SocketAddr) -> Result<Self, Error> {
        let url = format!("ws://{address}/{}", target_id(address)?);
        let limit = Some(MAX_MESSAGE_BYTES);
        let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
        let opened = tungstenite::client::client_with_config(url, dial(address)?, Some(config));
        let (socket, _) = opened.map_err(Error::failed)?;
        socket.get_ref().set_read_timeout(Some(QUIET_TIME)).map_err(Error::failed)?;
        Ok(Self { socket, last_id: 0, is_exiting: false })
    }

    pub(super) fn call(&mut self, method: &str, params: &Value) -> Result<Box<RawValue>, Error> {
        self.last_id += 1;
        let request = json!({ "id": self.last_id, "method": method, "params": params });
        self.socket.send(Message::text(request.to_string())).map_err(Error::failed)?;
        let deadline = Instant::now() + ANSWER_TIME;
        while Instant::now() < deadline {
            if let Some(answer) = self.next()?.filter(|it| it.id == Some(self.last_id)) {
                let refusal = || {
                    Error::failed(format!(
                        "{method}: {:.200}",
                        answer.error.unwrap_or_default().to_string()
                    ))
                };
                return answer.result.ok_or_else(refusal);
            }
        }
        Err(Error::failed(format!("no answer to {method} within {ANSWER_TIME:?}")))
    }

    /// Listens for a moment, and says whether the program has ended and only waits for this session.
    pub(super) fn is_exiting(&mut self) -> Result<bool, Error> {
        self.next().map(|_| self.is_exiting)
    }

    fn next(&mut self) -> Result<Option<Incoming>, Error> {
        let text = match self.socket.read() {
            Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => {
                return Ok(None);
            }
            message => message.and_then(Message::into_text).map_err(Error::failed)?,
        };
        let incoming: Incoming = serde_json::from_str(&text).map_err(Error::failed)?;
        self.is_exiting |= incoming.method.as_deref() == Some("NodeRuntime.waitingForDisconnect");
        Ok(Some(incoming))
    }
}

fn dial(address: SocketAddr) -> Result<TcpStream, Error> {
    let stream = TcpStream::connect_timeout(&address, ANSWER_TIME).map_err(Error::failed)?;
    stream
        .set_read_timeout(Some(ANSWER_TIME))
        .and(stream.set_write_timeout(Some(ANSWER_TIME)))
        .map_err(Error::failed)?;
    Ok(stream)
}

/// The path of the main thread's WebSocket. An HTTP client would make its socket on another thread,
/// and so in the agent's own network.
fn target_id(address: SocketAddr) -> Result<String, Error> {
    let mut stream = dial(address)?;
    let request = format!("GET /json/list HTTP/1.1\r\nHost: {address}\r\n\r\n");
    stream.write_all(request.as_bytes()).map_err(Error::failed)?;
    // The server may leave the connection open, so the answer ends where its list does.
    let bytes = std::io::BufReader::new(stream).bytes().take(MAX_LIST_BYTES);
    let mut body = Vec::new();
    for byte in bytes.map_while(Result::ok).skip_while(|&byte| byte != b'[') {
        body.push(byte);
        if byte == b']'
            && let Ok([Listed { id }]) = serde_json::from_slice::<[Listed; 1]>(&body)
        {
            return Ok(id);
        }
    }
    Err(Error::failed("it lists no program"))
}
