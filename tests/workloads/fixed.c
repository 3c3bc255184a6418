// Does a fixed amount of work, and prints the seconds that it took.
// Run: fixed ROUNDS
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
static int compare(const void *a, const void *b) {
    return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}
int main(int argc, char **argv) {
    static int v[2048];
    unsigned x = 1;
    double start = now();
    for (int rounds = argc > 1 ? atoi(argv[1]) : 10000; rounds > 0; rounds--) {
        for (int i = 0; i < 2048; i++) v[i] = x = x * 1664525 + 1013904223;
        qsort(v, 2048, sizeof *v, compare);
    }
    printf("%f\n", now() - start);
}
