//! What agents call for captures: their orders go out, and their results come in.

use jiff::Timestamp;
use pilotlight_proto::v1::control_service_server::ControlService;
use pilotlight_proto::v1::{Delivery, Orders, Receipt, TakeOrdersRequest};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Result, Status, Streaming};

use super::admission::SharedReservation;
use super::dispatch::orders_for;
use super::{Captures, shutting_down};
use crate::access::Authorization;
use crate::ingest::{HEARTBEAT_INTERVAL, check_name};
use crate::rights::Caller;

#[tonic::async_trait]
impl ControlService for Captures {
    type TakeOrdersStream = ReceiverStream<Result<Orders>>;

    async fn take_orders(
        &self,
        request: Request<TakeOrdersRequest>,
    ) -> Result<Response<Self::TakeOrdersStream>> {
        let authorization = Authorization::of(&request)?;
        let caller = Caller::of(request.extensions().get());
        let TakeOrdersRequest { node } = request.into_inner();
        check_name(&node)?;
        caller.check_node(&node)?;
        let (orders, receiver) = mpsc::channel(2);
        let captures = self.clone();
        tokio::spawn(async move {
            let ended = tokio::select! {
                () = orders.closed() => Ok(()),
                ended = captures.send_orders(&node, &orders, &authorization) => ended,
                () = captures.shutdown.cancelled() => Err(shutting_down()),
            };
            if let Err(status) = ended {
                tracing::debug!(node, "an agent's stream of orders ended: {}", status.message());
                _ = orders.try_send(Err(status));
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    async fn deliver(&self, request: Request<Streaming<Delivery>>) -> Result<Response<Receipt>> {
        let room = request.extensions().get::<SharedReservation>().cloned();
        let caller = Caller::of(request.extensions().get());
        // It may take as long as it needs. The server ends a body that stalls.
        if let Some(delivery) = request.into_inner().message().await? {
            caller.check_node(&delivery.node)?;
            let permit = self.deliveries.clone().acquire_owned().await;
            // Apart from the request, so that an agent that hangs up cannot cut it off half-way.
            let captures = self.clone();
            let settled = tokio::spawn(async move {
                let _held = (permit, room);
                captures.settle(delivery).await
            });
            settled.await.map_err(|error| Status::internal(error.to_string()))??;
        }
        Ok(Response::new(Receipt {}))
    }
}

impl Captures {
    async fn send_orders(
        &self,
        node: &str,
        sender: &mpsc::Sender<Result<Orders>>,
        authorization: &Authorization,
    ) -> Result<()> {
        // The agent may have heard of a newer capture from another collector, and would end it if
        // these orders lacked it.
        let opened = Instant::now();
        self.changed.send_replace(());
        _ = self.work_read_at.subscribe().wait_for(|&began| began >= opened).await;
        let mut work = self.work.subscribe();
        let mut sent = None;
        while let Ok(permit) = sender.reserve().await {
            let as_of = |work: &Option<Vec<_>>, now| Some(orders_for(node, work.as_ref()?, now));
            // At a fixed time, so that age alone is no change.
            let is_news = |work: &Option<Vec<_>>| as_of(work, Timestamp::UNIX_EPOCH) != sent;
            // With no news, the same orders are a heartbeat.
            _ = timeout(HEARTBEAT_INTERVAL, work.wait_for(is_news)).await;
            authorization.renew().await?;
            let work = work.borrow();
            sent = as_of(&work, Timestamp::UNIX_EPOCH);
            permit.send(Ok(Orders { orders: as_of(&work, Timestamp::now()).unwrap_or_default() }));
        }
        Ok(())
    }
}
