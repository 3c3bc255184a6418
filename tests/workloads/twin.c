// Its hot function is named by -DHOT=name. Two builds whose names are as long differ only in the
// symbol table, which padding keeps far from the start of the file.
#include <time.h>

__asm__(".section .padding, \"a\"\n.skip 200000\n.text");
volatile long sink;

__attribute__((noipa)) static void HOT(void) {
    for (int i = 0; i < 1000000; i++) sink++;
}

int main(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC; clock() < end;) HOT();
}
