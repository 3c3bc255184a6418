// A JIT that writes a perf map, and after a while says that other code is at the same address.
// With an argument its code is in a memfd, as .NET's is.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef __x86_64__
static const char code[] = "\x55\x48\x89\xe5\xb9\0\0\x10\0\xff\xc9\x75\xfc\x5d\xc3";
#else
static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0x52a00200, 0x71000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

int main(int argc, char **argv) {
    int file = argc > 1 ? memfd_create("code", 0) : -1;
    if (argc > 1 && ftruncate(file, 4096)) return 1;
    int sharing = argc > 1 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    char path[64], *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, sharing, file, 0);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, page + sizeof code);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    for (int round = 0; round < 200; round++) {
        fprintf(map, "%lx %zx compiled in round %d\n", (unsigned long)page, sizeof code, round);
        fflush(map);
        for (time_t end = time(NULL) + 3; time(NULL) < end;) ((void (*)(void))page)();
    }
}
