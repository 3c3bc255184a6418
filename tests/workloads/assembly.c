// Hand-written x86-64 loops whose frames are aligned, each described in another way.
#include <time.h>

#define FUNCTION(name, body) \
    void name(void); \
    __asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n" body ".size " #name ", . - " #name "\n");
#define LOOP "mov $1000000, %ecx\n1: dec %ecx\njnz 1b\n"

// As in OpenSSL's ciphers: the table measures the frame from rax, which its callee leaves alone.
FUNCTION(helper, ".cfi_startproc\n" LOOP "ret\n.cfi_endproc\n")
FUNCTION(by_table, ".cfi_startproc\nmov %rsp, %rax\n.cfi_def_cfa_register rax\nsub $128, %rsp\nand $-128, %rsp\n"
                   "call helper\nmov %rax, %rsp\n.cfi_def_cfa_register rsp\nret\n.cfi_endproc\n")
// As in OpenBLAS's kernels: there is a table, and it says that there is no frame.
FUNCTION(empty_table, ".cfi_startproc\nsub $24, %rsp\nmov %rbx, (%rsp)\nmov %rbp, 8(%rsp)\nmov %rsp, %rbx\n"
                      "sub $8192, %rsp\nand $-4096, %rsp\nxor %ebp, %ebp\n.skip 256, 0x90\n" LOOP
                      "mov %rbx, %rsp\nmov (%rsp), %rbx\nmov 8(%rsp), %rbp\nadd $24, %rsp\nret\n.cfi_endproc\n")
// As in video codecs: there is no table, and the old stack pointer is kept on the new stack.
FUNCTION(no_table, "mov %rsp, %rax\nand $-32, %rsp\nsub $64, %rsp\nmov %rax, 32(%rsp)\nxor %eax, %eax\n" LOOP
                   "mov 32(%rsp), %rsp\nret\n")

int main(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC; clock() < end;) {
        by_table();
        empty_table();
        no_table();
    }
}
