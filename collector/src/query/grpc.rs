//! Queries over gRPC, which is how the command line asks.

use pilotlight_proto::v1::query_service_server::QueryService;
use pilotlight_proto::v1::{
    ListTargetsRequest, ListTargetsResponse, MergeProfileRequest, MergeProfileResponse,
};
use tonic::{Code, Request, Response, Status};

use super::{Querier, QueryError, Selection};

#[tonic::async_trait]
impl QueryService for Querier {
    async fn merge_profile(
        &self,
        request: Request<MergeProfileRequest>,
    ) -> Result<Response<MergeProfileResponse>, Status> {
        let MergeProfileRequest { query, from, to } = request.into_inner();
        let selection = Selection::parse(&query, &from, &to)?;
        let mut merged = self.merge(&selection).await?;
        if merged.profile.total() == 0 && merged.warnings.is_empty() {
            merged.warnings.push(self.why_empty(&selection).await?);
        }
        let response = merged.render(|profile, warnings| match profile.into_block().encode() {
            Ok(block) => Ok(MergeProfileResponse { block: block.into(), warnings }),
            Err(error) => Err(QueryError::TooLarge(error.to_string())),
        });
        Ok(Response::new(response.await?))
    }

    async fn list_targets(
        &self,
        _: Request<ListTargetsRequest>,
    ) -> Result<Response<ListTargetsResponse>, Status> {
        Ok(Response::new(ListTargetsResponse { agents: self.agents().await? }))
    }
}

impl Querier {
    pub(crate) async fn why_empty(&self, selection: &Selection) -> Result<String, QueryError> {
        let Selection { selector, range } = selection;
        let all = self.profile_types(*range).await?;
        let mut types: Vec<&str> = all.iter().map(|profile_type| &*profile_type.name).collect();
        types.dedup();
        let why = if all.is_empty() {
            "the collector has no data in that range \
             (widen --from, or check with `pilotlight targets` that an agent is running)"
                .to_owned()
        } else if !types.contains(&selector.type_name()) {
            types.truncate(20);
            format!("no series has the type {} (try {})", selector.type_name(), types.join(", "))
        } else if !self.known_series(Some(selector), *range).await?.is_empty() {
            "the series that match were idle (widen --from)".to_owned()
        } else {
            format!(
                "no series has those labels with the type {} \
                 (try another type; `pilotlight targets` lists what is profiled)",
                selector.type_name()
            )
        };
        Ok(format!("no samples from {:.0} to {:.0}: {why}", range.from, range.to))
    }
}

impl From<QueryError> for Status {
    fn from(error: QueryError) -> Self {
        let code = match error {
            QueryError::Selector(_) | QueryError::Time(_) | QueryError::Unfit(_) => {
                Code::InvalidArgument
            }
            QueryError::TooLarge(_) => Code::ResourceExhausted,
            QueryError::Busy => Code::Unavailable,
            QueryError::Store(ref cause) if cause.is_outage() => Code::Unavailable,
            QueryError::Store(_) | QueryError::Crashed(_) => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}
