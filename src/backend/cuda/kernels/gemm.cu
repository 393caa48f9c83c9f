// One batched GEMM for dense layers, attention, recurrences and convolutions: C[z] = A[z] · B[z] for each z.
//
// A `Problem` says where the elements are. A block computes one tile of C, and walks along k in steps of `DEPTH` while
// the operands of the next steps are on their way into shared memory.

constexpr int DEPTH = 32;

// The offset of an element. One that is not `inside` counts as zero.
struct Location {
    int offset;
    bool inside;
};

// The problem of strided matrices, in which each z is a head of a sample.
template <bool A_ALONG_K_, bool B_ALONG_K_> struct Strided {
    static constexpr bool A_ALONG_K = A_ALONG_K_, B_ALONG_K = B_ALONG_K_;
    struct Strides {
        int line, sample, head;
    };
    int heads;
    Strides of_a, of_b, of_c;

    int start(Strides strides, int z) const { return z / heads * strides.sample + z % heads * strides.head; }
    Location a(int z, int m, int k) const { return {start(of_a, z) + (A_ALONG_K ? m * of_a.line + k : k * of_a.line + m), true}; }
    Location b(int z, int n, int k) const { return {start(of_b, z) + (B_ALONG_K ? n * of_b.line + k : k * of_b.line + n), true}; }
    Location c(int z, int m) const { return {start(of_c, z) + m * of_c.line, true}; }
};

// The three problems of a convolution as an implicit GEMM. The weight is `[kernel…, channels of a group, filters]`.
template <class Y, class X, int CHANNELS, int FILTERS, int GROUPS> struct Convolution {
    using Input = Pixel<Y::INPUT, X::INPUT>;
    using Output = Pixel<Y::OUTPUT, X::OUTPUT>;
    static constexpr unsigned GROUP_CHANNELS = CHANNELS / GROUPS, GROUP_FILTERS = FILTERS / GROUPS;

    // Element `depth` of what an output pixel reads. Its offset is a sum of one term for each, so that the term that
    // stays the same is worked out once.
    static Location patch(int group, Output to, unsigned depth) {
        const unsigned tap = depth / GROUP_CHANNELS;
        const int down = tap / X::KERNEL * Y::DILATION, across = tap % X::KERNEL * X::DILATION;
        const int y = Y::input_of(to.y, 0), x = X::input_of(to.x, 0);
        const int corner = Input::at(to.sample, y, x) * CHANNELS;
        const int further = (down * X::INPUT + across) * CHANNELS + group * GROUP_CHANNELS + depth % GROUP_CHANNELS;
        return {corner + further, bool(within(y + down, Y::INPUT) & within(x + across, X::INPUT))};
    }

    // Locates an element of a matrix that has a column for each filter.
    static Location filter(int group, int row, int column) { return {int(row * FILTERS + group * GROUP_FILTERS + column), true}; }

    // z is the group, m the output pixel, and n the filter.
    struct Forward {
        static constexpr bool A_ALONG_K = true, B_ALONG_K = false;
        Location a(int z, int m, int k) const { return patch(z, m, k); }
        Location b(int z, int n, int k) const { return filter(z, k, n); }
        Location c(int z, int m) const { return filter(z, m, 0); }
    };

    // k is the output pixel.
    struct WeightGradient {
        static constexpr bool A_ALONG_K = false, B_ALONG_K = false;
        Location a(int z, int m, int k) const { return patch(z, k, m); }
        Location b(int z, int n, int k) const { return filter(z, k, n); }
        Location c(int z, int m) const { return filter(z, m, 0); }
    };

    // z is a group and a phase, m an input pixel of that phase, n the channel, and k a tap of the phase and a filter.
    struct InputGradient {
        static constexpr bool A_ALONG_K = true, B_ALONG_K = true;
        using Member = Pixel<(Y::INPUT + Y::PHASES - 1) / Y::PHASES, (X::INPUT + X::PHASES - 1) / X::PHASES>;
        using Phase = Pixel<Y::PHASES, X::PHASES>;

        static int down(Phase phase, unsigned k) { return Y::first_tap(phase.y) + k / GROUP_FILTERS / X::TAPS * Y::PHASES; }
        static int across(Phase phase, unsigned k) { return X::first_tap(phase.x) + k / GROUP_FILTERS % X::TAPS * X::PHASES; }

        Location a(Phase phase, Member from, unsigned k) const {
            const int y = Y::output_of(from.y * Y::PHASES + phase.y, down(phase, k));
            const int x = X::output_of(from.x * X::PHASES + phase.x, across(phase, k));
            return {filter(phase.sample, Output::at(from.sample, y, x), k % GROUP_FILTERS).offset, (y | x) >= 0};
        }

        Location b(Phase phase, int n, unsigned k) const {
            const int y = down(phase, k), x = across(phase, k);
            const bool inside = (Y::KERNEL % Y::PHASES == 0 || y < Y::KERNEL) && (X::KERNEL % X::PHASES == 0 || x < X::KERNEL);
            return {filter(phase.sample, (y * X::KERNEL + x) * GROUP_CHANNELS + n, k % GROUP_FILTERS).offset, inside};
        }

        Location c(Phase phase, Member from) const {
            const int y = from.y * Y::PHASES + phase.y, x = from.x * X::PHASES + phase.x;
            return {int(Input::at(from.sample, y, x) * CHANNELS + phase.sample * GROUP_CHANNELS), y < Y::INPUT && x < X::INPUT};
        }
    };
};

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
            load_matrices(&at(line + lane % 16, k + lane / 16 * 4), x);
        } else {
#pragma unroll
            for (int index = 0; index < 4; index++) x[index] = at(line + lane / 4 + index % 2 * 8, k + lane % 4 + index / 2 * 4);
        }
    }
