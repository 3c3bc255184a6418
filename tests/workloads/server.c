// A server with a thread for each connection, and the clients that keep it under load: 50 of them,
// each with 50 requests a second. A request takes a lock, and about 100 us of work.
#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static struct sockaddr_in address;
static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER;

static void work(int turns) {
    for (volatile int turn = 0; turn < turns; turn++) {}
}

static void *serve(void *peer) {
    for (char request; read((long)peer, &request, 1) == 1;) {
        pthread_mutex_lock(&table);
        work(10000);
        pthread_mutex_unlock(&table);
        work(90000);
        if (write((long)peer, &request, 1) != 1) break;
    }
    exit(1);
}

static void *ask(void *seed) {
    unsigned state = (long)seed;
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(server, (void *)&address, sizeof address)) exit(1);
    for (char byte = 0; write(server, &byte, 1) == 1 && read(server, &byte, 1) == 1;)
        usleep(rand_r(&state) % 40000);
    exit(1);
}

int main(void) {
    address = (struct sockaddr_in){AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 64)) return 1;
    for (long n = 0; n < 50; n++) {
        pthread_t thread;
        pthread_create(&thread, NULL, ask, (void *)n);
        pthread_create(&thread, NULL, serve, (void *)(long)accept(listener, NULL, NULL));
    }
    pause();
}
