// Flash attention (Dao, 2023): the scores never leave the registers, and the gradient computes them again.
//
// A block has `OWN` tokens of one head, 16 for each warp, and walks along the other tokens in steps of `STEP`. Each
// result is summed by one warp from start to end, so the gradient has a kernel for the queries and one for the keys.

constexpr float LOG2_E = 1.44269504f;

// One head of `ROWS` tokens in shared memory. Its width is filled up with zeros to `PANELS` times `DEPTH`.
template <int ROWS, int PANELS, int VECTOR> struct HeadRows {
    using Part = Panel<ROWS, true, VECTOR>;
    static constexpr int SIZE = PANELS * Part::SIZE;
    Out shared;

    Part part(int index) const { return {shared + index * Part::SIZE}; }

    // Takes the first `count` rows from `source`, and zeros for the others.
    template <int BLOCK> void fetch(In source, int stride, int count, int width) const {
#pragma unroll
        for (int index = 0; index < PANELS; index++) {
            part(index).template fetch<BLOCK>(source, [&](int line, int k) {
                const int column = index * DEPTH + k;
                return Location{line * stride + column, bool((line < count) & (column < width))};
            });
        }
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

// Joins the values of the four threads that share a row.
template <class Join> float across_row(float value, Join both) {
    value = both(value, __shfl_xor_sync(~0u, value, 1));
    return both(value, __shfl_xor_sync(~0u, value, 2));
}

// Calls `use(first, stage)` for each step from `begin` to `end`, after `fetch(first, stage)` has brought its tokens.
template <int STEP, int STAGES, class Fetch, class Use> void walk(int begin, int end, Fetch fetch, Use use) {
    if (begin < end) fetch(begin, 0);
    end_of_fetch();
#pragma unroll 1
    for (int first = begin, stage = 0; first < end; first += STEP, stage = (stage + 1) % STAGES) {
        await_fetches<0>();
        if (STAGES == 1) use(first, stage), __syncthreads();
        if (first + STEP < end) fetch(first + STEP, (stage + 1) % STAGES);
        end_of_fetch();
        if (STAGES > 1) use(first, stage);
    }
    await_fetches<0>();
}

// With `lengths`, a sample ends in padding. `mask` has so many `masks`, one or one for each sample, which are 0 where a
// query does not see a key. With `keys`, probabilities are dropped at this `rate`.
struct AttentionMasks {
    In lengths, mask, keys;
    int masks;
    float rate;
};

// The head that a block works on, and the first of the block's tokens.
template <int TOKENS, int HEADS, int WIDTH, bool CAUSAL, int OWN_> struct Head {
    static constexpr int OWN = OWN_, BLOCK = 2 * OWN, STRIDE = HEADS * WIDTH, BLOCKS = (TOKENS + OWN - 1) / OWN;
    static constexpr int PANELS = (WIDTH + DEPTH - 1) / DEPTH, VECTOR = WIDTH % 4 == 0 ? 4 : 1;
    static constexpr bool IS_CAUSAL = CAUSAL;
    template <int ROWS> using Rows = HeadRows<ROWS, PANELS, VECTOR>;
    using Result = Sums<1, PANELS * DEPTH / 8>;

    AttentionMasks masks;
    const int top = blockIdx.x % BLOCKS * OWN, index = blockIdx.x / BLOCKS % HEADS, sample = blockIdx.x / BLOCKS / HEADS;
    const int real = masks.lengths ? int(masks.lengths[sample]) : TOKENS, warp_top = threadIdx.x / WARP * 16;

    // The place of a token in a tensor that has one number for each head of each token.
    int row(int token) const { return (sample * TOKENS + token) * HEADS + index; }

    // The place of a token in one `part` of a tensor that has so many `parts` side by side.
    int place(int token, int part, int parts) const { return ((sample * TOKENS + token) * parts + part) * STRIDE + index * WIDTH; }

    template <class Rows> void fetch(Rows rows, In tensor, int first, int part, int parts) const {
        rows.template fetch<BLOCK>(tensor + place(first, part, parts), parts * STRIDE, real - first, WIDTH);
    }

    // The end of the keys that any of the block's queries sees.
    int end_of_keys() const { return top >= real ? 0 : CAUSAL ? min(real, top + OWN) : real; }

    bool sees(int query, int key) const {
        const bool is_there = (query < real) & (CAUSAL ? key <= query : key < real);
        return is_there && (!masks.mask || masks.mask[(sample % masks.masks * TOKENS + query) * TOKENS + key] != 0);
    }

    float dropout(int query, int key) const {
        return masks.keys ? dropout_factor(masks.keys, sample, (index * (size_t)TOKENS + query) * TOKENS + key, masks.rate) : 1;
    }

    // Stores one of a thread's two rows, times a factor.
    void store(Result& sums, int half, float factor, Out tensor, int part, int parts) const {
        const int token = top + warp_top + sums.row(0, half);
        in_row(sums, half, [&](float value, int column) {
            if (token < TOKENS && column < WIDTH) tensor[place(token, part, parts) + column] = factor * value;
        });
    }
};

// `stats` gets the logarithm to base 2 of each query's sum of exponentials. A query that sees no key gets zeros.
template <class Head, int STEP, int STAGES> void flash_attention(In qkv, Out y, Out stats, AttentionMasks masks, float scale) {
    using Own = typename Head::template Rows<Head::OWN>;
    using Other = typename Head::template Rows<STEP>;
    extern __shared__ __align__(16) float stages[];
    const Head head{masks};
    const Own queries{stages};
    auto other = [&](int stage, int which) { return Other{stages + Own::SIZE + (2 * stage + which) * Other::SIZE}; };
    head.fetch(queries, qkv, head.top, 0, 3);

    typename Head::Result mixed{0, 0};
    float largest[2] = {-3e38f, -3e38f}, total[2] = {};
    auto fetch = [&](int first, int stage) { head.fetch(other(stage, 0), qkv, first, 1, 3), head.fetch(other(stage, 1), qkv, first, 2, 3); };
    walk<STEP, STAGES>(0, head.end_of_keys(), fetch, [&](int first, int stage) {
        Sums<1, STEP / 8> scores{head.warp_top, 0};
        queries.add_scores(scores, other(stage, 0));
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int query = head.top + scores.row(0, half);
            float most = largest[half];
            in_row(scores, half, [&](float& score, int column) {
                score = head.sees(query, first + column) ? score * (scale * LOG2_E) : __int_as_float(0xff800000);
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
        head.store(mixed, half, sum == 0 ? 0 : 1 / sum, y, 0, 1);
        if (mixed.member == 0 && query < head.real) stats[head.row(query)] = sum == 0 ? 0 : largest[half] + log2f(sum);
    }
}

// The term that the gradients of all of a query's scores have in common.
template <int LANES, int WIDTH> void flash_attention_common(In y, In dy, Out common, int rows) {
    const RowTeam<LANES> team;
    if (team.row >= rows) return;
    const float sum = team.sum(WIDTH, [&](int column) { return y[team.row * WIDTH + column] * dy[team.row * WIDTH + column]; });
    if (team.lane == 0) common[team.row] = sum;
}

// Gives the gradients of the queries, or `OF_KEYS` those of the keys and the values. The scores are then transposed.
template <class Head, int STEP, int STAGES, bool OF_KEYS>
void flash_attention_gradient(In qkv, In dy, In stats, In common, Out d_qkv, AttentionMasks masks, float scale) {
    using Own = typename Head::template Rows<Head::OWN>;
    using Other = typename Head::template Rows<STEP>;
    extern __shared__ __align__(16) float stages[];
    const Head head{masks};
    const Own own[2] = {{stages}, {stages + Own::SIZE}};
    auto other = [&](int stage, int which) { return Other{stages + 2 * Own::SIZE + (2 * stage + which) * Other::SIZE}; };
    auto fetch_pair = [&](auto one, auto two, int first, bool are_keys) {
        head.fetch(one, qkv, first, are_keys, 3);
        are_keys ? head.fetch(two, qkv, first, 2, 3) : head.fetch(two, dy, first, 0, 1);
    };
    fetch_pair(own[0], own[1], head.top, OF_KEYS);

    typename Head::Result d_own{0, 0}, d_values{0, 0};
    const int begin = OF_KEYS && Head::IS_CAUSAL ? head.top : 0, end = OF_KEYS && head.top < head.real ? head.real : head.end_of_keys();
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
                weight = probability * kept, slope = probability * (slope * kept - common[head.row(query)]);
            } else {
                weight = slope = 0;
            }
        }
        add_weighted(d_own, slopes, other(stage, 0));
        if (OF_KEYS) add_weighted(d_values, weights, other(stage, 1));
    });
#pragma unroll
    for (int half = 0; half < 2; half++) {
        head.store(d_own, half, scale, d_qkv, OF_KEYS, 3);
        if (OF_KEYS) head.store(d_values, half, 1, d_qkv, 2, 3);
    }
}
