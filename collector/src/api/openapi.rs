//! The OpenAPI document. aide takes it from the handlers' signatures, schemars from the doc comments
//! of their types, and the roles come from `access::policy`.

use aide::OperationOutput;
use aide::axum::ApiRouter;
use aide::generate::in_context;
use aide::openapi::{MediaType, OpenApi, ReferenceOr, StatusCode};
use aide::transform::TransformOperation;
use axum::{Extension, Router};
use bytes::Bytes;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::access::{self, CALLBACK_PATH, LOGIN_PATH, Need};
use crate::protocol::{Failure, HttpError};

/// The document, in JSON.
#[derive(Clone, Debug)]
pub(crate) struct Document(pub(crate) Bytes);

/// Which operations can fail with a status.
#[derive(Clone, Copy)]
enum Among {
    All,
    WithInput,
    WithToken,
    OfCaptures,
    OfFiles,
    WithLookUp,
}

const FAILURES: [(u16, Among, &str); 10] = [
    (400, Among::WithInput, "The request is wrong, or over a limit."),
    (401, Among::WithToken, "There is no token or session, or it is not known."),
    (
        403,
        Among::All,
        "The caller lacks the role or the namespace, or the request is another site's.",
    ),
    (
        404,
        Among::WithLookUp,
        "There is no such capture, target, event, file, container or provider of logins.",
    ),
    (408, Among::OfFiles, "The file took over 60 s to arrive."),
    (409, Among::OfCaptures, "There is no profile, or none yet."),
    (413, Among::OfFiles, "The file is over 64 MiB."),
    (422, Among::WithToken, "The answer would pass a limit."),
    (500, Among::WithToken, "The store failed, or a partial answer has no place to say so."),
    (
        503,
        Among::All,
        "The collector is at a limit, or cannot reach its store or the API server. Try again.",
    ),
];

/// [`describe_failures`] has its responses.
impl OperationOutput for HttpError {
    type Inner = ();
}

/// Gives an operation its ID and its summary.
pub(crate) fn named(
    id: &str,
    summary: &str,
) -> impl FnOnce(TransformOperation<'_>) -> TransformOperation<'_> {
    move |operation| operation.id(id).summary(summary)
}

/// As [`named`], for one that answers in other media types. One of JSON keeps the handler's schema.
pub(crate) fn named_as(
    id: &str,
    summary: &str,
    media_types: &[&str],
) -> impl FnOnce(TransformOperation<'_>) -> TransformOperation<'_> {
    move |mut operation| {
        let responses = &mut operation.inner_mut().responses.get_or_insert_default().responses;
        let inferred = responses.shift_remove(&StatusCode::Code(200));
        let mut answer = inferred.and_then(|answer| answer.into_item()).unwrap_or_default();
        let json = answer.content.shift_remove("application/json").unwrap_or_default();
        let media =
            |name: &str| if name.ends_with("json") { json.clone() } else { MediaType::default() };
        answer.content = media_types.iter().map(|&name| (name.into(), media(name))).collect();
        responses.insert(StatusCode::Code(200), ReferenceOr::Item(answer));
        operation.id(id).summary(summary)
    }
}

/// The schema of what a request sends. Unlike an answer, it may leave out a field that has a default.
pub(crate) fn input_schema<T: JsonSchema>() -> Schema {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings
        .with_transform(RecursiveTransform(simplify))
        .into_generator()
        .into_root_schema_for::<T>();
    schema.remove("title");
    schema
}

/// Builds the routes, and gives them their [`Document`] as an extension.
pub(crate) fn with_document(routes: impl FnOnce() -> ApiRouter) -> Router {
    let failure = in_context(|context| {
        let settings = SchemaSettings::draft2020_12().for_serialize();
        let settings =
            settings.with(|settings| settings.definitions_path = "/components/schemas/".into());
        context.schema = settings.with_transform(RecursiveTransform(simplify)).into_generator();
        context.schema.subschema_for::<Failure>()
    });
    let mut api = OpenApi::default();
    let router = routes().finish_api(&mut api);
    let mut document = json!(api);
    document["info"] = json!({
        "title": "Pilotlight",
        "version": "1",
        "description": "The collector's HTTP API. Answers may gain fields. gRPC, MCP, Pyroscope's routes \
            for pushes and those for Grafana are not described here.",
        "license": {"name": "MIT OR Apache-2.0", "identifier": "MIT OR Apache-2.0"},
    });
    let roles =
        "Needed if the collector has tokens. The role `capture` can do all that `read` can.";
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer", "description": roles}});
    for (status, _, description) in FAILURES {
        document["components"]["responses"][status.to_string()] = json!({"description": description, "content": {"application/json": {"schema": failure}}});
    }
    for (method, path, need) in access::needs() {
        let item = document["paths"].get_mut(path);
        if let Some(operation) = item.and_then(|item| item.get_mut(method.to_lowercase())) {
            if let Need::Role(role) = need {
                operation["security"] = json!([{"token": [role.name()]}, {}]);
            }
            if [LOGIN_PATH, CALLBACK_PATH].contains(&path) {
                operation["responses"] = json!({"303": {"description": operation["summary"]}});
            } else {
                operation["responses"]["200"]["description"] = operation["summary"].clone();
            }
            describe_failures(operation, path);
        }
    }
    router.layer(Extension(Document(format!("{document:#}\n").into())))
}

fn describe_failures(operation: &mut Value, path: &str) {
    let has = |field| operation.get(field).is_some();
    let mut parameters = operation["parameters"].as_array().into_iter().flatten();
    let takes_capture = parameters.any(|parameter| parameter["name"] == "capture");
    let is_of_captures = takes_capture || path.starts_with("/api/v1/capture");
    let failures = FAILURES.iter().filter(|(_, among, _)| match among {
        Among::All => true,
        Among::WithInput => has("parameters") || has("requestBody"),
        // Logging in needs no token, but can be given a wrong one.
        Among::WithToken => has("security") || has("requestBody"),
        Among::OfCaptures => is_of_captures,
        Among::WithLookUp => is_of_captures || [LOGIN_PATH, CALLBACK_PATH].contains(&path),
        Among::OfFiles => path.starts_with("/api/v1/file/"),
    });
    for (status, ..) in Vec::from_iter(failures) {
        let reference = format!("#/components/responses/{status}");
        operation["responses"][status.to_string()] = json!({"$ref": reference});
    }
}

/// Takes out what is true only of the Rust: the width of a number, the lines of a comment, and the
/// null of a field that is left out instead.
fn simplify(schema: &mut Schema) {
    if schema.get("format").is_some_and(|format| format != "date-time") {
        schema.remove("format");
    }
    if let Some(Value::String(text)) = schema.remove("description") {
        schema
            .insert("description".into(), Vec::from_iter(text.split_whitespace()).join(" ").into());
    }
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let Some(Value::Object(fields)) =
        schema.as_object_mut().and_then(|keys| keys.get_mut("properties"))
    else {
        return;
    };
    for (_, field) in fields.iter_mut().filter(|(name, _)| !required.contains(&json!(name))) {
        let Some(field) = field.as_object_mut() else { continue };
        field.retain(|key, value| key != "default" || !(value.is_null() || *value == ""));
        if let Some(Value::Array(types)) = field.get("type") {
            field["type"] = types[0].clone();
        } else if let Some(Value::Array(choices)) = field.remove("anyOf") {
            field.extend(choices[0].as_object().cloned().unwrap_or_default());
        }
    }
}
