// Operations that gather, copy or add up rows and columns. `count` is the number of elements that are written.

// Adds up the rows of each set, which are `pitch` apart. The sum, times `factor`, is added to any `before`.
template <int STRIP, int N> void sum_rows(ColumnSplit cut, Reader x, Reader before, Writer y, int width, int pitch, float factor) {
    auto add = [&](int set, int row, int pack, float* sums) {
        const Pack<N> terms = x.load<N>((set * cut.rows + row) * pitch + pack * N);
        unrolled<N>([&](int at) { sums[at] += terms[at]; });
    };
    down_columns<STRIP, N>(width / N, cut, add, [&](int set, int pack, float* sums) {
        const Pack<N> old = before.load<N>(set * width + pack * N);
        y.store(set * width + pack * N, pack_of<N>([&](int at) { return old[at] + sums[at] * factor; }));
    });
}

// Copies a matrix of so many `rows` into one of another size. What it does not cover there is zero.
template <int N, int FROM_WIDTH, int TO_WIDTH> void resize(Reader from, Writer to, int rows, int packs) {
    each_pack<N, 4>(packs, [&](unsigned index) {
        const bool is_there = index / TO_WIDTH < rows && index % TO_WIDTH < FROM_WIDTH;
        const Pack<N> read = from.load<N>(is_there ? index / TO_WIDTH * FROM_WIDTH + index % TO_WIDTH : 0);
        to.store(index, is_there ? read : Pack<N>{});
    });
}

// One tensor of `round_all`. It has a multiple of 8 elements, and the blocks from `first_block` on.
struct Rounding {
    In from;
    bf16* to;
    int packs, first_block;
};

template <class... Others> void round_all(Rounding own, Others... others) {
    ((own = blockIdx.x >= others.first_block ? others : own), ...);
    const int first = (blockIdx.x - own.first_block) * (4 * THREADS) + threadIdx.x;
    Pack<8> read[4];
    unrolled<4>([&](int turn) { read[turn] = Reader(own.from).load<8>(8 * min(first + turn * THREADS, own.packs - 1)); });
    unrolled<4>([&](int turn) {
        if (first + turn * THREADS < own.packs) Writer(own.to).store(8 * (first + turn * THREADS), read[turn]);
    });
}

template <int WIDTH, int BEFORE, int AFTER> void sum_neighbours(In x, Out y, int count) {
    each(count, [&](int index) {
        float sum = 0;
        for (int by = -BEFORE; by <= AFTER; by++) sum += within(index % WIDTH + by, WIDTH) ? x[index + by] : 0;
        y[index] = sum;
    });
}

template <int N, int WIDTH> void embed(In ids, Reader table, Writer y, int packs) {
    each_pack<N, 2>(packs, [&](unsigned index) { y.store(index, table.load<N>(int(ids[index / WIDTH]) * WIDTH + index % WIDTH)); });
}

// A block has `PER_LANE * WARP` columns of one row of the table. Each warp looks through its share of the tokens for those
// of that row.
template <int WIDTH, int PER_LANE> void embed_gradient(In ids, Reader dy, Out d_table, int tokens) {
    constexpr int STRIP = PER_LANE * WARP, STRIPS = (WIDTH + STRIP - 1) / STRIP, WARPS = THREADS / WARP, TOGETHER = 8;
    __shared__ float of_warps[WARPS][STRIP];
    const int id = blockIdx.x / STRIPS, left = blockIdx.x % STRIPS * STRIP, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    float sums[PER_LANE] = {};
    for (int start = warp * TOGETHER * WARP; start < tokens; start += TOGETHER * THREADS) {
        // In a large table, most rows have none of these tokens.
        bool has_any = start + TOGETHER * WARP > tokens;
        if (!has_any) unrolled<TOGETHER>([&](int turn) { has_any |= ids[start + turn * WARP + lane] == id; });
        const int end = __ballot_sync(~0u, has_any) ? min(tokens, start + TOGETHER * WARP) : 0;
        for (int first = start; first < end; first += WARP) {
            for (unsigned found = __ballot_sync(~0u, first + lane < tokens && ids[first + lane] == id); found; found &= found - 1) {
                const int row = (first + __ffs(found) - 1) * WIDTH;
                unrolled<PER_LANE>([&](int turn) { sums[turn] += dy[row + min(left + turn * WARP + lane, WIDTH - 1)]; });
            }
        }
    }
    unrolled<PER_LANE>([&](int turn) { of_warps[warp][turn * WARP + lane] = sums[turn]; });
    __syncthreads();
    for (int column = threadIdx.x; column < STRIP && left + column < WIDTH; column += THREADS) {
        float total = 0;
        unrolled<WARPS>([&](int other) { total += of_warps[other][column]; });
        d_table[id * WIDTH + left + column] = total;
    }
}
