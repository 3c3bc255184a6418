// Keeps a block of 1 MiB in each turn, in `remember`, among many that `churn` frees at once. Its
// argument is the number of blocks, after which it only churns. The other hold.* do the same.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BLOCK (1 << 20)
void *volatile sink;

__attribute__((noinline)) void churn(void) {
    for (int i = 0; i < 200; i++) {
        free(sink = memset(malloc(4096), i, 4096));
    }
    // It lies where the next block that is kept will.
    munmap(sink = memset(mmap(0, BLOCK + 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, BLOCK), BLOCK + 4096);
}

__attribute__((noinline)) void remember(void) { sink = memset(malloc(BLOCK), 1, BLOCK); }

int main(int argc, char **argv) {
    for (int turn = -100;; turn++) {
        churn();
        if (turn >= 0 && turn < atoi(argv[1])) remember();
        usleep(20000);
    }
}
