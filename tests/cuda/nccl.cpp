// Emulates NCCL's collectives of floats, on the emulated driver's memory. Each call is over when it returns.

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <vector>

namespace {

enum Status { SUCCESS, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4 };

struct Group {
    std::mutex mutex;
    std::condition_variable changed;
    std::vector<std::vector<float>> terms;
    size_t arrivals = 0;
    explicit Group(int count) : terms(count) {}
};

struct Communicator {
    std::shared_ptr<Group> group;
    int rank, gpu, sums;
    bool is_aborted;

    // As in NCCL, only the end of its own communicator frees a call that waits for the others.
    bool meet() {
        std::unique_lock lock(group->mutex);
        const size_t count = group->terms.size(), all = (group->arrivals++ / count + 1) * count;
        group->changed.notify_all();
        group->changed.wait(lock, [&] { return is_aborted || group->arrivals >= all; });
        return !is_aborted;
    }
};

}  // namespace

extern "C" {

int ncclGetVersion(int* version) { return *version = 22705, SUCCESS; }

int ncclCommInitAll(Communicator** all, int count, const int* gpus) {
    const auto group = std::make_shared<Group>(count);
    for (int rank = 0; rank < count; rank++) all[rank] = new Communicator{group, rank, gpus[rank], 0, false};
    return SUCCESS;
}

// With EMULATOR_NCCL_FAILS, the first rank never gets as far as the others.
int ncclAllReduce(const float* from, float* to, size_t count, int kind, int operation, Communicator* own) {
    if (own->rank == 0 && std::getenv("EMULATOR_NCCL_FAILS")) return SYSTEM_ERROR;
    own->group->terms[own->rank].assign(from, from + count);
    if (!own->meet()) return SYSTEM_ERROR;
    std::fill(to, to + count, 0);
    for (const auto& term : own->group->terms)
        for (size_t index = 0; index < count; index++) to[index] += term.at(index);
    if (!own->meet()) return SYSTEM_ERROR;
    return own->sums++, kind == 7 && operation == 0 ? SUCCESS : INVALID_ARGUMENT;
}

int ncclReduceScatter(const float* from, float* to, size_t count, int kind, int operation, Communicator* own) {
    std::vector<float> sums(count * own->group->terms.size());
    const int status = ncclAllReduce(from, sums.data(), sums.size(), kind, operation, own);
    std::copy_n(sums.begin() + count * own->rank, count, to);
    return status;
}

int ncclAllGather(const float* from, float* to, size_t count, int kind, Communicator* own) {
    own->group->terms[own->rank].assign(from, from + count);
    if (!own->meet()) return SYSTEM_ERROR;
    for (const auto& term : own->group->terms) to = std::copy(term.begin(), term.end(), to);
    if (!own->meet()) return SYSTEM_ERROR;
    return kind == 7 ? SUCCESS : INVALID_ARGUMENT;
}

// The message tells a test that NCCL was used.
int ncclCommAbort(Communicator* own) {
    std::fprintf(stderr, "NCCL made %d sums on GPU %d\n", own->sums, own->gpu);
    const std::lock_guard lock(own->group->mutex);
    own->is_aborted = true;
    own->group->changed.notify_all();
    return SUCCESS;
}
}
