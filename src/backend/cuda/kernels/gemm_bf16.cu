// The GEMM that keeps its operands in shared memory as bf16.
//
// A block computes one tile of C, with a warp for each 16 rows. It walks along k in steps of `DEPTH` while the operands of the
// next steps are on their way. The sums then pass through shared memory, so that the epilogue can work on whole packs.

constexpr int DEPTH = 64;

// A tile's sums in shared memory. A row has the first four of each eight columns, and then the others. With the padding,
// neither the threads that write it nor those that read it meet in a bank.
template <int COLUMNS> struct StagedSums {
    static Out at(unsigned row, unsigned column) { return stages + row * (COLUMNS + 20) + column % 8 / 4 * (COLUMNS / 2 + 16) + column / 8 * 4 + column % 4; }

    static void write(const Products<COLUMNS>& sums) {
        unrolled<COLUMNS / 4>([&](int pair) {
            Writer(at(sums.row(2 * pair), sums.column(2 * pair))).store(0, Pack<2>{sums.values[2 * pair], sums.values[2 * pair + 1]});
        });
    }

    template <int N> static Pack<N> read(unsigned row, unsigned column) {
        if constexpr (N == 8) {
            const Pack<4> low = read<4>(row, column), high = read<4>(row, column + 4);
            return pack_of<8>([&](int index) { return index < 4 ? low[index] : high[index - 4]; });
        } else {
            return Reader(at(row, column)).load<N>(0);
        }
    }
};

// The sums down a tile's columns that batch-norm needs, of the results as they are stored. Each tile leaves a pair of rows in
// `partial`. With `x` and its `mean` they are for `pool_affine_gradient`, and otherwise for `pool_moments`.
struct TileSums {
    Writer partial;
    Reader x, mean;
};

// Adds up each of the `sums` of the threads that have the same of so many `PACKS`. Thread `c` gets both totals of column `c`.
template <int BLOCK, int PACKS, int N> Pack<2> join_column_sums(Pack<N> (&sums)[2]) {
#pragma unroll
    for (int distance = WARP / 2; distance >= PACKS; distance /= 2) {
        unrolled<2 * N>([&](int one) { sums[one / N][one % N] += __shfl_xor_sync(~0u, sums[one / N][one % N], distance); });
    }
    __syncthreads();
    if (threadIdx.x % WARP < PACKS) {
        unrolled<2>([&](int term) { Writer(stages).store(((threadIdx.x / WARP * 2 + term) * PACKS + threadIdx.x % WARP) * N, sums[term]); });
    }
    __syncthreads();
    Pack<2> totals = {};
    if (threadIdx.x < PACKS * N) unrolled<2 * BLOCK / WARP>([&](int row) { totals[row % 2] += stages[row * PACKS * N + threadIdx.x]; });
    return totals;
}

// Takes a tile from `StagedSums` through the epilogue to memory. A thread has `N` columns of several rows.
template <int ROWS, int COLUMNS, int N, bool RELU, class Problem, class Epilogue>
__forceinline__ void store_tile(const GemmArgs& args, const Problem& problem, const GemmBlock<ROWS, COLUMNS, DEPTH>& block, Epilogue epilogue, TileSums wanted) {
    using Staged = StagedSums<COLUMNS>;
    constexpr int BLOCK = 2 * ROWS, PACKS = COLUMNS / N, AT_ONCE = BLOCK / PACKS, TOGETHER = PACKS < 8 ? PACKS / 2 : 4;
    const unsigned column = threadIdx.x % PACKS * N, nearest = min(block.left + column, args.n - N);
    const Writer to = args.partial ? args.partial : args.c;
    const Pack<N> biases = args.biases<N>(block.z, nearest);
    // Sums around a value near the mean do not cancel.
    const Pack<N> centers = wanted.x ? wanted.mean.load<N>(nearest) : args.finish<RELU>(biases, Staged::template read<N>(0, column));
    Pack<N> sums[2] = {};
#pragma unroll 1
    for (unsigned first = threadIdx.x / PACKS; first < ROWS; first += TOGETHER * AT_ONCE) {
        Location locations[TOGETHER];
        typename Epilogue::template Operands<N> read[TOGETHER];
        Pack<N> inputs[TOGETHER];
        unrolled<TOGETHER>([&](int turn) {
            locations[turn] = block.result(args, problem, first + turn * AT_ONCE, column);
            read[turn] = epilogue.template operands<N>(locations[turn].offset_or_zero());
            inputs[turn] = wanted.x.load<N>(locations[turn].offset_or_zero());
        });
        unrolled<TOGETHER>([&](int turn) {
            const Pack<N> result = epilogue.result(read[turn], args.finish<RELU>(biases, Staged::template read<N>(first + turn * AT_ONCE, column)));
            const Pack<N> stored = to.as_stored(result);
            if (!locations[turn].inside) return;
            epilogue.store_result(to, locations[turn].offset, result);
            unrolled<N>([&](int at) {
                const float offset = (wanted.x ? inputs[turn][at] : stored[at]) - centers[at];
                sums[0][at] += wanted.x ? stored[at] * offset : offset, sums[1][at] += wanted.x ? stored[at] : offset * offset;
            });
        });
    }
    if constexpr (N == 8) {
        if (!wanted.partial) return;
        const unsigned own = min(threadIdx.x, COLUMNS - 1), tile = block.top / ROWS * args.batches + block.z;
        const float center = args.finish<RELU>(args.biases<1>(block.z, min(block.left + own, args.n - 1)), Staged::template read<1>(0, own))[0];
        const Pack<2> totals = join_column_sums<BLOCK, PACKS>(sums);
        if (threadIdx.x >= COLUMNS || block.left + own >= args.n) return;
        const float offset = totals[0] / min(ROWS, args.m - block.top);
        wanted.partial.store(2 * tile * args.n + block.left + own, wanted.x ? totals[0] : center + offset);
        wanted.partial.store((2 * tile + 1) * args.n + block.left + own, wanted.x ? totals[1] : totals[1] - totals[0] * offset);
    }
}

