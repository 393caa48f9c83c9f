// Emulates NVIDIA's driver, as far as burn-cuda and `src/backend/cuda` call it. Each call is over when it returns.
//
// Parameters that a function here has no use for are left off its end.

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "block.h"

namespace {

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

std::mutex one_at_a_time;
std::map<char*, size_t> allocations;
// The count starts with the memory that another program is said to have.
size_t allocated = size_t(setting("EMULATOR_TAKEN_MIB", 0)) << 20;

size_t in_pages(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

bool is_allocated(const void* start, size_t bytes) {
    const std::lock_guard lock(one_at_a_time);
    auto after = allocations.upper_bound((char*)start);
    return after != allocations.begin() && (--after, (char*)start + bytes <= after->first + after->second);
}

int copy(void* to, const void* from, size_t bytes, const void* on_device) {
    return is_allocated(on_device, bytes) ? (std::memcpy(to, from, bytes), SUCCESS) : INVALID_VALUE;
}

// Starts from the last node and goes back only along edges, so that a missing edge changes the order.
void run(const std::vector<Node>& nodes, size_t index, std::vector<bool>& done) {
    if (done[index]) return;
    done[index] = true;
    std::for_each(nodes[index].after.rbegin(), nodes[index].after.rend(), [&](size_t other) { run(nodes, other, done); });
    for (const auto& work : nodes[index].child) work();
    for (unsigned block = nodes[index].launch.blocks; block-- > 0;) run_block(nodes[index].launch, block);
}

}  // namespace

#define DOES_NOTHING(name) \
    int name() { return SUCCESS; }
#define GIVES_A_HANDLE(name) \
    int name(void** handle) { return *handle = &allocated, SUCCESS; }

extern "C" {

DOES_NOTHING(cuInit)
DOES_NOTHING(cuCtxSetCurrent)
DOES_NOTHING(cuCtxSynchronize)
DOES_NOTHING(cuStreamDestroy_v2)
DOES_NOTHING(cuStreamSynchronize)
DOES_NOTHING(cuStreamWaitEvent)
DOES_NOTHING(cuEventDestroy_v2)
DOES_NOTHING(cuEventQuery)
DOES_NOTHING(cuEventRecord)
DOES_NOTHING(cuEventSynchronize)
DOES_NOTHING(cuFuncSetAttribute)
DOES_NOTHING(cuGraphExecDestroy)
GIVES_A_HANDLE(cuDevicePrimaryCtxRetain)
GIVES_A_HANDLE(cuCtxGetCurrent)
GIVES_A_HANDLE(cuStreamCreate)
GIVES_A_HANDLE(cuStreamCreateWithPriority)
GIVES_A_HANDLE(cuEventCreate)

int cuDriverGetVersion(int* version) { return *version = setting("EMULATOR_DRIVER", 13000), SUCCESS; }
int cuGetErrorName(int, const char** name) { return *name = "CUDA_ERROR", SUCCESS; }
int cuGetErrorString(int, const char** words) { return *words = "the emulator refuses", SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = GPUS, SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, ordinal < GPUS ? SUCCESS : INVALID_VALUE; }
int cuDeviceGetName(char* name) { return std::strcpy(name, std::getenv("EMULATOR_SKIPS") ? "Faulty emulator" : "Emulator"), SUCCESS; }
int cuDeviceGetPCIBusId() { return INVALID_VALUE; }
int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = MEMORY, SUCCESS; }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = MEMORY - allocated, *total = MEMORY, SUCCESS; }

int cuDeviceGetAttribute(int* value, int attribute) {
    // These are the warp size, multiprocessors, compute capability and shared memory. The others are sizes of grids.
    const std::map<int, int> known = {{10, 32}, {16, 132}, {75, setting("EMULATOR_CAPABILITY", 9)}, {76, 0}, {97, SHARED_BYTES}};
    return *value = known.contains(attribute) ? known.at(attribute) : 1024, SUCCESS;
}

// The memory holds NaN, and ends close to a page that cannot be touched.
int cuMemAlloc_v2(char** start, size_t bytes) {
    const std::lock_guard lock(one_at_a_time);
    if (allocated + bytes > MEMORY) return OUT_OF_MEMORY;
    char* pages = (char*)mmap(nullptr, in_pages(bytes) + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + in_pages(bytes), PAGE, PROT_NONE);
    std::memset(pages, 0xff, in_pages(bytes));
    *start = pages + (in_pages(bytes) - bytes) / 256 * 256;
    return allocations[*start] = bytes, allocated += bytes, SUCCESS;
}

