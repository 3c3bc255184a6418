// Known answer: main -> shop::outer -> {heavy<int> 75%, light<unsigned long> 25%}; heavy runs
// under std::sort.
// Build: g++ -O2 -fomit-frame-pointer -o split_cpp split.cpp    Run: split_cpp SECONDS
#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <vector>
#define KEEP __attribute__((noipa))

namespace shop {
static volatile unsigned long sink = 1;

static double now(clockid_t id) {
    timespec t;
    clock_gettime(id, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
static double cpu() { return now(CLOCK_THREAD_CPUTIME_ID); }

template <typename T> KEEP void heavy(std::vector<T> &prices, double until) {
    for (unsigned x = sink; cpu() < until; sink = prices[0]) {
        for (T &price : prices) price = x = x * 1664525 + 1013904223;
        std::sort(prices.begin(), prices.end());
    }
}
template <typename T> KEEP void light(double until) {
    for (T x = sink; cpu() < until; sink = x)
        for (int i = 0; i < 100000; i++) x = (x ^ x >> 7) * 33;
}
KEEP void outer() {
    std::vector<int> prices(4096);
    double start = cpu();
    heavy(prices, start + 0.0555);
    light<unsigned long>(start + 0.0740);
}
} // namespace shop

int main(int argc, char **argv) {
    double end = shop::now(CLOCK_MONOTONIC) + (argc > 1 ? std::atof(argv[1]) : 10);
    while (shop::now(CLOCK_MONOTONIC) < end) shop::outer();
}
