//! Made from bindings of Ruby's headers by `cargo xtask layouts ruby`.

use super::Layout;

/// By major and minor version.
#[rustfmt::skip]
pub(super) const LAYOUTS: &[([u8; 2], Layout)] = &[
    ([3, 1], Layout { frame_bytes: 64, body_location: 64, body_lines: 120, definition_name: 32, class_path: 0, class_attached: 0, singleton_flag: 1 << 12 }),
    ([3, 2], Layout { frame_bytes: 64, body_location: 64, body_lines: 112, definition_name: 32, class_path: 0, class_attached: 0, singleton_flag: 1 << 12 }),
    ([3, 3], Layout { frame_bytes: 56, body_location: 64, body_lines: 112, definition_name: 32, class_path: 152, class_attached: 128, singleton_flag: 1 << 12 }),
    ([3, 4], Layout { frame_bytes: 56, body_location: 64, body_lines: 112, definition_name: 32, class_path: 152, class_attached: 128, singleton_flag: 1 << 13 }),
    ([4, 0], Layout { frame_bytes: 56, body_location: 64, body_lines: 112, definition_name: 32, class_path: 152, class_attached: 136, singleton_flag: 1 << 13 }),
];
