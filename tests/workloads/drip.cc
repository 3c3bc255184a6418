// See drip.c. It allocates with `new`, which other allocators replace.
#include <array>
#include <chrono>
#include <iostream>
#include <thread>

using Block = std::array<char, 256>;
Block *volatile sink;

__attribute__((noinline)) void churn() {
    Block *blocks[20];
    for (auto &block : blocks) sink = block = new Block{};
    for (auto block : blocks) delete block;
}

__attribute__((noinline)) void remember() { sink = new Block{}; }

int main(int argc, char **argv) {
    for (long kept = 0;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
        for (int i = 0; i < 50; i++) {
            churn();
            if (*argv[1] == '1') remember(), kept += sizeof(Block);
        }
        std::cout << kept << std::endl;
    }
}
