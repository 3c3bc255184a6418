//! JSON for scripts, with a stack on each line.

use std::io::{self, Write};

use serde::Serialize;

use crate::Profile;
use crate::call_tree::CallTree;
use crate::text::write_json;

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
    write!(out, ",\"total\":{},\"stacks\":[", profile.total())?;
    let tree = CallTree::by_name(profile, |sample| sample.value);
    let mut separator = "";
    tree.try_for_each_stack(|path, value| {
        writeln!(out, "{}", std::mem::replace(&mut separator, ","))?;
        let frames = path.iter().map(|&function| tree.functions[function].name()).collect();
        write_json(&mut *out, &Stack { frames, value })
    })?;
    writeln!(out, "]}}")
}
