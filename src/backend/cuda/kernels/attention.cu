// Flash attention on the panels of `gemm.cu`, which are f32.

// `ROWS` tokens of a head in shared memory. Their width is filled up with zeros to `PANELS` times `DEPTH`.
template <class Head, int ROWS> struct HeadRows {
    using Part = Panel<ROWS, true, Head::WIDTH % 4 == 0 ? 4 : 1>;
    static constexpr int PANELS = (Head::WIDTH + DEPTH - 1) / DEPTH, SIZE = PANELS * Part::SIZE;
    using Result = Sums<1, PANELS * DEPTH / 8>;
    Out shared;

    Part part(int index) const { return {shared + index * Part::SIZE}; }

    void fetch(const Head& head, Reader tensor, int first, int which, int parts) const {
        unrolled<PANELS>([&](int index) {
            part(index).template fetch<Head::BLOCK>(tensor, [&](int line, int k) { return head.locate(first + line, index * DEPTH + k, which, parts); });
        });
    }

    // Adds the product of each row with each of `others` to `sums`.
    template <class Sums, class Others> void add_scores(Sums& sums, Others others) const {
#pragma unroll
        for (int index = 0; index < PANELS; index++) sums.add(part(index), others.part(index));
    }
};

#if AMPERE
// These two are the operands of a product along the tokens from `first` on. A thread's sums are neighbours, so both take
// the tokens of each eight in the order 0, 2, 4, 6, 1, 3, 5, 7.
template <class Sums> struct SumsAsRows {
    const Sums& sums;
    int first;
    void read(int, int k, float (&x)[4]) const {
#pragma unroll
        for (int index = 0; index < 4; index++) x[index] = sums.values[0][(first + k) / 8][index % 2 * 2 + index / 2];
    }
};

template <class Rows> struct RowsAsColumns {
    Rows rows;
    int first;
    void read(int line, int k, float (&x)[4]) const {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int index = 0; index < 4; index++) {
            x[index] = rows.part(line / DEPTH).at(first + k + lane % 4 * 2 + index / 2, line % DEPTH + lane / 4 + index % 2 * 8);
        }
    }
};
#endif

// Adds to each row of `sums` all `rows`, each times its entry in that row of `weights`.
template <int ACROSS, int TOKENS, class Rows> void add_weighted(Sums<1, ACROSS>& sums, const Sums<1, TOKENS>& weights, Rows rows) {
#if AMPERE
#pragma unroll
    for (int first = 0; first < 8 * TOKENS; first += DEPTH) sums.add(SumsAsRows<Sums<1, TOKENS>>{weights, first}, RowsAsColumns<Rows>{rows, first});
#else
#pragma unroll
    for (int token = 0; token < 8 * TOKENS; token++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float offered = weights.values[0][token / 8][2 * half + token % 2];
            const float weight = rounded(__shfl_xor_sync(~0u, offered, sums.member ^ token % 8 / 2));
#pragma unroll
            for (int one = 0; one < 2 * ACROSS; one++) {
                const float value = rows.part(one / 8).at(token, sums.column(one / 2 % 4) + one % 2);
                sums.values[0][one / 2][2 * half + one % 2] += weight * rounded(value);
            }
        }
    }
#endif
}

// Calls `visit(value, column)` with each of a thread's sums in the upper or the lower of its two rows.
template <int ACROSS, class Visit> void in_row(Sums<1, ACROSS>& sums, int half, Visit visit) {
#pragma unroll
    for (int one = 0; one < 2 * ACROSS; one++) visit(sums.values[0][one / 2][2 * half + one % 2], sums.column(one / 2) + one % 2);
}

// Stores one of a thread's two rows, times a factor.
template <class Head, class Sums> void store_row(const Head& head, Sums& sums, int half, float factor, Writer tensor, int part, int parts) {
    const int token = head.top + head.warp_top + sums.row(0, half);
    in_row(sums, half, [&](float value, int column) {
        if (token < Head::TOKENS && column < Head::WIDTH) tensor.store(head.place(token, part, parts) + column, factor * value);
    });
}

