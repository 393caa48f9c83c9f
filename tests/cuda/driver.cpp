// Emulates NVIDIA's driver, as far as burn-cuda and `src/backend/cuda` call it. Its streams are in `streams.cpp`.
//
// Parameters that a function here has no use for are left off its end.

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>

#include "block.h"
#include "streams.h"

namespace {

using streams::Stream;

enum Status { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NOT_FOUND = 500 };

constexpr size_t MEMORY = size_t(1) << 30, PAGE = 4096;

int setting(const char* name, int usual) { return std::getenv(name) ? std::atoi(std::getenv(name)) : usual; }

// The emulated GPUs share their memory.
const int GPUS = setting("EMULATOR_GPUS", 1);

struct Node {
    Launch launch;
    std::vector<size_t> after;
    // A node that is a whole graph has this in place of a launch.
    Captured child;
};

struct KernelNodeParameters {
    void* function;
    unsigned grid[3], block[3], shared_bytes;
    void** values;
};

// A launch shares the nodes, because it may run after its executable graph is destroyed.
using Executable = std::shared_ptr<const std::vector<Node>>;

struct Allocation {
    size_t bytes;
    int gpu;
};

std::mutex allocating;
std::map<char*, Allocation> allocations;
// The count starts with the memory that another program is said to have.
size_t allocated = size_t(setting("EMULATOR_TAKEN_MIB", 0)) << 20;

size_t in_pages(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

bool is_allocated(const void* start, size_t bytes) {
    const std::lock_guard lock(allocating);
    auto after = allocations.upper_bound((char*)start);
    return after != allocations.begin() && (--after, (char*)start + bytes <= after->first + after->second.bytes);
}

// Takes an allocation off the books, though it stays mapped. The result is empty if there is none.
auto release(char* start) {
    const std::lock_guard lock(allocating);
    auto entry = allocations.extract(start);
    if (entry) allocated -= entry.mapped().bytes;
    return entry;
}

void unmap(char* start, size_t bytes) { munmap(start - size_t(start) % PAGE, in_pages(bytes) + PAGE); }

int queue_copy(void* to, const void* from, size_t bytes, const void* on_device, Stream* stream) {
    if (!is_allocated(on_device, bytes)) return INVALID_VALUE;
    return streams::queue(stream, [=] { std::memcpy(to, from, bytes); }), SUCCESS;
}

// Starts from the last node and goes back only along edges, so that a missing edge changes the order.
void run(const std::vector<Node>& nodes, size_t index, std::vector<bool>& done) {
    if (done[index]) return;
    done[index] = true;
    std::for_each(nodes[index].after.rbegin(), nodes[index].after.rend(), [&](size_t other) { run(nodes, other, done); });
    for (const auto& work : nodes[index].child) work();
    for (unsigned block = nodes[index].launch.blocks * nodes[index].launch.rows; block-- > 0;) run_block(nodes[index].launch, block);
}

}  // namespace

extern "C" {

int cuInit() { return SUCCESS; }
int cuDriverGetVersion(int* version) { return *version = setting("EMULATOR_DRIVER", 13000), SUCCESS; }
int cuGetErrorName(int, const char** name) { return *name = "CUDA_ERROR", SUCCESS; }
int cuGetErrorString(int, const char** words) { return *words = "the emulator refuses", SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = GPUS, SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, ordinal < GPUS ? SUCCESS : INVALID_VALUE; }
int cuDeviceGetName(char* name) { return std::strcpy(name, std::getenv("EMULATOR_SKIPS") ? "Faulty emulator" : "Emulator"), SUCCESS; }
int cuDeviceGetPCIBusId() { return INVALID_VALUE; }
int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = MEMORY, SUCCESS; }

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    const std::lock_guard lock(allocating);
    return *free = MEMORY - allocated, *total = MEMORY, SUCCESS;
}

int cuDeviceGetAttribute(int* value, int attribute) {
    // These are the warp size, multiprocessors, compute capability and shared memory. The others are sizes of grids.
    const std::map<int, int> known = {{10, 32}, {16, 132}, {75, setting("EMULATOR_CAPABILITY", 9)}, {76, 0}, {97, SHARED_BYTES}};
    return *value = known.contains(attribute) ? known.at(attribute) : 1024, SUCCESS;
}

// The memory holds NaN, and ends close to a page that cannot be touched.
int cuMemAlloc_v2(char** start, size_t bytes) {
    const std::lock_guard lock(allocating);
    if (allocated + bytes > MEMORY) return OUT_OF_MEMORY;
    char* pages = (char*)mmap(nullptr, in_pages(bytes) + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + in_pages(bytes), PAGE, PROT_NONE);
    std::memset(pages, 0xff, in_pages(bytes));
    *start = pages + (in_pages(bytes) - bytes) / 256 * 256;
    return allocations[*start] = {bytes, streams::current_gpu()}, allocated += bytes, SUCCESS;
}

int cuMemFree_v2(char* start) {
    const auto entry = release(start);
    if (!entry) return INVALID_VALUE;
    streams::finish_gpu(entry.mapped().gpu);
    return unmap(start, entry.mapped().bytes), SUCCESS;
}

