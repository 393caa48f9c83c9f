// The PTX instructions of compute capability 8 that the GEMM uses. `tests/cuda/device.h` emulates each in plain code.

#if AMPERE && defined(__CUDACC_RTC__)

// Starts to copy `COUNT` floats to `further` floats past `to`, in shared memory. They are zeros unless `is_there`.
template <int COUNT> void start_copy(Out to, int further, In from, bool is_there) {
    const unsigned address = unsigned(__cvta_generic_to_shared(to)) + 4 * further, bytes = is_there ? 4 * COUNT : 0;
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(4 * COUNT), "r"(bytes));
}

void end_group_of_copies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most this many of the thread's groups are under way.
template <int GROUPS> void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(GROUPS) : "memory"); }

// Each lane names a row of four floats in shared memory. From each eight rows, a lane gets the float at its own place.
void load_matrices(In row, float (&x)[4]) {
    const unsigned address = __cvta_generic_to_shared(row);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3]) : "r"(address));
}

unsigned bf16_pair(float low, float high) {
    unsigned both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}

#define MMA(shape_and_types)                                                                             \
    asm("mma.sync.aligned." shape_and_types ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                 \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// A warp adds 16 × 8 times 8 × 8 to `c`. An element of the operands is a TF32, or else a pair of bf16.
template <bool PAIRS> void multiply_add(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    if constexpr (PAIRS) {
        MMA("m16n8k16.row.col.f32.bf16.bf16");
    } else {
        MMA("m16n8k8.row.col.f32.tf32.tf32");
    }
}

#endif
