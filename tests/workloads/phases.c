// Changes its memory in one more way at each SIGUSR1, and prints a line when it has.
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB (1 << 20)
#define PHASE __attribute__((noinline)) void
char *first;
volatile char sink;

static char *map(size_t bytes, int flags) {
    return mmap(0, bytes, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
}

PHASE grow(void) { sink = *(first = memset(map(96 * MIB, MAP_PRIVATE), 1, 96 * MIB)); }
PHASE shrink(void) { munmap(first + 48 * MIB, 48 * MIB); }

// The child shares 48 MiB, and makes 32 of them its own.
PHASE copy(void) {
    if (fork() == 0) {
        sink = *(char *)memset(first, 2, 32 * MIB);
        puts("child");
        for (;;) pause();
    }
}

PHASE huge(void) {
    char *start = (char *)(((size_t)map(66 * MIB, MAP_PRIVATE) + 2 * MIB - 1) & -(2 * MIB));
    madvise(start, 64 * MIB, MADV_HUGEPAGE);
    for (size_t at = 0; at < 64 * MIB; at += 4096) ((volatile char *)start)[at] = 1;
}

// Neither is anonymous memory of its own.
PHASE others(void) {
    sink = *(char *)memset(map(16 * MIB, MAP_SHARED), 1, 16 * MIB);
    char *zeros = map(256 * MIB, MAP_PRIVATE);
    for (size_t at = 0; at < 256 * MIB; at += 4096) sink = zeros[at];
}

int main(void) {
    sigset_t next;
    int number;
    sigemptyset(&next);
    sigaddset(&next, SIGUSR1);
    sigprocmask(SIG_BLOCK, &next, 0);
    setbuf(stdout, 0);
    sink = *(char *)memset(map(32 * MIB, MAP_PRIVATE), 1, 32 * MIB);
    void (*phases[])(void) = {grow, shrink, copy, huge, others};
    for (int phase = 0;; phase++) {
        printf("phase %d\n", phase);
        sigwait(&next, &number);
        phases[phase]();
    }
}
