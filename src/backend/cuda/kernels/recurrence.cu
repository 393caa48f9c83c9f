// One token of an LSTM or a GRU, for all samples. The layouts are those of `spec::Recurrence`.
//
// Each pass has two kernels. One is given the token's matmul. The other makes it itself, which saves a launch or two.

template <bool LSTM, int TOKENS, int WIDTH> struct Cell {
    static constexpr int GATES = LSTM ? 4 : 3;
    const int sample, unit, token, row = sample * TOKENS + token;
    int state() const { return row * WIDTH + unit; }
    int gate(int which) const { return (row * GATES + which) * WIDTH + unit; }
    int kept(int which, int tokens_back = 0) const { return ((row - tokens_back) * (GATES + 1) + which) * WIDTH + unit; }
};

// Loads what a cell needs. The function that it returns does the rest, given each gate's share of the previous state
// times the weight.
template <bool LSTM, int TOKENS, int WIDTH> auto load_cell(Cell<LSTM, TOKENS, WIDTH> at, In gates, In bias, Out y, Out kept) {
    constexpr int GATES = LSTM ? 4 : 3;
    const auto given = pack_of<GATES>([&](int which) { return gates[at.gate(which)]; });
    const auto biases = pack_of<GATES>([&](int which) { return bias[which * WIDTH + at.unit]; });
    const float earlier = at.token == 0 ? 0 : LSTM ? kept[at.kept(4, 1)] : y[at.state() - WIDTH];
    return [=](Pack<GATES> hidden) {
        auto recalled = [&](int which) { return biases[which] + hidden[which]; };
        auto both = [&](int which) { return given[which] + recalled(which); };
        const float first = kept[at.kept(0)] = sigmoid(both(0)), second = kept[at.kept(1)] = sigmoid(both(1));
        if constexpr (LSTM) {
            const float candidate = kept[at.kept(2)] = tanhf(both(2)), output = kept[at.kept(3)] = sigmoid(both(3));
            const float cell = kept[at.kept(4)] = first * candidate + second * earlier;
            y[at.state()] = output * tanhf(cell);
        } else {
            const float candidate = kept[at.kept(2)] = tanhf(given[2] + first * recalled(2));
            kept[at.kept(3)] = recalled(2);
            y[at.state()] = (1 - second) * candidate + second * earlier;
        }
    };
}

// `hidden` is the matmul of the previous state and the weight, and is absent for the first token.
template <bool LSTM, int TOKENS, int WIDTH> void recur(In gates, In hidden, In bias, Out y, Out kept, int token, int count) {
    using At = Cell<LSTM, TOKENS, WIDTH>;
    each<1>(count, [&](int index) {
        const At at{index / WIDTH, index % WIDTH, token};
        const auto recalled = pack_of<At::GATES>([&](int which) { return hidden ? hidden[(at.sample * At::GATES + which) * WIDTH + at.unit] : 0; });
        load_cell(at, gates, bias, y, kept)(recalled);
    });
}

// What the backward pass reads and writes. `carried` is what does not go through the next token's gates: the gradient of an
// LSTM's cell, or the part of a GRU's state that was passed on as it was.
struct RecurrenceGradient {
    In y, kept, dy;
    Out carried, d_gates, before, d_hidden;

