//! Captures that are repeated: by this command, or after `--detach` by the collector.

use std::time::Duration;

use anyhow::{Result, ensure};
use pilotlight_client::capture::remote::{self, Gone, Remote};
use pilotlight_client::cluster::Role;
use pilotlight_profile::time::timestamp;
use pilotlight_proto::v1::rounds_service_client::RoundsServiceClient;
use pilotlight_proto::v1::{CaptureRef, Round, StartRoundsRequest};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::deliver::{self, Delivery};
use super::request::{self, Asked};
use super::{INTERRUPTED, Which};
use crate::capture::follow;
use crate::capture::progress::Progress;
use crate::capture::source::Source;
use crate::flags::cluster::program;
use crate::flags::values::positive_duration;
use crate::output::note;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "For load tests")]
pub(super) struct RoundFlags {
    /// Take it again this often, until --for is over or a signal comes
    #[arg(long, env = "PILOTLIGHT_CAPTURE_EVERY", value_name = "DURATION", value_parser = up_to_a_week)]
    pub(super) every: Option<Duration>,
    /// Start no round after this long [default: no end; with --detach, a day]
    #[arg(long = "for", env = "PILOTLIGHT_CAPTURE_FOR", value_name = "DURATION", value_parser = up_to_a_week, requires = "every")]
    lasts: Option<Duration>,
    /// Leave it to the collector, and print an ID for `capture gather`
    #[arg(long, env = "PILOTLIGHT_CAPTURE_DETACH", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) detach: bool,
}

fn up_to_a_week(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(7 * 86_400);
    let duration = Some(positive_duration(text)?).filter(|duration| allowed.contains(duration));
    duration.ok_or_else(|| "it must be from 1s to 7d".into())
}

impl RoundFlags {
    pub(super) fn check(&self, duration: Duration) -> Result<()> {
        ensure!(
            self.every.is_none_or(|every| every >= duration),
            "a round takes {duration:?}, which is longer than --every (shorten -d or --last)"
        );
        Ok(())
    }

    /// Runs the rounds, and gives the exit code. Only an error in the first, such as a mistyped
    /// name, ends them early.
    pub(super) async fn repeat(
        &self,
        interrupt: &CancellationToken,
        mut round: impl AsyncFnMut() -> Result<u8>,
    ) -> Result<u8> {
        let Some(every) = self.every else { return round().await };
        let (start, mut failed) = (Instant::now(), 0);
        let mut due = Duration::ZERO;
        for number in 1.. {
            let began = Instant::now();
            note(&format!("round {number}"));
            failed += match round().await {
                Ok(INTERRUPTED) => 0,
                Ok(targets) => usize::from(targets),
                Err(error) if number == 1 && !error.is::<Gone>() => return Err(error),
                Err(error) => {
                    note(&format!("round {number} failed: {error:#}"));
                    1
                }
            };
            // One round may be late, and those that were missed before it are left out.
            due += every;
            while due + every <= start.elapsed() {
                due += every;
            }
            // Files are named by the second.
            let next = sleep_until((start + due).max(began + Duration::from_secs(1)));
            if self.lasts.is_some_and(|lasts| due.max(start.elapsed()) >= lasts)
                || interrupt.run_until_cancelled(next).await.is_none()
            {
                break;
            }
        }
        Ok(deliver::exit_code(failed, false))
    }

    pub(super) async fn detach(&self, remote: &Remote, asked: Asked) -> Result<u8> {
        let nanos = |duration: Duration| duration.as_nanos() as u64;
        let capture = match self.every {
            None => super::start(remote, asked).await?,
            Some(every) => {
                let (every_nanos, for_nanos) = (nanos(every), self.lasts.map_or(0, nanos));
                let request = StartRoundsRequest { request: Some(asked), every_nanos, for_nanos };
                let mut client = RoundsServiceClient::new(remote.connection());
                remote.once(async |_| client.start_rounds(request).await).await?
            }
        };
        capture.warnings.iter().for_each(|warning| note(warning));
        let failed = capture.targets.iter().filter(|target| !target.message.is_empty());
        failed.for_each(|target| note(&target.message));
        let (id, program) = (&capture.id, program());
        let what = request::describe(&capture);
        note(&format!("{what}; `{program} capture gather {id}` ends it and saves the files"));
        note("the flags for files and uploads count only there");
        deliver::print(id).map(|()| 0)
    }
}

/// Stops the rounds, and saves the files of all.
pub(super) async fn gather(Which { id, client }: Which, mut delivery: Delivery) -> Result<u8> {
    let remote = client.connect(Role::Capture).await?;
    let rounds = loop {
        let mut rounds = RoundsServiceClient::new(remote.connection());
        let list = remote.once(async |_| rounds.stop_rounds(CaptureRef { id: id.clone() }).await);
        let list = list.await?.rounds;
        if list.iter().all(|round| !round.capture_id.is_empty() || !round.error.is_empty()) {
            break list;
        }
        remote::pause().await;
    };
    let (count, mut failed) = (rounds.len(), 0);
    for (Round { created_unix_nanos, capture_id, error }, number) in rounds.into_iter().zip(1..) {
        let saved = async {
            ensure!(error.is_empty(), "at {:.0}, {error}", timestamp(created_unix_nanos));
            let capture = remote.capture(&capture_id).await?;
            note(&format!("round {number} of {count}: {}", request::describe(&capture)));
            let capture = follow::until_finished(&remote, capture, &Progress::new()).await?;
            delivery.deliver(Source::Collector(&remote), &capture, &client).await
        };
        failed += match saved.await {
            Ok(targets) => usize::from(targets),
            Err(error) if error.is::<Gone>() => return Err(error),
            Err(error) => {
                note(&format!("round {number} of {count} failed: {error:#}"));
                1
            }
        };
    }
    Ok(deliver::exit_code(failed, false))
}
