// How kernels share their work among threads. A kernel is a function that `launch.rs` wraps in an entry point; all functions
// are compiled for the device.

// The threads of a block, except in a GEMM.
constexpr int THREADS = 256;
constexpr int WARP = 32;

constexpr float LOG2_E = 1.44269504f;

float minus_infinity() { return __int_as_float(0xff800000); }

// A GEMM goes through its tensors from their start, and the kernels between GEMMs from their end. Each then begins with what
// the one before it has left in the L2 cache.
unsigned block_from_the_end() { return gridDim.x - 1 - blockIdx.x; }

// Calls `visit` with each index below `count`. A block takes `PER_THREAD * THREADS` of them.
template <int PER_THREAD = 4, class Visit> void each(int count, Visit visit) {
    const int first = block_from_the_end() * (PER_THREAD * THREADS) + threadIdx.x;
    __builtin_assume(first >= 0);
    // With no test between them, the loads of all of a thread's elements are under way together.
    if (first + (PER_THREAD - 1) * THREADS < count) {
#pragma unroll
        for (int turn = 0; turn < PER_THREAD; turn++) visit(first + turn * THREADS);
    } else {
        for (int index = first; index < count; index += THREADS) visit(index);
    }
}

// Calls `visit` with the first index of each pack of `N`.
template <int N, int PER_THREAD = 1, class Visit> void each_pack(int packs, Visit visit) {
    each<PER_THREAD>(packs, [&](int pack) { visit(unsigned(pack) * N); });
}

// Gives each thread one pack of columns in `TURNS` rows, so that it works out only once what belongs to those columns.
template <int N, int TURNS, int WIDTH> struct ColumnWalk {
    const unsigned thread = block_from_the_end() * THREADS + threadIdx.x;
    const unsigned column = thread % (WIDTH / N) * N, top = thread / (WIDTH / N) * TURNS;

    // The last row may be visited several times.
    template <class Visit> void each(unsigned rows, Visit visit) const {
        if (top < rows) unrolled<TURNS>([&](int turn) { visit(min(top + turn, rows - 1) * WIDTH + column); });
    }
};

// `LANES` threads that share one row: a warp, or the whole block.
template <int LANES> struct RowTeam {
    const int lane = threadIdx.x % LANES;
    const int row = block_from_the_end() * (THREADS / LANES) + threadIdx.x / LANES;

    // Every thread gets the same result.
    template <class Join> float join(float value, Join both) const {
        for (int distance = WARP / 2; distance > 0; distance /= 2) value = both(value, __shfl_xor_sync(~0u, value, distance));
        if constexpr (LANES > WARP) {
            __shared__ float of_warps[THREADS / WARP];
            __syncthreads();
            if (lane % WARP == 0) of_warps[lane / WARP] = value;
            __syncthreads();
            value = of_warps[0];
            for (int warp = 1; warp < THREADS / WARP; warp++) value = both(value, of_warps[warp]);
        }
        return value;
    }

    template <class Visit> void each(int width, Visit visit) const {
#pragma unroll 4
        for (int column = lane; column < width; column += LANES) visit(column);
    }

    // Calls `use(column, load(column))` for each of so many `PACKS` of `N` columns. Several loads are under way together.
    template <int N, int PACKS, class Load, class Use> void each_pack(Load load, Use use) const {
        constexpr int TOGETHER = PACKS > 3 * LANES ? 4 : (PACKS + LANES - 1) / LANES;
#pragma unroll 1
        for (int first = 0; first < PACKS; first += TOGETHER * LANES) {
            decltype(load(0)) loaded[TOGETHER];
            unrolled<TOGETHER>([&](int turn) { loaded[turn] = load(min(first + turn * LANES + lane, PACKS - 1) * N); });
            unrolled<TOGETHER>([&](int turn) {
                const int pack = first + turn * LANES + lane;
                if (PACKS % (TOGETHER * LANES) == 0 || pack < PACKS) use(pack * N, loaded[turn]);
            });
        }
    }

    float sum(float value) const {
        return join(value, [](float a, float b) { return a + b; });
    }

    float most(float value) const {
        return join(value, [](float a, float b) { return fmaxf(a, b); });
    }

    template <class Term> float sum(int width, Term term) const {
        float total = 0;
        each(width, [&](int column) { total += term(column); });
        return sum(total);
    }

    template <class Term> float most(int width, Term term) const {
        float largest = minus_infinity();
        each(width, [&](int column) { largest = fmaxf(largest, term(column)); });
        return most(largest);
    }
};

