//! Folded stacks: `root;caller;leaf 42`.

use std::io::{self, Write};

use pilotlight_profile::text::printable;
use pilotlight_profile::{FrameKind, Profile, Sample};

use crate::call_tree::CallTree;

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    write_tree(&CallTree::by_name(profile, weight(profile)), |_, _| ";", out)
}

/// As bcc's `profile -df` prints them: a frame `-` stands between user and kernel frames.
pub(super) fn write_delimited(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    // libc and the kernel have functions of the same name.
    let identity = |frame| {
        let frame = profile.stacks().get(frame);
        (frame.name(), Side::of(frame.kind))
    };
    let tree = CallTree::new(profile, identity, weight(profile));
    let separator = |caller, callee| match (caller, callee) {
        (Side::User, Side::Kernel) => ";-;",
        _ => ";",
    };
    write_tree(&tree, separator, out)
}

#[derive(Clone, Copy, Hash, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Process,
    User,
    Kernel,
}

impl Side {
    fn of(kind: FrameKind) -> Self {
        match kind {
            FrameKind::Process => Self::Process,
            FrameKind::Kernel => Self::Kernel,
            _ => Self::User,
        }
    }
}

/// Other tools expect sample counts for CPU time. Where a stack has none, its value must do.
fn weight(profile: &Profile) -> impl Fn(&Sample) -> u128 {
    let counts = profile.profile_type().name == "cpu" && profile.samples().all(|s| s.count > 0);
    move |sample| if counts { profile.ticks_of(sample).into() } else { sample.value }
}

fn write_tree(
    tree: &CallTree<'_>,
    separator: impl Fn(Side, Side) -> &'static str,
    out: &mut impl Write,
) -> io::Result<()> {
    let frames: Vec<_> =
        tree.functions.iter().map(|frame| (escape(frame.name()), Side::of(frame.kind))).collect();
    tree.try_for_each_stack(|path, weight| {
        let mut caller = None;
        for (name, side) in path.iter().map(|&function| &frames[function]) {
            let before = caller.replace(*side).map_or("", |caller| separator(caller, *side));
            write!(out, "{before}{name}")?;
        }
        writeln!(out, " {weight}")
    })
}

/// The format has no escapes, so a semicolon in a name becomes a colon.
pub(super) fn escape(name: &str) -> String {
    printable(name).replace(';', ":")
}
