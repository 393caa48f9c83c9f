// Emulates the driver's contexts, streams and events.
//
// It is as unkind as CUDA may be: work runs only once the host waits for it, or for something that is ordered after it.
// Parameters that a function here has no use for are left off its end.

#include "streams.h"

#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <vector>

namespace streams {

// A stream is never freed, because its work and the events that were recorded on it may outlive its handle.
struct Stream {
    int gpu;
    // A blocking stream and the legacy stream wait for each other.
    enum Kind { BLOCKING, NON_BLOCKING, LEGACY } kind;
    std::list<Attempt> pending;
    size_t done = 0;
    bool is_running = false, is_captured = false;

    Point end() { return {this, done + pending.size()}; }
};

namespace {

enum Status { SUCCESS, NOT_READY = 600, CAPTURE_UNSUPPORTED = 900 };

// Only after so many queries does an event's work run, so that one look finds it pending and a loop still ends.
constexpr int IDLE_QUERIES = 8;

struct Event {
    Point point;
    int queries = 0;
};

struct Context {
    int gpu;
    Stream legacy{gpu, Stream::LEGACY};
    // These streams have work pending. The one that was given work last comes first.
    std::list<Stream*> busy;
};

// These are never destroyed, because other threads may still call the driver while the process exits.
auto& one_at_a_time = *new std::mutex;
auto& changed = *new std::condition_variable;
auto& contexts = *new std::map<int, Context>;

thread_local int current = 0;

Context& context_of(int gpu) { return contexts.try_emplace(gpu, gpu).first->second; }

// The handles 0 and 1 both name the legacy stream.
Stream* resolve(Stream* handle) { return size_t(handle) > 1 ? handle : &context_of(current).legacy; }

Point push(Stream* stream, Attempt attempt) {
    auto& busy = context_of(stream->gpu).busy;
    for (Stream* other : busy) {
        const bool are_ordered = stream->kind != other->kind && stream->kind != Stream::NON_BLOCKING && other->kind != Stream::NON_BLOCKING;
        if (are_ordered) stream->pending.push_back([point = other->end()] { return advance(point); });
    }
    stream->pending.push_back(std::move(attempt));
    busy.remove(stream);
    busy.push_front(stream);
    return stream->end();
}

bool is_captured(const Stream* handle) { return size_t(handle) > 1 && handle->is_captured; }

bool drops_waits() {
    const char* value = std::getenv("EMULATOR_DROPS_WAITS");
    return value && std::strcmp(value, "1") == 0;
}

}  // namespace

// This is what the thread's stream has been given since its capture began.
extern "C" Captured* captured() {
    thread_local Captured all;
    return &all;
}

int current_gpu() { return current; }

Point queue(Stream* stream, std::function<void()> work) {
    if (is_captured(stream)) return captured()->push_back(std::move(work)), Point{};
    return queue_attempt(stream, [work = std::move(work)] { return work(), true; });
}

Point queue_attempt(Stream* stream, Attempt attempt) {
    const std::lock_guard lock(one_at_a_time);
    return push(resolve(stream), std::move(attempt));
}

Captured end_capture(Stream* stream) { return stream->is_captured = false, *captured(); }

bool advance(Point point) {
    Stream* stream = point.stream;
    while (stream && stream->done < point.count) {
        // Work that waits for itself never runs, as on a GPU.
        if (stream->is_running) return false;
        stream->is_running = true;
        const bool has_run = stream->pending.front()();
        stream->is_running = false;
        if (!has_run) return false;
        stream->pending.pop_front();
        stream->done++;
        if (stream->pending.empty()) context_of(stream->gpu).busy.remove(stream);
    }
    return true;
}

void locked(const std::function<void()>& change) {
    const std::lock_guard lock(one_at_a_time);
    change();
    changed.notify_all();
}

void block_until(const Attempt& attempt) {
    std::unique_lock lock(one_at_a_time);
    changed.wait(lock, attempt);
}

void finish(Point point) {
    block_until([&] { return advance(point); });
}

// The stream with the newest work runs first, so that it overtakes whatever it should have waited for.
void finish_gpu(int gpu) {
    std::vector<Point> ends;
    locked([&] {
        for (Stream* stream : context_of(gpu).busy) ends.push_back(stream->end());
    });
    for (const Point& end : ends) finish(end);
}

extern "C" {

int cuDevicePrimaryCtxRetain(Context** context, int gpu) { return locked([&] { *context = &context_of(gpu); }), SUCCESS; }
int cuCtxGetCurrent(Context** context) { return cuDevicePrimaryCtxRetain(context, current); }
int cuCtxSetCurrent(const Context* context) { return current = context ? context->gpu : 0, SUCCESS; }
int cuCtxSynchronize() { return finish_gpu(current), SUCCESS; }

int cuStreamCreate(Stream** stream, unsigned flags) {
    return *stream = new Stream{current, flags & 1 ? Stream::NON_BLOCKING : Stream::BLOCKING}, SUCCESS;
}
int cuStreamCreateWithPriority(Stream** stream, unsigned flags) { return cuStreamCreate(stream, flags); }
int cuStreamDestroy_v2() { return SUCCESS; }

int cuStreamSynchronize(Stream* stream) {
    if (is_captured(stream)) return CAPTURE_UNSUPPORTED;
    return finish(queue(stream, [] {})), SUCCESS;
}

// With EMULATOR_DROPS_WAITS=1 it does nothing, as a planted fault. A later record of the event does not move the wait.
int cuStreamWaitEvent(Stream* stream, const Event* event) {
    if (is_captured(stream)) return CAPTURE_UNSUPPORTED;
    if (drops_waits()) return SUCCESS;
    const std::lock_guard lock(one_at_a_time);
    return push(resolve(stream), [point = event->point] { return advance(point); }), SUCCESS;
}

int cuStreamBeginCapture_v2(Stream* stream) {
    if (size_t(stream) <= 1) return CAPTURE_UNSUPPORTED;
    return captured()->clear(), stream->is_captured = true, SUCCESS;
}

int cuEventCreate(Event** event) { return *event = new Event, SUCCESS; }
int cuEventDestroy_v2(Event* event) { return delete event, SUCCESS; }

int cuEventRecord(Event* event, Stream* stream) {
    if (is_captured(stream)) return CAPTURE_UNSUPPORTED;
    const std::lock_guard lock(one_at_a_time);
    return *event = {push(resolve(stream), [] { return true; })}, SUCCESS;
}

int cuEventSynchronize(const Event* event) {
    Point point;
    locked([&] { point = event->point; });
    return finish(point), SUCCESS;
}

int cuEventQuery(Event* event) {
    const std::lock_guard lock(one_at_a_time);
    const Point point = event->point;
    if (!point.stream || point.stream->done >= point.count) return SUCCESS;
    if (event->queries < IDLE_QUERIES) return event->queries++, NOT_READY;
    return advance(point) ? SUCCESS : NOT_READY;
}
}

}  // namespace streams
