//! An agent's control stream: its containers and progress come in, and its orders go out.

use jiff::Timestamp;
use pilotlight_proto::v1::control_service_server::ControlService;
use pilotlight_proto::v1::endpoint_service_server::EndpointService;
use pilotlight_proto::v1::{Delivery, EndpointList, NodeReport, Orders, Receipt};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Result, Status, Streaming};

use super::dispatch::orders_for;
use super::inbox::Room;
use super::{Captures, shutting_down};
use crate::access::Authorization;
use crate::ingest::{HEARTBEAT_INTERVAL, MAX_SILENCE, check_name, with_time};

#[tonic::async_trait]
impl ControlService for Captures {
    type TakeOrdersStream = ReceiverStream<Result<Orders>>;

    async fn take_orders(
        &self,
        request: Request<Streaming<NodeReport>>,
    ) -> Result<Response<Self::TakeOrdersStream>> {
        let authorization = request.extensions().get::<Authorization>().cloned();
        let mut reports = request.into_inner();
        let first = next(&mut reports).await?.unwrap_or_default();
        check_name(&first.node)?;
        let node = first.node.clone();
        self.note(&node, first).await?;
        let (orders, receiver) = mpsc::channel(2);
        let captures = self.clone();
        tokio::spawn(async move {
            let ended = tokio::select! {
                ended = captures.take_reports(&node, reports, authorization.as_ref()) => ended,
                ended = captures.send_orders(&node, &orders, authorization.as_ref()) => ended,
                () = captures.shutdown.cancelled() => Err(shutting_down()),
            };
            if let Err(status) = ended {
                tracing::debug!(node, "an agent's control stream ended: {}", status.message());
                _ = orders.try_send(Err(status));
            }
        });
        Ok(with_time(ReceiverStream::new(receiver)))
    }

    async fn deliver(&self, request: Request<Streaming<Delivery>>) -> Result<Response<Receipt>> {
        let room = request.extensions().get::<Room>().cloned();
        // It may take as long as it needs. The server ends a body that stalls.
        if let Some(delivery) = request.into_inner().message().await? {
            let permit = self.deliveries.clone().acquire_owned().await;
            // Apart from the request, so that an agent that hangs up cannot cut it off half-way.
            let captures = self.clone();
            let settled =
                tokio::spawn(async move { (captures.settle(delivery).await, permit, room).0 });
            settled.await.map_err(|error| Status::internal(error.to_string()))??;
        }
        Ok(Response::new(Receipt {}))
    }
}

#[tonic::async_trait]
impl EndpointService for Captures {
    async fn report_endpoints(&self, request: Request<EndpointList>) -> Result<Response<Receipt>> {
        check_name(&request.get_ref().node)?;
        self.store.catalog.saw_endpoints(request.get_ref(), Timestamp::now()).await?;
        Ok(Response::new(Receipt {}))
    }
}

impl Captures {
    async fn take_reports(
        &self,
        node: &str,
        mut reports: Streaming<NodeReport>,
        authorization: Option<&Authorization>,
    ) -> Result<()> {
        while let Some(report) = next(&mut reports).await? {
            authorization.map_or(Ok(()), Authorization::renew)?;
            self.note(node, report).await?;
        }
        Ok(())
    }

    /// A failure ends the stream, and the agent then reports everything again.
    async fn note(&self, node: &str, report: NodeReport) -> Result<()> {
        let NodeReport { containers, progress, .. } = report;
        if containers.is_some() || progress.is_empty() {
            self.store.catalog.saw_node(node, containers.as_ref(), Timestamp::now()).await?;
        }
        if !progress.is_empty() {
            self.store.catalog.note_progress(node, &progress).await?;
            self.changed.send_replace(());
        }
        Ok(())
    }

    async fn send_orders(
        &self,
        node: &str,
        sender: &mpsc::Sender<Result<Orders>>,
        authorization: Option<&Authorization>,
    ) -> Result<()> {
        // The agent may have heard of a newer capture from another collector, and would end it if
        // these orders lacked it.
        let opened = Instant::now();
        self.changed.send_replace(());
        _ = self.work_read_at.subscribe().wait_for(|&began| began >= opened).await;
        let mut work = self.work.subscribe();
        let mut sent = None;
        while let Ok(place) = sender.reserve().await {
            let as_of = |work: &Option<Vec<_>>, now| Some(orders_for(node, work.as_ref()?, now));
            // At a fixed time, so that age alone is no change.
            let is_news = |work: &Option<Vec<_>>| as_of(work, Timestamp::UNIX_EPOCH) != sent;
            // With no news, the same orders are a heartbeat.
            _ = timeout(HEARTBEAT_INTERVAL, work.wait_for(is_news)).await;
            let work = work.borrow();
            authorization.map_or(Ok(()), Authorization::renew)?;
            sent = as_of(&work, Timestamp::UNIX_EPOCH);
            place.send(Ok(Orders { orders: as_of(&work, Timestamp::now()).unwrap_or_default() }));
        }
        Ok(())
    }
}

async fn next(reports: &mut Streaming<NodeReport>) -> Result<Option<NodeReport>> {
    let silent = |_| Status::deadline_exceeded("the agent was silent for two minutes");
    timeout(MAX_SILENCE, reports.message()).await.map_err(silent)?
}
