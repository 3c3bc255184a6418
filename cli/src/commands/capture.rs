//! `pilotlight capture`.

mod deliver;
mod explain;
mod list;
mod request;
mod rounds;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use pilotlight_client::capture::direct::Direct;
use pilotlight_client::capture::remote::{Client, Gone, Remote};
use pilotlight_client::cluster::Role;
use pilotlight_proto::capture::OOM_KILL;
use pilotlight_proto::v1::Capture;
use pilotlight_proto::v1::capture::State;
use pilotlight_proto::v1::go_capture_service_client::GoCaptureServiceClient;
use tokio_util::sync::CancellationToken;

use self::deliver::{Delivery, DeliveryFlags};
use self::request::{Asked, RequestFlags};
use self::rounds::RoundFlags;
use crate::capture::follow;
use crate::capture::patch_flags::PatchFlags;
use crate::capture::progress::Progress;
use crate::capture::source::Source;
use crate::flags::client::UserFlags;
use crate::flags::cluster::program;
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
    rounds: RoundFlags,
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
        #[command(flatten)]
        patch: PatchFlags,
    },
    /// Say what filled the memory before an OOM kill
    Explain(explain::Args),
    /// End the rounds that --detach began, and save the files of all of them
    Gather {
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

/// Reads a capture's ID strictly, as it becomes part of a URL.
pub(crate) fn id(text: &str) -> Result<String, String> {
    let is_id = |id: &String| id.len() == 16 && id.chars().all(|c| c.is_ascii_hexdigit());
    let id = Some(text.trim().to_ascii_lowercase()).filter(is_id);
    id.ok_or_else(|| "an ID has 16 hexadecimal digits (see `capture list`)".into())
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    runtime::on_this_thread(async {
        match args.command {
            None => {
                take(args.request, args.rounds, args.delivery, &args.client).await.map(Into::into)
            }
            Some(Command::List(args)) => list::run(args).await,
            Some(Command::Get { which, delivery, patch }) => {
                let patch = patch.patch()?;
                get(which, delivery.prepare()?.of_patch(patch)).await
            }
            Some(Command::Explain(args)) => explain::run(args).await,
            Some(Command::Gather { which, delivery }) => {
                rounds::gather(which, delivery.prepare()?).await.map(Into::into)
            }
            Some(Command::Cancel(which)) => cancel(which).await,
        }
    })
}

/// Takes a capture, or rounds of them, and gives the exit code.
async fn take(
    flags: RequestFlags,
    rounds: RoundFlags,
    delivery: DeliveryFlags,
    client: &UserFlags,
) -> Result<u8> {
    rounds.check(flags.duration())?;
    ensure!(
        !(rounds.detach && flags.via_apiserver),
        "--detach needs a collector (leave out --via-apiserver, or run this in the background)"
    );
    let (asked, service) = flags.request(client).await?;
    if rounds.detach {
        return rounds.detach(&client.connect(Role::Capture).await?, asked).await;
    }
    let mut delivery = delivery.prepare()?;
    if let (Asked::GoCapture(request), true) = (&asked, flags.via_apiserver) {
        let api = client.cluster.client().await?;
        let interrupt = runtime::shutdown_token()?;
        let round = async || {
            let begin = |capture: &Capture| note(&request::describe(capture));
            let taken = Direct::take(&api, request, service.clone(), note, begin);
            let Some(taken) = interrupt.run_until_cancelled(taken).await.transpose()? else {
                return Ok(INTERRUPTED);
            };
            Progress::new().show(&taken.capture);
            delivery.deliver(Source::Direct(&taken), &taken.capture, client).await
        };
        return rounds.repeat(&interrupt, round).await;
    }
    let remote = client.connect(Role::Capture).await?;
    // From here on there may be a capture to cancel.
    let interrupt = runtime::shutdown_token()?;
    // A signal is the usual end of rounds, and so does not cut their files short.
    let stop_saving =
        if rounds.every.is_some() { CancellationToken::new() } else { interrupt.clone() };
    let round = async || {
        let capture = start(&remote, asked.clone()).await?;
        see_through(&remote, capture, &mut delivery, client, [&interrupt, &stop_saving]).await
    };
    rounds.repeat(&interrupt, round).await
}

async fn start(remote: &Remote, asked: Asked) -> Result<Capture> {
    let call = async |mut client: Client| match asked {
        Asked::Capture(request) => client.start_capture(request).await,
        Asked::GoCapture(request) => {
            GoCaptureServiceClient::new(remote.connection()).start_go_capture(request).await
        }
    };
    remote.once(call).await
}

/// Follows a capture to its end and delivers its files. Ctrl-C cancels it.
async fn see_through(
    remote: &Remote,
    capture: Capture,
    delivery: &mut Delivery,
    client: &UserFlags,
    [interrupt, stop_saving]: [&CancellationToken; 2],
) -> Result<u8> {
    let id = capture.id.clone();
    let source = Source::Collector(remote);
    note(&format!("capture {id}: {}; Ctrl-C cancels", request::describe(&capture)));
    let result = async {
        let progress = Progress::new();
        let watch = follow::until_finished(remote, capture, &progress);
        if let Some(capture) = interrupt.run_until_cancelled(watch).await {
            let capture = capture?;
            let delivered = delivery.deliver(source, &capture, client);
            return stop_saving.run_until_cancelled(delivered).await.unwrap_or(Ok(INTERRUPTED));
        }
        progress.note("cancelling, and saving what was sampled; Ctrl-C again leaves at once");
        let capture = follow::cancel(remote, &id).await?;
        let capture = follow::until_finished(remote, capture, &progress).await?;
        delivery.skip_upload();
        delivery.deliver(source, &capture, client).await.map(|_| INTERRUPTED)
    };
    result.await.map_err(|mut error| {
        if let Some(Gone(message)) = error.downcast_mut() {
            let program = program();
            *message += &format!("; later, `{program} capture get {id}` saves the files");
        }
        error
    })
}

async fn get(Which { id, client }: Which, mut delivery: Delivery) -> Result<ExitCode> {
    let remote = client.connect(Role::Read).await?;
    let capture = remote.capture(&id).await?;
    note(&format!("capture {id}: {}", request::describe(&capture)));
    let capture = follow::until_finished(&remote, capture, &Progress::new()).await?;
    if capture.request.as_ref().is_some_and(|request| request.requested_by == OOM_KILL) {
        note(&format!("`{} capture explain {id}` says what filled the memory", program()));
    }
    Ok(delivery.deliver(Source::Collector(&remote), &capture, &client).await?.into())
}

async fn cancel(Which { id, client }: Which) -> Result<ExitCode> {
    let remote = client.connect(Role::Capture).await?;
    let capture = follow::cancel(&remote, &id).await?;
    let outcome = match (capture.state(), capture.cancelled) {
        (State::Finished, false) => "had finished already",
        _ => "is cancelled",
    };
    let program = program();
    note(&format!("capture {id} {outcome}; `{program} capture get {id}` saves what it sampled"));
    Ok(ExitCode::SUCCESS)
}