#endif

    template <int BLOCK, class Locate> void fetch(In source, Locate locate) const {
        constexpr int ACROSS = (ALONG_K ? DEPTH : LINES) / VECTOR, DOWN = ALONG_K ? LINES : DEPTH, AT_ONCE = BLOCK / ACROSS;
        const int outer = threadIdx.x / ACROSS, inner = threadIdx.x % ACROSS * VECTOR;
        const Out own = shared + outer * PITCH + inner;
#pragma unroll
        for (int first = 0; first < DOWN; first += AT_ONCE) {
            if (DOWN % AT_ONCE != 0 && first + outer >= DOWN) break;
            const Location location = ALONG_K ? locate(first + outer, inner) : locate(inner, first + outer);
#if AMPERE
            start_copy<VECTOR>(own, first * PITCH, source + unsigned(location.offset), location.inside);
#else
            for (int next = 0; next < VECTOR; next++) own[first * PITCH + next] = location.inside ? source[location.offset + next] : 0;
#endif
        }
    }
};

void end_of_fetch() {
#if AMPERE
    end_group_of_copies();
#endif
}

template <int UNDER_WAY> void await_fetches() {
#if AMPERE
    await_copies<UNDER_WAY>();
#endif
    __syncthreads();
}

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

#if BF16
    // The order along k is free as long as both operands have the same one.
    template <int COUNT, class Panel> static void read(Panel panel, int line, int k, unsigned (&pairs)[COUNT][4]) {
#pragma unroll
        for (int fragment = 0; fragment < COUNT; fragment++) {
            float near[4], far[4];
            panel.read(line + 16 * fragment, k, near), panel.read(line + 16 * fragment, k + 8, far);
#pragma unroll
            for (int index = 0; index < 4; index++) pairs[fragment][index] = bf16_pair(near[index], far[index]);
        }
    }

    template <class A, class B> void add(A of_a, B of_b) {
#pragma unroll
        for (int k = 0; k < DEPTH; k += 16) {
            Operands pairs;
            read(of_a, top, k, pairs.a), read(of_b, left, k, pairs.b);
            add_to<true>(values, pairs);
        }
    }
