// Runs one block of a kernel, with a stack for each of its threads.
//
// It is as unkind as a GPU may be: a warp runs as far ahead as it can, shared memory starts as NaN, and an asynchronous
// copy spoils its target at once but arrives only when it is waited for.

#include "block.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

extern "C" {
struct {
    unsigned x, y;
} threadIdx, blockIdx, gridDim;
// A kernel's dynamic shared memory.
alignas(1024) float stages[SHARED_BYTES / sizeof(float)];
}

namespace {

constexpr int WARP = 32, MOST_THREADS = 512, STACK_BYTES = 1 << 16;

struct Copy {
    float* to;
    const void* from;
    int count, group;
};

struct Thread {
    enum State { READY, AT_EXCHANGE, AT_BARRIER, DONE } state;
    bool has_a_stack;
    jmp_buf resume;
    int exchanges, groups;
    std::vector<Copy> copies;
    char stack[STACK_BYTES];
} threads[MOST_THREADS];

// The running warp has two buffers, because a lane may write anew while others still read.
unsigned exchanged[2][8 * WARP];
jmp_buf scheduler;
const Launch* current;

Thread& self() { return threads[threadIdx.x]; }

void stop(Thread::State state) {
    self().state = state;
    if (!_setjmp(self().resume)) _longjmp(scheduler, 1);
}

// `setcontext` makes a system call, so it only starts a stack, which then serves every block.
void serve() {
    for (;;) current->entry(current->values.data()), stop(Thread::DONE);
}

void resume(unsigned index) {
    threadIdx.x = index;
    if (_setjmp(scheduler)) return;
    if (self().has_a_stack) _longjmp(self().resume, 1);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {self().stack, 0, STACK_BYTES};
    makecontext(&start, serve, 0);
    self().has_a_stack = true;
    setcontext(&start);
}

void fail(const char* why) { std::fprintf(stderr, "%s\n", why), std::abort(); }

// Returns whether any of its threads waits at a barrier.
bool run_warp(unsigned first) {
    Thread *begin = threads + first, *end = begin + WARP;
    auto count = [&](Thread::State state) { return std::count_if(begin, end, [&](Thread& one) { return one.state == state; }); };
    for (;;) {
        for (unsigned index = first; index < first + WARP; index++) {
            if (threads[index].state != Thread::DONE) resume(index);
        }
        if (count(Thread::AT_EXCHANGE) == 0) return count(Thread::AT_BARRIER) > 0;
        if (count(Thread::AT_EXCHANGE) < WARP) fail("only some lanes of a warp take part in an exchange");
    }
}

float widened(unsigned bits) { return std::bit_cast<float>(bits << 16); }

// An element of the matrix in shared memory that a descriptor of `wgmma` names, which must have the 128-byte swizzle.
float element(unsigned long descriptor, bool along_k, unsigned line, unsigned k) {
    auto field = [&](int first_bit) { return unsigned(descriptor >> first_bit & 0x3fff) * 16; };
    const unsigned start = field(0), leading = field(16), stride = field(32);
    unsigned address = start + (along_k ? line / 8 * stride + line % 8 * 128 + k * 2 : line / 64 * leading + line % 64 * 2 + k / 8 * stride + k % 8 * 128);
    address ^= address >> 3 & 0x70;
    if (descriptor >> 62 != 1 || address >= current->shared_bytes) fail("a descriptor is wrong");
    return widened(((const unsigned short*)stages)[address / 2]);
}

}  // namespace

void run_block(const Launch& launch, unsigned block) {
    if (launch.threads > MOST_THREADS || launch.threads % WARP != 0) fail("a block has a wrong size");
    current = &launch, blockIdx = {block % launch.blocks, block / launch.blocks}, gridDim = {launch.blocks, launch.rows};
    float* const end = stages + launch.shared_bytes / sizeof(float);
    std::fill(stages, std::min(end + 1024, std::end(stages)), NAN);
    for (unsigned index = 0; index < launch.threads; index++) {
        threads[index].state = Thread::READY, threads[index].exchanges = threads[index].groups = 0, threads[index].copies.clear();
    }
    for (bool goes_on = true; goes_on;) {
        goes_on = false;
        for (unsigned first = 0; first < launch.threads; first += WARP) goes_on |= run_warp(first);
    }
}

extern "C" {

void __syncthreads() { stop(Thread::AT_BARRIER); }

const unsigned* exchange(const void* words, int count) {
    unsigned* all = exchanged[self().exchanges++ % 2];
    std::memcpy(all + 8 * (threadIdx.x % WARP), words, count * sizeof(unsigned));
    stop(Thread::AT_EXCHANGE);
    return all;
}

void queue_copy(float* to, const void* from, int count) {
    if (to < stages || to + count > stages + current->shared_bytes / sizeof(float)) fail("a copy is outside shared memory");
    std::fill_n(to, count, NAN);
    self().copies.push_back({to, from, count, self().groups});
}

// Works out this thread's share of a `wgmma`. A is in shared memory, unless its warp has exchanged it as `a_words`.
void multiply_tiles(float* c, int columns, const unsigned* a_words, unsigned long a, bool a_along_k, unsigned long b, bool b_along_k, bool adds) {
    if (current->threads % 128 != 0) fail("a block has a part of a warpgroup");
    const unsigned group = threadIdx.x % WARP / 4, top = threadIdx.x % 128 / WARP * 16 + group;
    float rows[2][16];
    for (int half = 0; half < 2; half++) {
        for (int k = 0; k < 16; k++) {
            rows[half][k] = a_words ? widened(a_words[8 * (4 * group + k % 8 / 2) + half + k / 8 * 2] >> k % 2 * 16) : element(a, a_along_k, top + 8 * half, k);
        }
    }
    if (!adds) std::fill_n(c, columns / 2, 0.0f);
    for (int own = 0; own < columns / 4; own++) {
        for (int k = 0; k < 16; k++) {
            const float factor = element(b, b_along_k, own / 2 * 8 + threadIdx.x % 4 * 2 + own % 2, k);
            for (int half = 0; half < 2; half++) c[own / 2 * 4 + 2 * half + own % 2] += rows[half][k] * factor;
        }
    }
}

void end_group_of_copies() { self().groups++; }

void finish_copies(int groups_left) {
    std::erase_if(self().copies, [&](const Copy& copy) {
        if (copy.group >= self().groups - groups_left) return false;
        copy.from ? std::memcpy(copy.to, copy.from, 4 * copy.count) : std::memset(copy.to, 0, 4 * copy.count);
        return true;
    });
}
}
