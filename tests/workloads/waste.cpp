// Wastes CPU time in the way that its argument names. With "none", it does the same things well.
#include <cstdio>
#include <mutex>
#include <regex.h>
#include <sched.h>
#include <stdexcept>
#include <string>
#include <thread>

static const char *const ROUTE = "^/items/([0-9]+)/(reviews|prices)$";

__attribute__((noinline)) void work(int rounds) {
    for (volatile int i = 0; i < rounds; i = i + 1) {}
}

__attribute__((noinline)) void faulty(const std::string &fault) {
    if (fault == "regex_compilation") {
        regex_t pattern;
        regcomp(&pattern, ROUTE, REG_EXTENDED);
        regfree(&pattern);
    } else if (fault == "exceptions") {
        try {
            throw std::out_of_range("no such item");
        } catch (const std::exception &) {
        }
    } else if (fault == "spinning") {
        sched_yield();
    }
    work(20);
}

int main(int, char **arguments) {
    const std::string fault = arguments[1];
    regex_t pattern;
    regcomp(&pattern, ROUTE, REG_EXTENDED);
    for (int thread = 0; fault == "too_many_threads" && thread < 3; thread++) {
        std::thread([] { for (;;) work(1000); }).detach();
    }
    puts("ready");
    fflush(stdout);
    for (std::mutex mutex;;) {
        if (fault != "none") {
            faulty(fault);
            continue;
        }
        std::lock_guard<std::mutex> held(mutex);
        regexec(&pattern, "/items/7/prices", 0, nullptr, 0);
        work(1000);
    }
}
