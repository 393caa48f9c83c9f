#pragma once

#include <functional>
#include <vector>

constexpr int SHARED_BYTES = 227 << 10;

struct Launch {
    // It returns the number of its parameters, and does nothing else if given none.
    int (*entry)(const unsigned long* values);
    std::vector<unsigned long> values;
    // The grid has so many rows of blocks.
    unsigned blocks, rows, threads, shared_bytes;
};

// What a stream that is being captured has been given. The driver makes a graph of it.
using Captured = std::vector<std::function<void()>>;

// Only one block may run at a time.
void run_block(const Launch& launch, unsigned block);