// The memory goes as early as its stream allows, so that work on another stream that still needs it crashes.
int cuMemFreeAsync(char* start, Stream* stream) {
    const auto entry = release(start);
    if (!entry) return INVALID_VALUE;
    const auto freed = streams::queue(stream, [start, bytes = entry.mapped().bytes] { unmap(start, bytes); });
    return streams::locked([&] { streams::advance(freed); }), SUCCESS;
}

int cuMemAllocAsync(char** start, size_t bytes) { return cuMemAlloc_v2(start, bytes); }
int cuMemHostAlloc(void** start, size_t bytes) { return *start = std::malloc(bytes), SUCCESS; }
int cuMemFreeHost(void* start) { return streams::finish_gpu(streams::current_gpu()), std::free(start), SUCCESS; }

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) { return queue_copy(to, from, bytes, to, stream); }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) { return queue_copy(to, from, bytes, to, stream); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) { return queue_copy(to, from, bytes, from, stream); }

int cuMemsetD8Async(void* to, unsigned char byte, size_t bytes, Stream* stream) {
    if (!is_allocated(to, bytes)) return INVALID_VALUE;
    return streams::queue(stream, [=] { std::memset(to, byte, bytes); }), SUCCESS;
}

// The next three are on the legacy stream. As in CUDA, the first two may return before the device's memory has changed.
int cuMemsetD8_v2(void* to, unsigned char byte, size_t bytes) { return cuMemsetD8Async(to, byte, bytes, nullptr); }

int cuMemcpyHtoD_v2(char* to, const char* from, size_t bytes) {
    if (!is_allocated(to, bytes)) return INVALID_VALUE;
    return streams::queue(nullptr, [to, staged = std::vector(from, from + bytes)] { std::ranges::copy(staged, to); }), SUCCESS;
}

int cuMemcpyDtoH_v2(void* to, const void* from, size_t bytes) {
    if (!is_allocated(from, bytes)) return INVALID_VALUE;
    return streams::finish(streams::queue(nullptr, [=] { std::memcpy(to, from, bytes); })), SUCCESS;
}

int cuModuleLoadData(void** module, const char* path) { return (*module = dlopen(path, RTLD_NOW)) ? SUCCESS : NOT_FOUND; }
// The kernel that `EMULATOR_SKIPS` names does nothing, as a planted fault.
int cuModuleGetFunction(void** function, void* module, const char* name) {
    const char* skipped = std::getenv("EMULATOR_SKIPS");
    int (*nothing)(const unsigned long*) = [](const unsigned long*) { return 0; };
    *function = skipped && std::strcmp(name, skipped) == 0 ? (void*)nothing : dlsym(module, "entry");
    return *function ? SUCCESS : NOT_FOUND;
}
int cuFuncSetAttribute() { return SUCCESS; }
int cuModuleUnload(void* module) { return streams::finish_gpu(streams::current_gpu()), dlclose(module), SUCCESS; }

int cuGraphCreate(std::vector<Node>** graph) { return *graph = new std::vector<Node>, SUCCESS; }
int cuGraphDestroy(std::vector<Node>* graph) { return delete graph, SUCCESS; }
int cuGraphExecDestroy(Executable* executable) { return delete executable, SUCCESS; }

int cuGraphInstantiateWithFlags(Executable** executable, const std::vector<Node>* graph) {
    return *executable = new Executable(new std::vector<Node>(*graph)), SUCCESS;
}

int cuGraphAddKernelNode_v2(size_t* node, std::vector<Node>* graph, const size_t* after, size_t count, const KernelNodeParameters* kernel) {
    Launch launch{(decltype(launch.entry))kernel->function, {}, kernel->grid[0], kernel->grid[1], kernel->block[0], kernel->shared_bytes};
    for (int index = 0; index < launch.entry(nullptr); index++) launch.values.push_back(*(unsigned long*)kernel->values[index]);
    if (launch.rows > 1 && setting("EMULATOR_TELLS_OF_PACKS", 0)) std::fprintf(stderr, "a kernel for a pack of %u\n", launch.rows);
    *node = graph->size();
    graph->push_back({launch, {after, after + count}});
    return launch.blocks > 0 && launch.shared_bytes <= SHARED_BYTES ? SUCCESS : INVALID_VALUE;
}

int cuStreamEndCapture(Stream* stream, std::vector<Node>** graph) {
    return *graph = new std::vector<Node>{{{}, {}, streams::end_capture(stream)}}, SUCCESS;
}

int cuGraphAddChildGraphNode(size_t* node, std::vector<Node>* graph, const size_t* after, size_t count, const std::vector<Node>* child) {
    *node = graph->size();
    return graph->push_back({{}, {after, after + count}, child->front().child}), SUCCESS;
}

int cuGraphLaunch(const Executable* executable, Stream* stream) {
    streams::queue(stream, [graph = *executable] {
        std::vector<bool> done(graph->size());
        for (size_t index = graph->size(); index-- > 0;) run(*graph, index, done);
    });
    return SUCCESS;
}
}
