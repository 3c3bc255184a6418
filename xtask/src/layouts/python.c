// Prints the fields of the agent's `Layout` for the CPython whose headers it is compiled with.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <pycore_interp.h>
#include <pycore_runtime.h>
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
#include <pycore_frame.h>
#endif
#include <stddef.h>

#define IS(name, number) printf(#name ": %zu,\n", (size_t)(number))
#define AT(name, type, field) IS(name, offsetof(type, field))
#define PUBLISHED(name, field) AT(name, _PyRuntimeState, debug_offsets.field)

#if PY_MINOR_VERSION >= 12
_Static_assert(offsetof(PyCodeObject, co_version) - offsetof(PyCodeObject, co_firstlineno) == 24,
               "co_version has moved: change VERSION_BYTES in the agent's python/layout.rs");
#endif

int main(void) {
#if PY_MINOR_VERSION >= 13
    PUBLISHED(free_threaded, free_threaded);
    PUBLISHED(runtime_interpreters, runtime_state.interpreters_head);
    PUBLISHED(interpreter_next, interpreter_state.next);
    PUBLISHED(interpreter_threads, interpreter_state.threads_head);
    PUBLISHED(thread_next, thread_state.next);
    PUBLISHED(thread_id, thread_state.thread_id);
    PUBLISHED(thread_frame, thread_state.current_frame);
    IS(holder_frame, 0);
    PUBLISHED(frame_previous, interpreter_frame.previous);
    PUBLISHED(frame_code, interpreter_frame.executable);
    PUBLISHED(frame_position, interpreter_frame.instr_ptr);
    PUBLISHED(frame_marker, interpreter_frame.owner);
    PUBLISHED(code_name, code_object.name);
    PUBLISHED(code_qualified_name, code_object.qualname);
    PUBLISHED(code_file, code_object.filename);
    PUBLISHED(code_first_line, code_object.firstlineno);
    PUBLISHED(code_line_table, code_object.linetable);
    PUBLISHED(code_instructions, code_object.co_code_adaptive);
    PUBLISHED(object_type, pyobject.ob_type);
    PUBLISHED(bytes_length, bytes_object.ob_size);
    PUBLISHED(bytes_data, bytes_object.ob_sval);
    PUBLISHED(string_length, unicode_object.length);
    PUBLISHED(string_state, unicode_object.state);
    PUBLISHED(string_header_bytes, unicode_object.asciiobject_size);
#else
    IS(free_threaded, 0);
    AT(runtime_interpreters, _PyRuntimeState, interpreters.head);
    AT(interpreter_next, PyInterpreterState, next);
    AT(thread_next, PyThreadState, next);
    AT(thread_id, PyThreadState, thread_id);
#if PY_MINOR_VERSION >= 11
    AT(interpreter_threads, PyInterpreterState, threads.head);
    AT(thread_frame, PyThreadState, cframe);
    AT(holder_frame, _PyCFrame, current_frame);
    AT(frame_previous, _PyInterpreterFrame, previous);
    AT(frame_code, _PyInterpreterFrame, f_code);
    AT(frame_position, _PyInterpreterFrame, prev_instr);
#if PY_MINOR_VERSION == 11
    AT(frame_marker, _PyInterpreterFrame, is_entry);
#else
    AT(frame_marker, _PyInterpreterFrame, owner);
#endif
    AT(code_qualified_name, PyCodeObject, co_qualname);
    AT(code_instructions, PyCodeObject, co_code_adaptive);
#else
    AT(interpreter_threads, PyInterpreterState, tstate_head);
    AT(thread_frame, PyThreadState, frame);
    IS(holder_frame, 0);
    AT(frame_previous, PyFrameObject, f_back);
    AT(frame_code, PyFrameObject, f_code);
    AT(frame_position, PyFrameObject, f_lasti);
    IS(frame_marker, 0);
    AT(code_qualified_name, PyCodeObject, co_name);
    IS(code_instructions, 0);
#endif
#if PY_MINOR_VERSION == 9
    AT(code_line_table, PyCodeObject, co_lnotab);
#else
    AT(code_line_table, PyCodeObject, co_linetable);
#endif
    AT(code_name, PyCodeObject, co_name);
    AT(code_file, PyCodeObject, co_filename);
    AT(code_first_line, PyCodeObject, co_firstlineno);
    AT(object_type, PyObject, ob_type);
    AT(bytes_length, PyVarObject, ob_size);
    AT(bytes_data, PyBytesObject, ob_sval);
    AT(string_length, PyASCIIObject, length);
    AT(string_state, PyASCIIObject, state);
    IS(string_header_bytes, sizeof(PyASCIIObject));
#endif
}
