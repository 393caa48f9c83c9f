// Flash attention on the tiles of `tiles.cu`, which are bf16.

// `ROWS` tokens of a head in shared memory. Their width is filled up with zeros to a power of two.
template <class Head, int ROWS> struct HeadTile {
    static constexpr int WIDTH = Head::WIDTH, COLUMNS = WIDTH <= 16 ? 16 : WIDTH <= 32 ? 32 : WIDTH <= 64 ? 64 : 128;
    static constexpr int DEPTH = (WIDTH + 15) / 16 * 16, VECTOR = WIDTH % 8 == 0 ? 8 : WIDTH % 2 == 0 ? 2 : 1, BYTES = Tile<ROWS, COLUMNS>::BYTES;
    Tile<ROWS, COLUMNS> tile;

    // The tile as a factor of the scores, and as the one that they weigh.
    auto along_width() const { return factor<true>(tile); }
    auto along_tokens() const { return factor<false>(tile); }

    __forceinline__ void fetch(const Head& head, Reader tensor, int first, int part, int parts) const {
        tile.template fetch<Head::BLOCK, VECTOR>(tensor, [&](int row, int column) { return head.locate(first + row, column, part, parts); });
    }

    // Stores the block's `sums`, with a factor for each of a thread's rows. The tile is free by now, and gathers whole packs.
    __forceinline__ void store(const Head& head, const Products<COLUMNS>& sums, Pack<2> factors, Writer tensor, int part, int parts) const {
        auto value = [&](int index) { return sums.values[index] * factors[index % 4 / 2]; };
        auto is_there = [&](int row, int column) { return head.top + row < Head::TOKENS && column < WIDTH; };
        if (tensor.format != BF16S || VECTOR < 8) {
            return unrolled<COLUMNS / 2>([&](int index) {
                const int row = sums.row(index), column = sums.column(index);
                if (is_there(row, column)) tensor.store(head.place(head.top + row, part, parts) + column, value(index));
            });
        }
        unrolled<COLUMNS / 4>([&](int pair) {
            tile.template pairs<1>(sums.row(2 * pair), sums.column(2 * pair)) = {bf16_pair(value(2 * pair), value(2 * pair + 1))};
        });
        __syncthreads();
        tile.template each_chunk<Head::BLOCK>([&](int, int row, int column) {
            if (is_there(row, column)) *(Words<4>*)((bf16*)tensor.start + head.place(head.top + row, part, parts) + column) = tile.template pairs<4>(row, column);
        });
    }
};

// The first token of this thread's warpgroup. All threads of a warpgroup take the same branches.
template <class Head> int top_of_warpgroup(const Head& head) { return head.top + __shfl_sync(~0u, threadIdx.x / 128 * 64, 0); }

// `stats` gets the logarithm to base 2 of each query's sum of exponentials. A query that sees no key gets zeros.
template <class Head, int STEP, int STAGES> void flash_attention_bf16(Reader qkv, Writer y, Out stats, AttentionMasks masks, float scale) {
    using Own = HeadTile<Head, Head::OWN>;
    using Other = HeadTile<Head, STEP>;
    const Head head{masks, block_from_the_end()};
    const Own queries{{0}};
    auto other = [](unsigned stage, int which) { return Other{{Own::BYTES + (2 * stage + which) * Other::BYTES}}; };
    queries.fetch(head, qkv, head.top, 0, 3);

    const int top = top_of_warpgroup(head);
    const float sharpness = scale * LOG2_E;
    Products<Own::COLUMNS> mixed;
    mixed.clear();
    Pack<2> largest = {-3e38f, -3e38f}, total = {};
    auto fetch = [&](int first, int stage) __attribute__((always_inline)) {
        other(stage, 0).fetch(head, qkv, first, 1, 3), other(stage, 1).fetch(head, qkv, first, 2, 3);
    };
    walk<STEP, STAGES>(0, head.end_of_keys(), fetch, [&](int first, int stage) {
        if (top >= head.real || (Head::IS_CAUSAL && first >= top + 64)) return;
        Products<STEP> scores;
        scores.template start<Own::DEPTH, false>(queries.along_width(), other(stage, 0).along_width());
        scores.await();
        if (!head.all_see(top, top + 63, first + STEP - 1)) {
            unrolled<STEP / 2>([&](int index) {
                if (!head.sees(head.top + scores.row(index), first + scores.column(index))) scores.values[index] = minus_infinity();
            });
        }
        unrolled<2>([&](int half) {
            float most = minus_infinity();
            scores.in_row(half, [&](int index) { most = fmaxf(most, scores.values[index]); });
            most = fmaxf(largest[half], sharpness * across_row(most, [](float a, float b) { return fmaxf(a, b); }));
            const float fading = exp2f(largest[half] - most);
            largest[half] = most, total[half] *= fading;
            mixed.in_row(half, [&](int index) { mixed.values[index] *= fading; });
            scores.in_row(half, [&](int index) {
                const float weight = exp2f(scores.values[index] * sharpness - most);
                total[half] += weight;
                scores.values[index] = weight * head.dropout(head.top + scores.row(index), first + scores.column(index));
            });
        });
        mixed.start_weighted(scores, other(stage, 1).along_tokens());
        mixed.await();
    });
    const Pack<2> factors = pack_of<2>([&](int half) {
        const float sum = across_row(total[half], [](float a, float b) { return a + b; });
        const int query = head.top + mixed.row(2 * half);
        if (threadIdx.x % 4 == 0 && query < head.real) stats[head.row(query)] = sum == 0 ? 0 : largest[half] + log2f(sum);
        return sum == 0 ? 0 : 1 / sum;
    });
    queries.store(head, mixed, factors, y, 0, 1);
}

