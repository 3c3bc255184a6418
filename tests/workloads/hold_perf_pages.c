// Stands in for another eBPF agent of the same user: maps all of that user's allowance of perf
// buffers, and then runs its arguments.
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct perf_event_attr event = {.type = PERF_TYPE_SOFTWARE, .size = sizeof event, .config = PERF_COUNT_SW_BPF_OUTPUT};
    // The default allowance is 512 KiB and a page for each CPU.
    size_t bytes = (512 << 10) + sysconf(_SC_PAGESIZE);
    for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++) {
        int fd = syscall(SYS_perf_event_open, &event, -1, cpu, -1, 0);
        if (fd < 0 || mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED) {
            perror("hold_perf_pages");
            return 2;
        }
    }
    if (fork() == 0) return execvp(argv[1], argv + 1);
    int status;
    wait(&status);
    return WEXITSTATUS(status);
}
