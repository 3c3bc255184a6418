// Stacks that are hard to walk. Each case spends its time in a function of its own name.
// Build: gcc -O2 -fomit-frame-pointer -pthread -o cases cases.c -ldl    Run: cases CASE SECONDS [ARG...]
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))
#ifndef SPIN
#define SPIN spin
#endif
static volatile unsigned long sink = 1;
static double seconds;

static double cpu(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
#define FOR(time) for (double until = cpu() + (time); cpu() < until;)
#define BURN(step) for (int i = 0; i < 50000; i++) step

KEEP void SPIN(double time) { FOR(time) BURN(sink++); }

static inline __attribute__((always_inline)) void inlined(void) { BURN(sink++); }
KEEP void inlining(void) { FOR(seconds) inlined(); }

KEEP void recurse(int depth) {
    if (depth) recurse(depth - 1);
    else SPIN(seconds);
    sink++;
}

KEEP void in_system_call(void) {
    static char buffer[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    FOR(seconds) sink += read(zero, buffer, sizeof buffer);
}

KEEP void in_vdso(void) {
    struct timespec t;
    FOR(seconds) for (int i = 0; i < 1000; i++) clock_gettime(CLOCK_MONOTONIC, &t);
}

// The callee is so short that a good part of the time goes to its PLT entry.
KEEP void through_plt(void) { FOR(seconds) BURN(sink = labs(labs(labs(labs(i))))); }

KEEP void handler(int number) {
    SPIN(seconds);
    sink += number;
}
KEEP void interrupted(void) {
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    sink++;
}

// A variable-length array beside an over-aligned one makes GCC describe the frame by an expression.
KEEP void realigned(int length) {
    volatile char aligned[64] __attribute__((aligned(64))), varying[length];
    aligned[0] = varying[0] = 1;
    SPIN(seconds);
    sink += aligned[0] + varying[0];
}

// Nearly all of the time is in this one's prologue and epilogue.
KEEP void realigned_briefly(int length) {
    volatile char aligned[64] __attribute__((aligned(64))), varying[length];
    aligned[0] = varying[0] = 1;
}

// Its own frame is measured from the frame pointer, which its callee saves and restores.
KEEP void realigning(int length) {
    volatile char varying[length];
    for (int round = 0; round < 300000000; round++) realigned_briefly(length);
    varying[0] = 1;
}

// Most of the stack is this one frame, and the callers are beyond any copy of the leaf end.
KEEP void huge_frame(void) {
    volatile char buffer[1 << 20];
    buffer[0] = 1;
    SPIN(seconds);
    sink += buffer[0];
}

KEEP void *in_thread(void *unused) {
    SPIN(seconds);
    exit(unused != NULL);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t held;
KEEP void nap(double time) {
    struct timespec t = {time, (time - (long)time) * 1e9};
    nanosleep(&t, NULL);
    sink++;
}
KEEP void *holder(void *unused) {
    pthread_mutex_lock(&mutex);
    pthread_barrier_wait(&held);
    nap(seconds);
    pthread_mutex_unlock(&mutex);
    return unused;
}
KEEP void sleeps(void) { nap(3 * seconds), sink++; }
KEEP void contends(void) { pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex), sink++; }

// Sleeps for three times SECONDS, waits for a lock for as long as SECONDS, and spins for as long.
KEEP void waiting(void) {
    pthread_t thread;
    sleeps();
    pthread_barrier_init(&held, NULL, 2);
    pthread_create(&thread, NULL, holder, NULL);
    pthread_barrier_wait(&held);
    contends();
    SPIN(seconds);
}

// Each library is unloaded before the next, which the loader then puts at the same address.
KEEP void in_libraries(char **paths) {
    SPIN(0.2);
    for (; *paths; paths++) {
        void *library = dlopen(*paths, RTLD_NOW);
        if (!library) exit(fprintf(stderr, "%s\n", dlerror()));
        void (*enter)(void) = dlsym(library, "enter");
        FOR(seconds) enter();
        dlclose(library);
    }
}

// A thousand pages of code with guards between them. The last holds a loop with a frame pointer.
KEEP void in_generated_code(void) {
#ifdef __x86_64__
    static const char code[] = "\x55\x48\x89\xe5\xb9\0\0\x10\0\xff\xc9\x75\xfc\x5d\xc3";
#else
    static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0x52a00200, 0x71000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif
    long size = getpagesize();
    char *pages = mmap(NULL, 2000 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 1000; i++) mprotect(pages + 2 * i * size, size, PROT_READ | PROT_WRITE | PROT_EXEC);
    char *last = memcpy(pages + 1998 * size, code, sizeof code);
    __builtin___clear_cache(last, last + sizeof code);
    FOR(seconds) ((void (*)(void))last)();
}

// Runs a command COUNT times, one after another, and prints the CPU seconds that they took.
KEEP void repeat(int count, char **command) {
    for (int i = 0; i < count; i++) {
        if (!fork()) _exit(execv(command[0], command));
        wait(NULL);
    }
    struct rusage used;
    getrusage(RUSAGE_CHILDREN, &used);
    printf("used %f\n", used.ru_utime.tv_sec + used.ru_stime.tv_sec + (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    seconds = atof(argv[2]);
    pthread_t thread;
#define CASE(name) if (!strcmp(argv[1], name))
    CASE("spin") SPIN(seconds);
    CASE("inlining") inlining();
    CASE("recurse") recurse(atoi(argv[3]));
    CASE("system-call") in_system_call();
    CASE("vdso") in_vdso();
    CASE("plt") through_plt();
    CASE("signal") interrupted();
    CASE("realigned") realigned(argc);
    CASE("realigning") realigning(argc);
    CASE("huge-frame") huge_frame();
    CASE("waiting") waiting();
    CASE("libraries") in_libraries(argv + 3);
    CASE("generated") in_generated_code();
    CASE("repeat") repeat(atoi(argv[2]), argv + 3);
    CASE("exec") SPIN(seconds), execv(argv[3], argv + 3);
    CASE("thread") pthread_create(&thread, NULL, in_thread, NULL), pthread_exit(NULL);
    return 0;
}
