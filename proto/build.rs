//! Generates the messages, and with the `grpc` feature the services, by running `protoc`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, io};

use tonic_prost_build::Builder;

const FILES: [&str; 16] = [
    "pilotlight/v1/advice.proto",
    "pilotlight/v1/block.proto",
    "pilotlight/v1/capture.proto",
    "pilotlight/v1/control.proto",
    "pilotlight/v1/cost.proto",
    "pilotlight/v1/go.proto",
    "pilotlight/v1/ingest.proto",
    "pilotlight/v1/insight.proto",
    "pilotlight/v1/kill.proto",
    "pilotlight/v1/model.proto",
    "pilotlight/v1/query.proto",
    "pilotlight/v1/rounds.proto",
    "pilotlight/v1/rules.proto",
    "pilotlight/v1/symbols.proto",
    "pilotlight/v1/throttling.proto",
    "pprof/pprof.proto",
];
/// The messages that the HTTP API and the command line also give as JSON.
const IN_JSON: &str = "ListRolloutsResponse Rollout Judgement Evidence Change StartCaptureRequest \
                       Capture CaptureTarget TargetCounts EventResult OriginalFile KillAccount \
                       MemoryLevel MemoryKind MemoryRanking MemorySuspect KillVictim Replica NextStep \
                       Throttling CpuContention ThrottledWorkload ThrottlingStep ThrottledContainer TimeShare \
                       Price Costs Cost Advice Finding MissingSymbols UnnamedFile";
/// Their fields that the API's `capture_view` gives in another form.
const NOT_IN_JSON: &str = "Capture.state Capture.created_unix_nanos Capture.deadline_unix_nanos \
    Capture.targets CaptureTarget.state CaptureTarget.started_unix_nanos CaptureTarget.ended_unix_nanos";
/// Their fields that are messages and are always set, with their types.
const NEVER_NULL: [(&str, &str); 13] = [
    ("Advice.price", "Price"),
    ("Costs.core_price", "Price"),
    ("Costs.gib_price", "Price"),
    ("Costs.total", "Cost"),
    ("Rollout.judgement", "Judgement"),
    ("Judgement.base", "Evidence"),
    ("Judgement.new", "Evidence"),
    ("Capture.request", "StartCaptureRequest"),
    ("Capture.counts", "TargetCounts"),
    ("Throttling.total", "CpuContention"),
    ("ThrottledWorkload.contention", "CpuContention"),
    ("ThrottlingStep.contention", "CpuContention"),
    ("ThrottledContainer.contention", "CpuContention"),
];
const QUERIER: &str = "querier/querier.proto";

fn main() {
    println!("cargo::rerun-if-changed=pilotlight");
    println!("cargo::rerun-if-changed=pprof");
    println!("cargo::rerun-if-changed=querier");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let grpc = env::var_os("CARGO_FEATURE_GRPC").is_some();
    let generated = with_pprof_json(with_json(tonic_prost_build::configure()))
        .build_client(grpc)
        .build_server(grpc)
        .build_transport(false)
        .emit_rerun_if_changed(false)
        .btree_map(".")
        .bytes(".pilotlight")
        .file_descriptor_set_path(out_dir.join("descriptors.bin"))
        .compile_protos(&FILES, &["."]);
    if let Err(error) = generated.and_then(|()| querier()) {
        let error = error.to_string().replace('\n', " ");
        println!("cargo::error=cannot run protoc (Debian's protobuf-compiler has it): {error}");
    }
}

fn with_json(mut builder: Builder) -> Builder {
    let path = |name: &str| format!(".pilotlight.v1.{name}");
    for message in IN_JSON.split_whitespace() {
        builder = builder
            .type_attribute(path(message), "#[derive(serde::Serialize, schemars::JsonSchema)]");
    }
    for field in NOT_IN_JSON.split_whitespace() {
        builder = builder.field_attribute(path(field), "#[serde(skip)]");
    }
    for (field, message) in NEVER_NULL {
        builder = builder.field_attribute(path(field), format!("#[schemars(with = {message:?})]"));
    }
    for owner in ["Capture", "CaptureTarget"] {
        let names =
            format!(r#"#[serde(rename_all = "lowercase")] #[schemars(rename = "{owner}State")]"#);
        builder = builder.enum_attribute(path(&format!("{owner}.State")), names).field_attribute(
            path(&format!("{owner}.State.STATE_UNSPECIFIED")),
            "#[schemars(skip)]",
        );
    }
    builder
}

/// Grafana also asks for pprof in protobuf's JSON, where 64-bit numbers are strings.
fn with_pprof_json(mut builder: Builder) -> Builder {
    let mut message = "";
    for line in include_str!("pprof/pprof.proto").lines() {
        let (field, writer) = match Vec::from_iter(line.split_whitespace())[..] {
            ["message", name, "{"] => {
                message = name;
                continue;
            }
            ["int64" | "uint64", field, "=", _] => (field, "quoted"),
            ["repeated", "int64" | "uint64", field, "=", _] => (field, "each_quoted"),
            ["repeated", "bytes", field, "=", _] => (field, "each_as_text"),
            _ => continue,
        };
        let attribute = format!(r#"#[serde(serialize_with = "crate::json::{writer}")]"#);
        builder = builder.field_attribute(format!(".pprof.{message}.{field}"), attribute);
    }
    let serde = r#"#[derive(serde::Serialize)] #[serde(rename_all = "camelCase")]"#;
    builder.message_attribute(".pprof", serde)
}

/// These are not served over gRPC, so they stay out of the descriptors. Connect also has them in JSON.
fn querier() -> io::Result<()> {
    const NUMBER: &str = r#"deserialize_with = "crate::json::number""#;
    const QUOTED: &str = r#"serialize_with = "crate::json::quoted""#;
    let serde = r#"#[derive(serde::Deserialize, serde::Serialize)]
        #[serde(default, rename_all = "camelCase")]"#;
    let mut builder = tonic_prost_build::configure()
        .build_client(false)
        .build_server(false)
        .emit_rerun_if_changed(false)
        .extern_path(".pprof", "crate::pprof")
        .message_attribute(".", serde);
    let mut add = |field: &str, how: &str| {
        builder = builder.clone().field_attribute(field, format!("#[serde({how})]"));
    };
    ["start", "end", "max_nodes", "step", "limit"].iter().for_each(|field| add(field, NUMBER));
    ["total", "max_self", "timestamp", "oldest_profile_time", "newest_profile_time"]
        .iter()
        .for_each(|field| add(field, QUOTED));
    add("values", r#"serialize_with = "crate::json::each_quoted""#);
    add("flamegraph", r#"skip_serializing_if = "Option::is_none""#);
    add("SelectMergeStacktracesResponse.pprof", r#"skip_serializing_if = "Option::is_none""#);
    add("PprofProfile.profile", "skip_deserializing");
    add("format", r#"deserialize_with = "crate::json::profile_format""#);
    add("ID", r#"rename = "ID""#);
    add("profile_typeID", r#"rename = "profileTypeID""#);
    // A request may also name a field as the file does.
    let file = std::fs::read_to_string(QUERIER)?;
    let fields = file.lines().filter_map(|line| line.split_once(" = ")?.0.trim().rsplit_once(' '));
    let fields = fields.map(|(_, field)| field);
    for field in BTreeSet::from_iter(fields.filter(|field| field.contains('_'))) {
        add(field, &format!("alias = {field:?}"));
    }
    builder.compile_protos(&[QUERIER], &["."])
}
