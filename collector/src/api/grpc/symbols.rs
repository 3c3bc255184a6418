//! Debug files over gRPC.

use futures_util::{StreamExt, TryStreamExt, future, stream};
use pilotlight_proto::v1::symbol_service_server::SymbolService;
use pilotlight_proto::v1::{
    DebugFilePiece, FindDebugFileRequest, FindDebugFileResponse, ListMissingSymbolsRequest,
    MissingSymbols, UploadDebugFileResponse,
};
use tonic::{Request, Response, Result, Streaming};

use crate::api::services::Gated;
use crate::query::Selection;
use crate::symbols::Expected;

#[tonic::async_trait]
impl SymbolService for Gated {
    async fn find_debug_file(
        &self,
        request: Request<FindDebugFileRequest>,
    ) -> Result<Response<FindDebugFileResponse>> {
        let querier = self.of(&request).querier;
        let file = querier.symbols.find(&request.get_ref().build_id).await?;
        Ok(Response::new(FindDebugFileResponse { file }))
    }

    async fn upload_debug_file(
        &self,
        request: Request<Streaming<DebugFilePiece>>,
    ) -> Result<Response<UploadDebugFileResponse>> {
        let querier = self.of(&request).querier;
        let mut rest = request.into_inner();
        let first = rest.message().await?.unwrap_or_default();
        let expected =
            Expected { bytes: Some(first.file_bytes), build_id: None, replaces: first.replace };
        let pieces = stream::once(future::ok(first)).chain(rest).map_ok(|piece| piece.data);
        querier.symbols.take(expected, pieces.boxed()).await.map(Response::new)
    }

    async fn list_missing_symbols(
        &self,
        request: Request<ListMissingSymbolsRequest>,
    ) -> Result<Response<MissingSymbols>> {
        let querier = self.of(&request).querier;
        let ListMissingSymbolsRequest { query, from, to } = request.into_inner();
        Ok(Response::new(querier.missing_symbols(&Selection::parse(&query, &from, &to)?).await?))
    }
}
