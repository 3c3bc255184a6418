//! `pilotlight capture`.

mod deliver;
mod list;
mod request;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use pilotlight_proto::v1::capture::State;
use pilotlight_proto::v1::{Capture, CaptureRef};

use self::deliver::{Delivery, DeliveryFlags};
use self::request::RequestFlags;
use crate::capture::follow;
use crate::capture::progress::Progress;
use crate::capture::remote::{Gone, Remote};
use crate::client_flags::UserFlags;
use crate::cluster::{self, Role};
use crate::output::note;
use crate::runtime;

/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
#[command(after_help = "The exit code is the number of targets that failed, up to 125.")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    client: UserFlags,
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    delivery: DeliveryFlags,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List the captures that the collector holds, newest first
    List(list::Args),
    /// Save a capture's files, after waiting for it if it is running
    Get {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        delivery: Box<DeliveryFlags>,
    },
    /// End a running capture early, and keep what it has sampled
    Cancel(Which),
}

#[derive(Debug, clap::Args)]
struct Which {
    /// The capture's ID, as `capture list` shows it
    #[arg(value_parser = id)]
    id: String,
    #[command(flatten)]
    client: UserFlags,
}

/// It becomes part of a URL.
pub(crate) fn id(text: &str) -> Result<String, String> {
    let is_id = |id: &String| id.len() == 16 && id.chars().all(|c| c.is_ascii_hexdigit());
    let id = Some(text.trim().to_ascii_lowercase()).filter(is_id);
    id.ok_or_else(|| "an ID has 16 hexadecimal digits (see `capture list`)".into())
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    runtime::on_this_thread(async {
        match args.command {
            None => take(args.request, args.delivery.prepare()?, &args.client).await,
            Some(Command::List(args)) => list::run(args).await,
            Some(Command::Get { which, delivery }) => get(which, delivery.prepare()?).await,
            Some(Command::Cancel(which)) => cancel(which).await,
        }
    })
}

async fn take(flags: RequestFlags, mut delivery: Delivery, client: &UserFlags) -> Result<ExitCode> {
    let request = flags.request()?;
    let remote = Remote::connect(client.collector_for(Role::Capture).await?).await?;
    // From here on there may be a capture to cancel.
    let interrupt = runtime::shutdown_token()?;
    let start = remote.once(async |mut client| client.start_capture(request).await);
    let capture = start.await?.into_inner();
    let id = capture.id.clone();
    note(&format!("capture {id}: {}; Ctrl-C cancels", request::describe(&capture)));

    let result = async {
        let progress = Progress::new();
        let watch = follow::until_finished(&remote, capture, &progress);
        if let Some(capture) = interrupt.run_until_cancelled(watch).await {
            let capture = capture?;
            let delivered = delivery.deliver(&remote, &capture, client);
            return interrupt.run_until_cancelled(delivered).await.unwrap_or(Ok(INTERRUPTED));
        }
        progress.note("cancelling, and saving what was sampled; Ctrl-C again leaves at once");
        let capture = follow::cancel(&remote, &id).await?;
        let capture = follow::until_finished(&remote, capture, &progress).await?;
        delivery.skip_upload();
        delivery.deliver(&remote, &capture, client).await.map(|_| INTERRUPTED)
    };
    result.await.map(ExitCode::from).map_err(|error| match error.downcast::<Gone>() {
        Ok(gone) => {
            anyhow!("{gone}; later, `{} capture get {id}` saves the files", cluster::program())
        }
        Err(error) => error,
    })
}

async fn get(Which { id, client }: Which, mut delivery: Delivery) -> Result<ExitCode> {
    let remote = Remote::connect(client.collector().await?).await?;
    let capture = fetch(&remote, &id).await?;
    note(&format!("capture {id}: {}", request::describe(&capture)));
    let capture = follow::until_finished(&remote, capture, &Progress::new()).await?;
    Ok(delivery.deliver(&remote, &capture, &client).await?.into())
}

async fn cancel(Which { id, client }: Which) -> Result<ExitCode> {
    let remote = Remote::connect(client.collector_for(Role::Capture).await?).await?;
    let capture = follow::cancel(&remote, &id).await?;
    let outcome = match (capture.state(), capture.cancelled) {
        (State::Finished, false) => "had finished already",
        _ => "is cancelled",
    };
    let program = cluster::program();
    note(&format!("capture {id} {outcome}; `{program} capture get {id}` saves what it sampled"));
    Ok(ExitCode::SUCCESS)
}

async fn fetch(remote: &Remote, id: &str) -> Result<Capture> {
    let answer =
        remote.once(async |mut client| client.get_capture(CaptureRef { id: id.into() }).await);
    Ok(answer.await?.into_inner())
}
