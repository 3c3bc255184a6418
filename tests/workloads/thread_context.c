// A tracer that publishes OpenTelemetry's process context and thread context.
//
// With -DLIBRARY it is the library that has the thread-local variable, and with -DLOADER a program
// that loads the library which its argument names. With neither it is both in one program.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifndef LOADER
// Too much of it leaves the library out of the room that glibc keeps in each thread's static block.
__thread char padding[PADDING] __attribute__((aligned(64))) = {1};
__thread void *otel_thread_ctx_v1;

void attach(void *record) { otel_thread_ctx_v1 = record; }
#endif

#ifndef LIBRARY
static void (*set_context)(void *);
static volatile uint64_t sink;

static const char PAYLOAD[] =
    "\x12\x26\x0a\x1athreadlocal.schema_version\x12\x08\x0a\x06tls_v1"
    "\x12\x39\x0a\x1dthreadlocal.attribute_key_map\x12\x18\x2a\x16"
    "\x0a\x0c\x0a\x0ahttp.route\x0a\x06\x0a\x04user";

static void publish(void) {
    int file = memfd_create("OTEL_CTX", 0);
    if (ftruncate(file, 32) != 0) _exit(1);
    uint64_t *words = mmap(0, 32, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    memcpy(words, "OTEL_CTX", 8);
    words[1] = 2 | (uint64_t)(sizeof PAYLOAD - 1) << 32;
    words[3] = (uintptr_t)PAYLOAD;
    words[2] = 1;
}

static inline __attribute__((always_inline)) void spin(void) {
    for (int i = 0; i < 1000000; i++) sink = sink * 31 + 7;
}

__attribute__((noinline)) void in_span(void) { spin(); }
__attribute__((noinline)) void while_invalid(void) { spin(); sink++; }
__attribute__((noinline)) void detached(void) { spin(); sink--; }

static void *serve(void *unused) {
    // The attributes: a route, a user twice, and an index that has no name.
    char record[] = "0123456789abcdef" "ABCDEFGH" "\1\1\x13\0" "\0\4/pay" "\1\3old" "\1\3new" "\7\1x";
    for (;;) {
        set_context(record);
        in_span();
        record[24] = 0;
        while_invalid();
        record[24] = 1;
        set_context(0);
        detached();
        usleep(3000);
    }
    return unused;
}

int main(int count, char **arguments) {
#ifdef LOADER
    set_context = dlsym(dlopen(arguments[count - 1], RTLD_NOW), "attach");
#else
    set_context = attach;
#endif
    publish();
    pthread_t thread;
    pthread_create(&thread, 0, serve, 0);
    sleep(4);
}
#endif
