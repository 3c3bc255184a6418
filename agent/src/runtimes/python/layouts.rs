//! Made from CPython's headers by `cargo xtask layouts python`.

use super::layout::Layout;

/// By minor version. From 3.13, each number is where in `_PyRuntime` a process has the real one.
#[rustfmt::skip]
pub(super) const LAYOUTS: &[(u8, Layout)] = &[
    (9, Layout {
        free_threaded: 0, runtime_interpreters: 32, interpreter_next: 0, thread_next: 8,
        thread_id: 176, interpreter_threads: 8, thread_frame: 24, holder_frame: 0,
        frame_previous: 24, frame_code: 32, frame_position: 104, frame_marker: 0,
        code_qualified_name: 112, code_instructions: 0, code_line_table: 120, code_name: 112,
        code_file: 104, code_first_line: 40, object_type: 8, bytes_length: 16,
        bytes_data: 32, string_length: 16, string_state: 32, string_header_bytes: 48,
    }),
    (10, Layout {
        free_threaded: 0, runtime_interpreters: 32, interpreter_next: 0, thread_next: 8,
        thread_id: 176, interpreter_threads: 8, thread_frame: 24, holder_frame: 0,
        frame_previous: 24, frame_code: 32, frame_position: 96, frame_marker: 0,
        code_qualified_name: 112, code_instructions: 0, code_line_table: 120, code_name: 112,
        code_file: 104, code_first_line: 40, object_type: 8, bytes_length: 16,
        bytes_data: 32, string_length: 16, string_state: 32, string_header_bytes: 48,
    }),
    (11, Layout {
        free_threaded: 0, runtime_interpreters: 40, interpreter_next: 0, thread_next: 8,
        thread_id: 152, interpreter_threads: 16, thread_frame: 56, holder_frame: 8,
        frame_previous: 48, frame_code: 32, frame_position: 56, frame_marker: 68,
        code_qualified_name: 128, code_instructions: 184, code_line_table: 136, code_name: 120,
        code_file: 112, code_first_line: 72, object_type: 8, bytes_length: 16,
        bytes_data: 32, string_length: 16, string_state: 32, string_header_bytes: 48,
    }),
    (12, Layout {
        free_threaded: 0, runtime_interpreters: 40, interpreter_next: 0, thread_next: 8,
        thread_id: 136, interpreter_threads: 72, thread_frame: 56, holder_frame: 0,
        frame_previous: 8, frame_code: 0, frame_position: 56, frame_marker: 70,
        code_qualified_name: 128, code_instructions: 192, code_line_table: 136, code_name: 120,
        code_file: 112, code_first_line: 68, object_type: 8, bytes_length: 16,
        bytes_data: 32, string_length: 16, string_state: 32, string_header_bytes: 40,
    }),
    (13, Layout {
        free_threaded: 16, runtime_interpreters: 40, interpreter_next: 64, interpreter_threads: 72,
        thread_next: 168, thread_id: 192, thread_frame: 184, holder_frame: 0,
        frame_previous: 232, frame_code: 240, frame_position: 248, frame_marker: 264,
        code_name: 288, code_qualified_name: 296, code_file: 280, code_first_line: 312,
        code_line_table: 304, code_instructions: 344, object_type: 360, bytes_length: 520,
        bytes_data: 528, string_length: 552, string_state: 544, string_header_bytes: 560,
    }),
    (14, Layout {
        free_threaded: 16, runtime_interpreters: 40, interpreter_next: 64, interpreter_threads: 72,
        thread_next: 192, thread_id: 216, thread_frame: 208, holder_frame: 0,
        frame_previous: 256, frame_code: 264, frame_position: 272, frame_marker: 288,
        code_name: 328, code_qualified_name: 336, code_file: 320, code_first_line: 352,
        code_line_table: 344, code_instructions: 384, object_type: 408, bytes_length: 600,
        bytes_data: 608, string_length: 632, string_state: 624, string_header_bytes: 640,
    }),
    (15, Layout {
        free_threaded: 16, runtime_interpreters: 40, interpreter_next: 64, interpreter_threads: 72,
        thread_next: 192, thread_id: 240, thread_frame: 208, holder_frame: 0,
        frame_previous: 320, frame_code: 328, frame_position: 336, frame_marker: 352,
        code_name: 392, code_qualified_name: 400, code_file: 384, code_first_line: 416,
        code_line_table: 408, code_instructions: 448, object_type: 472, bytes_length: 696,
        bytes_data: 704, string_length: 728, string_state: 720, string_header_bytes: 736,
    }),
];