// Gives the gradients of the queries, or `OF_KEYS` those of the keys and the values. The scores are then transposed.
// The first writes `common`, and the second reads it.
template <class Head, int STEP, int STAGES, bool OF_KEYS>
void flash_attention_gradient_bf16(Reader qkv, Reader y, Reader dy, In stats, Out common, Writer d_qkv, AttentionMasks masks, float scale) {
    using Own = HeadTile<Head, Head::OWN>;
    using Other = HeadTile<Head, STEP>;
    const Head head{masks, OF_KEYS ? blockIdx.x : block_from_the_end()};
    const Own own[2] = {{{0}}, {{Own::BYTES}}};
    auto other = [](unsigned stage, int which) { return Other{{2 * Own::BYTES + (2 * stage + which) * Other::BYTES}}; };
    // After the tiles come the `stats` and the `common` of each step's queries.
    auto of_queries = [](unsigned stage) { return stages + (2 * Own::BYTES + 2 * STAGES * Other::BYTES) / 4 + 2 * STEP * stage; };
    auto fetch_pair = [&](auto one, auto two, int first, bool are_keys) __attribute__((always_inline)) {
        one.fetch(head, qkv, first, are_keys, 3);
        are_keys ? two.fetch(head, qkv, first, 2, 3) : two.fetch(head, dy, first, 0, 1);
    };
    fetch_pair(own[0], own[1], head.top, OF_KEYS);

    const int top = top_of_warpgroup(head);
    const float sharpness = scale * LOG2_E;
    Products<Own::COLUMNS> d_own, d_values;
    d_own.clear(), d_values.clear();
    Pack<2> own_stats = {}, own_common = {};
    unrolled<OF_KEYS ? 0 : 2>([&](int half) {
        const int query = head.top + d_own.row(2 * half);
        own_stats[half] = query < head.real ? stats[head.row(query)] : 0;
        own_common[half] = head.template common_term<Own::VECTOR>(y, dy, query);
        if (threadIdx.x % 4 == 0 && query < head.real) common[head.row(query)] = own_common[half];
    });
    auto fetch = [&](int first, int stage) __attribute__((always_inline)) {
        fetch_pair(other(stage, 0), other(stage, 1), first, !OF_KEYS);
        if (OF_KEYS && threadIdx.x < 2 * STEP) {
            const int query = first + threadIdx.x % STEP;
            start_copy<4, true>(__cvta_generic_to_shared(of_queries(stage) + threadIdx.x), (threadIdx.x < STEP ? stats : common) + head.row(query), query < head.real);
        }
    };
    walk<STEP, STAGES>(OF_KEYS ? head.start_of_queries() : 0, OF_KEYS ? head.end_of_queries() : head.end_of_keys(), fetch, [&](int first, int stage) {
        if (top >= head.real || (Head::IS_CAUSAL && (OF_KEYS ? first + STEP <= top : first >= top + 64))) return;
        Products<STEP> weights, slopes;
        weights.template start<Own::DEPTH, false>(own[0].along_width(), other(stage, 0).along_width());
        slopes.template start<Own::DEPTH, false>(own[1].along_width(), other(stage, 1).along_width());
        auto query = [&](int index) { return OF_KEYS ? first + weights.column(index) : head.top + weights.row(index); };
        auto key = [&](int index) { return OF_KEYS ? head.top + weights.row(index) : first + weights.column(index); };
        auto of_query = [&](int index, int which) {
            return OF_KEYS ? Reader(of_queries(stage)).load<2>(which * STEP + weights.column(index / 2 * 2))[index % 2] : (which ? own_common : own_stats)[index % 4 / 2];
        };
        weights.template await<1>();
        unrolled<STEP / 2>([&](int index) { weights.values[index] = exp2f(weights.values[index] * sharpness - of_query(index, 0)); });
        if (!(OF_KEYS ? head.all_see(first, first + STEP - 1, top + 63) : head.all_see(top, top + 63, first + STEP - 1))) {
            unrolled<STEP / 2>([&](int index) { weights.values[index] = head.sees(query(index), key(index)) ? weights.values[index] : 0; });
        }
        slopes.await();
        unrolled<STEP / 2>([&](int index) {
            const float kept = head.dropout(query(index), key(index));
            slopes.values[index] = weights.values[index] * (slopes.values[index] * kept - of_query(index, 1));
            weights.values[index] *= kept;
        });
        d_own.start_weighted(slopes, other(stage, 0).along_tokens());
        if (OF_KEYS) d_values.start_weighted(weights, other(stage, 1).along_tokens());
        d_own.await();
        if (OF_KEYS) d_values.await();
    });
    own[0].store(head, d_own, {scale, scale}, d_qkv, OF_KEYS, 3);
    if (OF_KEYS) own[1].store(head, d_values, {1, 1}, d_qkv, 2, 3);
}