// How `LaunchQueue::columns` has cut a sum: `sets` matrices of `rows`, each in `chunks` that go to different blocks.
struct ColumnSplit {
    int rows, chunks;
    // There is a counter for each strip of each set. They are zero between kernels.
    Out counters;
    Out partial;
};

// Sums `TERMS` numbers down each column. `add(set, row, column, sums)` adds one row's, and `done(set, column, sums)` is
// called once. The block that finishes last adds up the chunks, always in the same order.
template <int STRIP, int TERMS, class Add, class Done> void down_columns(int width, ColumnSplit cut, Add add, Done done) {
    constexpr int LANES = THREADS / STRIP;
    __shared__ float of_threads[TERMS][THREADS];
    __shared__ bool is_last;
    const int strips = (width + STRIP - 1) / STRIP, lane = threadIdx.x / STRIP;
    const int chunk = blockIdx.x / strips % cut.chunks, set = blockIdx.x / strips / cut.chunks;
    const int strip = blockIdx.x % strips, column = strip * STRIP + threadIdx.x % STRIP;
    const bool has_a_column = column < width;
    float sums[TERMS] = {};
    auto join_lanes = [&] {
#pragma unroll
        for (int distance = WARP / 2; distance >= STRIP; distance /= 2) {
            unrolled<TERMS>([&](int term) { sums[term] += __shfl_xor_sync(~0u, sums[term], distance); });
        }
        constexpr int APART = STRIP > WARP ? STRIP : WARP;
        if constexpr (APART < THREADS) {
            unrolled<TERMS>([&](int term) { of_threads[term][threadIdx.x] = sums[term]; });
            __syncthreads();
            for (int other = APART; other < THREADS && lane == 0; other += APART) {
                unrolled<TERMS>([&](int term) { sums[term] += of_threads[term][threadIdx.x + other]; });
            }
        }
    };

    const int length = (cut.rows + cut.chunks - 1) / cut.chunks, end = min(cut.rows, (chunk + 1) * length);
    if (has_a_column) {
#pragma unroll 4
        for (int row = chunk * length + lane; row < end; row += LANES) {
            __builtin_assume(row >= 0);
            add(set, row, column, sums);
        }
    }
    join_lanes();
    if (cut.chunks > 1) {
        auto partial = [&](int chunk, int term) { return cut.partial + ((set * cut.chunks + chunk) * TERMS + term) * width + column; };
#pragma unroll
        for (int term = 0; term < TERMS; term++) {
            if (lane == 0 && has_a_column) __stcg(partial(chunk, term), sums[term]);
            sums[term] = 0;
        }
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0) is_last = atomicInc((unsigned*)cut.counters + set * strips + strip, cut.chunks - 1) == cut.chunks - 1;
        __syncthreads();
        if (!is_last) return;
        __threadfence();
#pragma unroll(TERMS > 8 ? 4 : 8)
        for (int other = lane; other < cut.chunks && has_a_column; other += LANES) {
#pragma unroll
            for (int term = 0; term < TERMS; term++) sums[term] += __ldcg(partial(other, term));
        }
        join_lanes();
    }
    if (lane == 0 && has_a_column) done(set, column, sums);
}

bool within(int index, int end) { return unsigned(index) < unsigned(end); }

// The same as `Key::bits`, for the key with this number.
unsigned long long random_bits(In keys, int key, size_t index) {
    unsigned long long z = ((const unsigned long long*)keys)[key] + 0x9e3779b97f4a7c15ull * (index + 1);
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    return z ^ z >> 31;
}

float uniform(unsigned long long bits) { return unsigned(bits >> 40) / 16777216.0f; }

// The same as `Key::dropout_factor`.
float dropout_factor(In keys, int key, size_t index, float rate) { return uniform(random_bits(keys, key, index)) < rate ? 0 : 1 / (1 - rate); }
