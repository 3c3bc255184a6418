// Sorts for ever, and counts its rounds where another program can see them.
// Built with -DFAULTS, it does nothing but touch new pages and give them back.
// Built with -DALLOCATES, each round is a short sum and one block that is allocated and freed.
// Built with -DSWITCHES, each round is one switch between two processes on the last core.
// Run: progress FILE
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static int compare(const void *a, const void *b) {
    return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}
int main(int argc, char **argv) {
    static int v[256];
    int file = argc > 1 ? open(argv[1], O_RDWR) : -1;
    volatile uint64_t *rounds = mmap(0, sizeof *rounds, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (rounds == MAP_FAILED) return 1;
#ifdef FAULTS
    for (;;) {
        volatile char *pages = mmap(0, 16 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int at = 0; at < 16 << 20; at += 4096, ++*rounds) pages[at] = 1;
        munmap((void *)pages, 16 << 20);
    }
#endif
#ifdef SWITCHES
    cpu_set_t cores = {0};
    CPU_SET(sysconf(_SC_NPROCESSORS_ONLN) - 1, &cores);
    int pipes[2][2];
    if (sched_setaffinity(0, sizeof cores, &cores) || pipe(pipes[0]) || pipe(pipes[1])) return 1;
    if (write(pipes[0][1], v, 1) != 1) return 1;
    for (int own = !fork(); read(pipes[own][0], v, 1) == 1 && write(pipes[!own][1], v, 1) == 1;) ++*rounds;
    return 1;
#endif
#ifdef ALLOCATES
    for (volatile unsigned x = 1;; ++*rounds) {
        void *volatile block = malloc(64);
        for (int i = 0; i < 64; i++) x = x * 1664525 + 1013904223;
        free(block);
    }
#endif
    for (unsigned x = 1;; ++*rounds) {
        for (int i = 0; i < 256; i++) v[i] = x = x * 1664525 + 1013904223;
        qsort(v, 256, sizeof *v, compare);
    }
}