// `stats` gets the logarithm to base 2 of each query's sum of exponentials. A query that sees no key gets zeros.
template <class Head, int STEP, int STAGES> void flash_attention(Reader qkv, Writer y, Out stats, AttentionMasks masks, float scale) {
    using Own = HeadRows<Head, Head::OWN>;
    using Other = HeadRows<Head, STEP>;
    extern __shared__ __align__(16) float stages[];
    const Head head{masks, block_from_the_end()};
    const Own queries{stages};
    auto other = [&](int stage, int which) { return Other{stages + Own::SIZE + (2 * stage + which) * Other::SIZE}; };
    queries.fetch(head, qkv, head.top, 0, 3);

    typename Own::Result mixed{0, 0};
    float largest[2] = {-3e38f, -3e38f}, total[2] = {};
    auto fetch = [&](int first, int stage) { other(stage, 0).fetch(head, qkv, first, 1, 3), other(stage, 1).fetch(head, qkv, first, 2, 3); };
    walk<STEP, STAGES>(0, head.end_of_keys(), fetch, [&](int first, int stage) {
        Sums<1, STEP / 8> scores{head.warp_top, 0};
        queries.add_scores(scores, other(stage, 0));
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int query = head.top + scores.row(0, half);
            float most = largest[half];
            in_row(scores, half, [&](float& score, int column) {
                score = head.sees(query, first + column) ? score * (scale * LOG2_E) : minus_infinity();
                most = fmaxf(most, score);
            });
            most = across_row(most, [](float a, float b) { return fmaxf(a, b); });
            const float fading = exp2f(largest[half] - most);
            largest[half] = most, total[half] *= fading;
            in_row(mixed, half, [&](float& value, int) { value *= fading; });
            in_row(scores, half, [&](float& score, int column) {
                score = exp2f(score - most), total[half] += score;
                score *= head.dropout(query, first + column);
            });
        }
        add_weighted(mixed, scores, other(stage, 1));
    });
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const float sum = across_row(total[half], [](float a, float b) { return a + b; });
        const int query = head.top + head.warp_top + mixed.row(0, half);
        store_row(head, mixed, half, sum == 0 ? 0 : 1 / sum, y, 0, 1);
        if (mixed.member == 0 && query < head.real) stats[head.row(query)] = sum == 0 ? 0 : largest[half] + log2f(sum);
    }
}

// Gives the gradients of the queries, or `OF_KEYS` those of the keys and the values. The scores are then transposed.
// The first writes `common`, and the second reads it.
template <class Head, int STEP, int STAGES, bool OF_KEYS>
void flash_attention_gradient(Reader qkv, Reader y, Reader dy, In stats, Out common, Writer d_qkv, AttentionMasks masks, float scale) {
    using Own = HeadRows<Head, Head::OWN>;
    using Other = HeadRows<Head, STEP>;
    extern __shared__ __align__(16) float stages[];
    const Head head{masks, OF_KEYS ? blockIdx.x : block_from_the_end()};
    const Own own[2] = {{stages}, {stages + Own::SIZE}};
    auto other = [&](int stage, int which) { return Other{stages + 2 * Own::SIZE + (2 * stage + which) * Other::SIZE}; };
    auto fetch_pair = [&](auto one, auto two, int first, bool are_keys) {
        one.fetch(head, qkv, first, are_keys, 3);
        are_keys ? two.fetch(head, qkv, first, 2, 3) : two.fetch(head, dy, first, 0, 1);
    };
    fetch_pair(own[0], own[1], head.top, OF_KEYS);

    typename Own::Result d_own{0, 0}, d_values{0, 0};
    float own_common[2];
    unrolled<OF_KEYS ? 0 : 2>([&](int half) {
        const int query = head.top + head.warp_top + d_own.row(0, half);
        own_common[half] = head.template common_term<Head::WIDTH % 4 == 0 ? 4 : 1>(y, dy, query);
        if (d_own.member == 0 && query < head.real) common[head.row(query)] = own_common[half];
    });
    const int begin = OF_KEYS ? head.start_of_queries() : 0, end = OF_KEYS ? head.end_of_queries() : head.end_of_keys();
    auto fetch = [&](int first, int stage) { fetch_pair(other(stage, 0), other(stage, 1), first, !OF_KEYS); };
    walk<STEP, STAGES>(begin, end, fetch, [&](int first, int stage) {
        Sums<1, STEP / 8> weights{head.warp_top, 0}, slopes{head.warp_top, 0};
        own[0].add_scores(weights, other(stage, 0)), own[1].add_scores(slopes, other(stage, 1));
#pragma unroll
        for (int one = 0; one < STEP / 2; one++) {
            float &weight = weights.values[0][one / 4][one % 4], &slope = slopes.values[0][one / 4][one % 4];
            const int row = head.top + weights.row(0, one % 4 / 2), column = first + weights.column(one / 4) + one % 2;
            const int query = OF_KEYS ? column : row, key = OF_KEYS ? row : column;
            if (head.sees(query, key)) {
                const float probability = exp2f(weight * (scale * LOG2_E) - stats[head.row(query)]), kept = head.dropout(query, key);
                weight = probability * kept, slope = probability * (slope * kept - (OF_KEYS ? common[head.row(query)] : own_common[one % 4 / 2]));
            } else {
                weight = slope = 0;
            }
        }
        add_weighted(d_own, slopes, other(stage, 0));
        if (OF_KEYS) add_weighted(d_values, weights, other(stage, 1));
    });
#pragma unroll
    for (int half = 0; half < 2; half++) {
        store_row(head, d_own, half, scale, d_qkv, OF_KEYS, 3);
        if (OF_KEYS) store_row(head, d_values, half, 1, d_qkv, 2, 3);
    }
}
