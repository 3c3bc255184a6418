// Works for a tenth of the time in two functions, one of which has a call inlined, until it is killed.
#include <time.h>

static volatile unsigned long sink;

static inline __attribute__((always_inline)) void mix(void) {
    for (int i = 0; i < 2000; i++) sink = sink * 31 + i;
}

static __attribute__((noinline)) void hash_rows(void) {
    for (int row = 0; row < 20; row++) mix();
}

static __attribute__((noinline)) void add_rows(void) {
    for (int i = 0; i < 20000; i++) sink += i;
    for (int i = 0; i < 20000; i++) sink ^= i;
}

__attribute__((noinline)) void work(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 40; clock() < end;) {
        hash_rows();
        add_rows();
    }
}

int main(void) {
    for (;;) {
        work();
        nanosleep(&(struct timespec){.tv_nsec = 220000000}, 0);
    }
}
