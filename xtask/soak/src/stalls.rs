//! Clients that stop half-way, and never close their connections.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::Result;
use reqwest::Url;

use crate::Run;
use crate::pushers::WIDE;

const PERIOD: Duration = Duration::from_secs(180);
const DOWNLOADS: usize = 16;
const UPLOADS: usize = 4;
const IDLE: usize = 50;

/// Downloads that are not read, uploads that stop, and connections that say nothing. Gives how many.
pub(crate) fn clients(address: SocketAddr, run: Run) -> Result<usize> {
    let parameters = [("query", WIDE), ("from", "3h"), ("format", "folded")];
    let url = Url::parse_with_params("http://localhost/", parameters)?;
    let query = url.query().unwrap_or_default();
    let download = format!("GET /api/v1/profile?{query} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let upload = |path| {
        format!(
            "POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\nmain;work 1\n"
        )
    };
    let openings = [
        (DOWNLOADS, download),
        (UPLOADS, upload("/api/v1/file/flamegraph")),
        (UPLOADS, upload("/ingest?name=stalled")),
        (IDLE, String::new()),
    ];
    let mut streams = Vec::new();
    run.every(PERIOD, |_| {
        for (count, opening) in &openings {
            for _ in 0..*count {
                let mut stream = TcpStream::connect(address)?;
                stream.write_all(opening.as_bytes())?;
                streams.push(stream);
            }
        }
        Ok(())
    })?;
    Ok(streams.len())
}
