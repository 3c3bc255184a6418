// Keeps small blocks in `remember`, among 20 times as many of the same size that `churn` frees at
// once, and some that `queue` frees a second later. Its arguments are 1 to keep them or 0 not to, and
// the microseconds to sleep in each turn. It prints the bytes kept so far. The other drip.* do the same.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLOCK 256
#define QUEUED 8192
void *volatile sink;
long turn;

__attribute__((noinline)) void churn(void) {
    void *blocks[20];
    for (int i = 0; i < 20; i++) sink = blocks[i] = memset(malloc(BLOCK), i, BLOCK);
    for (int i = 0; i < 20; i++) free(blocks[i]);
}

__attribute__((noinline)) void queue(void) {
    static char *queued[QUEUED];
    static unsigned next;
    char **oldest = &queued[next++ % QUEUED];
    free(*oldest);
    *oldest = malloc(BLOCK);
    sprintf(*oldest, "%64u", next);
}

__attribute__((noinline)) void remember(void) { sink = memset(malloc(BLOCK), 1, BLOCK); }

int main(int argc, char **argv) {
    int keeps = atoi(argv[1]), pause = atoi(argv[2]);
    for (int i = 0; i < QUEUED; i++) queue();
    for (long kept = 0;; turn++) {
        for (int i = 0; i < 50; i++) {
            churn();
            queue();
            // With no pause it would soon fill the machine.
            if (keeps && (pause || i == 0)) remember(), kept += BLOCK;
        }
        if (turn % (pause ? 4 : 256) == 0) printf("%ld %ld\n", kept, turn), fflush(stdout);
        if (pause) usleep(pause);
    }
}