int cuMemFree_v2(char* start) {
    const std::lock_guard lock(one_at_a_time);
    const auto bytes = allocations.extract(start);
    if (!bytes) return INVALID_VALUE;
    return munmap(start - size_t(start) % PAGE, in_pages(bytes.mapped()) + PAGE), allocated -= bytes.mapped(), SUCCESS;
}

int cuMemAllocAsync(char** start, size_t bytes) { return cuMemAlloc_v2(start, bytes); }
int cuMemFreeAsync(char* start) { return cuMemFree_v2(start); }
int cuMemHostAlloc(void** start, size_t bytes) { return *start = std::malloc(bytes), SUCCESS; }
int cuMemFreeHost(void* start) { return std::free(start), SUCCESS; }
int cuMemsetD8_v2(void* to, unsigned char byte, size_t bytes) { return is_allocated(to, bytes) ? (std::memset(to, byte, bytes), SUCCESS) : INVALID_VALUE; }
int cuMemcpyHtoD_v2(void* to, const void* from, size_t bytes) { return copy(to, from, bytes, to); }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes) { return copy(to, from, bytes, to); }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes) { return copy(to, from, bytes, to); }
int cuMemcpyDtoH_v2(void* to, const void* from, size_t bytes) { return copy(to, from, bytes, from); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes) { return copy(to, from, bytes, from); }

int cuModuleLoadData(void** module, const char* path) { return (*module = dlopen(path, RTLD_NOW)) ? SUCCESS : NOT_FOUND; }
// The kernel that `EMULATOR_SKIPS` names does nothing, as a planted fault.
int cuModuleGetFunction(void** function, void* module, const char* name) {
    const char* skipped = std::getenv("EMULATOR_SKIPS");
    int (*nothing)(const unsigned long*) = [](const unsigned long*) { return 0; };
    *function = skipped && std::strcmp(name, skipped) == 0 ? (void*)nothing : dlsym(module, "entry");
    return *function ? SUCCESS : NOT_FOUND;
}
int cuModuleUnload(void* module) { return dlclose(module), SUCCESS; }

int cuGraphCreate(std::vector<Node>** graph) { return *graph = new std::vector<Node>, SUCCESS; }
int cuGraphDestroy(std::vector<Node>* graph) { return delete graph, SUCCESS; }
int cuGraphInstantiateWithFlags(void** executable, void* graph) { return *executable = graph, SUCCESS; }

int cuGraphAddKernelNode_v2(size_t* node, std::vector<Node>* graph, const size_t* after, size_t count, const KernelNodeParameters* kernel) {
    Launch launch{(decltype(launch.entry))kernel->function, {}, kernel->grid[0], kernel->block[0], kernel->shared_bytes};
    for (int index = 0; index < launch.entry(nullptr); index++) launch.values.push_back(*(unsigned long*)kernel->values[index]);
    *node = graph->size();
    graph->push_back({launch, {after, after + count}});
    return launch.blocks > 0 && launch.shared_bytes <= SHARED_BYTES ? SUCCESS : INVALID_VALUE;
}

// Only the emulator of cuBLASLt puts anything on a stream that is being captured.
Captured* captured() {
    thread_local Captured all;
    return &all;
}
int cuStreamBeginCapture_v2() { return captured()->clear(), SUCCESS; }
int cuStreamEndCapture(void*, std::vector<Node>** graph) { return *graph = new std::vector<Node>{{{}, {}, *captured()}}, SUCCESS; }

int cuGraphAddChildGraphNode(size_t* node, std::vector<Node>* graph, const size_t* after, size_t count, const std::vector<Node>* child) {
    *node = graph->size();
    return graph->push_back({{}, {after, after + count}, child->front().child}), SUCCESS;
}

int cuGraphLaunch(const std::vector<Node>* graph) {
    const std::lock_guard lock(one_at_a_time);
    std::vector<bool> done(graph->size());
    for (size_t index = graph->size(); index-- > 0;) run(*graph, index, done);
    return SUCCESS;
}
}
