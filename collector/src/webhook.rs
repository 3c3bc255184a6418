//! Posts regressions and OOM kills to a URL: as JSON that a chat can show, or as Alertmanager's alerts.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::text::printable;
use reqwest::redirect::Policy;
use serde::Serialize;
use serde_json::{Map, Value, json};
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Only Alertmanager and its like have this path, so it chooses the format.
const ALERTMANAGER_PATH: &str = "/api/v2/alerts";
/// An event is posted once, so its alert has to say when it ends.
const ALERT_LASTS: Duration = Duration::from_secs(3600);

/// Where regressions and OOM kills are announced. Its URL is taken for a secret, and never shown.
#[derive(Clone)]
pub struct Webhook {
    url: Url,
    web_url: Option<Url>,
    client: reqwest::Client,
}

#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error("{0} is not an HTTP URL (write it like https://example.com/path)")]
    Url(&'static str),
    #[error("cannot set up --regression-webhook: {0} (install the system's CA certificates)")]
    Client(String),
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Event {
    Regression,
    /// More data has refuted a regression that was posted.
    Withdrawal,
    OomKill,
}

pub(crate) struct Message<'a, T> {
    pub(crate) event: Event,
    pub(crate) text: String,
    /// Relative to the web page.
    pub(crate) link: &'a str,
    /// What it is about, for an alert's labels. A withdrawal has those of its regression.
    pub(crate) labels: Vec<(&'static str, String)>,
    /// Its fields are those of the post.
    pub(crate) subject: &'a T,
}

#[derive(Serialize)]
struct Body<'a, T> {
    /// Slack and its like show this, and pass over the rest.
    text: String,
    event: Event,
    url: Option<String>,
    #[serde(flatten)]
    subject: &'a T,
}

impl Webhook {
    /// `web_url` is where the message's readers reach the web page.
    pub fn new(url: &str, web_url: Option<&str>) -> Result<Self, WebhookError> {
        let parse = |flag, text: &str| {
            let url = Url::parse(text.trim()).ok();
            url.filter(|url| ["http", "https"].contains(&url.scheme()))
                .ok_or(WebhookError::Url(flag))
        };
        let url = parse("--regression-webhook", url)?;
        let web_url = web_url.map(|text| parse("--web-url", text)).transpose()?;
        pilotlight_client::connection::use_ring();
        let client = reqwest::Client::builder()
            .user_agent(concat!("pilotlight/", env!("CARGO_PKG_VERSION")))
            .timeout(TIMEOUT)
            .redirect(Policy::none())
            .build();
        Ok(Self { url, web_url, client: client.map_err(cause_of).map_err(WebhookError::Client)? })
    }

    pub(crate) async fn post(&self, message: Message<'_, impl Serialize>) -> Result<(), String> {
        let url =
            self.web_url.as_ref().and_then(|base| base.join(message.link).ok()).map(String::from);
        let request = self.client.post(self.url.clone());
        let request = match self.url.path().ends_with(ALERTMANAGER_PATH) {
            true => request.json(&[alert(message, url, Timestamp::now())]),
            false => request.json(&body(message, url)),
        };
        match request.send().await.map_err(cause_of)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("it answered {status}")),
        }
    }
}

fn body<T>(
    Message { event, text, subject, .. }: Message<'_, T>,
    url: Option<String>,
) -> Body<'_, T> {
    let text = url.iter().fold(for_chat(&text), |text, url| format!("{text}\n{url}"));
    Body { text, event, url, subject }
}

/// A `postableAlert` of Alertmanager's `api/v2/openapi.yaml`. Alerts with equal labels are one, and
/// one whose `endsAt` has passed is resolved.
fn alert<T>(message: Message<'_, T>, url: Option<String>, now: Timestamp) -> Value {
    let (name, ends) = match message.event {
        Event::Regression => ("PilotlightRegression", now + ALERT_LASTS),
        Event::Withdrawal => ("PilotlightRegression", now),
        Event::OomKill => ("PilotlightOomKill", now + ALERT_LASTS),
    };
    let own = [("alertname", name.to_owned()), ("severity", "warning".to_owned())];
    let labels = message.labels.into_iter().chain(own).filter(|(_, value)| !value.is_empty());
    let mut alert = json!({
        "labels": Map::from_iter(labels.map(|(name, value)| (name.to_owned(), value.into()))),
        "annotations": {"summary": for_chat(&message.text)},
        "startsAt": now.to_string(),
        "endsAt": ends.to_string(),
    });
    if let Some(url) = url {
        alert["generatorURL"] = url.into();
    }
    alert
}

/// With these three, a name could make a link or call a whole channel. Alertmanager passes an
/// annotation to a chat as it is.
fn for_chat(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn cause_of(error: reqwest::Error) -> String {
    pilotlight_client::causes::root_cause(&error.without_url())
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").finish_non_exhaustive()
    }
}
