// Prints one version's row of agent/src/runtimes/php/layouts.rs. It does not compile if a field has
// moved that agent-ebpf/src/runtimes/php.rs takes to be the same in every version.
#include <php.h>
#include <zend_generators.h>

#define AT(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #field)

AT(zend_execute_data, opline, 0);
AT(zend_execute_data, func, 24);
AT(zend_execute_data, This, 32);
AT(zend_execute_data, prev_execute_data, 48);
AT(zend_op, lineno, 24);
AT(zend_op_array, type, 0);
AT(zend_op_array, fn_flags, 4);
AT(zend_op_array, function_name, 8);
AT(zend_op_array, scope, 16);
AT(zend_op_array, line_start, offsetof(zend_op_array, filename) + 8);
AT(zend_op_array, line_end, offsetof(zend_op_array, filename) + 12);
AT(zend_class_entry, name, 8);
AT(zend_string, h, 8);
AT(zend_string, len, 16);
AT(zend_string, val, 24);
_Static_assert(ZEND_INTERNAL_FUNCTION == 1 && IS_OBJECT == 8, "types");
_Static_assert(ZEND_ACC_FAKE_CLOSURE == 2 * ZEND_ACC_CLOSURE, "flags");

#undef printf
int main(void) {
    printf("([%d, %d], Layout { globals_frame: %zu, function_file: %zu, closure_flag: 1 << %d, "
           "generator_frame: %zu, generator_delegate: %zu }),\n",
           PHP_MAJOR_VERSION, PHP_MINOR_VERSION, offsetof(zend_executor_globals, current_execute_data),
           offsetof(zend_op_array, filename), __builtin_ctz(ZEND_ACC_CLOSURE),
           offsetof(zend_generator, execute_data), offsetof(zend_generator, node.parent));
}
