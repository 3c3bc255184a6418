//! Rollouts, and the sides of a comparison, over gRPC.

use pilotlight_proto::v1::insight_service_server::InsightService;
use pilotlight_proto::v1::{
    ListRolloutsRequest, ListRolloutsResponse, MergeProfileRequest, MergeProfileResponse,
};
use tonic::{Request, Response, Result};

use crate::memory;
use crate::query::{QueryError, Selection, WarmUp};
use crate::rollouts::Insights;

#[tonic::async_trait]
impl InsightService for Insights {
    async fn list_rollouts(
        &self,
        request: Request<ListRolloutsRequest>,
    ) -> Result<Response<ListRolloutsResponse>> {
        let ListRolloutsRequest { from, to } = request.get_ref();
        Ok(Response::new(self.list(from, to).await?))
    }

    async fn split_profile(
        &self,
        request: Request<MergeProfileRequest>,
    ) -> Result<Response<MergeProfileResponse>> {
        let MergeProfileRequest { query, from, to, .. } = request.get_ref();
        let selection = Selection::parse(query, from, to)?;
        let (side, mut warnings) = self.querier.split(&selection, WarmUp::Kept).await?;
        if side.is_empty() && warnings.is_empty() {
            warnings.push(self.querier.why_empty(&selection).await?.message);
        }
        let block = memory::blocking(move || side.to_block().encode()).await;
        let (block, _) = block.map_err(QueryError::from)?;
        let block = block.map_err(|error| QueryError::TooLarge(error.to_string()))?;
        Ok(Response::new(MergeProfileResponse { block: block.into(), warnings, reading: None }))
    }
}
