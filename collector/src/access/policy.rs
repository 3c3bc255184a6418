//! The roles, and who may call each route. What is not listed here, nobody can call.

use axum::http::Method;

use crate::page;

/// Where a browser logs in and out.
pub(crate) const SESSION_PATH: &str = "/api/v1/session";
/// Where a browser leaves for the OIDC provider, and where it comes back.
pub(crate) const LOGIN_PATH: &str = "/api/v1/login";
pub(crate) const CALLBACK_PATH: &str = "/api/v1/callback";

/// A kind of right. A token has it by the file that it is in, and a user of the cluster by RBAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Role {
    Agent,
    Push,
    Read,
    Capture,
    Symbols,
}

impl Role {
    pub(super) const ALL: [Self; 5] =
        [Self::Agent, Self::Push, Self::Read, Self::Capture, Self::Symbols];

    /// Also the name of its file.
    pub(crate) fn name(self) -> &'static str {
        self.into()
    }

    /// An agent profiles a whole node, and a debug file names the frames of whoever runs its program.
    pub(super) fn can_be_held_to_namespaces(self) -> bool {
        matches!(self, Self::Push | Self::Read | Self::Capture)
    }

    /// The verb and the resource that stand for it in Kubernetes' RBAC.
    pub(super) fn permission(self) -> (&'static str, &'static str) {
        match self {
            Self::Agent => ("create", "batches"),
            Self::Push => ("create", "profiles"),
            Self::Read => ("get", "profiles"),
            Self::Capture => ("create", "captures"),
            Self::Symbols => ("create", "symbols"),
        }
    }

    /// Tells a user of the cluster that they do not have it.
    pub(super) fn lack_of_permission(self) -> String {
        let (verb, resource) = self.permission();
        let place = if self.can_be_held_to_namespaces() {
            "in any namespace that has profiles"
        } else {
            "cluster-wide"
        };
        let remedy = match self {
            Self::Read => "ask for the role `view` in yours",
            Self::Capture => "ask for the role `edit` in yours",
            _ => "ask the cluster's administrator for that right",
        };
        format!(
            "you may not {verb} {resource}.pilotlight.dev {place} ({remedy}; a new right takes up to a minute)"
        )
    }

    pub(super) fn meets(self, need: Need) -> bool {
        match need {
            Need::Nothing | Need::AnyToken => true,
            // Whoever takes captures has to see their results.
            Need::Role(Self::Read) => matches!(self, Self::Read | Self::Capture),
            Need::Role(role) => self == role,
        }
    }
}

/// What a route requires of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    AnyToken,
    Role(Role),
}

pub(crate) const READ: Need = Need::Role(Role::Read);
pub(super) const PUSH: Need = Need::Role(Role::Push);
pub(crate) const CAPTURE: Need = Need::Role(Role::Capture);

/// Stands for each file of the web page.
pub(super) const PAGE: &str = "/";

const HTTP: &[(&str, &str, Need)] = &[
    ("GET", PAGE, Need::Nothing),
    ("GET", "/healthz", Need::Nothing),
    ("GET", "/readyz", Need::Nothing),
    ("GET", "/metrics", Need::Nothing),
    ("GET", "/api/v1/openapi.json", Need::Nothing),
    ("GET", SESSION_PATH, Need::Nothing),
    ("POST", SESSION_PATH, Need::Nothing),
    ("DELETE", SESSION_PATH, Need::Nothing),
    ("GET", LOGIN_PATH, Need::Nothing),
    ("GET", CALLBACK_PATH, Need::Nothing),
    ("GET", "/api/v1/identity", READ),
    ("GET", "/api/v1/series", READ),
    ("GET", "/api/v1/flamegraph", READ),
    ("GET", "/api/v1/functions", READ),
    ("GET", "/api/v1/function", READ),
    ("GET", "/api/v1/source", READ),
    ("POST", "/api/v1/file/function", READ),
    ("GET", "/api/v1/profile", READ),
    ("GET", "/api/v1/timeline", READ),
    ("GET", "/api/v1/overview", READ),
    ("GET", "/api/v1/memory", READ),
    ("GET", "/api/v1/throttling", READ),
    ("GET", "/api/v1/costs", READ),
    ("GET", "/api/v1/advice", READ),
    ("POST", "/mcp", READ),
    ("GET", "/api/v1/symbols/missing", READ),
    ("GET", "/api/v1/labels", READ),
    ("GET", "/api/v1/rollouts", READ),
    ("GET", "/api/v1/regressions", READ),
    ("POST", "/api/v1/file/flamegraph", READ),
    ("POST", "/api/v1/file/functions", READ),
    ("POST", "/api/v1/file/profile", READ),
    ("GET", "/api/v1/targets", READ),
    ("POST", "/querier.v1.QuerierService/ProfileTypes", READ),
    ("POST", "/querier.v1.QuerierService/LabelNames", READ),
    ("POST", "/querier.v1.QuerierService/LabelValues", READ),
    ("POST", "/querier.v1.QuerierService/SelectMergeStacktraces", READ),
    ("POST", "/querier.v1.QuerierService/SelectSeries", READ),
    ("POST", "/querier.v1.QuerierService/Series", READ),
    ("POST", "/querier.v1.QuerierService/SelectMergeSpanProfile", READ),
    ("POST", "/querier.v1.QuerierService/SelectMergeProfile", READ),
    ("POST", "/querier.v1.QuerierService/GetProfileStats", READ),
    ("POST", "/settings.v1.SettingsService/Get", READ),
    ("POST", "/settings.v1.SettingsService/Set", READ),
    ("POST", "/capabilities.v1.FeatureFlagsService/GetFeatureFlags", READ),
    ("GET", "/pyroscope/render", READ),
    ("GET", "/pyroscope/render-diff", READ),
    ("POST", "/ingest", PUSH),
    ("POST", "/pyroscope/ingest", PUSH),
    ("POST", "/push.v1.PusherService/Push", PUSH),
    ("POST", "/api/v1/captures", CAPTURE),
    ("POST", "/api/v1/capture/cancel", CAPTURE),
    ("GET", "/api/v1/captures", READ),
    ("GET", "/api/v1/capture", READ),
    ("GET", "/api/v1/capture/account", READ),
    ("GET", "/api/v1/capture/watch", READ),
    ("GET", "/api/v1/capture/flamegraph", READ),
    ("GET", "/api/v1/capture/profile", READ),
    ("GET", "/api/v1/capture/original", READ),
    ("GET", "/api/v1/capture/timeline", READ),
    ("GET", "/api/v1/capture/trace", READ),
];

