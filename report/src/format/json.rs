//! JSON for scripts, with a stack on each line.

use std::io::{self, Write};

use pilotlight_profile::Profile;
use pilotlight_profile::text::write_json;
use pilotlight_profile::time::TimeRange;
use serde::Serialize;

use crate::call_tree::CallTree;

#[derive(Serialize)]
struct Stack<'a> {
    frames: Vec<&'a str>,
    value: u128,
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{{\"type\":")?;
    write_json(&mut *out, &profile.profile_type().name)?;
    write!(out, ",\"unit\":")?;
    write_json(&mut *out, &profile.profile_type().unit)?;
    write!(out, ",\"total\":{}", profile.total())?;
    let reading = profile.reading();
    if let (Some(range), Some(seconds)) = (reading.range, reading.recorded_seconds) {
        let TimeRange { from, to } = range;
        write!(out, r#","from":"{from}","to":"{to}","recorded_seconds":{seconds}"#)?;
    }
    if let Some(rate) = reading.rate(profile.profile_type(), profile.total()) {
        write!(out, r#","rate":{rate}"#)?;
    }
    if reading.is_partial {
        write!(out, r#","partial":true"#)?;
    }
    write!(out, r#","stacks":["#)?;
    let tree = CallTree::by_name(profile, |sample| sample.value);
    let mut separator = "";
    tree.try_for_each_stack(|path, value| {
        writeln!(out, "{}", std::mem::replace(&mut separator, ","))?;
        let frames = path.iter().map(|&function| tree.functions[function].name()).collect();
        write_json(&mut *out, &Stack { frames, value })
    })?;
    writeln!(out, "]}}")
}
