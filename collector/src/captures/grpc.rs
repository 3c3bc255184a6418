//! Captures over gRPC.

use axum::extract::ConnectInfo;
use futures_util::stream::{self, BoxStream, StreamExt};
use pilotlight_proto::v1::capture_service_server::CaptureService;
use pilotlight_proto::v1::{
    Capture, CaptureRef, FilePiece, GetCaptureOriginalRequest, GetCaptureProfileRequest,
    GetCaptureProfileResponse, ListCapturesRequest, ListCapturesResponse, StartCaptureRequest,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Result};

use super::Captures;
use crate::listener::Peer;
use crate::query::QueryError;

const PIECE_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl CaptureService for Captures {
    type WatchCaptureStream = ReceiverStream<Result<Capture>>;
    type GetCaptureOriginalStream = BoxStream<'static, Result<FilePiece>>;

    async fn start_capture(
        &self,
        request: Request<StartCaptureRequest>,
    ) -> Result<Response<Capture>> {
        let peer = request.extensions().get::<ConnectInfo<Peer>>();
        let peer = peer.map(|ConnectInfo(Peer(peer))| peer.ip());
        self.start(request.into_inner(), peer).await.map(Response::new)
    }

    async fn watch_capture(
        &self,
        request: Request<CaptureRef>,
    ) -> Result<Response<Self::WatchCaptureStream>> {
        let pass = request.extensions().get().cloned();
        self.watch(&request.get_ref().id, pass).await.map(Response::new)
    }

    async fn get_capture(&self, request: Request<CaptureRef>) -> Result<Response<Capture>> {
        self.get(&request.get_ref().id).await.map(Response::new)
    }

    async fn list_captures(
        &self,
        request: Request<ListCapturesRequest>,
    ) -> Result<Response<ListCapturesResponse>> {
        Ok(Response::new(ListCapturesResponse { captures: self.list(request.into_inner()).await? }))
    }

    async fn cancel_capture(&self, request: Request<CaptureRef>) -> Result<Response<Capture>> {
        self.cancel(&request.get_ref().id).await.map(Response::new)
    }

    async fn get_capture_profile(
        &self,
        request: Request<GetCaptureProfileRequest>,
    ) -> Result<Response<GetCaptureProfileResponse>> {
        let (merged, _) = self.profile(request.into_inner()).await?;
        let response = merged.render(|profile, warnings| match profile.into_block().encode() {
            Ok(block) => Ok(GetCaptureProfileResponse { block: block.into(), warnings }),
            Err(error) => Err(QueryError::TooLarge(error.to_string())),
        });
        Ok(Response::new(response.await?))
    }

    async fn get_capture_original(
        &self,
        request: Request<GetCaptureOriginalRequest>,
    ) -> Result<Response<Self::GetCaptureOriginalStream>> {
        let (_, mut rest) = self.original(request.into_inner()).await?;
        let pieces = std::iter::from_fn(move || {
            let data = rest.split_to(rest.len().min(PIECE_BYTES));
            (!data.is_empty()).then_some(Ok(FilePiece { data }))
        });
        Ok(Response::new(stream::iter(pieces).boxed()))
    }
}
