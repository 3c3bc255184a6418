// Known answer: a parent renamed "supervisor" waits for four workers, "worker-0" to "worker-3",
// which each spend SECONDS of CPU time in main -> work.
// Run: workers SECONDS
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
static volatile unsigned long sink;

__attribute__((noipa)) void work(double seconds) {
    while (clock() < seconds * CLOCKS_PER_SEC)
        for (int i = 0; i < 1000000; i++) sink++;
}

int main(int argc, char **argv) {
    prctl(PR_SET_NAME, "supervisor");
    for (int worker = 0; worker < 4; worker++) {
        if (fork() != 0) continue;
        char name[16];
        snprintf(name, sizeof name, "worker-%d", worker);
        prctl(PR_SET_NAME, name);
        work(argc > 1 ? atof(argv[1]) : 10);
        return 0;
    }
    while (wait(NULL) > 0) {}
}
