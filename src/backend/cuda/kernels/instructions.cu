// The PTX instructions that C++ has no words for. `tests/cuda/device.h` emulates each in plain code.

#ifdef __CUDACC_RTC__

// Rounds two floats to bf16, with ties to even.
unsigned bf16_pair(float low, float high) {
#if AMPERE
    unsigned both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
#else
    auto half = [](float x) { return x != x ? 0x7fff : (__float_as_uint(x) + 0x7fff + (__float_as_uint(x) >> 16 & 1)) >> 16; };
    return half(high) << 16 | half(low);
#endif
}

#if AMPERE

// Starts to copy `BYTES` to an address in shared memory. They are zeros unless `is_there`. What is not `REREAD` by the same
// multiprocessor stays out of its cache.
template <int BYTES, bool REREAD> void start_copy(unsigned to, const void* from, bool is_there) {
    if constexpr (REREAD || BYTES < 16) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(BYTES), "r"(is_there ? BYTES : 0));
    } else {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(is_there ? 16 : 0));
    }
}

void end_group_of_copies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most this many of the thread's groups are under way.
template <int GROUPS> void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(GROUPS) : "memory"); }

// Each lane names a row of 16 bytes in shared memory. From each eight rows, a lane gets the word at its own place.
template <bool TRANSPOSED> void load_matrices(unsigned row, unsigned (&x)[4]) {
    if constexpr (TRANSPOSED) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(row));
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(row));
    }
}

#define MMA(shape_and_types)                                                                             \
    asm("mma.sync.aligned." shape_and_types ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                 \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// A warp adds 16 × 8 times 8 × 8 to the four `c` of each thread. An element of the operands is a TF32, or a pair of bf16.
template <bool PAIRS> void multiply_add(float* c, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    if constexpr (PAIRS) {
        MMA("m16n8k16.row.col.f32.bf16.bf16");
    } else {
        MMA("m16n8k8.row.col.f32.tf32.tf32");
    }
}

#endif

#if HOPPER

#define SUMS_8(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3]), "+f"(c[i + 4]), "+f"(c[i + 5]), "+f"(c[i + 6]), "+f"(c[i + 7])
#define SUMS_32(i) SUMS_8(i), SUMS_8(i + 8), SUMS_8(i + 16), SUMS_8(i + 24)
#define FIRST_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NEXT_32 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA_64 "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" FIRST_32 "}, "
#define WGMMA_128 "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" FIRST_32 "," NEXT_32 "}, "

// A warpgroup starts to multiply 64 × 16 by 16 × `COLUMNS`, both in shared memory. The product is added to `c` if it `adds`,
// and else replaces it.
template <int COLUMNS, bool A_ALONG_K, bool B_ALONG_K> void start_product(float* c, unsigned long long a, unsigned long long b, int adds) {
    if constexpr (COLUMNS == 64) {
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %34, 0; " WGMMA_64 "%32, %33, p, 1, 1, %35, %36; }"
                     : SUMS_32(0)
                     : "l"(a), "l"(b), "r"(adds), "n"(int(!A_ALONG_K)), "n"(int(!B_ALONG_K)));
    } else {
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %66, 0; " WGMMA_128 "%64, %65, p, 1, 1, %67, %68; }"
                     : SUMS_32(0), SUMS_32(32)
                     : "l"(a), "l"(b), "r"(adds), "n"(int(!A_ALONG_K)), "n"(int(!B_ALONG_K)));
    }
}

// The same with A in registers, laid out as for `multiply_add`. It always adds.
template <int COLUMNS, bool B_ALONG_K> void start_product(float* c, const unsigned (&a)[4], unsigned long long b) {
    if constexpr (COLUMNS == 64) {
        asm volatile(WGMMA_64 "{%32,%33,%34,%35}, %36, 1, 1, 1, %37;"
                     : SUMS_32(0)
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(!B_ALONG_K)));
    } else {
        asm volatile(WGMMA_128 "{%64,%65,%66,%67}, %68, 1, 1, 1, %69;"
                     : SUMS_32(0), SUMS_32(32)
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(!B_ALONG_K)));
    }
}

void begin_group_of_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
void end_group_of_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int GROUPS> void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(GROUPS) : "memory"); }

// Keeps the compiler from moving a register's reads and writes past the instructions around it.
void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
void pin(unsigned& x) { asm volatile("" : "+r"(x)::"memory"); }

// Lets the tensor cores see what this thread has put in shared memory.
void publish_to_products() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

#endif
#endif
