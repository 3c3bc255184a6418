//! Folded stacks: `root;caller;leaf 42`.

use std::io::{self, Write};

use crate::Profile;
use crate::call_tree::CallTree;
use crate::text::printable;

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    // Other tools expect sample counts for CPU time. Where a stack has none, its value must do.
    let counts = profile.profile_type().name == "cpu" && profile.samples().all(|s| s.count > 0);
    let tree = CallTree::by_name(profile, |s| if counts { s.count.into() } else { s.value });
    let names: Vec<String> = tree.functions.iter().map(|frame| escape(frame.name())).collect();
    tree.try_for_each_stack(|path, weight| {
        for (depth, &function) in path.iter().enumerate() {
            write!(out, "{}{}", if depth == 0 { "" } else { ";" }, names[function])?;
        }
        writeln!(out, " {weight}")
    })
}

/// The format has no escapes, so a semicolon in a name becomes a colon.
pub(super) fn escape(name: &str) -> String {
    printable(name).replace(';', ":")
}
