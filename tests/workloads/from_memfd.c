// from_memfd PROGRAM ARGUMENTS...: runs a copy of the program that is only in memory.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int copy = memfd_create("program", MFD_CLOEXEC);
    if (argc < 2 || sendfile(copy, open(argv[1], O_RDONLY), NULL, 1 << 30) <= 0) return 1;
    return fexecve(copy, argv + 1, environ);
}
