//! Captures over gRPC.

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use pilotlight_proto::v1::capture_service_server::CaptureService;
use pilotlight_proto::v1::go_capture_service_server::GoCaptureService;
use pilotlight_proto::v1::rounds_service_server::RoundsService;
use pilotlight_proto::v1::{
    Capture, CaptureRef, FilePiece, GetCaptureOriginalRequest, GetCaptureProfileRequest,
    GetCaptureProfileResponse, GetCaptureTimelineRequest, ListCapturesRequest,
    ListCapturesResponse, RoundList, StartCaptureRequest, StartGoCaptureRequest,
    StartRoundsRequest,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Result};

use crate::access::Authorization;
use crate::api::services::Gated;
use crate::listener::peer_of;
use crate::query::QueryError;

const PIECE_BYTES: usize = 1 << 20;

type Pieces = BoxStream<'static, Result<FilePiece>>;

fn in_pieces(mut rest: Bytes) -> Response<Pieces> {
    let pieces = std::iter::from_fn(move || {
        let data = rest.split_to(rest.len().min(PIECE_BYTES));
        (!data.is_empty()).then_some(Ok(FilePiece { data }))
    });
    Response::new(stream::iter(pieces).boxed())
}

#[tonic::async_trait]
impl CaptureService for Gated {
    type WatchCaptureStream = ReceiverStream<Result<Capture>>;
    type GetCaptureOriginalStream = Pieces;
    type GetCaptureTimelineStream = Pieces;

    async fn start_capture(
        &self,
        request: Request<StartCaptureRequest>,
    ) -> Result<Response<Capture>> {
        let captures = self.of(&request).captures;
        let peer = peer_of(&request);
        captures.start(request.into_inner(), peer).await.map(Response::new)
    }

    async fn watch_capture(
        &self,
        request: Request<CaptureRef>,
    ) -> Result<Response<Self::WatchCaptureStream>> {
        let captures = self.of(&request).captures;
        let authorization = Authorization::of(&request)?;
        captures.watch(&request.get_ref().id, authorization).await.map(Response::new)
    }

    async fn get_capture(&self, request: Request<CaptureRef>) -> Result<Response<Capture>> {
        let captures = self.of(&request).captures;
        captures.get(&request.get_ref().id).await.map(Response::new)
    }

    async fn list_captures(
        &self,
        request: Request<ListCapturesRequest>,
    ) -> Result<Response<ListCapturesResponse>> {
        let captures = self.of(&request).captures;
        Ok(Response::new(ListCapturesResponse {
            captures: captures.list(request.into_inner(), None).await?,
        }))
    }

    async fn cancel_capture(&self, request: Request<CaptureRef>) -> Result<Response<Capture>> {
        let captures = self.of(&request).captures;
        captures.cancel(&request.get_ref().id).await.map(Response::new)
    }

    async fn get_capture_profile(
        &self,
        request: Request<GetCaptureProfileRequest>,
    ) -> Result<Response<GetCaptureProfileResponse>> {
        let captures = self.of(&request).captures;
        let merged = captures.profile(request.into_inner()).await?;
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
        let captures = self.of(&request).captures;
        Ok(in_pieces(captures.original(request.into_inner()).await?.1))
    }

    async fn get_capture_timeline(
        &self,
        request: Request<GetCaptureTimelineRequest>,
    ) -> Result<Response<Self::GetCaptureTimelineStream>> {
        let captures = self.of(&request).captures;
        Ok(in_pieces(captures.encoded_timeline(request.get_ref()).await?))
    }
}

#[tonic::async_trait]
impl GoCaptureService for Gated {
    async fn start_go_capture(
        &self,
        request: Request<StartGoCaptureRequest>,
    ) -> Result<Response<Capture>> {
        let captures = self.of(&request).captures;
        let peer = peer_of(&request);
        captures.start_go(request.into_inner(), peer).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl RoundsService for Gated {
    async fn start_rounds(
        &self,
        request: Request<StartRoundsRequest>,
    ) -> Result<Response<Capture>> {
        let captures = self.of(&request).captures;
        let peer = peer_of(&request);
        captures.start_repeating(request.into_inner(), peer).await.map(Response::new)
    }

    async fn stop_rounds(&self, request: Request<CaptureRef>) -> Result<Response<RoundList>> {
        let captures = self.of(&request).captures;
        captures.stop_repeating(&request.get_ref().id).await.map(Response::new)
    }
}