// The vectors are the elements that can be moved as one, which in C are `N`. With a `LAG` of 1, the products of one step are
// still under way when those of the next start.
template <class Problem, int ROWS, int COLUMNS, int STAGES, int LAG, int A_VECTOR, int B_VECTOR, int N, bool RELU, class Epilogue>
void gemm_bf16(GemmArgs args, Problem problem, Epilogue epilogue, TileSums wanted) {
    constexpr bool A_ALONG_K = Problem::A_ALONG_K, B_ALONG_K = Problem::B_ALONG_K;
    constexpr int BLOCK = 2 * ROWS, AHEAD = STAGES - 1 - LAG;
    using TileA = Tile<A_ALONG_K ? ROWS : DEPTH, A_ALONG_K ? DEPTH : ROWS>;
    using TileB = Tile<B_ALONG_K ? COLUMNS : DEPTH, B_ALONG_K ? DEPTH : COLUMNS>;
    auto tile_a = [](unsigned stage) { return TileA{stage * (TileA::BYTES + TileB::BYTES)}; };
    auto tile_b = [](unsigned stage) { return TileB{stage * (TileA::BYTES + TileB::BYTES) + TileA::BYTES}; };
    const GemmBlock<ROWS, COLUMNS, DEPTH> block(args, problem);

    auto fetch = [&](int first, unsigned stage) __attribute__((always_inline)) {
        if (first < block.end) {
            tile_a(stage).template fetch<BLOCK, A_VECTOR, Problem::REREADS_A>(args.a, [&](int row, int column) {
                return A_ALONG_K ? block.a(args, problem, row, first + column) : block.a(args, problem, column, first + row);
            });
            tile_b(stage).template fetch<BLOCK, B_VECTOR>(args.b, [&](int row, int column) {
                return B_ALONG_K ? block.b(args, problem, row, first + column) : block.b(args, problem, column, first + row);
            });
        }
        end_of_fetch();
    };

    Products<COLUMNS> sums;
#pragma unroll 1
    for (int stage = 0; stage < AHEAD; stage++) fetch(block.start + stage * DEPTH, stage);
    sums.clear();
#pragma unroll 1
    for (int first = block.start, stage = 0; first < block.end; first += DEPTH, stage = stage + 1 == STAGES ? 0 : stage + 1) {
        await_fetches<AHEAD - 1>();
        sums.template start<DEPTH, true>(factor<A_ALONG_K>(tile_a(stage)), factor<B_ALONG_K>(tile_b(stage)));
        fetch(first + AHEAD * DEPTH, stage + AHEAD < STAGES ? stage + AHEAD : stage + AHEAD - STAGES);
        sums.template await<LAG>();
    }
    if (LAG > 0) sums.await();
    __syncthreads();
    StagedSums<COLUMNS>::write(sums);
    __syncthreads();
    store_tile<ROWS, COLUMNS, N, RELU>(args, problem, block, epilogue, wanted);
}
