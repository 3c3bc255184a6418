//! Other tools' names for Pilotlight's types, and what a frame's names say of it.

use crate::{Block, FrameKind, Labels, ProfileType, Selector, Slice};

/// Gives a slice Pilotlight's name and unit for what it measures. Foreign types stay as they are.
pub fn adopt(slice: &mut Slice) {
    let ProfileType { name, unit } = &slice.series.profile_type;
    let ours = ProfileType::named(our_name(name));
    let scale = match (unit.as_str(), ours.unit.as_str()) {
        (theirs, ours) if theirs == ours => 1,
        ("microseconds", "nanoseconds") => 1000,
        ("milliseconds", "nanoseconds") => 1_000_000,
        ("seconds", "nanoseconds") => 1_000_000_000,
        _ => return,
    };
    slice.series.profile_type = ours;
    slice.period = slice.period.saturating_mul(scale);
    for sample in &mut slice.samples {
        sample.value = sample.value.saturating_mul(scale.into());
    }
}

pub(super) fn our_name(theirs: &str) -> &str {
    match theirs {
        "delay" => "block",
        "lock_time" => "lock",
        "alloc_size" | "alloc_in_new_tlab_bytes" | "alloc_outside_tlab_bytes" => "alloc_space",
        "goroutine" => "goroutines",
        name => name,
    }
}

/// The name of a frame of which only the place is known.
pub(super) fn unnamed(module: &str, offset: u64) -> String {
    let tail = &module[module.ceil_char_boundary(module.len().saturating_sub(255))..];
    match tail.rsplit('/').next().unwrap_or_default().trim_matches(['[', ']']) {
        "" | "unknown" => crate::UNKNOWN.into(),
        name => format!("[{name}+{offset:#x}]"),
    }
}

pub(super) fn kind_of(module: &str, file: &str) -> FrameKind {
    let ends = |endings: &[&str]| endings.iter().any(|ending| file.ends_with(ending));
    match module {
        _ if module.starts_with("[kernel") || module.ends_with(".ko") => FrameKind::Kernel,
        _ if ends(&[".go"]) => FrameKind::Go,
        _ if ends(&[".py"]) => FrameKind::Python,
        _ if ends(&[".js", ".mjs", ".cjs", ".ts"]) => FrameKind::Js,
        _ if ends(&[".java", ".kt", ".scala"]) => FrameKind::Jvm,
        "" | "[unknown]" => FrameKind::Unknown,
        _ if module.ends_with(".map") => FrameKind::Unknown,
        _ => FrameKind::Native,
    }
}

/// Gives every slice the labels, and a type that a selector can name.
pub fn name_for_store(block: &mut Block, labels: &Labels) {
    for slice in &mut block.slices {
        adopt(slice);
        let profile_type = &mut slice.series.profile_type;
        for name in [&mut profile_type.name, &mut profile_type.unit] {
            *name =
                name.replace(|c: char| !Selector::is_type_name(c.encode_utf8(&mut [0; 4])), "_");
        }
        slice.series.labels = labels.clone();
    }
}
