//! Made from PHP's headers by `cargo xtask layouts php`.

use super::Layout;

/// By major and minor version.
#[rustfmt::skip]
pub(super) const LAYOUTS: &[([u8; 2], Layout)] = &[
    ([7, 4], Layout { globals_frame: 488, function_file: 136, closure_flag: 1 << 20, generator_frame: 64, generator_delegate: 160 }),
    ([8, 0], Layout { globals_frame: 488, function_file: 144, closure_flag: 1 << 22, generator_frame: 56, generator_delegate: 152 }),
    ([8, 1], Layout { globals_frame: 488, function_file: 144, closure_flag: 1 << 22, generator_frame: 56, generator_delegate: 152 }),
    ([8, 2], Layout { globals_frame: 488, function_file: 152, closure_flag: 1 << 22, generator_frame: 56, generator_delegate: 152 }),
    ([8, 4], Layout { globals_frame: 488, function_file: 168, closure_flag: 1 << 22, generator_frame: 56, generator_delegate: 152 }),
    ([8, 5], Layout { globals_frame: 512, function_file: 168, closure_flag: 1 << 22, generator_frame: 56, generator_delegate: 152 }),
];
