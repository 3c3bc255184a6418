//! Captures on demand. The catalog holds all of their state, so they outlast the collector.
//!
//! `request` checks what is asked for and `choose` fixes the targets. `dispatch` turns rows into
//! orders, which `control` sends to agents. Their results come through `admission` to `delivery`, and
//! `fetch` and `timelines` serve them.
//! `go` fixes the targets of a Go capture, and `rounds` repeats a capture. `from_nodes` has those
//! that begin on a node. `list` finds captures, and `series` ties them to the continuous profile.

mod admission;
mod choose;
mod control;
mod delivery;
mod dispatch;
mod fetch;
mod from_nodes;
mod go;
mod list;
mod request;
mod rounds;
mod series;
mod timelines;
mod watch;

use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use pilotlight_proto::capture::ALL_NAMESPACES;
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{Capture, CaptureTarget, StartCaptureRequest, StartGoCaptureRequest};
use tokio::sync::Semaphore;
use tokio::sync::watch::Sender;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::{Result, Status};

pub(crate) use self::admission::DeliveryAdmission;
use self::request::{Go, Request};
use crate::metrics::Metrics;
use crate::query::Querier;
use crate::rights::{Caller, Namespaces};
use crate::store::{CaptureId, Store, StoreError, Work, nanos};

/// How long an agent has to deliver, after the sampling should have ended.
const GRACE: SignedDuration = SignedDuration::from_secs(30);
const MAX_RUNNING: i64 = 64;
const MAX_WATCHES: usize = 256;
/// Results that are checked at one time, which bounds the memory that this takes.
const CONCURRENT_DELIVERIES: usize = 2;

/// Starts, follows and serves captures, with the rights of the caller that its querier has.
#[derive(Clone, Debug)]
pub(crate) struct Captures {
    store: Arc<Store>,
    querier: Querier,
    /// The catalog's `captures_changed`.
    changed: Sender<()>,
    /// `None` until the catalog has been read.
    work: Sender<Option<Vec<Work>>>,
    /// When the reading that gave `work` began.
    work_read_at: Sender<Instant>,
    watches: Arc<Semaphore>,
    deliveries: Arc<Semaphore>,
    metrics: Metrics,
    shutdown: CancellationToken,
}

impl Captures {
    pub(crate) fn new(
        store: Arc<Store>,
        querier: Querier,
        metrics: Metrics,
        shutdown: &CancellationToken,
    ) -> Self {
        Self {
            changed: store.catalog.captures_changed.clone(),
            store,
            querier,
            work: Sender::new(None),
            work_read_at: Sender::new(Instant::now()),
            watches: Arc::new(Semaphore::new(MAX_WATCHES)),
            deliveries: Arc::new(Semaphore::new(CONCURRENT_DELIVERIES)),
            metrics,
            shutdown: shutdown.clone(),
        }
    }

    /// The same captures, as another's querier may see and take them.
    pub(crate) fn with_querier(&self, querier: Querier) -> Self {
        Self { querier, ..self.clone() }
    }

    fn for_caller(&self, caller: Caller) -> Self {
        self.with_querier(self.querier.for_caller(caller))
    }

    fn visible(&self) -> &Namespaces {
        self.querier.visible()
    }

    /// Refuses what plainly reaches past the caller's namespaces. The rest finds no target there.
    fn check_rights(&self, request: &Request) -> Result<()> {
        let open = self.visible();
        let asked = request.fields.namespace.as_str();
        let refusal = match &request.go {
            _ if open.is_all() => return Ok(()),
            Some(Go::Components(_)) => {
                "a component's capture takes the right in every namespace".into()
            }
            _ if ["", ALL_NAMESPACES].contains(&asked) || open.has(asked) => return Ok(()),
            _ => format!(
                "you may not take captures in the namespace {asked:?}, or nothing there is profiled"
            ),
        };
        Err(Status::permission_denied(format!("{refusal} (you may take them in {open})")))
    }

    pub(crate) async fn start(
        &self,
        asked: StartCaptureRequest,
        peer: Option<IpAddr>,
    ) -> Result<Capture> {
        let request = Request::check(asked).map_err(Status::invalid_argument)?;
        self.begin(CaptureId::new(Timestamp::now()), request, peer).await
    }

