//! What the routes answer from. A route can have it only as its caller may see it.

use aide::OperationInput;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::captures::Captures;
use crate::kills::Kills;
use crate::query::Querier;
use crate::rights::Caller;
use crate::rollouts::Rollouts;

/// All that reads the store, for one caller.
#[derive(Clone, Debug)]
pub(crate) struct Services {
    pub(crate) querier: Querier,
    pub(crate) captures: Captures,
    pub(crate) rollouts: Rollouts,
    pub(crate) kills: Kills,
}

/// The routes' state: [`Services`] that have yet to be bound to a caller. Its field is private, so a
/// handler that leaves out the caller does not compile.
#[derive(Clone, Debug)]
pub(crate) struct Gated(Services);

impl Gated {
    pub(crate) fn new(services: Services) -> Self {
        Self(services)
    }

    pub(crate) fn for_caller(&self, caller: Caller) -> Services {
        let Services { querier, captures, rollouts, kills } = &self.0;
        let querier = querier.for_caller(caller);
        Services {
            captures: captures.with_querier(querier.clone()),
            rollouts: rollouts.with_querier(querier.clone()),
            kills: kills.with_querier(querier.clone()),
            querier,
        }
    }

    /// For whoever made a gRPC call.
    pub(crate) fn of<T>(&self, request: &tonic::Request<T>) -> Services {
        self.for_caller(Caller::of(request.extensions().get()))
    }

    /// It finds no data, but has the budgets of memory.
    pub(crate) fn without_rights(&self) -> Querier {
        self.0.querier.for_caller(Caller::of(None))
    }
}

/// Lets an HTTP handler take the services, or one of them, as an argument.
macro_rules! extractor {
    ($service:ty $(, $field:ident)?) => {
        impl FromRequestParts<Gated> for $service {
            type Rejection = std::convert::Infallible;

            async fn from_request_parts(request: &mut Parts, gated: &Gated) -> Result<Self, Self::Rejection> {
                Ok(gated.for_caller(Caller::of(request.extensions.get()))$(.$field)?)
            }
        }

        impl OperationInput for $service {}
    };
}

extractor!(Services);
extractor!(Querier, querier);
extractor!(Captures, captures);
extractor!(Rollouts, rollouts);
extractor!(Kills, kills);