const RPCS: &[(&str, Need)] = &[
    ("/pilotlight.v1.AgentService/Attach", Need::Role(Role::Agent)),
    ("/pilotlight.v1.IngestService/Push", PUSH),
    ("/pilotlight.v1.QueryService/MergeProfile", READ),
    ("/pilotlight.v1.QueryService/TotalByLabels", READ),
    ("/pilotlight.v1.QueryService/TotalByVersion", READ),
    ("/pilotlight.v1.QueryService/GetThrottling", READ),
    ("/pilotlight.v1.QueryService/ListTargets", READ),
    ("/pilotlight.v1.InsightService/ListRollouts", READ),
    ("/pilotlight.v1.InsightService/SplitProfile", READ),
    ("/pilotlight.v1.InsightService/GetAdvice", READ),
    ("/pilotlight.v1.InsightService/GetCosts", READ),
    ("/pilotlight.v1.KillService/GetKillAccount", READ),
    ("/pilotlight.v1.CaptureService/StartCapture", CAPTURE),
    ("/pilotlight.v1.CaptureService/CancelCapture", CAPTURE),
    ("/pilotlight.v1.CaptureService/WatchCapture", READ),
    ("/pilotlight.v1.CaptureService/GetCapture", READ),
    ("/pilotlight.v1.CaptureService/ListCaptures", READ),
    ("/pilotlight.v1.CaptureService/GetCaptureProfile", READ),
    ("/pilotlight.v1.CaptureService/GetCaptureOriginal", READ),
    ("/pilotlight.v1.CaptureService/GetCaptureTimeline", READ),
    ("/pilotlight.v1.GoCaptureService/StartGoCapture", CAPTURE),
    ("/pilotlight.v1.RoundsService/StartRounds", CAPTURE),
    ("/pilotlight.v1.RoundsService/StopRounds", CAPTURE),
    ("/pilotlight.v1.SymbolService/FindDebugFile", Need::Role(Role::Symbols)),
    ("/pilotlight.v1.SymbolService/UploadDebugFile", Need::Role(Role::Symbols)),
    ("/pilotlight.v1.SymbolService/ListMissingSymbols", READ),
    ("/pilotlight.v1.RuleService/StartRuleCapture", Need::Role(Role::Agent)),
    ("/pilotlight.v1.ControlService/TakeOrders", Need::Role(Role::Agent)),
    ("/pilotlight.v1.ControlService/Deliver", Need::Role(Role::Agent)),
    ("/grpc.health.v1.Health/Check", Need::AnyToken),
    ("/grpc.health.v1.Health/Watch", Need::AnyToken),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Need::AnyToken),
    ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Need::AnyToken),
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    method: &'static str,
    pub(super) path: &'static str,
    pub(super) need: Need,
    pub(super) is_rpc: bool,
}

fn rules() -> impl Iterator<Item = Rule> {
    let http = HTTP.iter().map(|&(method, path, need)| Rule { method, path, need, is_rpc: false });
    http.chain(RPCS.iter().map(|&(path, need)| Rule { method: "POST", path, need, is_rpc: true }))
}

/// The method and path of every HTTP route and RPC that can be reached. `/` is the web page.
pub fn routes() -> impl Iterator<Item = (&'static str, &'static str)> {
    rules().map(|rule| (rule.method, rule.path))
}

/// The method and path of each HTTP route, and who may call it.
pub(crate) fn needs() -> impl Iterator<Item = (&'static str, &'static str, Need)> {
    HTTP.iter().copied()
}

/// Whether the route is one for the role that reads, and so changes nothing.
pub(crate) fn only_reads(method: &Method, path: &str) -> bool {
    rule(method, path).is_ok_and(|rule| rule.need == READ)
}

/// The rule for a request, or else the methods that its path does take.
pub(super) fn rule(method: &Method, path: &str) -> Result<Rule, Vec<&'static str>> {
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    let path = if page::has(path) { PAGE } else { path };
    let of_path = || rules().filter(|rule| rule.path == path);
    let found = of_path().find(|rule| rule.method == method);
    found.ok_or_else(|| of_path().map(|rule| rule.method).collect())
}
