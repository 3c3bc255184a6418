// A library whose time goes to one local function, named by -DHOT=name, right after an exported
// label that has no size.
// Build: gcc -O2 -shared -fPIC -fno-toplevel-reorder -DHOT=hot -o libhot.so library.c
static volatile unsigned long sink;

__asm__(".text\n.globl neighbour\n.type neighbour, %function\nneighbour: nop");

__attribute__((noipa)) static void HOT(void) {
    for (int i = 0; i < 200000; i++) sink++;
}

void enter(void) {
    HOT();
    sink++;
}
