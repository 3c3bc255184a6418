//! `pilotlight ui`.

use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use pilotlight_client::cluster::{Captures, Role};
use pilotlight_collector::{ListenError, Relay};
use pilotlight_proto::v1::ListTargetsRequest;
use pilotlight_proto::v1::query_service_client::QueryServiceClient;
use reqwest::Url;
use tonic::Code;

use crate::flags::client::UserFlags;
use crate::{output, runtime};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The port to serve on, at 127.0.0.1 [default: a free one]
    #[arg(long, env = "PILOTLIGHT_UI_PORT", default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Link to this capture
    #[arg(long, env = "PILOTLIGHT_UI_CAPTURE", value_name = "ID", value_parser = super::capture::id)]
    capture: Option<String>,
    #[command(flatten)]
    client: UserFlags,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    runtime::on_this_thread(async {
        let collector = args.client.collector(Role::Read).await?;
        let connection = collector.connect().await?;
        // A fault is easier to read here than in a browser.
        let client = QueryServiceClient::new(connection.clone());
        match client.max_decoding_message_size(64 << 20).list_targets(ListTargetsRequest {}).await {
            Ok(_) => {}
            Err(status)
                if status.code() == Code::Unauthenticated && !collector.has_credentials() =>
            {
                output::note("the page will ask for a token with the role `read`");
            }
            Err(status) => bail!(collector.explain(&status)),
        }
        let name = collector.to_string();
        let may_capture = Captures::of(&collector).await != Captures::Nowhere;
        let relay = Relay::bind(
            (Ipv4Addr::LOCALHOST, args.port).into(),
            collector,
            connection,
            may_capture,
        );
        let relay = relay.map_err(|ListenError { address, cause }| {
            anyhow!("cannot listen on {address}: {cause} (pass another --port, or none)")
        })?;
        let shutdown = runtime::shutdown_token()?;
        output::note(&format!("open this URL for the flame graphs of {name}; Ctrl-C stops"));
        let mut url = Url::parse(&relay.url())?;
        url.set_query(args.capture.map(|id| format!("capture={id}")).as_deref());
        output::to_stdout(|out| writeln!(out, "{url}"))?;
        relay.serve(shutdown).await;
        Ok(ExitCode::SUCCESS)
    })
}
