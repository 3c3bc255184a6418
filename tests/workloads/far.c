// Known answer: main -> far_away, which is in a second code segment, after a large zero-filled array.
// Build: gcc -O2 -no-pie -Wl,--section-start=.far=0x20000000 -o far far.c    Run: far SECONDS
#include <stdlib.h>
#include <time.h>
volatile char zeros[200 << 20];

__attribute__((noipa, section(".far"))) void far_away(void) {
    for (int i = 0; i < 1000000; i++) zeros[0]++;
}

int main(int argc, char **argv) {
    while (clock() < atof(argv[argc - 1]) * CLOCKS_PER_SEC) far_away();
}