    pub(crate) async fn start_go(
        &self,
        asked: StartGoCaptureRequest,
        peer: Option<IpAddr>,
    ) -> Result<Capture> {
        let request = Request::check_go(asked).map_err(Status::invalid_argument)?;
        self.begin(CaptureId::new(Timestamp::now()), request, peer).await
    }

    async fn begin(
        &self,
        id: CaptureId,
        request: Request,
        peer: Option<IpAddr>,
    ) -> Result<Capture> {
        let (catalog, now) = (&self.store.catalog, Timestamp::now());
        self.check_rights(&request)?;
        let (nodes, mut unreported) = catalog.nodes(now, self.visible()).await?;
        // Nothing tells whose pods are on those, and a node may be named after its team.
        if !self.visible().is_all() && request.fields.nodes.is_empty() && !unreported.is_empty() {
            unreported = vec!["some nodes".into()];
        }
        let (targets, warnings) = match &request.go {
            None => choose::targets(&request, &nodes, &unreported)?,
            Some(Go::Components(wanted)) => go::components(wanted, &request.fields.nodes, &nodes)?,
            Some(Go::Port(port)) => go::pods(&request, port, &nodes, &unreported)?,
        };
        let mut capture = Capture {
            duration_nanos: request.duration.as_nanos() as u64,
            last_nanos: request.look_back.last.as_nanos() as u64,
            ago_nanos: request.look_back.ago.as_nanos() as u64,
            user: self.querier.caller().user.clone(),
            requested_from: peer.map(|peer| peer.to_canonical().to_string()).unwrap_or_default(),
            created_unix_nanos: nanos(now),
            request: Some(request.fields),
            targets,
            warnings,
            ..Capture::default()
        };
        capture.deadline_unix_nanos = nanos(now + GRACE) + capture.sampling_nanos().cast_signed();
        let added = catalog.add_capture(id, capture, MAX_RUNNING).await?;
        let capture = added.map(series::with_selector).ok_or_else(|| {
            Status::unavailable(format!(
                "the collector is at its limit of {MAX_RUNNING} captures at once \
                 (wait for one to end, or cancel one)"
            ))
        })?;
        self.changed.send_replace(());
        self.metrics.captures.inc();
        capture.targets.iter().for_each(|target| self.count(target));
        let asked = capture.request.as_ref();
        tracing::info!(
            id = capture.id,
            user = capture.user,
            peer = capture.requested_from,
            by = asked.map(|asked| &asked.requested_by),
            reason = asked.map(|asked| &asked.reason),
            targets = capture.targets.len(),
            "started a capture"
        );
        Ok(capture)
    }

    pub(crate) async fn get(&self, id: &str) -> Result<Capture> {
        let id = parse_id(id)?;
        let capture = self.store.catalog.capture(id, self.visible()).await?;
        capture.map(series::with_selector).ok_or_else(|| {
            let open = self.visible();
            let place = if open.is_all() { String::new() } else { format!(" in {open}") };
            Status::not_found(format!(
                "there is no capture {id}{place} (list the captures; old ones are deleted)"
            ))
        })
    }

    pub(crate) async fn cancel(&self, id: &str) -> Result<Capture> {
        let deadline = nanos(Timestamp::now() + GRACE);
        self.stop_schedule(parse_id(id)?).await?;
        self.get(id).await?;
        self.store.catalog.cancel_capture(parse_id(id)?, deadline).await?;
        self.changed.send_replace(());
        self.get(id).await
    }

    fn count(&self, target: &CaptureTarget) {
        let outcome = match target.state() {
            State::Done => "done",
            State::Partial => "partial",
            State::Failed => "failed",
            _ => return,
        };
        self.metrics.capture_targets.of(outcome).inc();
    }
}

fn parse_id(text: &str) -> Result<CaptureId> {
    CaptureId::parse(text).ok_or_else(|| {
        Status::invalid_argument("a capture's id is 16 hexadecimal digits (list the captures)")
    })
}

fn shutting_down() -> Status {
    Status::unavailable("the collector is shutting down")
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        let code = if error.is_outage() { tonic::Code::Unavailable } else { tonic::Code::Internal };
        Self::new(code, error.to_string())
    }
}
