//! The captures that begin on a node: by one of its rules, or with an OOM kill.

use jiff::Timestamp;
use pilotlight_compact::SECOND;
use pilotlight_proto::capture::OOM_KILL;
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::rule_service_server::RuleService;
use pilotlight_proto::v1::{
    Capture, CaptureRef, CaptureTarget, Container, Delivery, StartCaptureRequest,
    StartGoCaptureRequest,
};
use tonic::{Response, Result, Status};

use super::request::{Request, profile_types};
use super::{Captures, GRACE, choose};
use crate::listener::peer_of;
use crate::rights::Caller;
use crate::store::{CaptureId, nanos};

/// `resident`, `last_fault`, `cpu` and `heap`.
const MAX_KILL_EVENTS: usize = 4;

#[tonic::async_trait]
impl RuleService for Captures {
    async fn start_rule_capture(
        &self,
        request: tonic::Request<StartGoCaptureRequest>,
    ) -> Result<Response<CaptureRef>> {
        let peer = peer_of(&request);
        let caller = Caller::of(request.extensions().get());
        let mut asked = request.into_inner();
        let request = match asked.port.is_empty() {
            true => Request::check(asked.capture.unwrap_or_default()),
            false => {
                // A rule looks back where it can, and Go's own profiles cannot.
                asked.capture.iter_mut().for_each(|capture| capture.last.clear());
                Request::check_go(asked)
            }
        };
        let request = request.map_err(Status::invalid_argument)?;
        let StartCaptureRequest { nodes, container, requested_by, .. } = &request.fields;
        if nodes.len() != 1 || container.is_empty() || !requested_by.starts_with("rule ") {
            let message = "a rule's capture names its rule, one node and one container";
            return Err(Status::invalid_argument(message));
        }
        caller.check_node(&nodes[0])?;
        // It is the rule that asks, and not the agent's service account.
        let caller = Caller { user: String::new(), ..caller };
        let Capture { id, .. } =
            self.for_caller(caller).begin(CaptureId::new(Timestamp::now()), request, peer).await?;
        Ok(Response::new(CaptureRef { id }))
    }
}

impl Captures {
    /// Lists the capture that a delivery is for, unless it is listed, or cannot be.
    pub(super) async fn note_kill(
        &self,
        id: CaptureId,
        container: &Container,
        delivery: &Delivery,
    ) -> Result<()> {
        let asked = Request::check(StartCaptureRequest {
            namespace: container.namespace.clone(),
            pods: Vec::from_iter(Some(container.pod.clone()).filter(|pod| !pod.is_empty())),
            container: container.name.clone(),
            nodes: vec![delivery.node.clone()],
            requested_by: OOM_KILL.into(),
            reason: "the last profiles before the container ran out of memory".into(),
            ..StartCaptureRequest::default()
        });
        let (Ok(Request { mut fields, .. }), None) =
            (asked, self.store.catalog.capture(id, self.visible()).await?)
        else {
            return Ok(());
        };
        let events = delivery.profiles.iter().map(|profile| profile.event.clone());
        fields.events =
            events.filter(|event| !profile_types(event).is_empty()).take(MAX_KILL_EVENTS).collect();
        let now = Timestamp::now();
        let killed = delivery.ended_unix_nanos;
        let duration_nanos = killed.saturating_sub(delivery.started_unix_nanos).max(0) as u64;
        fields.duration = format!("{}s", duration_nanos.div_ceil(SECOND as u64));
        let target = choose::target(0, (&delivery.node, container));
        let capture = Capture {
            request: Some(fields),
            duration_nanos,
            created_unix_nanos: killed.min(nanos(now)),
            deadline_unix_nanos: nanos(now + GRACE),
            targets: vec![CaptureTarget { state: State::Finishing.into(), ..target }],
            ..Capture::default()
        };
        self.store.catalog.add_capture(id, capture, i64::MAX).await?;
        self.metrics.captures.inc();
        Ok(())
    }
}
