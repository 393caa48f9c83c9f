// What every kernel may use. A kernel is a function here that `launch.rs` wraps in an entry point; all functions are
// compiled for the device. Tensors are channels-last, and none has 2^31 elements.

using In = const float*;
using Out = float*;

// The threads of a block, except in a GEMM.
constexpr int THREADS = 256;
constexpr int WARP = 32;

// Calls `visit` with each index below `count`. A block takes `PER_THREAD * THREADS` of them.
template <int PER_THREAD = 4, class Visit> void each(int count, Visit visit) {
    const int first = blockIdx.x * (PER_THREAD * THREADS) + threadIdx.x;
    __builtin_assume(first >= 0);
    // With no test between them, the loads of all of a thread's elements are under way together.
    if (first + (PER_THREAD - 1) * THREADS < count) {
#pragma unroll
        for (int turn = 0; turn < PER_THREAD; turn++) visit(first + turn * THREADS);
    } else {
        for (int index = first; index < count; index += THREADS) visit(index);
    }
}

// `LANES` threads that share one row: a warp, or the whole block.
template <int LANES> struct RowTeam {
    const int lane = threadIdx.x % LANES;
    const int row = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;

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

    template <class Term> float sum(int width, Term term) const {
        float total = 0;
        each(width, [&](int column) { total += term(column); });
        return join(total, [](float a, float b) { return a + b; });
    }

    template <class Term> float most(int width, Term term) const {
        float largest = __int_as_float(0xff800000);
        each(width, [&](int column) { largest = fmaxf(largest, term(column)); });
        return join(largest, [](float a, float b) { return fmaxf(a, b); });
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
    __shared__ float of_threads[THREADS];
    __shared__ bool is_last;
    const int strips = (width + STRIP - 1) / STRIP, lane = threadIdx.x / STRIP;
    const int chunk = blockIdx.x / strips % cut.chunks, set = blockIdx.x / strips / cut.chunks;
    const int strip = blockIdx.x % strips, column = strip * STRIP + threadIdx.x % STRIP;
    const bool has_a_column = column < width;
    float sums[TERMS] = {};
    auto join_lanes = [&] {
#pragma unroll
        for (float& sum : sums) {
            for (int distance = WARP / 2; distance >= STRIP; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
            constexpr int APART = STRIP > WARP ? STRIP : WARP;
            if constexpr (APART < THREADS) {
                __syncthreads();
                of_threads[threadIdx.x] = sum;
                __syncthreads();
                if (lane == 0) {
                    for (int other = APART; other < THREADS; other += APART) sum += of_threads[threadIdx.x + other];
                }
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
#pragma unroll 8
        for (int other = lane; other < cut.chunks && has_a_column; other += LANES) {
#pragma unroll
            for (int term = 0; term < TERMS; term++) sums[term] += __ldcg(partial(other, term));
        }
        join_lanes();
    }
    if (lane == 0 && has_a_column) done(set, column, sums);
}

bool within(int index, int end) { return unsigned(index) < unsigned(end); }

// Unlike `fmaxf`, it keeps a NaN.
float relu(float x) { return x < 0 ? 0 : x; }

float sigmoid(float x) { return 1 / (1 + expf(-x)); }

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

// Rounds an operand of a matmul to bf16, if that is the precision.
float rounded(float x) {
    const unsigned bits = __float_as_uint(x);
    return BF16 && x == x ? __uint_as_float((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000) : x;
}

enum Activation { RELU, LEAKY_RELU, GELU, SILU, TANH, SIGMOID };
enum Last { NOTHING, ACTIVATE, ACTIVATE_BESIDE, GRADIENT };

// The fused epilogue, as `program::Epilogue` describes it: what is done to each result on its way to memory.
template <bool ADDS = false, Last LAST = NOTHING, Activation KIND = RELU> struct Epilogue {
    // `kept` is the activation's output or its input, as `Activation::gradient_reads_output` says.
    In addend, kept;
    Out beside;
    float leak;

    static float normal_cdf(float x) { return 0.5f + 0.5f * erff(x * 0.70710678f); }

    float activated(float x) const {
        switch (KIND) {
            case RELU: return relu(x);
            case LEAKY_RELU: return x > 0 ? x : leak * x;
            case GELU: return x * normal_cdf(x);
            case SILU: return x * sigmoid(x);
            case TANH: return tanhf(x);
            default: return sigmoid(x);
        }
    }

    float gradient(float x, float dy) const {
        switch (KIND) {
            case RELU: return x > 0 ? dy : 0;
            case LEAKY_RELU: return x > 0 ? dy : leak * dy;
            case GELU: return dy * (normal_cdf(x) + x * expf(-0.5f * x * x) * 0.39894228f);
            case SILU: return dy * sigmoid(x) * (1 + x * (1 - sigmoid(x)));
            case TANH: return dy * (1 - x * x);
            default: return dy * x * (1 - x);
        }
    }

    // The epilogue's operands for one element. A kernel that asks for several at once waits for memory only once.
    struct Operands {
        float addend, kept;
    };
    Operands operands(int index, bool is_there = true) const {
        return {ADDS && is_there ? addend[index] : 0, LAST == GRADIENT && is_there ? kept[index] : 0};
    }

    float result(Operands read, float x) const {
        if (ADDS) x += read.addend;
        return LAST == ACTIVATE ? activated(x) : LAST == GRADIENT ? gradient(read.kept, x) : x;
    }

    void store(Out y, int index, float x) const { store_result(y, index, result(operands(index), x)); }

    void store_result(Out y, int index, float x) const {
        y[index] = x;
        if (LAST == ACTIVATE_BESIDE) beside[index] = activated(x);
    }

    // Stores two neighbours, from an even index on.
    void store_results(Out y, int index, float first, float second) const {
        *(float2*)(y + index) = make_float2(first, second);
        if (LAST == ACTIVATE_BESIDE) *(float2*)(beside + index) = make_float2(activated(first), activated(second));
    }
};

// One axis of a window that slides over an image.
template <int INPUT_, int OUTPUT_, int KERNEL_, int STRIDE_, int DILATION_, int PAD_> struct Axis {
    static constexpr int INPUT = INPUT_, OUTPUT = OUTPUT_, KERNEL = KERNEL_, STRIDE = STRIDE_, DILATION = DILATION_, PAD = PAD_;
    // Inputs that are `PHASES` apart are read by the same taps: `first_tap`, and `TAPS` in all that are `PHASES` apart.
    static constexpr int PHASES = DILATION == 1 ? STRIDE : 1, TAPS = (KERNEL + PHASES - 1) / PHASES;

    // The input that a tap of an output reads, which may lie in the padding.
    static int input_of(int output, int tap) { return output * STRIDE - PAD + tap * DILATION; }

    static int first_tap(int input) { return unsigned(input + PAD) % PHASES; }

    // The output for which `tap`, one of those of its phase, reads `input`; or -1.
    static int output_of(int input, int tap) {
        const int reach = input + PAD - tap * DILATION;
        const bool is_read = within(reach, OUTPUT * STRIDE) && (KERNEL % PHASES == 0 || tap < KERNEL);
        return is_read && (PHASES == STRIDE || unsigned(reach) % STRIDE == 0) ? unsigned(reach) / STRIDE : -1;
    }
};

// A position in a batch of images.
template <int HEIGHT, int WIDTH> struct Pixel {
    const int sample, y, x;
    Pixel(unsigned index) : sample(index / (HEIGHT * WIDTH)), y(index / WIDTH % HEIGHT), x(index % WIDTH) {}
    static int at(int sample, int y, int x) { return (sample * HEIGHT + y) * WIDTH + x; }
};

template <class Y, class X> struct Window {
    using Input = Pixel<Y::INPUT, X::INPUT>;
    using Output = Pixel<Y::OUTPUT, X::OUTPUT>;

    // Calls `visit(input pixel, tap)` for each tap of an output that is inside the image.
    template <class Visit> static void inputs(Output to, Visit visit) {
        for (int down = 0; down < Y::KERNEL; down++) {
            for (int across = 0; across < X::KERNEL; across++) {
                const int y = Y::input_of(to.y, down), x = X::input_of(to.x, across);
                if (within(y, Y::INPUT) && within(x, X::INPUT)) visit(Input::at(to.sample, y, x), down * X::KERNEL + across);
            }
        }
    }

    // Calls `visit(output pixel, tap)` for each output that reads an input.
    template <class Visit> static void outputs(Input from, Visit visit) {
        for (int row = 0; row < Y::TAPS; row++) {
            for (int column = 0; column < X::TAPS; column++) {
                const int down = Y::first_tap(from.y) + row * Y::PHASES, across = X::first_tap(from.x) + column * X::PHASES;
                const int y = Y::output_of(from.y, down), x = X::output_of(from.x, across);
                if (y >= 0 && x >= 0) visit(Output::at(from.sample, y, x), down * X::KERNEL + across);
            }
        }
    }
};
