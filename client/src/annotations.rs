//! The annotation by which a pod refuses to be profiled.

use std::collections::BTreeMap;

use pilotlight_proto::capture::Cause;
use pilotlight_proto::v1::Fault;

/// The annotation's name.
pub const PROFILE: &str = "pilotlight.dev/profile";
/// The ways in which an annotation may say no, in lower case.
pub const NO: [&str; 5] = ["false", "no", "off", "0", "disabled"];

/// Whether a pod's annotations opt it out.
pub fn opt_out(annotations: &BTreeMap<String, String>) -> bool {
    annotations.get(PROFILE).is_some_and(|value| NO.contains(&normalize(value).as_str()))
}

/// An annotation's value in lower case, without the spaces and stray quotes around it.
pub fn normalize(value: &str) -> String {
    value.trim().trim_matches(['"', '\'']).to_lowercase()
}

/// What a capture says of a pod that has opted out.
pub fn opt_out_fault() -> Fault {
    Cause::OptedOut
        .fault("the pod has opted out of profiling (remove its annotation pilotlight.dev/profile)")
}
