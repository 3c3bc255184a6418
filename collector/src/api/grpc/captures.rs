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

use crate::captures::Captures;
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
impl CaptureService for Captures {
    type WatchCaptureStream = ReceiverStream<Result<Capture>>;
    type GetCaptureOriginalStream = Pieces;
    type GetCaptureTimelineStream = Pieces;

    async fn start_capture(
        &self,
        request: Request<StartCaptureRequest>,
    ) -> Result<Response<Capture>> {
        let peer = peer_of(&request);
        self.start(request.into_inner(), peer).await.map(Response::new)
    }

    async fn watch_capture(
        &self,
        request: Request<CaptureRef>,
    ) -> Result<Response<Self::WatchCaptureStream>> {
        let authorization = request.extensions().get().cloned();
        self.watch(&request.get_ref().id, authorization).await.map(Response::new)
    }

    async fn get_capture(&self, request: Request<CaptureRef>) -> Result<Response<Capture>> {
        self.get(&request.get_ref().id).await.map(Response::new)
    }

    async fn list_captures(
        &self,
        request: Request<ListCapturesRequest>,
    ) -> Result<Response<ListCapturesResponse>> {
        Ok(Response::new(ListCapturesResponse {
            captures: self.list(request.into_inner(), None).await?,
        }))
    }

    async fn cancel_capture(&self, request: Request<CaptureRef>) -> Result<Response<Capture>> {
        self.cancel(&request.get_ref().id).await.map(Response::new)
    }

    async fn get_capture_profile(
        &self,
        request: Request<GetCaptureProfileRequest>,
    ) -> Result<Response<GetCaptureProfileResponse>> {
        let merged = self.profile(request.into_inner()).await?;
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
        Ok(in_pieces(self.original(request.into_inner()).await?.1))
    }

    async fn get_capture_timeline(
        &self,
        request: Request<GetCaptureTimelineRequest>,
    ) -> Result<Response<Self::GetCaptureTimelineStream>> {
        Ok(in_pieces(self.encoded_timeline(request.get_ref()).await?))
    }
}

#[tonic::async_trait]
impl GoCaptureService for Captures {
    async fn start_go_capture(
        &self,
        request: Request<StartGoCaptureRequest>,
    ) -> Result<Response<Capture>> {
        let peer = peer_of(&request);
        self.start_go(request.into_inner(), peer).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl RoundsService for Captures {
    async fn start_rounds(
        &self,
        request: Request<StartRoundsRequest>,
    ) -> Result<Response<Capture>> {
        let peer = peer_of(&request);
        self.start_repeating(request.into_inner(), peer).await.map(Response::new)
    }

    async fn stop_rounds(&self, request: Request<CaptureRef>) -> Result<Response<RoundList>> {
        self.stop_repeating(&request.get_ref().id).await.map(Response::new)
    }
}
