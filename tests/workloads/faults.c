// Known answer: main -> outer -> {heavy 50%, light 20%, touch 30%}. Most of touch is in the kernel,
// which it enters by page faults: a system call would pass through libc, which has no frame pointers.
// Build: gcc -O0 -fno-omit-frame-pointer -o faults faults.c    Run: faults
#include <sys/mman.h>
#include <time.h>
#define SIZE (1 << 20)
static volatile unsigned long sink;

static double cpu(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
void heavy(double until) {
    while (cpu() < until)
        for (int i = 0; i < 300000; i++) sink++;
}
void light(double until) {
    while (cpu() < until)
        for (int i = 0; i < 300000; i++) sink--;
}
void touch(double until) {
    while (cpu() < until) {
        char *pages = mmap(0, SIZE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int i = 0; i < SIZE; i += 4096) pages[i] = 1;
        munmap(pages, SIZE);
    }
}
void outer(void) {
    double start = cpu();
    heavy(start + 0.115);
    light(start + 0.161);
    touch(start + 0.230);
}
int main(void) {
    for (;;) outer();
}