    // Loads what a cell needs. The function that it returns does the rest, given what the next token's gates hand back.
    template <bool LSTM, int TOKENS, int WIDTH> auto load_cell(Cell<LSTM, TOKENS, WIDTH> at) const {
        const int index = at.sample * WIDTH + at.unit;
        const float direct = at.token + 1 < TOKENS ? carried[index] : 0, earlier = at.token > 0 ? y[at.state() - WIDTH] : 0;
        const float first = kept[at.kept(0)], second = kept[at.kept(1)], candidate = kept[at.kept(2)], fourth = kept[at.kept(3)];
        const float cell = LSTM ? kept[at.kept(4)] : 0, earlier_cell = LSTM && at.token > 0 ? kept[at.kept(4, 1)] : 0, own = dy[at.state()];
        return [=, *this](float handed_back) {
            const float dh = own + handed_back + (LSTM ? 0 : direct);
            auto through_sigmoid = [&](int which, float gate, float gradient) {
                d_gates[at.gate(which)] = d_hidden[at.gate(which)] = gradient * gate * (1 - gate);
            };
            before[at.state()] = earlier;
            if constexpr (LSTM) {
                const float squashed = tanhf(cell), dc = direct + dh * fourth * (1 - squashed * squashed);
                through_sigmoid(0, first, dc * candidate);
                through_sigmoid(1, second, dc * earlier_cell);
                d_gates[at.gate(2)] = d_hidden[at.gate(2)] = dc * first * (1 - candidate * candidate);
                through_sigmoid(3, fourth, dh * squashed);
                carried[index] = dc * second;
            } else {
                const float d_candidate = dh * (1 - second) * (1 - candidate * candidate);
                through_sigmoid(0, first, d_candidate * fourth);
                through_sigmoid(1, second, dh * (earlier - candidate));
                d_gates[at.gate(2)] = d_candidate, d_hidden[at.gate(2)] = d_candidate * first;
                carried[index] = dh * second;
            }
        };
    }
};

// `d_state` is what the next token's gates hand back, and is absent for the last token.
template <bool LSTM, int TOKENS, int WIDTH> void recur_gradient(RecurrenceGradient tensors, In d_state, int token, int count) {
    each<1>(count, [&](int index) {
        tensors.load_cell(Cell<LSTM, TOKENS, WIDTH>{index / WIDTH, index % WIDTH, token})(d_state ? d_state[index] : 0);
    });
}

#if AMPERE

// `LINES` rows of A or columns of B, `DEPTH` deep, straight from global memory in a warp's registers. A thread has eight
// neighbours along k of every eighth line. That is not the order of `mma`, but A and B have the same.
template <int LINES> struct HeldPanel {
    Pack<8> lines[LINES / 8];

    void read(int line, int k, float (&x)[4]) const {
        unrolled<4>([&](int index) { x[index] = rounded(lines[line / 8 + index % 2][k / 4 + index / 2]); });
    }
};

// A block's share of a token: `SAMPLES` × `UNITS` cells, of which each thread has two.
template <int WIDTH> struct TokenTile {
    static constexpr int SAMPLES = 32, UNITS = 16, WARPS = THREADS / WARP;
    const int samples, top = blockIdx.x / (WIDTH / UNITS) * SAMPLES, left = blockIdx.x % (WIDTH / UNITS) * UNITS;
    const int group = threadIdx.x % WARP / 4, unit = threadIdx.x % UNITS;

    int row(int half) const { return half * (SAMPLES / 2) + threadIdx.x / UNITS; }
    bool has(int half) const { return top + row(half) < samples; }
    int sample(int row) const { return min(top + row, samples - 1); }

    // Multiplies rows of `a`, which start at `start_of(sample)`, by `COLUMNS` that `load_b(k, panel)` gives. The warps
    // take turns along k. It returns the function that adds up their sums for a row and a column.
    template <int COLUMNS, int LENGTH, class Start, class Load> auto multiply(Reader a, Start start_of, Load load_b) const {
        constexpr int PITCH = COLUMNS + 8, STEPS = (LENGTH + DEPTH - 1) / DEPTH;
        extern __shared__ __align__(16) float stages[];
        const int warp = threadIdx.x / WARP;
        Sums<SAMPLES / 16, COLUMNS / 8> sums{0, 0};
#pragma unroll(COLUMNS > UNITS ? 1 : 4)
        for (int turn = 0; turn < (STEPS + WARPS - 1) / WARPS; turn++) {
            const int k = (turn * WARPS + warp) * DEPTH + threadIdx.x % 4 * 8;
            HeldPanel<SAMPLES> of_a = {};
            HeldPanel<COLUMNS> of_b = {};
            if (LENGTH % (WARPS * DEPTH) == 0 || k < LENGTH) {
                unrolled<SAMPLES / 8>([&](int line) { of_a.lines[line] = a.load<8>(start_of(sample(8 * line + group)) + k); });
                load_b(k, of_b);
            }
            sums.add(of_a, of_b);
        }
        sums.fragments([&](int down, int across) {
            unrolled<2>([&](int half) {
                const float* pair = sums.values[down][across] + 2 * half;
                Writer(stages).store((warp * SAMPLES + sums.row(down, half)) * PITCH + sums.column(across), Pack<2>{pair[0], pair[1]});
            });
        });
        __syncthreads();
        return [](int row, int column) {
            float total = 0;
            unrolled<WARPS>([&](int warp) { total += stages[(warp * SAMPLES + row) * PITCH + column]; });
            return total;
        };
    }
};

