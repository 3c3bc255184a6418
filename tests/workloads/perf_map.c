// A JIT that writes a perf map, and after a while says that other code is at the same address.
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

int main(void) {
    char path[64], *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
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
