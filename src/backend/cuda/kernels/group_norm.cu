// Group-norm and layer-norm, which is group-norm with one position and one group. `stats` holds a mean and a reciprocal
// deviation for each group.

// The elements that share their statistics: `CHANNELS` neighbouring columns of `POSITIONS` rows. They come in packs of `N`.
template <int N_, int WIDTH_, int POSITIONS, int CHANNELS_, bool CENTERED_> struct Group {
    static constexpr int N = N_, WIDTH = WIDTH_, CHANNELS = CHANNELS_, SIZE = POSITIONS * CHANNELS, GROUPS = WIDTH / CHANNELS;
    static constexpr bool CENTERED = CENTERED_;
    unsigned number;
    int column(unsigned member) const { return number % GROUPS * CHANNELS + member % CHANNELS; }
    int index(unsigned member) const { return (number / GROUPS * POSITIONS + member / CHANNELS) * WIDTH + column(member); }
};

template <int LANES, class Group> void group_norm(Reader x, Reader weight, Reader bias, Writer y, Out stats, float eps, int groups) {
    constexpr int N = Group::N, PACKS = Group::SIZE / N;
    const RowTeam<LANES> team;
    if (team.row >= groups) return;
    const Group group{unsigned(team.row)};
    auto load = [&](int member) { return x.load<N>(group.index(member)); };
    float sum = 0, squares = 0;
    if (Group::CENTERED) team.template each_pack<N, PACKS>(load, [&](int, Pack<N> values) { unrolled<N>([&](int at) { sum += values[at]; }); });
    const float mean = Group::CENTERED ? team.sum(sum) / Group::SIZE : 0;
    team.template each_pack<N, PACKS>(load, [&](int, Pack<N> values) {
        unrolled<N>([&](int at) { squares += (values[at] - mean) * (values[at] - mean); });
    });
    const float scale = 1 / sqrtf(team.sum(squares) / Group::SIZE + eps);
    team.template each_pack<N, PACKS>(load, [&](int member, Pack<N> values) {
        const Pack<N> weights = weight.load<N>(group.column(member)), biases = bias.load<N>(group.column(member));
        y.store(group.index(member), pack_of<N>([&](int at) { return (values[at] - mean) * scale * weights[at] + biases[at]; }));
    });
    if (team.lane == 0) stats[2 * team.row] = mean, stats[2 * team.row + 1] = scale;
}

template <class Group, class Team, class Epilogue>
void input_gradient(const Team& team, Group group, Reader x, Reader dy, Reader weight, In stats, Writer dx, Epilogue epilogue) {
    constexpr int N = Group::N, PACKS = Group::SIZE / N;
    struct Loaded {
        Pack<N> values, slopes;
    };
    const float mean = stats[2 * group.number], scale = stats[2 * group.number + 1];
    auto load = [&](int member) {
        const Pack<N> values = x.load<N>(group.index(member)), slopes = dy.load<N>(group.index(member)), weights = weight.load<N>(group.column(member));
        return Loaded{pack_of<N>([&](int at) { return (values[at] - mean) * scale; }), pack_of<N>([&](int at) { return slopes[at] * weights[at]; })};
    };
    float sum = 0, product = 0;
    team.template each_pack<N, PACKS>(load, [&](int, const Loaded& own) {
        unrolled<N>([&](int at) { sum += own.slopes[at], product += own.slopes[at] * own.values[at]; });
    });
    const float common = Group::CENTERED ? team.sum(sum) / Group::SIZE : 0, along = team.sum(product) / Group::SIZE;
    auto operands = [&](int member) { return epilogue.template operands<N>(group.index(member)); };
    team.template each_pack<N, PACKS>(operands, [&](int member, const auto& read) {
        const Loaded own = load(member);
        const Pack<N> slopes = pack_of<N>([&](int at) { return (own.slopes[at] - common - own.values[at] * along) * scale; });
        epilogue.store_result(dx, group.index(member), epilogue.result(read, slopes));
    });
}

template <int LANES, class Group, class Epilogue> void group_norm_gradient(Reader x, Reader dy, Reader weight, In stats, Writer dx, Epilogue epilogue, int groups) {
    const RowTeam<LANES> team;
    if (team.row < groups) input_gradient(team, Group{unsigned(team.row)}, x, dy, weight, stats, dx, epilogue);
}

// A set is a sample, unless each row is a group of its own.
template <int STRIP, class Group, bool OF_ROWS> void group_affine_gradient(ColumnSplit cut, Reader x, Reader dy, In stats, Out d_weight, Out d_bias) {
    constexpr int N = Group::N, WIDTH = Group::WIDTH;
    auto add = [&](int set, int row, int pack, float* sums) {
        const int index = (set * cut.rows + row) * WIDTH + pack * N, group = OF_ROWS ? row : (set * WIDTH + pack * N) / Group::CHANNELS;
        const Pack<N> values = x.load<N>(index), slopes = dy.load<N>(index);
        unrolled<N>([&](int at) { sums[at] += slopes[at] * (values[at] - stats[2 * group]) * stats[2 * group + 1], sums[N + at] += slopes[at]; });
    };
    down_columns<STRIP, 2 * N>(WIDTH / N, cut, add, [&](int set, int pack, float* sums) {
        unrolled<N>([&](int at) { d_weight[set * WIDTH + pack * N + at] = sums[at], d_bias[set * WIDTH + pack * N + at] = sums[N + at]; });
    });
}

// Both gradients of layer-norm, while the rows are in the cache. A block takes several turns, and leaves a pair of rows in
// `partial` for `pool_affine_gradient`.
template <int LANES, class Group, class Epilogue>
void layer_norm_gradient(Reader x, Reader dy, Reader weight, In stats, Writer dx, Out partial, Epilogue epilogue, int rows) {
    constexpr int N = Group::N < 4 ? Group::N : 4, WIDTH = Group::WIDTH, AT_ONCE = THREADS / LANES, PACKS = (WIDTH / N + THREADS - 1) / THREADS;
    const RowTeam<LANES> team;
    Pack<N> d_weights[PACKS] = {}, d_biases[PACKS] = {};
    auto each_own = [&](auto visit) {
        unrolled<PACKS>([&](int pack) {
            const int column = (pack * THREADS + threadIdx.x) * N;
            if (column < WIDTH) visit(pack, column);
        });
    };
    for (int top = ((rows - 1) / AT_ONCE - int(blockIdx.x)) * AT_ONCE; top >= 0; top -= gridDim.x * AT_ONCE) {
        const unsigned own_row = top + threadIdx.x / LANES;
        if (own_row < rows) input_gradient(team, Group{own_row}, x, dy, weight, stats, dx, epilogue);
        each_own([&](int pack, int column) {
            unrolled<AT_ONCE>([&](int down) {
                const int row = min(top + down, rows - 1);
                const Pack<N> values = x.load<N>(row * WIDTH + column), slopes = dy.load<N>(row * WIDTH + column);
                unrolled<N>([&](int at) {
                    const float slope = top + down < rows ? slopes[at] : 0;
                    d_weights[pack][at] += slope * (values[at] - stats[2 * row]) * stats[2 * row + 1], d_biases[pack][at] += slope;
                });
            });
        });
        __syncthreads();
    }
    each_own([&](int pack, int column) {
        Writer(partial).store(2 * blockIdx.x * WIDTH + column, d_weights[pack]);
        Writer(partial).store((2 * blockIdx.x + 1) * WIDTH + column, d_biases[pack]);
    });
}
