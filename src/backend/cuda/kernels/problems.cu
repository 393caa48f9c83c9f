// What the GEMMs share. Each computes C[z] = A[z] · B[z] for each z, and a `Problem` says where the elements are.

// The offset of an element. One that is not `inside` counts as zero.
struct Location {
    int offset;
    bool inside;

    // A load from here needs no test before it.
    int offset_or_zero() const { return inside ? offset : 0; }
};

// The problem of strided matrices, in which each z is a head of a sample.
template <bool A_ALONG_K_, bool B_ALONG_K_> struct Strided {
    static constexpr bool A_ALONG_K = A_ALONG_K_, B_ALONG_K = B_ALONG_K_, REREADS_A = false;
    struct Strides {
        int line, sample, head;
    };
    int heads;
    Strides of_a, of_b, of_c;

    int depth(int, int k) const { return k; }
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
    static constexpr bool WINDOWS_OVERLAP = Y::KERNEL > Y::STRIDE || X::KERNEL > X::STRIDE;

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
        static constexpr bool A_ALONG_K = true, B_ALONG_K = false, REREADS_A = WINDOWS_OVERLAP;
        int depth(int, int k) const { return k; }
        Location a(int z, int m, int k) const { return patch(z, m, k); }
        Location b(int z, int n, int k) const { return filter(z, k, n); }
        Location c(int z, int m) const { return filter(z, m, 0); }
    };

    // k is the output pixel.
    struct WeightGradient {
        static constexpr bool A_ALONG_K = false, B_ALONG_K = false, REREADS_A = WINDOWS_OVERLAP;
        int depth(int, int k) const { return k; }
        Location a(int z, int m, int k) const { return patch(z, k, m); }
        Location b(int z, int n, int k) const { return filter(z, k, n); }
        Location c(int z, int m) const { return filter(z, m, 0); }
    };

    // z is a group and a phase, m an input pixel of that phase, n the channel, and k a tap of the phase and a filter.
    struct InputGradient {
        static constexpr bool A_ALONG_K = true, B_ALONG_K = true, REREADS_A = WINDOWS_OVERLAP;
        using Member = Pixel<(Y::INPUT + Y::PHASES - 1) / Y::PHASES, (X::INPUT + X::PHASES - 1) / X::PHASES>;
        using Phase = Pixel<Y::PHASES, X::PHASES>;

        int depth(Phase phase, int) const { return Y::taps_of(phase.y) * X::taps_of(phase.x) * GROUP_FILTERS; }
        static unsigned row_of_taps(Phase phase, unsigned k) { return k / GROUP_FILTERS / max(X::taps_of(phase.x), 1u); }
        static int down(Phase phase, unsigned k) { return Y::first_tap(phase.y) + row_of_taps(phase, k) * Y::PHASES; }
        static int across(Phase phase, unsigned k) {
            return X::first_tap(phase.x) + (k / GROUP_FILTERS - row_of_taps(phase, k) * X::taps_of(phase.x)) * X::PHASES;
        }

        Location a(Phase phase, Member from, unsigned k) const {
            const int y = Y::output_of(from.y * Y::PHASES + phase.y, down(phase, k));
            const int x = X::output_of(from.x * X::PHASES + phase.x, across(phase, k));
            return {filter(phase.sample, Output::at(from.sample, y, x), k % GROUP_FILTERS).offset, (y | x) >= 0};
        }

        Location b(Phase phase, int n, unsigned k) const {
            return filter(phase.sample, (down(phase, k) * X::KERNEL + across(phase, k)) * GROUP_CHANNELS + n, k % GROUP_FILTERS);
        }

        Location c(Phase phase, Member from) const {
            const int y = from.y * Y::PHASES + phase.y, x = from.x * X::PHASES + phase.x;
            return {int(Input::at(from.sample, y, x) * CHANNELS + phase.sample * GROUP_CHANNELS), y < Y::INPUT && x < X::INPUT};
        }
    };
};

// C is `batches` matrices of `m` × `n`. The walk along k is cut into `splits`; if there are several, each leaves its
// sums in `partial` for `join_splits`. `bias` has `n` values for each z.
struct GemmArgs {
    Reader a, b, bias;
    Writer c, partial;
    int m, n, k, batches, splits;

    template <int N> Pack<N> biases(int z, int column) const { return bias.load<N>(z * n + column); }

    template <bool RELU, int N> Pack<N> finish(Pack<N> biases, Pack<N> sums) const {
        return relu_if<RELU>(pack_of<N>([&](int at) { return bias ? sums[at] + biases[at] : sums[at]; }));
    }
};

// The tile of C that a block computes, and its part of the walk along k, in steps of `STEP`.
template <int ROWS, int COLUMNS, int STEP> struct GemmBlock {
    int left, top, z, split, start, end;

    template <class Problem> GemmBlock(const GemmArgs& args, const Problem& problem) {
        const unsigned across = (args.n + COLUMNS - 1) / COLUMNS, down = (args.m + ROWS - 1) / ROWS, row_of_tiles = blockIdx.x / across;
        left = blockIdx.x % across * COLUMNS, z = row_of_tiles % args.batches;
        top = row_of_tiles / args.batches % down * ROWS, split = row_of_tiles / args.batches / down;
        const int length = ((args.k + STEP - 1) / STEP + args.splits - 1) / args.splits * STEP;
        start = split * length, end = min(problem.depth(z, args.k), start + length);
    }

    // These locate an element by the tile's row or column, and by k.
    template <class Problem> Location a(const GemmArgs& args, const Problem& problem, int line, int k) const {
        const Location location = problem.a(z, top + line, k);
        return {location.offset, bool(location.inside & (top + line < args.m) & (k < end))};
    }

    template <class Problem> Location b(const GemmArgs& args, const Problem& problem, int line, int k) const {
        const Location location = problem.b(z, left + line, k);
        return {location.offset, bool(location.inside & (left + line < args.n) & (k < end))};
    }

    // This is in `partial` if the walk is split, and else in C.
    template <class Problem> Location result(const GemmArgs& args, const Problem& problem, int row, int column) const {
        const Location start = args.partial ? Location{((split * args.batches + z) * args.m + top + row) * args.n, true} : problem.c(z, top + row);
        return {start.offset + left + column, bool(start.inside & (top + row < args.m) & (left + column < args.n))};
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
#if HOPPER && BF16
    publish_to_products();
#endif
    __syncthreads();
}

template <int STRIP, int N, class Problem, bool RELU, class Epilogue> void join_splits(ColumnSplit cut, GemmArgs args, Problem problem, Epilogue epilogue) {
    const int count = args.batches * args.m * args.n;
    auto add = [&](int, int split, int pack, float* sums) {
        const Pack<N> terms = args.partial.load<N>(split * count + pack * N);
        unrolled<N>([&](int at) { sums[at] += terms[at]; });
    };
    down_columns<STRIP, N>(count / N, cut, add, [&](int, unsigned pack, float* sums) {
        const int column = pack * N % args.n, row = pack * N / args.n % args.m, z = pack * N / args.n / args.m;
        const Location location = problem.c(z, row);
        const Pack<N> result = args.finish<RELU>(args.biases<N>(z, column), pack_of<N>([&](int at) { return sums[at]; }));
        if (location.inside) epilogue.store(args.c, location.offset + column, result);
    });
}
