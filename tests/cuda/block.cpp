// Runs one block of a kernel, with a stack for each of its threads.
//
// It is as unkind as a GPU may be: a warp runs as far ahead as it can, shared memory starts as NaN, and an asynchronous
// copy spoils its target at once but arrives only when it is waited for.

#include "block.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

extern "C" {
struct {
    unsigned x;
} threadIdx, blockIdx;
// A kernel's dynamic shared memory.
alignas(16) float stages[SHARED_BYTES / sizeof(float)];
}

namespace {

constexpr int WARP = 32, MOST_THREADS = 256, STACK_BYTES = 1 << 16;

struct Copy {
    float* to;
    const float* from;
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

}  // namespace

void run_block(const Launch& launch, unsigned block) {
    if (launch.threads > MOST_THREADS || launch.threads % WARP != 0) fail("a block has a wrong size");
    current = &launch, blockIdx.x = block;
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

void queue_copy(float* to, const float* from, int count) {
    if (to < stages || to + count > stages + current->shared_bytes / sizeof(float)) fail("a copy is outside shared memory");
    std::fill_n(to, count, NAN);
    self().copies.push_back({to, from, count, self().groups});
}

void end_group_of_copies() { self().groups++; }

void finish_copies(int groups_left) {
    std::erase_if(self().copies, [&](const Copy& copy) {
        if (copy.group >= self().groups - groups_left) return false;
        copy.from ? std::copy_n(copy.from, copy.count, copy.to) : std::fill_n(copy.to, copy.count, 0.0f);
        return true;
    });
}
}
