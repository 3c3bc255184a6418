//! Queries over gRPC, which is how the command line asks.

use pilotlight_proto::v1::query_service_server::QueryService;
use pilotlight_proto::v1::{
    GetThrottlingRequest, LabelTotal, ListTargetsRequest, ListTargetsResponse, MergeProfileRequest,
    MergeProfileResponse, Throttling, TotalByLabelsRequest, TotalByLabelsResponse,
    TotalByVersionRequest, TotalByVersionResponse,
};
use pilotlight_report::analysis::StackFilter;
use tonic::{Code, Request, Response, Status};

use super::totals;
use crate::api::services::Gated;
use crate::memory;
use crate::query::{Detail, QueryError, Selection};

#[tonic::async_trait]
impl QueryService for Gated {
    async fn merge_profile(
        &self,
        request: Request<MergeProfileRequest>,
    ) -> Result<Response<MergeProfileResponse>, Status> {
        let querier = self.of(&request).querier;
        let MergeProfileRequest { query, from, to, without_sample_labels } = request.into_inner();
        let selection = Selection::parse(&query, &from, &to)?;
        let mut merged =
            querier.merge_with(&selection, Detail::of_file(!without_sample_labels), None).await?;
        querier.warn_of_goroutines(&selection, &mut merged).await?;
        let empty = querier.explain(&selection, &merged).await?;
        let response = merged.render(|profile, warnings| {
            memory::keep(profile.writing_bytes())?;
            let reading = Some(profile.reading().to_message());
            match profile.into_block().encode() {
                Ok(block) => Ok(MergeProfileResponse { block: block.into(), warnings, reading }),
                Err(error) => Err(QueryError::TooLarge(error.to_string())),
            }
        });
        let mut response = response.await?;
        response.warnings.extend(empty.map(|empty| empty.message));
        Ok(Response::new(response))
    }

    async fn total_by_labels(
        &self,
        request: Request<TotalByLabelsRequest>,
    ) -> Result<Response<TotalByLabelsResponse>, Status> {
        let querier = self.of(&request).querier;
        Ok(Response::new(totals::by_labels(&querier, request.into_inner()).await?))
    }

    async fn total_by_version(
        &self,
        request: Request<TotalByVersionRequest>,
    ) -> Result<Response<TotalByVersionResponse>, Status> {
        let querier = self.of(&request).querier;
        let TotalByVersionRequest { query, from, to, function } = request.into_inner();
        let selection = Selection::parse(&query, &from, &to)?;
        let totals =
            querier.function_by_version(&selection, &function, StackFilter::default()).await?;
        let row = |(labels, total): (_, u128)| LabelTotal {
            labels,
            total: total.to_string(),
            rate: None,
        };
        Ok(Response::new(TotalByVersionResponse { rows: totals.into_iter().map(row).collect() }))
    }

    async fn get_throttling(
        &self,
        request: Request<GetThrottlingRequest>,
    ) -> Result<Response<Throttling>, Status> {
        let querier = self.of(&request).querier;
        let GetThrottlingRequest { query, from, to } = request.into_inner();
        let selection = Selection::parse(&query, &from, &to)?;
        let whole_range = selection.range.to.duration_since(selection.range.from).unsigned_abs();
        Ok(Response::new(querier.throttling(&selection, whole_range).await?))
    }

    async fn list_targets(
        &self,
        request: Request<ListTargetsRequest>,
    ) -> Result<Response<ListTargetsResponse>, Status> {
        let querier = self.of(&request).querier;
        let namespaces = querier.visible().listed().unwrap_or_default();
        Ok(Response::new(ListTargetsResponse { agents: querier.agents().await?, namespaces }))
    }
}

impl From<QueryError> for Status {
    fn from(error: QueryError) -> Self {
        let code = match error {
            QueryError::Selector(_) | QueryError::Time(_) | QueryError::Unfit(_) => {
                Code::InvalidArgument
            }
            QueryError::TooLarge(_) | QueryError::OverBudget(_) => Code::ResourceExhausted,
            QueryError::Forbidden { .. } => Code::PermissionDenied,
            QueryError::Damaged(_) => Code::DataLoss,
            QueryError::Busy(_) => Code::Unavailable,
            QueryError::Store(ref cause) if cause.is_outage() => Code::Unavailable,
            QueryError::Store(_) | QueryError::Crashed(_) => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}
