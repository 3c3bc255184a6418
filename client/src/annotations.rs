//! The annotation by which a pod refuses to be profiled.

use std::collections::BTreeMap;

/// The annotation's name.
pub const PROFILE: &str = "pilotlight.dev/profile";
/// The ways in which an annotation may say no, in lower case.
pub const NO: [&str; 5] = ["false", "no", "off", "0", "disabled"];

/// Whether a pod's annotations opt it out.
pub fn opt_out(annotations: &BTreeMap<String, String>) -> bool {
    annotations.get(PROFILE).is_some_and(|value| {
        let value = value.trim().trim_matches(['"', '\'']).to_lowercase();
        NO.contains(&value.as_str())
    })
}
