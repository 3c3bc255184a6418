//! Bounds the memory of the results that are coming in, by their size.
//!
//! A result may take minutes to cross a slow link. With a fixed number of permits, a few such would
//! keep all others waiting.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Buf;
use futures_util::{StreamExt, stream};
use pilotlight_proto::MAX_DELIVERY_BYTES;
use tokio::time::timeout;
use tonic::Status;

use crate::memory::{Pool, Reservation};
use crate::protocol::grpc::PREFIX_BYTES;

const DELIVER: &str = "/pilotlight.v1.ControlService/Deliver";
/// An agent whose result gets no room in this time sends it again later.
const MAX_WAIT: Duration = Duration::from_secs(20);

/// Lets an agent's result in once there is memory for it in this pool.
#[derive(Clone, Debug)]
pub(crate) struct DeliveryAdmission(pub(crate) Pool);

/// The memory that is reserved for one result. It travels in the request's extensions.
pub(super) type SharedReservation = Arc<Reservation>;

impl DeliveryAdmission {
    /// The middleware in front of the gRPC services.
    pub(crate) async fn admit(
        State(admission): State<Self>,
        request: Request,
        next: Next,
    ) -> Response {
        if request.uri().path() != DELIVER {
            return next.run(request).await;
        }
        let (mut head, body) = request.into_parts();
        let mut chunks = body.into_data_stream();
        let mut start = Vec::new();
        while start.len() < PREFIX_BYTES {
            match chunks.next().await {
                Some(Ok(chunk)) => start.extend_from_slice(&chunk),
                Some(Err(error)) => return Status::from_error(error.into_inner()).into_http(),
                None => break,
            }
        }
        // The service refuses a message that is too long, or cut short.
        let length = start.get(1..PREFIX_BYTES).map_or(0, |mut length| length.get_u32());
        let room = admission.0.reserve(MAX_DELIVERY_BYTES.min(length as usize));
        let Ok(reservation) = timeout(MAX_WAIT, room).await else {
            let full = "the collector's memory for results that are coming in is taken";
            return Status::unavailable(full).into_http();
        };
        head.extensions.insert(SharedReservation::new(reservation));
        let body = Body::from_stream(stream::iter([Ok(start.into())]).chain(chunks));
        next.run(Request::from_parts(head, body)).await
    }
}
