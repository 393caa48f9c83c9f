// What the two kinds of flash attention (Dao, 2023) share. The scores never leave the registers, and the gradient computes
// them again.
//
// A block has `OWN` tokens of one head, 16 for each warp, and walks along the other tokens in steps of `STEP`. Each
// result is summed by one warp from start to end, so the gradient has a kernel for the queries and one for the keys.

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
    Reader lengths, mask, keys;
    int masks;
    float rate;
};

// The head that a block works on, and the first of the block's tokens.
template <int TOKENS_, int HEADS, int WIDTH_, bool CAUSAL, int OWN_> struct Head {
    static constexpr int TOKENS = TOKENS_, WIDTH = WIDTH_, OWN = OWN_, BLOCK = 2 * OWN, STRIDE = HEADS * WIDTH, BLOCKS = (TOKENS + OWN - 1) / OWN;
    static constexpr bool IS_CAUSAL = CAUSAL;

    AttentionMasks masks;
    unsigned number;
    const int top = number % BLOCKS * OWN, index = number / BLOCKS % HEADS, sample = number / BLOCKS / HEADS;
    const int real = masks.lengths ? int(masks.lengths[sample]) : TOKENS, warp_top = threadIdx.x / WARP * 16;

    // The place of a token in a tensor that has one number for each token of each head.
    int row(int token) const { return (sample * HEADS + index) * TOKENS + token; }

    // The place of a token in one `part` of a tensor that has so many `parts` side by side.
    int place(int token, int part, int parts) const { return ((sample * TOKENS + token) * parts + part) * STRIDE + index * WIDTH; }

    Location locate(int token, int column, int part, int parts) const { return {place(token, part, parts) + column, bool((token < real) & (column < WIDTH))}; }

    // The end of the keys that any of the block's queries sees.
    int end_of_keys() const { return top >= real ? 0 : CAUSAL ? min(real, top + OWN) : real; }

    // The queries that see any of the block's keys.
    int start_of_queries() const { return CAUSAL ? top : 0; }
    int end_of_queries() const { return top < real ? real : 0; }

    bool sees(int query, int key) const {
        const bool is_there = (query < real) & (CAUSAL ? key <= query : key < real);
        return is_there && (!masks.mask || masks.mask[(sample % masks.masks * TOKENS + query) * TOKENS + key] != 0);
    }

    // Whether each of a run of queries sees every key up to the last.
    bool all_see(int first_query, int last_query, int last_key) const {
        return !masks.mask && last_query < real && (CAUSAL ? last_key <= first_query : last_key < real);
    }

    float dropout(int query, int key) const {
        return masks.keys ? dropout_factor((In)masks.keys.start, sample, (index * (size_t)TOKENS + query) * TOKENS + key, masks.rate) : 1;
    }

    // The term that the gradients of all of a query's scores have in common. The four threads of a row work it out together.
    template <int N> float common_term(Reader y, Reader dy, int query) const {
        float sum = 0;
        unrolled<(WIDTH + 4 * N - 1) / (4 * N)>([&](int turn) {
            const Location location = locate(query, (4 * turn + threadIdx.x % 4) * N, 0, 1);
            const Pack<N> results = y.load<N>(location.offset_or_zero()), slopes = dy.load<N>(location.offset_or_zero());
            unrolled<N>([&](int at) { sum += location.inside ? results[at] * rounded(slopes[at]) : 0; });
        });
        return across_row(sum, [](float a, float b) { return a + b; });
    }
};
