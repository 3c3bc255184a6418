//! MCP over stdin and stdout, for a collector that is elsewhere.

use std::io;
use std::os::fd::AsFd;

use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode, header};
use pilotlight_client::connection::Collector;
use rmcp::ServiceExt as _;
use rmcp::model::JsonObject;
use serde_json::{Value, json};
use tokio::fs::File;
use tower::ServiceExt as _;

use super::{PATH, Server};

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Serves until stdin is closed. It starts even if the collector is away, and each call then says so.
pub async fn serve_stdio(collector: Collector) -> io::Result<()> {
    let open =
        |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(|fd| File::from_std(fd.into()));
    let streams = (open(&io::stdin())?, open(&io::stdout())?);
    let running =
        Server::Elsewhere(Remote(collector).into()).serve(streams).await.map_err(|error| {
            io::Error::other(format!("{error} (this command is for an MCP client to start)"))
        })?;
    running.waiting().await.map(drop).map_err(io::Error::other)
}

#[derive(Clone, Debug)]
pub(super) struct Remote(Collector);

impl Remote {
    /// Connects for each call, so that a token or a collector that was replaced is found anew.
    pub(super) async fn call(&self, name: &str, arguments: JsonObject) -> Result<String, String> {
        let Self(collector) = self;
        let connection = collector.connect().await.map_err(|error| error.to_string())?;
        let params = json!({"name": name, "arguments": arguments});
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let request = Request::post(PATH)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "application/json, text/event-stream")
            .body(tonic::body::Body::new(Body::from(message.to_string())))
            .map_err(|error| error.to_string())?;
        let response = connection.oneshot(request).await;
        let (head, body) =
            response.map_err(|error| collector.explain_failure(&error))?.into_parts();
        let body = to_bytes(Body::new(body), MAX_ANSWER_BYTES).await;
        let body = body.map_err(|error| collector.explain_failure(&error))?;
        let answer = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        if let Some(text) = answer["result"]["content"][0]["text"].as_str() {
            return if answer["result"]["isError"] == true {
                Err(text.into())
            } else {
                Ok(text.into())
            };
        }
        let said = answer["error"].as_str().or(answer["error"]["message"].as_str());
        let said = said.map_or_else(|| String::from_utf8_lossy(&body), Into::into);
        Err(collector.explain(&match head.status {
            StatusCode::UNAUTHORIZED => tonic::Status::unauthenticated(said),
            StatusCode::FORBIDDEN => tonic::Status::permission_denied(said),
            StatusCode::NOT_FOUND => tonic::Status::unimplemented(said),
            status => {
                tonic::Status::internal(format!("{collector} answered {status}: {said:.300}"))
            }
        }))
    }
}
