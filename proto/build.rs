//! Generates the messages, and with the `grpc` feature the services, by running `protoc`.

use std::env;
use std::path::PathBuf;

const FILES: [&str; 9] = [
    "pilotlight/v1/block.proto",
    "pilotlight/v1/capture.proto",
    "pilotlight/v1/control.proto",
    "pilotlight/v1/go.proto",
    "pilotlight/v1/ingest.proto",
    "pilotlight/v1/model.proto",
    "pilotlight/v1/query.proto",
    "pilotlight/v1/rounds.proto",
    "pprof/pprof.proto",
];

fn main() {
    println!("cargo::rerun-if-changed=pilotlight");
    println!("cargo::rerun-if-changed=pprof");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let grpc = env::var_os("CARGO_FEATURE_GRPC").is_some();
    let generated = tonic_prost_build::configure()
        .build_client(grpc)
        .build_server(grpc)
        .build_transport(false)
        .emit_rerun_if_changed(false)
        .btree_map(".")
        .bytes(".pilotlight")
        .file_descriptor_set_path(out_dir.join("descriptors.bin"))
        .compile_protos(&FILES, &["."]);
    if let Err(error) = generated {
        let error = error.to_string().replace('\n', " ");
        println!("cargo::error=cannot run protoc (Debian's protobuf-compiler has it): {error}");
    }
}
