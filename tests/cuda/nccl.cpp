// Emulates NCCL's collectives of floats, on the emulated driver's streams.
//
// A collective is two pieces of work on each rank's stream: one reads its input, and the next writes its output. So a rank
// that waits for its own output runs the others only as far as their inputs. The lock of the streams guards all state here.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <vector>

#include "streams.h"

namespace {

using streams::Stream;

enum Status { SUCCESS, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4 };
enum Kind { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER };
constexpr int FLOAT_32 = 7, SUM = 0;

struct Collective {
    // Each rank that has made its call has a point here, after which its input is known.
    std::vector<streams::Point> arrivals;
    std::vector<std::vector<float>> inputs;
};

struct Group {
    size_t ranks;
    // These are the collectives that some rank has yet to call, by their number.
    std::map<size_t, std::shared_ptr<Collective>> open;
};

struct Communicator {
    std::shared_ptr<Group> group;
    int rank, gpu;
    size_t calls = 0;
    int sums = 0, gathers = 0;
    bool is_aborted = false;
};

// As in NCCL, only the end of its own communicator frees a rank that waits for the others. Its output is then spoilt.
bool write_output(Kind kind, const Collective& collective, float* to, size_t count, Communicator* own) {
    if (own->is_aborted) return std::fill_n(to, count, NAN), true;
    if (collective.arrivals.size() < own->group->ranks) return false;
    for (const auto& arrival : collective.arrivals) {
        if (!streams::advance(arrival)) return false;
    }
    if (kind == ALL_GATHER) {
        for (const auto& input : collective.inputs) to = std::copy(input.begin(), input.end(), to);
        return own->gathers++, true;
    }
    const size_t first = kind == REDUCE_SCATTER ? count * own->rank : 0;
    std::fill_n(to, count, 0);
    for (const auto& input : collective.inputs) {
        for (size_t index = 0; index < count; index++) to[index] += input.at(first + index);
    }
    return own->sums++, true;
}

int start(Kind kind, const float* from, float* to, size_t count, Communicator* own, Stream* stream) {
    // With EMULATOR_NCCL_FAILS, the first rank never gets as far as the others' sums.
    if (kind != ALL_GATHER && own->rank == 0 && std::getenv("EMULATOR_NCCL_FAILS")) return SYSTEM_ERROR;
    Group& group = *own->group;
    const size_t number = own->calls++;
    const size_t read = kind == REDUCE_SCATTER ? count * group.ranks : count, written = kind == ALL_GATHER ? count * group.ranks : count;

    std::shared_ptr<Collective> collective;
    streams::locked([&] {
        if (!group.open.contains(number)) group.open[number] = std::make_shared<Collective>();
        collective = group.open[number];
        collective->inputs.resize(group.ranks);
    });
    const auto arrival = streams::queue(stream, [=] { collective->inputs[own->rank].assign(from, from + read); });
    streams::queue_attempt(stream, [=] { return write_output(kind, *collective, to, written, own); });
    streams::locked([&] {
        collective->arrivals.push_back(arrival);
        if (collective->arrivals.size() == group.ranks) group.open.erase(number);
    });

    // NCCL connects the ranks during their first call, which therefore waits for the others to make theirs.
    bool is_aborted;
    streams::block_until([&] {
        is_aborted = own->is_aborted;
        return is_aborted || number > 0 || collective->arrivals.size() == group.ranks;
    });
    return is_aborted ? SYSTEM_ERROR : SUCCESS;
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) { return *version = 22705, SUCCESS; }

int ncclCommInitAll(Communicator** all, int count, const int* gpus) {
    const auto group = std::make_shared<Group>(Group{size_t(count)});
    for (int rank = 0; rank < count; rank++) all[rank] = new Communicator{group, rank, gpus[rank]};
    return SUCCESS;
}

int ncclAllReduce(const float* from, float* to, size_t count, int type, int operation, Communicator* own, Stream* stream) {
    return type == FLOAT_32 && operation == SUM ? start(ALL_REDUCE, from, to, count, own, stream) : INVALID_ARGUMENT;
}

int ncclReduceScatter(const float* from, float* to, size_t count, int type, int operation, Communicator* own, Stream* stream) {
    return type == FLOAT_32 && operation == SUM ? start(REDUCE_SCATTER, from, to, count, own, stream) : INVALID_ARGUMENT;
}

int ncclAllGather(const float* from, float* to, size_t count, int type, Communicator* own, Stream* stream) {
    return type == FLOAT_32 ? start(ALL_GATHER, from, to, count, own, stream) : INVALID_ARGUMENT;
}

// The message tells a test that NCCL was used.
int ncclCommAbort(Communicator* own) {
    streams::locked([&] {
        std::fprintf(stderr, "NCCL made %d sums and %d gathers on GPU %d\n", own->sums, own->gathers, own->gpu);
        own->is_aborted = true;
    });
    return SUCCESS;
}
}
