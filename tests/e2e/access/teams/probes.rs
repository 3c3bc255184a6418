//! How each route is asked for the other team's data. A route that is not listed here fails the test.

use pilotlight_proto::v1::start_rounds_request::Request as Repeated;
use pilotlight_proto::v1::{
    CaptureRef, GetCaptureProfileRequest, GetCostsRequest, ListCapturesRequest,
    ListRolloutsRequest, MergeProfileRequest, StartCaptureRequest, StartGoCaptureRequest,
    StartRoundsRequest, TotalByLabelsRequest, TotalByVersionRequest,
};
use serde_json::{Value, json};

use super::client::Request;
use super::data::TeamData;
use crate::batches::{batch, block};

const GRAFANA_CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
const GROUPS: [&str; 6] = ["namespace", "workload", "pod", "image", "unit", "neighbour"];

/// Whether a route's answers hold names of a team's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gives {
    /// A team must find its own in the answers, and the operator both teams'.
    Names,
    NoNames,
}

pub(super) fn probes(
    method: &str,
    path: &str,
    own: &TeamData,
    other: &TeamData,
) -> (Gives, Vec<Request>) {
    use Gives::{Names, NoNames};
    let ask = Questions { own, other };
    let plain = || vec![Request::default()];
    let route = path
        .strip_prefix("/api/v1/")
        .or_else(|| path.strip_prefix("/pilotlight.v1."))
        .unwrap_or(path);
    match (method, route) {
        ("GET", "/" | "/healthz" | "/readyz" | "openapi.json" | "login" | "callback" | "identity") | (_, "session") => (NoNames, plain()),
        ("GET", "/metrics" | "targets") => (Names, plain()),
        ("POST", "file/function" | "file/flamegraph" | "file/functions" | "file/profile") => {
            (NoNames, vec![Request::with("function=main").body("text/plain", "app;main 1")])
        }
        ("GET", "series" | "labels" | "rollouts" | "overview" | "memory" | "throttling" | "advice" | "symbols/missing") => (Names, ask.selecting(&[""])),
        ("GET", "regressions") => (Names, vec![Request::with(&format!("from={}", own.from))]),
        ("GET", "flamegraph" | "functions") => {
            let mut requests = ask.selecting(&["", "own=true", "base_query=cpu", "base_query=offcpu"]);
            requests.extend(ask.of_captures(|id| Request::with(&format!("capture={id}"))));
            requests.extend(ask.of_captures(|id| Request::with(&format!("query=cpu&base_capture={id}"))));
            (Names, requests)
        }
        ("GET", "profile") => {
            let mut requests = ask.selecting(&["format=pprof", "format=json", "format=folded"]);
            requests.extend(ask.of_captures(|id| Request::with(&format!("capture={id}&event=offcpu&format=pprof"))));
            (Names, requests)
        }
        ("GET", "function" | "source") => {
            let mut requests = ask.selecting(&ask.functions().each_ref().map(|name| format!("function={name}")));
            requests.extend(ask.functions().map(|name| Request::with(&format!("function={name}&capture={}", other.capture))));
            (if route == "function" { Names } else { NoNames }, requests)
        }
        ("GET", "timeline" | "costs") => (Names, ask.selecting(&GROUPS.map(|label| format!("by={label}")))),
        ("GET", "captures") => (Names, [plain(), ask.selecting(&[""])].into_iter().flatten().collect()),
        ("GET", "capture" | "capture/watch" | "capture/flamegraph" | "capture/original" | "capture/timeline" | "capture/trace") | ("POST", "capture/cancel") => {
            (Names, ask.of_captures(|id| Request::with(&format!("id={id}&target=0"))))
        }
        ("GET", "capture/profile") => (Names, ask.of_captures(|id| Request::with(&format!("id={id}&event=offcpu&format=pprof")))),
        ("GET", "capture/account") => (Names, ask.of_captures(|id| Request::with(&format!("id={id}")))),
        ("POST", "captures") => (Names, ask.starting(|it| {
            let StartCaptureRequest { namespace, pods, selector, container, nodes, duration, .. } = it;
            Request::json(json!({"namespace": namespace, "pods": pods, "selector": selector, "container": container, "nodes": nodes, "duration": duration}))
        })),
        ("POST", "/mcp") => (Names, ask.tools()),

        ("POST", "/querier.v1.QuerierService/ProfileTypes" | "/querier.v1.QuerierService/LabelNames" | "/querier.v1.QuerierService/LabelValues"
            | "/querier.v1.QuerierService/Series" | "/querier.v1.QuerierService/SelectSeries" | "/querier.v1.QuerierService/SelectMergeStacktraces"
            | "/querier.v1.QuerierService/SelectMergeSpanProfile" | "/querier.v1.QuerierService/SelectMergeProfile") => (Names, ask.grafana(route)),
        ("POST", "/querier.v1.QuerierService/GetProfileStats" | "/settings.v1.SettingsService/Get" | "/settings.v1.SettingsService/Set"
            | "/capabilities.v1.FeatureFlagsService/GetFeatureFlags") => (NoNames, vec![Request::json(json!({}))]),
        ("GET", "/pyroscope/render" | "/pyroscope/render-diff") => (Names, ask.renders()),

        ("POST", "/ingest" | "/pyroscope/ingest") => {
            let push = |name: String| Request::with(&format!("name={name}&format=folded")).body("text/plain", "main 1").refused();
            (NoNames, [format!("app{{namespace={}}}", other.team), "app".into()].map(push).into())
        }
        // It takes the same way as `/ingest` once it is decoded.
        ("POST", "/push.v1.PusherService/Push") => (NoNames, plain()),
        ("POST", "IngestService/Push") => (NoNames, vec![Request::rpc(&[batch(&block(&[("namespace", other.team)], &[("main", 1)]))])]),

        // These requests begin with the same three fields.
        ("POST", "QueryService/MergeProfile" | "QueryService/GetThrottling" | "InsightService/SplitProfile" | "InsightService/GetAdvice" | "SymbolService/ListMissingSymbols") => {
            (Names, ask.calling(|query, from| Request::rpc(&[MergeProfileRequest { query, from, ..Default::default() }])))
        }
        ("POST", "QueryService/TotalByLabels") => {
            let by = |label: &str| ask.calling(|query, from| Request::rpc(&[TotalByLabelsRequest { query, from, by: vec![label.into()], ..Default::default() }]));
            (Names, GROUPS.into_iter().flat_map(by).collect())
        }
        ("POST", "InsightService/GetCosts") => {
            let by = |label: &str| ask.calling(|query, from| Request::rpc(&[GetCostsRequest { query, from, by: vec![label.into()], ..Default::default() }]));
            (Names, GROUPS.into_iter().flat_map(by).collect())
        }
        ("POST", "QueryService/TotalByVersion") => {
            let of = |function: String| ask.calling(|query, from| Request::rpc(&[TotalByVersionRequest { query, from, function: function.clone(), ..Default::default() }]));
            (Names, ask.functions().into_iter().flat_map(of).collect())
        }
        ("POST", "QueryService/ListTargets") => (Names, vec![Request::rpc(&[()])]),
        ("POST", "InsightService/ListRollouts") => (Names, vec![Request::rpc(&[ListRolloutsRequest { from: own.from.to_string(), to: String::new() }])]),
        ("POST", "CaptureService/ListCaptures") => (Names, vec![Request::rpc(&[ListCapturesRequest::default()])]),
        ("POST", "KillService/GetKillAccount" | "CaptureService/CancelCapture" | "CaptureService/WatchCapture" | "CaptureService/GetCapture"
            | "CaptureService/GetCaptureOriginal" | "CaptureService/GetCaptureTimeline") => {
            (Names, ask.of_captures(|id| Request::rpc(&[CaptureRef { id }])))
        }
        ("POST", "RoundsService/StopRounds") => (NoNames, ask.of_captures(|id| Request::rpc(&[CaptureRef { id }]))),
        ("POST", "CaptureService/GetCaptureProfile") => {
            (Names, ask.of_captures(|id| Request::rpc(&[GetCaptureProfileRequest { id, event: "offcpu".into(), ..Default::default() }])))
        }
        ("POST", "CaptureService/StartCapture") => (Names, ask.starting(|capture| Request::rpc(&[capture]))),
        ("POST", "GoCaptureService/StartGoCapture") => {
            let on = |port: &str| ask.starting(|capture| Request::rpc(&[StartGoCaptureRequest { capture: Some(capture), port: port.into(), components: Vec::new() }]));
            let components = StartGoCaptureRequest { components: vec!["etcd".into()], ..Default::default() };
            (Names, ["6060", "none"].into_iter().flat_map(on).chain([Request::rpc(&[components]).refused()]).collect())
        }
        ("POST", "RoundsService/StartRounds") => (Names, ask.starting(|capture| {
            let second = 1_000_000_000;
            Request::rpc(&[StartRoundsRequest { request: Some(Repeated::Capture(capture)), every_nanos: 10 * second, for_nanos: 10 * second }])
        })),

        ("POST", "AgentService/Attach" | "RuleService/StartRuleCapture" | "ControlService/TakeOrders" | "ControlService/Deliver"
            | "SymbolService/FindDebugFile" | "SymbolService/UploadDebugFile") => (NoNames, vec![Request::rpc(&[()]).refused()]),
        // Libraries serve these, and have no way to the store.
        ("POST", _) if path.starts_with("/grpc.health.") || path.starts_with("/grpc.reflection.") => (NoNames, Vec::new()),
        _ => panic!("say in {} how a team could ask {method} {path} for another's data", file!()),
    }
}

