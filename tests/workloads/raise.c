// Sends itself signals for a second, so that much of its time is in returning from their handler.
#include <signal.h>
#include <time.h>

static void handler(int number) {}

__attribute__((noipa)) static void signal_self(void) {
    for (int i = 0; i < 1000; i++) raise(SIGUSR1);
}

int main(void) {
    signal(SIGUSR1, handler);
    while (clock() < CLOCKS_PER_SEC) signal_self();
}
