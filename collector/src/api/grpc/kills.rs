//! The account of an OOM kill over gRPC.

use pilotlight_proto::v1::kill_service_server::KillService;
use pilotlight_proto::v1::{CaptureRef, KillAccount};
use tonic::{Request, Response, Result};

use crate::api::services::Gated;

#[tonic::async_trait]
impl KillService for Gated {
    async fn get_kill_account(
        &self,
        request: Request<CaptureRef>,
    ) -> Result<Response<KillAccount>> {
        let kills = self.of(&request).kills;
        kills.account(&request.get_ref().id).await.map(Response::new)
    }
}
