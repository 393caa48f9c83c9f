#pragma once

#include <cstddef>
#include <functional>

#include "block.h"

// All work runs under one lock, on whichever host thread needs its result.
namespace streams {

struct Stream;

// The point in a stream that follows its first `count` pieces of work. Without a stream, it counts as reached.
struct Point {
    Stream* stream = nullptr;
    size_t count = 0;
};

// Returns false if it cannot run until another host thread has acted. It is then tried again.
using Attempt = std::function<bool()>;

int current_gpu();

// Each of these puts work on a stream, and returns the point after it. A null stream is the current GPU's legacy stream.
Point queue(Stream* stream, std::function<void()> work);
Point queue_attempt(Stream* stream, Attempt attempt);

// Returns the work that a stream was given while it was being captured. None of it has run.
Captured end_capture(Stream* stream);

// Runs what a point needs and nothing else, and says whether it was reached. The caller must be a piece of work or an attempt.
bool advance(Point point);

// Makes a change under the lock, after which every attempt that holds up a thread is tried again.
void locked(const std::function<void()>& change);

// Each of these holds up the calling thread, and lets other threads go on while it cannot.
void block_until(const Attempt& attempt);
void finish(Point point);
void finish_gpu(int gpu);

}  // namespace streams
