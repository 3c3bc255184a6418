// Gives any program that it is linked into an unwind table of more than a megabyte.
__asm__(".text\n.cfi_startproc\n.rept 200000\n"
        "nop\n.cfi_adjust_cfa_offset 16\nnop\n.cfi_adjust_cfa_offset -16\n"
        ".endr\n.cfi_endproc");
