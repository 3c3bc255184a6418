// Most of `price` is on the line that is marked. It runs for as many seconds as its argument says.
#include <stdlib.h>
#include <time.h>

static volatile unsigned sum;

__attribute__((noinline)) static void round_up(int n) {
    for (int i = 0; i < n; i++) sum = sum * 7 + i;
}

__attribute__((noinline)) void price(int n) {
    for (int i = 0; i < n; i++) sum = sum * 3 + i;
    for (int i = 0; i < 8 * n; i++) sum = sum * 5 + i; // HOT <b>
    round_up(n);
    sum++;
}

int main(int argc, char **argv) {
    for (time_t end = time(0) + atoi(argv[argc - 1]); time(0) < end;) price(100000);
}
