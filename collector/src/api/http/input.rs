//! What handlers take from a request. Each type here also describes itself in the OpenAPI document.

use std::borrow::Cow;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::{MediaType, Operation, RequestBody, SchemaObject};
use aide::operation::{ParamLocation, add_parameters, parameters_from_schema, set_body};
use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::request::Parts;
use pilotlight_report::analysis::StackFilter;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::api::openapi::input_schema;
use crate::protocol::HttpError;
use crate::query::{QueryError, Selection};

/// Of `focus` and `hide` together.
const MAX_FILTER_NAMES: usize = 64;

/// Some of the query's parameters. A handler can take several of these.
pub(crate) struct Params<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, HttpError> {
        Ok(Self(Query::try_from_uri(&request.uri)?.0))
    }
}

impl<T: JsonSchema> OperationInput for Params<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let parameters = parameters_from_schema(context, input_schema::<T>(), ParamLocation::Query);
        add_parameters(context, operation, parameters);
    }
}

/// The request's body, which is JSON.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = HttpError;

    async fn from_request(request: Request, state: &S) -> Result<Self, HttpError> {
        let body = Json::from_request(request, state).await;
        Ok(Self(body.map_err(|rejection| HttpError::bad_request(rejection.body_text()))?.0))
    }
}

impl<T: JsonSchema> OperationInput for JsonBody<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let json_schema = input_schema::<T>();
        let schema = Some(SchemaObject { json_schema, external_docs: None, example: None });
        let content = [("application/json".into(), MediaType { schema, ..Default::default() })];
        let body = RequestBody { content: content.into(), required: true, ..Default::default() };
        set_body(context, operation, body);
    }
}

/// Reads a parameter that has names with commas between them.
pub(super) fn comma_separated(text: &str) -> Vec<&str> {
    text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
}

/// A parameter that counts something, from 1 to `MAX`.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(try_from = "usize")]
pub(crate) struct Count<const DEFAULT: usize, const MAX: usize>(pub(super) usize);

impl<const DEFAULT: usize, const MAX: usize> Default for Count<DEFAULT, MAX> {
    fn default() -> Self {
        Self(DEFAULT)
    }
}

impl<const DEFAULT: usize, const MAX: usize> TryFrom<usize> for Count<DEFAULT, MAX> {
    type Error = String;

    fn try_from(count: usize) -> Result<Self, String> {
        (1..=MAX).contains(&count).then_some(Self(count)).ok_or(format!("must be from 1 to {MAX}"))
    }
}

impl<const DEFAULT: usize, const MAX: usize> JsonSchema for Count<DEFAULT, MAX> {
    fn schema_name() -> Cow<'static, str> {
        format!("Count{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": 1, "maximum": MAX})
    }
}

/// Which stored data a request is about. What is empty has its default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Selecting {
    /// A profile type and label matchers, such as `cpu{namespace="shop"}`.
    #[schemars(extend("default" = "cpu"), skip_serializing_if = "String::is_empty")]
    pub(super) query: String,
    /// A duration ago such as `15m`, `now`, RFC 3339 or Unix seconds.
    #[schemars(extend("default" = "15m"), skip_serializing_if = "String::is_empty")]
    pub(super) from: String,
    /// Written as `from` is. The range ends just before it.
    #[schemars(extend("default" = "now"), skip_serializing_if = "String::is_empty")]
    pub(super) to: String,
}

impl Selecting {
    pub(super) fn parse(&self) -> Result<Selection, QueryError> {
        Selection::parse(&self.query, &self.from, &self.to)
    }
}

/// What changes the stacks. `focus` and `hide` can be given many times.
#[derive(Debug, JsonSchema)]
pub(crate) struct Filtering {
    /// Keeps the stacks that pass through these functions. With `hide`, up to 64 whole names or labels.
    #[schemars(default, length(max = MAX_FILTER_NAMES))]
    focus: Vec<String>,
    /// Takes these functions out of every stack, and their callers take their cost. A stack with
    /// nothing left is `[hidden]`.
    #[schemars(default, length(max = MAX_FILTER_NAMES))]
    hide: Vec<String>,
    /// Gives the cost of the kernel, runtimes and libraries to the application's nearest function.
    #[schemars(default)]
    pub(super) own: bool,
}

impl<'de> Deserialize<'de> for Filtering {
    fn deserialize<D: serde::Deserializer<'de>>(query: D) -> Result<Self, D::Error> {
        let pairs = Vec::<(String, String)>::deserialize(query)?;
        let [focus, hide] = ["focus", "hide"].map(|key| {
            let given = pairs.iter().filter(|(name, value)| name == key && !value.is_empty());
            Vec::from_iter(given.map(|(_, value)| value.clone()))
        });
        if focus.len() + hide.len() > MAX_FILTER_NAMES {
            let message = format!("focus and hide take at most {MAX_FILTER_NAMES} names together");
            return Err(serde::de::Error::custom(message));
        }
        let own = pairs.iter().rfind(|(name, value)| name == "own" && !value.is_empty());
        let own = own.map_or(Ok(false), |(_, value)| value.parse());
        let own = own.map_err(|_| serde::de::Error::custom("own is true or false"))?;
        Ok(Self { focus, hide, own })
    }
}

impl From<Filtering> for StackFilter {
    fn from(Filtering { focus, hide, own }: Filtering) -> Self {
        Self { focus, hide, own, fold_recursion: false }
    }
}
