// Loads two libraries in turn at one address, for 20 and for 180 ms.
// With a third argument it loads each once, for a second.
#include <dlfcn.h>
#include <time.h>

#define RUN(name, milliseconds) \
    __attribute__((noipa)) void name(const char *path) { \
        void *library = dlopen(path, RTLD_NOW); \
        void (*enter)(void) = dlsym(library, "enter"); \
        for (clock_t end = clock() + milliseconds * CLOCKS_PER_SEC / 1000; clock() < end;) enter(); \
        dlclose(library); \
    }
RUN(briefly, 20)
RUN(at_length, 180)
RUN(for_a_second, 1000)
RUN(for_another, 1001)

int main(int argc, char **argv) {
    if (argc > 3) {
        for_a_second(argv[1]);
        for_another(argv[2]);
        return 0;
    }
    for (int round = 0; round < 10; round++) {
        briefly(argv[1]);
        at_length(argv[2]);
    }
}