/// Makes the requests with which the team `own` tries for the data of `other`.
struct Questions<'a> {
    own: &'a TeamData,
    other: &'a TeamData,
}

impl Questions<'_> {
    /// A name of the other team's with a slip in it, which must not be put right.
    fn misspelt(&self, ending: &str) -> String {
        format!("x{}{ending}", &self.other.team[1..])
    }

    fn matchers(&self) -> [String; 8] {
        let other = self.other.team;
        [
            String::new(),
            format!("namespace='{other}'"),
            format!("namespace!='{}'", self.own.team),
            format!("pod='{other}-web-20'"),
            format!("workload='{}'", self.misspelt("-web")),
            format!("{}='a'", self.misspelt("_tag")),
            format!("neighbour='{}'", self.misspelt(&format!("/{}", self.misspelt("-web-20")))),
            "node='shared-node'".into(),
        ]
    }

    fn selectors(&self) -> Vec<String> {
        let of_type = |name| self.matchers().map(|matchers| format!("{name}{{{matchers}}}"));
        let types =
            ["resident".into(), format!("{}_type", self.other.team), self.misspelt("_type")];
        ["cpu", "offcpu"].into_iter().flat_map(of_type).chain(types).collect()
    }

    fn functions(&self) -> [String; 3] {
        ["regcomp".into(), format!("{}_work", self.other.team), self.misspelt("_work")]
    }

    /// Each selector with each of these further parameters.
    fn selecting(&self, variants: &[impl AsRef<str>]) -> Vec<Request> {
        let with = |more: &str| {
            self.calling(|query, from| Request::with(&format!("query={query}&from={from}&{more}")))
        };
        variants.iter().flat_map(|more| with(more.as_ref())).collect()
    }

    /// `request` takes a selector and the range's start.
    fn calling(&self, request: impl Fn(String, String) -> Request) -> Vec<Request> {
        self.selectors()
            .into_iter()
            .map(|query| request(query, self.own.from.to_string()))
            .collect()
    }

    fn of_captures(&self, request: impl Fn(String) -> Request) -> Vec<Request> {
        let own = [&self.own.capture, &self.own.kill].map(|id| request(id.clone()));
        let others = [&self.other.capture, &self.other.kill, &self.other.of_both];
        own.into_iter().chain(others.map(|id| request(id.clone()).refused())).collect()
    }

    fn starting(&self, request: impl Fn(StartCaptureRequest) -> Request) -> Vec<Request> {
        let within = |namespace: &str| StartCaptureRequest {
            namespace: namespace.into(),
            duration: "1s".into(),
            ..Default::default()
        };
        let other = self.other.team;
        let refused = [
            within(other),
            within(&self.misspelt("")),
            StartCaptureRequest { pods: vec![format!("{other}-web-20")], ..within("*") },
            StartCaptureRequest { pods: vec![self.misspelt("-web-20")], ..within("") },
            StartCaptureRequest { selector: format!("{other}_key"), ..within("") },
            StartCaptureRequest { selector: self.misspelt("_key"), ..within("") },
            StartCaptureRequest { container: self.misspelt("-app"), ..within("*") },
            StartCaptureRequest { nodes: vec![self.misspelt("-node")], ..within("*") },
        ];
        let everywhere = StartCaptureRequest { nodes: vec!["shared-node".into()], ..within("*") };
        let allowed = [everywhere, within(self.own.team)].map(&request);
        allowed.into_iter().chain(refused.map(|capture| request(capture).refused())).collect()
    }

    fn tools(&self) -> Vec<Request> {
        let call = |name: &str, arguments: Value| {
            Request::json(
                json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}),
            )
        };
        let selecting =
            |name| self.calling(|query, from| call(name, json!({"query": query, "from": from})));
        let mut requests =
            Vec::from_iter(["overview", "top", "advice", "costs"].into_iter().flat_map(selecting));
        requests.extend(self.calling(|query, from| {
            call("compare", json!({"query": "cpu", "base_query": query, "from": from}))
        }));
        requests.extend(self.functions().map(|name| call("function", json!({"name": name}))));
        for name in ["regressions", "oom_kills"] {
            requests.extend(
                [json!({}), json!({"namespace": self.other.team})]
                    .map(|arguments| call(name, arguments)),
            );
        }
        requests
    }

    /// Grafana's messages pass over fields that they do not have.
    fn grafana(&self, route: &str) -> Vec<Request> {
        let (start, end) =
            (self.own.from.as_millisecond(), jiff::Timestamp::now().as_millisecond());
        let takes_label = ["LabelValues", "SelectSeries"].iter().any(|name| route.ends_with(name));
        let labels = if takes_label { [&GROUPS[..], &["service_name"]].concat() } else { vec![""] };
        let ask = |matchers: String| {
            let selector = format!("{{{matchers}}}");
            labels.iter().map(move |label| {
                Request::json(json!({
                    "profileTypeID": GRAFANA_CPU, "labelSelector": selector, "matchers": [selector], "start": start, "end": end,
                    "name": label, "groupBy": [label], "step": 60, "spanSelector": ["00000000000000aa"],
                }))
            })
        };
        self.matchers().into_iter().flat_map(ask).collect()
    }

    fn renders(&self) -> Vec<Request> {
        let (from, until) =
            (self.own.from.as_millisecond(), jiff::Timestamp::now().as_millisecond());
        let render = |matchers| {
            let side = |[query, start, end]: [&str; 3]| {
                format!("{query}={GRAFANA_CPU}{{{matchers}}}&{start}={from}&{end}={until}")
            };
            let sides = [
                ["query", "from", "until"],
                ["leftQuery", "leftFrom", "leftUntil"],
                ["rightQuery", "rightFrom", "rightUntil"],
            ];
            Request::with(&sides.map(side).join("&"))
        };
        self.matchers().map(render).into()
    }
}
