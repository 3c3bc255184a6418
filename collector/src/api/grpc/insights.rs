//! Rollouts, the sides of a comparison, advice and costs, over gRPC.

use pilotlight_proto::v1::insight_service_server::InsightService;
use pilotlight_proto::v1::{
    Advice, Costs, GetAdviceRequest, GetCostsRequest, ListRolloutsRequest, ListRolloutsResponse,
    MergeProfileRequest, MergeProfileResponse,
};
use tonic::{Request, Response, Result};

use crate::api::services::Gated;
use crate::query::{QueryError, Selection, WarmUp};
use crate::{costs, memory};

#[tonic::async_trait]
impl InsightService for Gated {
    async fn list_rollouts(
        &self,
        request: Request<ListRolloutsRequest>,
    ) -> Result<Response<ListRolloutsResponse>> {
        let ListRolloutsRequest { from, to } = request.get_ref();
        Ok(Response::new(self.of(&request).rollouts.list(from, to).await?))
    }

    async fn get_advice(&self, request: Request<GetAdviceRequest>) -> Result<Response<Advice>> {
        let querier = self.of(&request).querier;
        let GetAdviceRequest { query, from, to } = request.get_ref();
        Ok(Response::new(querier.advice(&Selection::parse(query, from, to)?).await?))
    }

    async fn get_costs(&self, request: Request<GetCostsRequest>) -> Result<Response<Costs>> {
        let querier = self.of(&request).querier;
        let GetCostsRequest { query, from, to, by, limit } = request.get_ref();
        let selection = Selection::parse(query, from, to)?;
        let by = Vec::from_iter(by.iter().map(String::as_str));
        Ok(Response::new(costs::by_labels(&querier, &selection, &by, *limit).await?))
    }

    async fn split_profile(
        &self,
        request: Request<MergeProfileRequest>,
    ) -> Result<Response<MergeProfileResponse>> {
        let querier = self.of(&request).querier;
        let MergeProfileRequest { query, from, to, .. } = request.get_ref();
        let selection = Selection::parse(query, from, to)?;
        let (side, mut warnings) = querier.split(&selection, WarmUp::Kept).await?;
        if side.is_empty() && warnings.is_empty() {
            warnings.push(querier.why_empty(&selection).await?.message);
        }
        let block = memory::blocking(move || side.to_block().encode()).await;
        let (block, _) = block.map_err(QueryError::from)?;
        let block = block.map_err(|error| QueryError::TooLarge(error.to_string()))?;
        Ok(Response::new(MergeProfileResponse { block: block.into(), warnings, reading: None }))
    }
}
