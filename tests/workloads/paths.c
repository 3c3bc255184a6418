// PROCESSES busy processes that spend half of their time on one hot call path, and half on
// random ones out of 16^12, which a profiler has never seen before.
// Run: paths PROCESSES SECONDS
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))
#define DEPTH 12
static volatile unsigned long sink;

KEEP void leaf(void) {
    for (int i = 0; i < 200000; i++) sink++;
}

// Each step takes four bits of the path to choose the next.
typedef void step(uint64_t path, int depth);
static step *const steps[16];
#define STEPS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(a) X(b) X(c) X(d) X(e) X(f)
#define DEFINE(n)                                                                                  \
    KEEP void step_##n(uint64_t path, int depth) {                                                 \
        if (depth == 0) leaf();                                                                    \
        else steps[path & 15](path >> 4, depth - 1);                                               \
        sink++; /* keeps the call from becoming a jump */                                          \
    }
#define LIST(n) step_##n,
STEPS(DEFINE)
static step *const steps[16] = {STEPS(LIST)};

KEEP void serve(time_t end) {
    uint64_t x;
    if (getrandom(&x, sizeof x, 0) != sizeof x) abort();
    while (time(NULL) < end) {
        x = x * 6364136223846793005u + 1442695040888963407u;
        step_0(x >> 16, DEPTH);
        step_0(0x123456789abc, DEPTH);
    }
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    time_t end = time(NULL) + atoi(argv[2]);
    for (int others = atoi(argv[1]) - 1; others > 0 && fork() != 0; others--) {}
    serve(end);
    while (wait(NULL) > 0) {}
}
