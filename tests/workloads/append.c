// Makes one buffer 10 KiB longer, about 100 times a second, and prints its size.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STEP 10240
char *buffer;

__attribute__((noinline)) void remember(long bytes) {
    buffer = realloc(buffer, bytes + STEP);
    memset(buffer + bytes, 1, STEP);
}

int main(void) {
    for (long bytes = 0;; bytes += STEP, usleep(10000)) {
        remember(bytes);
        printf("%ld\n", bytes), fflush(stdout);
    }
}
