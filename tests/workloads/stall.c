// A service with an idle pool, in which one function waits: `stall FAULT SECONDS FILE`.
// It begins once FILE is there, prints the seconds that the function was off its CPU, and stays.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))
enum { CLIENTS = 3, IDLE_THREADS = 20 };

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
static double deadline, waited[CLIENTS];
static int sockets[CLIENTS];
// Many, as reading a thread's CPU time makes the scheduler act at once, outside `crunch`.
static int turns = 200000000;
static char page[1 << 24];

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double now(void) { return seconds(CLOCK_MONOTONIC); }

KEPT static void await_work(void) {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t work = PTHREAD_COND_INITIALIZER;
    double until = seconds(CLOCK_REALTIME) + 0.1;
    pthread_mutex_lock(&mutex);
    pthread_cond_timedwait(&work, &mutex, &(struct timespec){until, (until - (long)until) * 1e9});
}

static void *idle(void *unused) {
    for (;;) await_work();
}

KEPT static void take_lock(long client) {
    pthread_mutex_lock(&ledger);
    pthread_mutex_unlock(&ledger);
}

KEPT static void call_backend(long client) {
    char answer;
    if (recv(sockets[client], &answer, 1, 0) != 1) exit(1);
}

KEPT static void save(long client) {
    static int file;
    if (!file) file = open("/journal", O_WRONLY | O_CREAT, 0600);
    if (pwrite(file, page, sizeof page, 0) < 0 || fsync(file)) exit(1);
}

KEPT static void crunch(long client) {
    for (volatile int turn = 0; turn < turns; turn++) {}
}

KEPT static void spike(long client) {
    for (volatile int turn = 0; turn < 3000000; turn += 1) __asm__("nop");
}

static void (*planted)(long);

static void *client(void *number) {
    while (now() < deadline) {
        double began = now() - seconds(CLOCK_THREAD_CPUTIME_ID);
        planted((long)number);
        waited[(long)number] += now() - seconds(CLOCK_THREAD_CPUTIME_ID) - began;
        if (planted == take_lock || planted == save) await_work();
    }
    return NULL;
}

static void *holder(void *unused) {
    for (;;) {
        pthread_mutex_lock(&ledger);
        usleep(now() < deadline ? 400000 : 0);
        pthread_mutex_unlock(&ledger);
        await_work();
    }
}

static void *backend(void *listener) {
    int peers[CLIENTS];
    for (int n = 0; n < CLIENTS; n++) peers[n] = accept((long)listener, NULL, NULL);
    while (now() < deadline + 1) {
        usleep(4000);
        for (int n = 0; n < CLIENTS; n++) send(peers[n], "a", 1, 0);
    }
    return NULL;
}

static pthread_t start(void *(*run)(void *), long argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, run, (void *)argument);
    return thread;
}

static void *stuck(void *unused) {
    take_lock(0);
    return NULL;
}

static void connect_to_backend(void) {
    struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, CLIENTS)) exit(1);
    for (int n = 0; n < CLIENTS; n++) {
        sockets[n] = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(sockets[n], (void *)&address, sizeof address)) exit(1);
    }
    start(backend, listener);
}

int main(int count, char **arguments) {
    const char *fault = arguments[1];
    for (int n = 0; n < IDLE_THREADS; n++) start(idle, 0);
    if (!strcmp(fault, "deadlock")) pthread_mutex_lock(&ledger), start(stuck, 0), start(stuck, 0);
    puts("ready"), fflush(stdout);
    while (access(arguments[3], F_OK)) await_work();
    // Busy all the time, and in `spike` for 300 ms of every SECONDS.
    for (double began = now(), period = atof(arguments[2]); !strcmp(fault, "spike");) {
        turns = 3000000;
        double into = now() - began - period * (long)((now() - began) / period);
        (into > period - 0.3 ? spike : crunch)(0);
    }
    deadline = now() + atof(arguments[2]);
    int clients = 1;
    if (!strcmp(fault, "lock")) planted = take_lock, clients = CLIENTS, start(holder, 0);
    if (!strcmp(fault, "network")) planted = call_backend, clients = CLIENTS, connect_to_backend();
    if (!strcmp(fault, "disk")) planted = save;
    if (!strcmp(fault, "throttled") || !strcmp(fault, "runqueue")) planted = crunch;
    pthread_t threads[CLIENTS];
    for (int n = 0; planted && n < clients; n++) threads[n] = start(client, n);
    for (int n = 0; planted && n < clients; n++) pthread_join(threads[n], NULL);
    printf("waited %f\n", waited[0] + waited[1] + waited[2]), fflush(stdout);
    pause();
}
