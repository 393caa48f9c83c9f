// The GEMM that keeps its operands in shared memory as f32. It serves f32 and TF32, and bf16 on GPUs without tensor cores for it.
//
// A block computes one tile of C, and walks along k in steps of `DEPTH` while the operands of the next steps are on their way.

constexpr int DEPTH = 32;

// `LINES` rows of A or columns of B in shared memory, `DEPTH` deep, in the order that they have in global memory. The
// padding puts the elements that a warp reads together in different banks.
template <int LINES, bool ALONG_K, int VECTOR> struct Panel {
    static constexpr int PITCH = ALONG_K ? DEPTH + 4 : LINES + 8;
    static constexpr int SIZE = PITCH * (ALONG_K ? LINES : DEPTH);
    Out shared;

    float& at(int line, int k) const { return shared[ALONG_K ? line * PITCH + k : k * PITCH + line]; }

#if AMPERE
    // Reads a thread's four elements of 16 lines × 8 along k, as the `mma` instruction wants those of A.
    void read(int line, int k, float (&x)[4]) const {
        const int lane = threadIdx.x % WARP;
        if constexpr (ALONG_K) {
            unsigned words[4];
            load_matrices<false>(__cvta_generic_to_shared(&at(line + lane % 16, k + lane / 16 * 4)), words);
            unrolled<4>([&](int index) { x[index] = __uint_as_float(words[index]); });
        } else {
#pragma unroll
            for (int index = 0; index < 4; index++) x[index] = at(line + lane / 4 + index % 2 * 8, k + lane % 4 + index / 2 * 4);
        }
    }
#endif

    template <int BLOCK, class Locate> void fetch(Reader source, Locate locate) const {
        constexpr int ACROSS = (ALONG_K ? DEPTH : LINES) / VECTOR, DOWN = ALONG_K ? LINES : DEPTH, AT_ONCE = BLOCK / ACROSS;
        const int outer = threadIdx.x / ACROSS, inner = threadIdx.x % ACROSS * VECTOR;
        const Out own = shared + outer * PITCH + inner;
#pragma unroll
        for (int first = 0; first < DOWN; first += AT_ONCE) {
            if (DOWN % AT_ONCE != 0 && first + outer >= DOWN) break;
            const Location location = ALONG_K ? locate(first + outer, inner) : locate(inner, first + outer);
#if AMPERE
            start_copy<4 * VECTOR, true>(unsigned(__cvta_generic_to_shared(own)) + 4 * first * PITCH, (In)source.start + unsigned(location.offset), location.inside);
#else
            for (int next = 0; next < VECTOR; next++) own[first * PITCH + next] = location.inside ? source[location.offset + next] : 0;
#endif
        }
    }
};

// A warp's share of a tile, as `DOWN` × `ACROSS` fragments of 16 × 8 in the layout of the `mma` instruction: a thread
// has two neighbours in the row `group`, and the two below them in the row `group + 8`.
template <int DOWN, int ACROSS> struct Sums {
    const int top, left, group = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    float values[DOWN][ACROSS][4] = {};

    int row(int down, int half) const { return top + 16 * down + 8 * half + group; }
    int column(int across) const { return left + 8 * across + 2 * member; }

    template <class Visit> static void fragments(Visit visit) {
#pragma unroll
        for (int down = 0; down < DOWN; down++) {
#pragma unroll
            for (int across = 0; across < ACROSS; across++) visit(down, across);
        }
    }

#if AMPERE
    // A's registers for each fragment downwards, and B's for each two across: those of the first are 0 and 2.
    struct Operands {
        unsigned a[DOWN][4], b[ACROSS / 2][4];
    };

    template <bool PAIRS> static void add_to(float (&sums)[DOWN][ACROSS][4], const Operands& operands) {
        fragments([&](int down, int across) {
            const unsigned* b = operands.b[across / 2] + across % 2;
            multiply_add<PAIRS>(sums[down][across], operands.a[down], b[0], b[2]);
        });
    }

    // TF32 holds the leading 11 bits of an f32, so a · b is the product of those, plus a's rest · b, plus a · b's rest.
    // The last two are small enough for bf16, where one instruction gives both. The precision TF32 leaves them out.
    template <bool IS_A, int COUNT, class Panel>
    static void read(Panel panel, int line, int k, unsigned (&leading)[COUNT][4], unsigned (&pairs)[COUNT][4]) {
#pragma unroll
        for (int fragment = 0; fragment < COUNT; fragment++) {
            float x[4];
            panel.read(line + 16 * fragment, k, x);
#pragma unroll
            for (int index = 0; index < 4; index++) {
                // Rounding would turn a NaN into zero, which in f32 the rest makes up for.
                leading[fragment][index] = (__float_as_uint(x[index]) + (TF32 && x[index] != x[index] ? 0 : 0x1000)) & 0xffffe000;
                const float rest = x[index] - __uint_as_float(leading[fragment][index]);
                pairs[fragment][index] = IS_A ? bf16_pair(rest, x[index]) : bf16_pair(x[index], rest);
            }
        }
    }

    // A tensor core rounds its sums towards zero, which adds up over a long k, so the running sum is kept outside it.
    template <class A, class B> void add(A of_a, B of_b) {
        float step[DOWN][ACROSS][4] = {};
#pragma unroll
        for (int k = 0; k < DEPTH; k += 8) {
            Operands leading, pairs;
            read<true>(of_a, top, k, leading.a, pairs.a), read<false>(of_b, left, k, leading.b, pairs.b);
            if (!TF32 && !BF16) add_to<true>(step, pairs);
            add_to<false>(step, leading);
        }
        fragments([&](int down, int across) {
#pragma unroll
            for (int index = 0; index < 4; index++) values[down][across][index] += step[down][across][index];
        });
    }
#else
    template <class A, class B> void add(A a, B b) {
#pragma unroll 4
        for (int k = 0; k < DEPTH; k++) {
            fragments([&](int down, int across) {
#pragma unroll
                for (int index = 0; index < 4; index++) {
                    values[down][across][index] += rounded(a.at(row(down, index / 2), k)) * rounded(b.at(column(across) + index % 2, k));
                }
            });
        }
    }
#endif
};

