//! The tools, and their arguments.

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::api::openapi::input_schema;
use crate::query::{QueryError, Selection};

/// A tool's name, with its arguments.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
pub(super) enum Call {
    Overview(Selecting),
    Top(Top),
    Function(Function),
    Compare(Compare),
    Regressions(Listing),
    OomKills(Listing),
    Advice(Selecting),
    Costs(Costs),
}

impl Call {
    /// An argument that is misspelt must not be taken for one that is left out.
    pub(super) fn parse(name: &str, arguments: JsonObject) -> Result<Self, String> {
        let tools = all();
        let schema = tools.iter().find(|tool| tool.name == name).map(|tool| &tool.input_schema);
        let known = schema.and_then(|schema| schema.get("properties")?.as_object());
        let known = Vec::from_iter(known.into_iter().flat_map(|fields| fields.keys().cloned()));
        if let Some(unknown) = arguments.keys().find(|key| !known.contains(key)) {
            return Err(format!(
                "{name} has no argument {unknown:.100} (it takes {})",
                known.join(", ")
            ));
        }
        let given =
            JsonObject::from_iter(arguments.into_iter().filter(|(_, value)| !value.is_null()));
        serde_json::from_value(json!({"name": name, "arguments": given}))
            .map_err(|error| format!("cannot read the arguments of {name}: {error}"))
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Selecting {
    /// A profile type and label matchers as in PromQL, such as `cpu{namespace="shop", workload="web"}`.
    /// Types: `cpu` (the default), `offcpu` (waits) and `resident` (memory).
    pub(super) query: String,
    /// A duration ago such as `2h`, or RFC 3339. The default is `15m`.
    pub(super) from: String,
    /// Written as `from` is. The default is `now`.
    pub(super) to: String,
}

impl Selecting {
    pub(super) fn parse(&self) -> Result<Selection, QueryError> {
        Selection::parse(&self.query, &self.from, &self.to)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(super) struct Top {
    #[serde(flatten)]
    pub(super) selecting: Selecting,
    /// Gives the cost of the kernel, runtimes and libraries to the application's nearest function.
    #[serde(default)]
    pub(super) own: bool,
    /// The number of rows, up to 50. The default is 15.
    pub(super) limit: Option<usize>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(super) struct Function {
    /// Its whole name, as another tool gave it.
    pub(super) name: String,
    #[serde(flatten)]
    pub(super) selecting: Selecting,
    /// The start of the revision whose lines are wanted. The default is the costliest.
    #[serde(default)]
    pub(super) revision: String,
    /// Counts the kernel, runtimes and libraries as the caller's own.
    #[serde(default)]
    pub(super) own: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(super) struct Compare {
    #[serde(flatten)]
    pub(super) selecting: Selecting,
    /// What to compare with. The default is `query`.
    pub(super) base_query: Option<String>,
    /// With no base at all, it is the period of the same length just before.
    pub(super) base_from: Option<String>,
    /// The default is `from` if `base_from` is given.
    pub(super) base_to: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(super) struct Listing {
    /// The default is all of them.
    pub(super) namespace: Option<String>,
    /// A duration ago such as `2h`, or RFC 3339. The default is `7d`.
    pub(super) from: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(super) struct Costs {
    #[serde(flatten)]
    pub(super) selecting: Selecting,
    /// Labels to add up by, such as `namespace`. The default is by workload.
    #[serde(default)]
    pub(super) by: Vec<String>,
}

pub(super) fn all() -> Vec<Tool> {
    vec![
        tool::<Selecting>(
            "overview",
            "The workloads that use the most CPU, how that has changed, and the costliest functions of their own code.",
        ),
        tool::<Top>(
            "top",
            "The functions that cost most in a selection: CPU time, waits or memory.",
        ),
        tool::<Function>(
            "function",
            "One function: its cost by line, with the source where that can be had, its callers and its callees.",
        ),
        tool::<Compare>(
            "compare",
            "Which functions' shares differ between two selections or two periods by more than noise.",
        ),
        tool::<Listing>(
            "regressions",
            "What got slower: rollouts, and the functions that each made slower.",
        ),
        tool::<Listing>("oom_kills", "Containers that ran out of memory, and what filled it."),
        tool::<Selecting>(
            "advice",
            "Well-known ways in which workloads waste CPU time, each with its cost and a remedy.",
        ),
        tool::<Costs>("costs", "An estimate of what CPU time and memory cost in a month."),
    ]
}

fn tool<Arguments: JsonSchema>(name: &'static str, description: &'static str) -> Tool {
    let schema = input_schema::<Arguments>().as_object().cloned().unwrap_or_default();
    let hints = ToolAnnotations::new().read_only(true).open_world(false);
    Tool::new(name, description, schema).with_annotations(hints)
}