#else
    // TF32 holds the leading 11 bits of an f32, so a · b is the product of those, plus a's rest · b, plus a · b's rest.
    // The last two are small enough for bf16, where one instruction gives both.
    template <bool IS_A, int COUNT, class Panel>
    static void read(Panel panel, int line, int k, unsigned (&leading)[COUNT][4], unsigned (&pairs)[COUNT][4]) {
#pragma unroll
        for (int fragment = 0; fragment < COUNT; fragment++) {
            float x[4];
            panel.read(line + 16 * fragment, k, x);
#pragma unroll
            for (int index = 0; index < 4; index++) {
                leading[fragment][index] = (__float_as_uint(x[index]) + 0x1000) & 0xffffe000;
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
            add_to<true>(step, pairs);
            add_to<false>(step, leading);
        }
        fragments([&](int down, int across) {
#pragma unroll
            for (int index = 0; index < 4; index++) values[down][across][index] += step[down][across][index];
        });
    }
#endif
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

// C is `batches` matrices of `m` × `n`. The walk along k is cut into `splits`; if there are several, each leaves its
// sums in `partial` for `join_splits`. `bias` has `n` values for each z.
struct GemmArgs {
    In a, b, bias;
    Out c, partial;
    int m, n, k, batches, splits;

    template <bool RELU> float finish(int z, int column, float sum) const {
        if (bias) sum += bias[z * n + column];
        return RELU ? relu(sum) : sum;
    }
};

// A block has a tile of `ROWS` × `COLUMNS`, and each of its warps `WARP_ROWS` × `WARP_COLUMNS` of it. The vectors are
// the elements that can be moved as one, and `IN_PAIRS` says that two elements of C can.
template <class Problem, int ROWS, int COLUMNS, int WARP_ROWS, int WARP_COLUMNS, int STAGES, int A_VECTOR, int B_VECTOR, bool IN_PAIRS, bool SPLIT,
          bool RELU, class Epilogue>
void gemm(GemmArgs args, Problem problem, Epilogue epilogue) {
    using PanelA = Panel<ROWS, Problem::A_ALONG_K, A_VECTOR>;
    using PanelB = Panel<COLUMNS, Problem::B_ALONG_K, B_VECTOR>;
    constexpr int WARPS_ACROSS = COLUMNS / WARP_COLUMNS, BLOCK = ROWS / WARP_ROWS * WARPS_ACROSS * WARP;
    extern __shared__ __align__(16) float stages[];
    auto panel_a = [&](int stage) { return PanelA{stages + stage * PanelA::SIZE}; };
    auto panel_b = [&](int stage) { return PanelB{stages + STAGES * PanelA::SIZE + stage * PanelB::SIZE}; };

    const unsigned across = (args.n + COLUMNS - 1) / COLUMNS, down = (args.m + ROWS - 1) / ROWS;
    const int left = blockIdx.x % across * COLUMNS, top = blockIdx.x / across % down * ROWS;
    const int z = blockIdx.x / across / down % args.batches, split = blockIdx.x / across / down / args.batches;
    const int length = ((args.k + DEPTH - 1) / DEPTH + args.splits - 1) / args.splits * DEPTH;
    const int start = split * length, end = min(args.k, start + length);

    auto fetch = [&](int first, int stage) {
        if (first < end) {
            panel_a(stage).template fetch<BLOCK>(args.a, [&](int line, int k) {
                const Location location = problem.a(z, top + line, first + k);
                return Location{location.offset, bool(location.inside & (top + line < args.m) & (first + k < end))};
            });
            panel_b(stage).template fetch<BLOCK>(args.b, [&](int line, int k) {
                const Location location = problem.b(z, left + line, first + k);
                return Location{location.offset, bool(location.inside & (left + line < args.n) & (first + k < end))};
            });
        }
        end_of_fetch();
    };

    const int warp = threadIdx.x / WARP;
    Sums<WARP_ROWS / 16, WARP_COLUMNS / 8> sums{warp / WARPS_ACROSS * WARP_ROWS, warp % WARPS_ACROSS * WARP_COLUMNS};
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++) fetch(start + stage * DEPTH, stage);
#pragma unroll 1
    for (int first = start, stage = 0; first < end; first += DEPTH, stage = stage + 1 == STAGES ? 0 : stage + 1) {
        await_fetches<STAGES - 2>();
        fetch(first + (STAGES - 1) * DEPTH, stage == 0 ? STAGES - 1 : stage - 1);
        sums.add(panel_a(stage), panel_b(stage));
    }

    #pragma unroll
    for (int down = 0; down < WARP_ROWS / 16; down++) {
        constexpr int ACROSS = WARP_COLUMNS / 8;
        Location locations[2];
        typename Epilogue::Operands read[ACROSS][4];
        auto column = [&](int across, int index) { return left + sums.column(across) + index % 2; };
        auto place = [&](int across, int index) { return locations[index / 2].offset + column(across, index); };
        auto is_there = [&](int across, int index) { return locations[index / 2].inside && column(across, IN_PAIRS ? 0 : index) < args.n; };
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = top + sums.row(down, half);
            locations[half] = SPLIT ? Location{((split * args.batches + z) * args.m + row) * args.n, true} : problem.c(z, row);
            locations[half].inside &= row < args.m;
        }
#pragma unroll
        for (int one = 0; one < 4 * ACROSS; one++) read[one / 4][one % 4] = epilogue.operands(place(one / 4, one % 4), is_there(one / 4, one % 4));
#pragma unroll
        for (int one = 0; one < 4 * ACROSS; one += IN_PAIRS ? 2 : 1) {
            const int across = one / 4, index = one % 4;
            auto result = [&](int index) {
                return epilogue.result(read[across][index], args.finish<RELU>(z, column(across, index), sums.values[down][across][index]));
            };
            if (!is_there(across, index)) continue;
            const Out to = SPLIT ? args.partial : args.c;
            if constexpr (IN_PAIRS) {
                epilogue.store_results(to, place(across, index), result(index), result(index + 1));
            } else {
                epilogue.store_result(to, place(across, index), result(index));
            }
        }
    }
}

template <int STRIP, class Problem, bool RELU, class Epilogue> void join_splits(ColumnSplit cut, GemmArgs args, Problem problem, Epilogue epilogue) {
    const int count = args.batches * args.m * args.n;
    auto add = [&](int, int split, int index, float* sum) { *sum += args.partial[split * count + index]; };
    down_columns<STRIP, 1>(count, cut, add, [&](int, unsigned index, float* sum) {
        const int column = index % args.n, row = index / args.n % args.m, z = index / args.n / args.m;
        const Location location = problem.c(z, row);
        if (location.inside) epilogue.store(args.c, location.offset + column, args.finish<RELU>(z, column, *sum));
    });
}
