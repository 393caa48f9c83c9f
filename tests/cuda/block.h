#pragma once

#include <vector>

constexpr int SHARED_BYTES = 227 << 10;

struct Launch {
    // It returns the number of its parameters, and does nothing else if given none.
    int (*entry)(const unsigned long* values);
    std::vector<unsigned long> values;
    unsigned blocks, threads, shared_bytes;
};

// Only one block may run at a time.
void run_block(const Launch& launch, unsigned block);
