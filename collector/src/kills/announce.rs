//! Posts each kill's account to the webhook, once.

use std::time::Duration;

use jiff::Timestamp;
use pilotlight_compact::{HOUR, MINUTE, SECOND};
use pilotlight_proto::v1::KillAccount;
use tokio::time::sleep;
use tonic::{Code, Status};

use super::Kills;
use crate::jobs::Failing;
use crate::store::{CaptureId, StoreError, nanos};
use crate::webhook::{Event, Message, Webhook};

const PAUSE: Duration = Duration::from_secs(2);
/// A collector that has not posted a kill by then is taken to have stopped.
const CLAIMED_FOR: i64 = 5 * MINUTE;
/// An older kill is no news.
const ANNOUNCED_FOR: i64 = 2 * HOUR;

impl Kills {
    /// Runs for as long as it is polled.
    pub(crate) async fn announce(&self, webhook: &Webhook) {
        let mut failing = Failing::default();
        loop {
            sleep(PAUSE).await;
            let passed = self.post_due(webhook).await;
            if let Some(Err(error)) = failing.change(&passed) {
                tracing::warn!("cannot post OOM kills: {error}");
            }
        }
    }

    async fn post_due(&self, webhook: &Webhook) -> Result<(), StoreError> {
        let catalog = &self.store.catalog;
        loop {
            let now = nanos(Timestamp::now());
            let Some((id, killed)) = catalog.claim_kill_post(now, now + CLAIMED_FOR).await? else {
                return Ok(());
            };
            let is_news = now <= killed.saturating_add(ANNOUNCED_FOR);
            let pause = if is_news { self.post(webhook, id).await } else { None };
            catalog.release_kill_post(id, pause.map(|pause| now + pause)).await?;
        }
    }

    /// Gives the nanoseconds after which to try again, if it was not posted.
    async fn post(&self, webhook: &Webhook, id: CaptureId) -> Option<i64> {
        let id = id.to_string();
        let worked_out = self.querier.within_budget(|| self.account(&id)).await;
        let account = match worked_out.map_err(Status::from).and_then(|(account, _)| account) {
            Ok(account) => account,
            // Its profiles are still being stored.
            Err(status) if status.code() == Code::FailedPrecondition => return Some(SECOND),
            Err(status) => {
                let cause = status.message();
                tracing::warn!(
                    id,
                    "cannot give an account of a kill, so it is tried again: {cause}"
                );
                return Some(MINUTE);
            }
        };
        let cause = webhook.post(message(&account)).await.err()?;
        tracing::warn!("--regression-webhook did not take a post, so it is tried again: {cause}");
        self.metrics.webhook_failures.inc();
        Some(MINUTE)
    }
}

fn message(account: &KillAccount) -> Message<'_, KillAccount> {
    let KillAccount { namespace, pod, container, headline, confidence, link, .. } = account;
    let names = [namespace, pod, container].into_iter().filter(|name| !name.is_empty());
    let place = Vec::from_iter(names.map(String::as_str)).join("/");
    let text = format!("{place} ran out of memory. {headline} Confidence: {confidence}.");
    let labels = [
        ("namespace", namespace),
        ("workload", &account.workload),
        ("pod", pod),
        ("container", container),
    ];
    let labels = labels.map(|(name, value)| (name, value.clone())).into();
    Message { event: Event::OomKill, text, link, labels, subject: account }
}