// A block has a tile of `ROWS` × `COLUMNS`, and each of its warps `WARP_ROWS` × `WARP_COLUMNS` of it. The vectors are
// the elements that can be moved as one, which in C are `N`, one or two.
template <class Problem, int ROWS, int COLUMNS, int WARP_ROWS, int WARP_COLUMNS, int STAGES, int A_VECTOR, int B_VECTOR, int N, bool RELU, class Epilogue>
void gemm(GemmArgs args, Problem problem, Epilogue epilogue) {
    using PanelA = Panel<ROWS, Problem::A_ALONG_K, A_VECTOR>;
    using PanelB = Panel<COLUMNS, Problem::B_ALONG_K, B_VECTOR>;
    constexpr int WARPS_ACROSS = COLUMNS / WARP_COLUMNS, BLOCK = ROWS / WARP_ROWS * WARPS_ACROSS * WARP;
    extern __shared__ __align__(16) float stages[];
    auto panel_a = [&](int stage) { return PanelA{stages + stage * PanelA::SIZE}; };
    auto panel_b = [&](int stage) { return PanelB{stages + STAGES * PanelA::SIZE + stage * PanelB::SIZE}; };
    const GemmBlock<ROWS, COLUMNS, DEPTH> block(args, problem);

    auto fetch = [&](int first, int stage) {
        if (first < block.end) {
            panel_a(stage).template fetch<BLOCK>(args.a, [&](int line, int k) { return block.a(args, problem, line, first + k); });
            panel_b(stage).template fetch<BLOCK>(args.b, [&](int line, int k) { return block.b(args, problem, line, first + k); });
        }
        end_of_fetch();
    };

    const int warp = threadIdx.x / WARP;
    Sums<WARP_ROWS / 16, WARP_COLUMNS / 8> sums{warp / WARPS_ACROSS * WARP_ROWS, warp % WARPS_ACROSS * WARP_COLUMNS};
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++) fetch(block.start + stage * DEPTH, stage);
#pragma unroll 1
    for (int first = block.start, stage = 0; first < block.end; first += DEPTH, stage = stage + 1 == STAGES ? 0 : stage + 1) {
        await_fetches<STAGES - 2>();
        fetch(first + (STAGES - 1) * DEPTH, stage == 0 ? STAGES - 1 : stage - 1);
        sums.add(panel_a(stage), panel_b(stage));
    }

    unrolled<WARP_ROWS / 16>([&](int down) {
        constexpr int PACKS = WARP_COLUMNS / 2 / N;
        auto column = [&](int pack) { return sums.column(pack * N / 4) + pack * N % 2; };
        auto locate = [&](int pack) { return block.result(args, problem, sums.row(down, pack * N % 4 / 2), column(pack)); };
        typename Epilogue::template Operands<N> read[PACKS];
        unrolled<PACKS>([&](int pack) { read[pack] = epilogue.template operands<N>(locate(pack).offset_or_zero()); });
        unrolled<PACKS>([&](int pack) {
            const Pack<N> biases = args.biases<N>(block.z, min(block.left + column(pack), args.n - N));
            const Pack<N> own = pack_of<N>([&](int at) { return sums.values[down][pack * N / 4][pack * N % 4 + at]; });
            const Pack<N> result = epilogue.result(read[pack], args.finish<RELU>(biases, own));
            if (locate(pack).inside) epilogue.store_result(args.partial ? args.partial : args.c, locate(pack).offset, result);
        });
    });
}
