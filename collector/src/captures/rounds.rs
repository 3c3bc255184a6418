//! Repeats a capture with no client present. Each round is a capture like any other.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_compact::SECOND;
use pilotlight_profile::text::printable;
use pilotlight_proto::v1::start_rounds_request::Request as Asked;
use pilotlight_proto::v1::{Capture, Round, RoundList, StartRoundsRequest};
use tokio::time::{Instant, sleep};
use tonic::{Result, Status};

use super::request::Request;
use super::{Captures, parse_id};
use crate::jobs::Failing;
use crate::rights::{Caller, Namespaces};
use crate::store::{CaptureId, Schedule, StoreError, StoredRound, ago, nanos};

const DAY: u64 = pilotlight_compact::DAY as u64;
const MAX_ROUNDS: u64 = 2000;
const MAX_SCHEDULES: i64 = 16;
const MAX_ERROR_CHARS: usize = 600;
/// A round that has no capture after this long never will.
const STARTING: i64 = 10 * SECOND;
const POLL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

fn check(asked: &StartRoundsRequest) -> Result<Request> {
    let request = match asked.request.clone() {
        Some(Asked::Capture(capture)) => Request::check(capture),
        Some(Asked::GoCapture(capture)) => Request::check_go(capture),
        None => Err("the request does not say which capture to repeat".into()),
    };
    request.map_err(Status::invalid_argument)
}

impl Captures {
    pub(crate) async fn start_repeating(
        &self,
        asked: StartRoundsRequest,
        peer: Option<IpAddr>,
    ) -> Result<Capture> {
        let request = check(&asked)?;
        let every = asked.every_nanos;
        let lasts = asked.for_nanos;
        let lasts = if lasts == 0 { DAY } else { lasts };
        let refuse = |why: &str| Err(Status::invalid_argument(why));
        if Duration::from_nanos(every) < request.duration {
            return refuse("a round is longer than the time between two (shorten it)");
        } else if every.max(lasts) > 7 * DAY {
            return refuse("rounds may go on for up to 7 days");
        } else if asked.for_nanos.div_ceil(every) > MAX_ROUNDS {
            return refuse(&format!("that is over {MAX_ROUNDS} rounds (take them less often)"));
        }
        let lasts = lasts.min(every.saturating_mul(MAX_ROUNDS));
        let catalog = &self.store.catalog;
        let now = Timestamp::now();
        if catalog.running_schedules(nanos(now)).await? >= MAX_SCHEDULES {
            return Err(Status::unavailable(format!(
                "the collector is at its limit of {MAX_SCHEDULES} repeated captures (gather one)"
            )));
        }
        let user = self.querier.caller().user.clone();
        let mut schedule = Schedule { id: CaptureId::new(now), due: 0, request: asked, user };
        // Later rounds are started with nobody there whose rights could be asked.
        if schedule.namespace().is_none() && !self.visible().is_all() {
            self.check_rights(&request)?;
            return refuse(
                "rounds that are not open to every namespace keep to one (name it with -n)",
            );
        }
        let first = self.begin(schedule.id, request, peer).await?;
        let started = first.created_unix_nanos;
        schedule.due = started + every as i64;
        catalog.add_schedule(&schedule, started + lasts as i64).await?;
        Ok(first)
    }

    /// Gives the rounds after the first. There are none if the caller has no such schedule.
    pub(super) async fn stop_schedule(&self, id: CaptureId) -> Result<Vec<StoredRound>> {
        let catalog = &self.store.catalog;
        let Some(schedule) = catalog.find_schedule(id, self.visible()).await? else {
            return Ok(Vec::new());
        };
        catalog.stop_schedule(&schedule).await?;
        Ok(catalog.rounds(&schedule).await?)
    }

    pub(crate) async fn stop_repeating(&self, id: &str) -> Result<RoundList> {
        let later = self.stop_schedule(parse_id(id)?).await?;
        let now = nanos(Timestamp::now());
        let first = match self.get(id).await {
            Ok(Capture { id: capture_id, created_unix_nanos, .. }) => {
                Round { created_unix_nanos, capture_id, error: String::new() }
            }
            Err(status) if later.is_empty() || status.code() != tonic::Code::NotFound => {
                return Err(status);
            }
            Err(_) => Round { error: GONE.into(), ..Round::default() },
        };
        let later = later.into_iter().map(|round| describe(round, now));
        Ok(RoundList { rounds: [first].into_iter().chain(later).collect() })
    }

    /// Starts the rounds that are due, for as long as it is polled.
    pub(crate) async fn repeat(&self) {
        let mut failing = Failing::default();
        let mut next_sweep = Instant::now();
        loop {
            let mut outcome = self.start_due_rounds().await;
            if outcome.is_ok() && Instant::now() >= next_sweep {
                next_sweep += SWEEP_INTERVAL;
                let before = ago(Timestamp::now(), self.store.retention().capture_age);
                outcome = self.store.catalog.forget_schedules(nanos(before)).await;
            }
            if let Some(Err(error)) = failing.change(&outcome) {
                tracing::warn!("cannot repeat captures: {error}");
            }
            sleep(POLL).await;
        }
    }

    async fn start_due_rounds(&self) -> Result<(), StoreError> {
        let catalog = &self.store.catalog;
        for schedule in catalog.due_schedules(nanos(Timestamp::now())).await? {
            let now = Timestamp::now();
            let id = CaptureId::new(now);
            let now = nanos(now);
            let next = next_due(schedule.due, schedule.request.every_nanos as i64, now);
            if !catalog.claim_round(&schedule, id, now, next).await? {
                continue;
            }
            // Whoever sees its namespace sees why a round failed, so that must tell of no other.
            let only = schedule.namespace().map(|name| Namespaces::only([name.to_owned()]));
            let caller = Caller::in_namespaces(only.unwrap_or(Namespaces::All));
            let captures = self.for_caller(Caller { user: schedule.user.clone(), ..caller });
            let begun = async { captures.begin(id, check(&schedule.request)?, None).await };
            if let Err(status) = begun.await {
                let error: String = status.message().chars().take(MAX_ERROR_CHARS).collect();
                tracing::warn!(id = %schedule.id, "a round failed: {}", printable(&error));
                catalog.fail_round(schedule.id, now, &printable(&error)).await?;
            }
        }
        Ok(())
    }
}

const GONE: &str = "its capture was deleted to make room, or lost in a restart \
                    (captures may take a quarter of the collector's --max-size)";

fn describe(stored: StoredRound, now: i64) -> Round {
    let StoredRound { created, capture, has_capture, mut error } = stored;
    if !has_capture && error.is_empty() && now - created > STARTING {
        error = GONE.into();
    }
    let capture_id = if has_capture { capture.to_string() } else { String::new() };
    Round { created_unix_nanos: created, capture_id, error }
}

/// Rounds that were missed are left out. Two never share a second, by which their files are named.
fn next_due(due: i64, every: i64, now: i64) -> i64 {
    (due + every * (1 + (now - due) / every)).max(now + SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A late round does not shift the later ones, and an outage is not made up for.
    #[test]
    fn rounds_keep_their_beat() {
        let next = |now: i64| next_due(300 * SECOND, 300 * SECOND, now * SECOND) / SECOND;
        assert_eq!([300, 340, 1000].map(next), [600, 600, 1200]);
    }
}
