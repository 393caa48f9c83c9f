// Emulates CUDA's built-in variables and intrinsics on the CPU. `nvrtc.cpp` puts it before each kernel's source.

using size_t = decltype(sizeof 0);

extern "C" {
struct Index {
    unsigned x, y;
};
extern Index threadIdx, blockIdx, gridDim;
extern float stages[];
void __syncthreads();
// Gives `count` words to the warp, and returns those of all lanes, 8 apart. They stay until the next call.
const unsigned* exchange(const void* words, int count);
void queue_copy(float* to, const void* from, int count);
void end_group_of_copies();
void finish_copies(int groups_left);
void multiply_tiles(float* c, int columns, const unsigned* a_words, unsigned long a, bool a_along_k, unsigned long b, bool b_along_k, bool adds);

float erff(float), expf(float), fabsf(float), log1pf(float), logf(float), sqrtf(float), tanhf(float);
float cosf(float), exp2f(float), expm1f(float), floorf(float), log2f(float), sinf(float);
float powf(float, float), copysignf(float, float), fmaxf(float, float);
}

#define __global__
#define __forceinline__ inline
#define __trap __builtin_trap
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes)
#define __builtin_assume(condition) ((condition) ? void() : __builtin_trap())

template <class A, class B> auto min(A a, B b) { return decltype(a + b)(a) < decltype(a + b)(b) ? +a : +b; }
template <class A, class B> auto max(A a, B b) { return decltype(a + b)(a) < decltype(a + b)(b) ? +b : +a; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(unsigned bits) { return __uint_as_float(bits); }

// Blocks run one after another, so memory needs no care.
inline void __threadfence() {}
inline float __ldcg(const float* from) { return *from; }
inline void __stcg(float* to, float x) { *to = x; }
inline unsigned atomicInc(unsigned* counter, unsigned last) {
    const unsigned old = *counter;
    *counter = old >= last ? 0 : old + 1;
    return old;
}

inline float __shfl_xor_sync(unsigned, float x, int mask) { return __uint_as_float(exchange(&x, 1)[8 * (threadIdx.x % 32 ^ mask)]); }

inline unsigned __shfl_sync(unsigned, unsigned x, int lane) { return exchange(&x, 1)[8 * lane]; }

inline unsigned __ballot_sync(unsigned, unsigned vote) {
    const unsigned* votes = exchange(&vote, 1);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; lane++) bits |= (votes[8 * lane] != 0) << lane;
    return bits;
}

// An address in shared memory counts from the start of `stages`.
inline size_t __cvta_generic_to_shared(const void* pointer) { return (const char*)pointer - (const char*)stages; }

// The rest emulates `instructions.cu`, by the PTX manual.

template <int BYTES, bool> void start_copy(unsigned to, const void* from, bool is_there) {
    if ((to | (is_there ? size_t(from) : 0)) % BYTES != 0) __builtin_trap();
    queue_copy(stages + to / 4, is_there ? from : nullptr, BYTES / 4);
}

template <int GROUPS> void await_copies() { finish_copies(GROUPS); }

template <bool TRANSPOSED> void load_matrices(unsigned row, unsigned (&x)[4]) {
    if (row % 16 != 0) __builtin_trap();
    const unsigned *rows = exchange(stages + row / 4, 4), lane = threadIdx.x % 32;
    for (int matrix = 0; matrix < 4; matrix++) {
        auto element = [&](int row, int column) { return unsigned(((const unsigned short*)(rows + 8 * (8 * matrix + row)))[column]); };
        const int down = lane / 4, across = lane % 4 * 2;
        x[matrix] = TRANSPOSED ? element(across, down) | element(across + 1, down) << 16 : element(down, across) | element(down, across + 1) << 16;
    }
}

inline unsigned bf16_pair(float low, float high) {
    auto half = [](float x) { return x != x ? 0x7fff : (__float_as_uint(x) + 0x7fff + (__float_as_uint(x) >> 16 & 1)) >> 16; };
    return half(high) << 16 | half(low);
}

template <bool PAIRS> __attribute__((noinline)) void multiply_add(float* c, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const unsigned own[6] = {a[0], a[1], a[2], a[3], b0, b1}, *all = exchange(own, 6), lane = threadIdx.x % 32;
    for (int index = 0; index < 4; index++) {
        const int column = lane % 4 * 2 + index % 2;
        for (int k = 0; k < 8; k++) {
            const unsigned left = all[8 * (lane / 4 * 4 + k % 4) + index / 2 + k / 4 * 2], right = all[8 * (column * 4 + k % 4) + 4 + k / 4];
            const unsigned kept = PAIRS ? 0xffff0000 : 0xffffe000;
            c[index] += __uint_as_float(left & kept) * __uint_as_float(right & kept);
            if (PAIRS) c[index] += __uint_as_float(left << 16) * __uint_as_float(right << 16);
        }
    }
}

// A warpgroup's product is over when it has started.
template <int COLUMNS, bool A_ALONG_K, bool B_ALONG_K> void start_product(float* c, unsigned long long a, unsigned long long b, int adds) {
    multiply_tiles(c, COLUMNS, nullptr, a, A_ALONG_K, b, B_ALONG_K, adds);
}
template <int COLUMNS, bool B_ALONG_K> void start_product(float* c, const unsigned (&a)[4], unsigned long long b) {
    multiply_tiles(c, COLUMNS, exchange(a, 4), 0, true, b, B_ALONG_K, true);
}
inline void begin_group_of_products() {}
inline void end_group_of_products() {}
template <int GROUPS> void await_products() {}
template <class T> void pin(T&) {}
inline void publish_to_products() {}

template <size_t... INDICES> struct Calls {
    template <class... Parameters> static void with(void (*entry)(Parameters...), const unsigned long* values) {
        entry(*(const Parameters*)(values + INDICES)...);
    }
};

// Returns the number of parameters, and calls the entry point if it is given eight bytes for each.
template <class... Parameters> int enter(void (*entry)(Parameters...), const unsigned long* values) {
    if (values) Calls<__integer_pack(sizeof...(Parameters))...>::with(entry, values);
    return sizeof...(Parameters);
}
