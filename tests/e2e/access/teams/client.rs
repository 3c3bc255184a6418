//! Asks any route or RPC in the same way, and gives the answer as text that can be searched.

use std::io::Read;

use bytes::Bytes;
use flate2::read::GzDecoder;
use http_body_util::{BodyExt, Full};
use pilotlight_client::connection::{self, Connection};
use pilotlight_client::credentials::Token;
use pilotlight_profile::Block;
use pilotlight_profile::timeline::Timeline;
use prost::Message;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use tonic::codegen::http;
use tower::ServiceExt;

const GRPC: &str = "application/grpc";

#[derive(Debug, Default)]
pub(crate) struct Request {
    parameters: Vec<(String, String)>,
    media_type: &'static str,
    body: Vec<u8>,
    /// It names something of the other team's, or needs a role that no team has.
    pub(super) must_fail: bool,
}

impl Request {
    /// The parameters are written `a=1&b=2`, and are escaped here.
    pub(crate) fn with(parameters: &str) -> Self {
        let pairs = parameters.split('&').filter_map(|pair| pair.split_once('='));
        Self {
            parameters: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            ..Self::default()
        }
    }

    pub(super) fn body(self, media_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        Self { media_type, body: body.into(), ..self }
    }

    pub(crate) fn json(body: Value) -> Self {
        Self::default().body("application/json", body.to_string())
    }

    pub(crate) fn rpc(messages: &[impl Message]) -> Self {
        let frame =
            |message: Vec<u8>| [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        Self::default()
            .body(GRPC, Vec::from_iter(messages.iter().flat_map(|it| frame(it.encode_to_vec()))))
    }

    pub(super) fn refused(self) -> Self {
        Self { must_fail: true, ..self }
    }

    pub(super) fn text(&self) -> String {
        format!("{:?} {}", self.parameters, searchable(&self.body))
    }
}

#[derive(Debug)]
pub(crate) struct Answer {
    /// For an RPC that fails, 500 if the collector is at fault, and else 400.
    pub(crate) status: u16,
    pub(crate) text: String,
}

pub(crate) struct Client {
    connection: Connection,
    runtime: Runtime,
}

/// The first field of the answers that carry an encoded block or timeline.
#[derive(Message)]
struct Carrier {
    #[prost(bytes = "vec", tag = "1")]
    encoded: Vec<u8>,
}

impl Client {
    pub(crate) fn new(collector: &connection::Collector, token: &str) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let collector = collector.clone().with_token(Token::first_in(token.as_bytes()).unwrap());
        Self { connection: runtime.block_on(collector.connect()).unwrap(), runtime }
    }

    /// The answer to a `GET` that must succeed.
    pub(crate) fn json(&self, path: &str) -> Value {
        self.must("GET", path, &Request::default())
    }

    /// Gives the answer's JSON, if it is that.
    pub(super) fn must(&self, method: &str, path: &str, request: &Request) -> Value {
        let Answer { status, text } = self.ask(method, path, request);
        assert_eq!(status, 200, "{path}: {text}");
        serde_json::from_str(&text).unwrap_or(Value::String(text))
    }

    pub(crate) fn ask(&self, method: &str, path: &str, request: &Request) -> Answer {
        let mut url = reqwest::Url::parse(&format!("http://localhost{path}")).unwrap();
        if !request.parameters.is_empty() {
            url.query_pairs_mut().extend_pairs(&request.parameters);
        }
        let head = http::Request::builder().method(method).uri(url.as_str());
        let head = head
            .header("content-type", request.media_type)
            .header("accept", "application/json, text/event-stream");
        let body = tonic::body::Body::new(Full::new(Bytes::from(request.body.clone())));
        let (mut head, body) = self.runtime.block_on(async {
            let (head, body) = self
                .connection
                .clone()
                .oneshot(head.body(body).unwrap())
                .await
                .unwrap()
                .into_parts();
            (head, body.collect().await.unwrap())
        });
        head.headers.extend(body.trailers().cloned().unwrap_or_default());
        let body = body.to_bytes();
        match tonic::Status::from_header_map(&head.headers) {
            None if head.headers.contains_key("content-disposition") => Answer {
                status: head.status.as_u16(),
                text: format!("{:?} {}", head.headers, searchable(&body)),
            },
            None => Answer { status: head.status.as_u16(), text: searchable(&body) },
            Some(status) if status.code() == tonic::Code::Ok => {
                let carried =
                    Carrier::decode(body.get(5..).unwrap_or_default()).unwrap_or_default().encoded;
                Answer { status: 200, text: searchable(&body) + &unpacked(&carried) }
            }
            Some(status) => Answer {
                status: if status.code() == tonic::Code::Internal { 500 } else { 400 },
                text: status.message().into(),
            },
        }
    }
}

fn searchable(bytes: &[u8]) -> String {
    let mut inflated = Vec::new();
    let is_gzip = GzDecoder::new(bytes).read_to_end(&mut inflated).is_ok();
    String::from_utf8_lossy(if is_gzip { &inflated } else { bytes }).into_owned()
}

/// All that a block or a timeline holds, the strings that no sample uses too.
fn unpacked(encoded: &[u8]) -> String {
    format!("{:?} {:?}", Block::decode(encoded).ok(), Timeline::decode(encoded).ok())
}
