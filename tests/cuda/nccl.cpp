// Stands in for NCCL's sum of floats, on the stand-in's memory. Each call is over when it returns.

#include <barrier>
#include <cstdio>
#include <memory>
#include <vector>

namespace {

enum Status { SUCCESS, INVALID_ARGUMENT = 4 };

struct Group {
    std::barrier<> meeting;
    std::vector<std::vector<float>> terms;
    explicit Group(int count) : meeting(count), terms(count) {}
};

struct Communicator {
    std::shared_ptr<Group> group;
    int rank, gpu, sums;
};

}  // namespace

extern "C" {

int ncclCommInitAll(Communicator** all, int count, const int* gpus) {
    const auto group = std::make_shared<Group>(count);
    for (int rank = 0; rank < count; rank++) all[rank] = new Communicator{group, rank, gpus[rank], 0};
    return SUCCESS;
}

int ncclAllReduce(const float* from, float* to, size_t count, int kind, int operation, Communicator* own) {
    auto& [meeting, terms] = *own->group;
    terms[own->rank].assign(from, from + count);
    meeting.arrive_and_wait();
    std::fill(to, to + count, 0);
    for (const auto& term : terms)
        for (size_t index = 0; index < count; index++) to[index] += term.at(index);
    meeting.arrive_and_wait();
    return own->sums++, kind == 7 && operation == 0 ? SUCCESS : INVALID_ARGUMENT;
}

// It tells a test that it was used.
int ncclCommAbort(Communicator* own) {
    std::fprintf(stderr, "NCCL made %d sums on GPU %d\n", own->sums, own->gpu);
    return delete own, SUCCESS;
}
}