// It is not for the first token, which has no matmul.
template <bool LSTM, int TOKENS, int WIDTH> void recur_fused(In gates, Reader weight, In bias, Out y, Out kept, int token, int samples) {
    using At = Cell<LSTM, TOKENS, WIDTH>;
    using Tile = TokenTile<WIDTH>;
    const Tile tile{samples};
    auto load = [&](int half) { return load_cell(At{tile.sample(tile.row(half)), tile.left + tile.unit, token}, gates, bias, y, kept); };
    const auto upper = load(0), lower = load(1);
    // A gate has a column for each even unit and then for each odd one, so that a thread loads neighbours.
    auto load_weight = [&](int first, HeldPanel<At::GATES * Tile::UNITS>& panel) {
        unrolled<8 * At::GATES>([&](int index) {
            const int k = index / At::GATES, gate = index % At::GATES;
            const Pack<2> pair = weight.load<2>(((first + k) * At::GATES + gate) * WIDTH + tile.left + 2 * tile.group);
            panel.lines[2 * gate][k] = pair[0], panel.lines[2 * gate + 1][k] = pair[1];
        });
    };
    auto start_of = [&](int sample) { return At{sample, 0, token - 1}.state(); };
    const auto sum_at = tile.template multiply<At::GATES * Tile::UNITS, WIDTH>(y, start_of, load_weight);
    auto hidden = [&](int half) {
        return pack_of<At::GATES>([&](int gate) { return sum_at(tile.row(half), gate * Tile::UNITS + tile.unit % 2 * 8 + tile.unit / 2); });
    };
    if (tile.has(0)) upper(hidden(0));
    if (tile.has(1)) lower(hidden(1));
}

// It is not for the last token, which has no matmul.
template <bool LSTM, int TOKENS, int WIDTH> void recur_gradient_fused(RecurrenceGradient tensors, Reader weight, int token, int samples) {
    using At = Cell<LSTM, TOKENS, WIDTH>;
    using Tile = TokenTile<WIDTH>;
    const Tile tile{samples};
    auto load = [&](int half) { return tensors.load_cell(At{tile.sample(tile.row(half)), tile.left + tile.unit, token}); };
    const auto upper = load(0), lower = load(1);
    auto load_weight = [&](int k, HeldPanel<Tile::UNITS>& panel) {
        unrolled<2>([&](int line) { panel.lines[line] = weight.load<8>((tile.left + 8 * line + tile.group) * At::GATES * WIDTH + k); });
    };
    auto start_of = [&](int sample) { return At{sample, 0, token + 1}.gate(0); };
    const auto sum_at = tile.template multiply<Tile::UNITS, At::GATES * WIDTH>(tensors.d_hidden, start_of, load_weight);
    if (tile.has(0)) upper(sum_at(tile.row(0), tile.unit));
    if (tile.has(1)) lower(sum_at(tile.row(1), tile.unit));
}

#endif
