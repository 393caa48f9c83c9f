// Batch-norm, layer-norm and group-norm. `stats` holds pairs of a mean and a reciprocal deviation.

float normalized(In stats, int pair, float x) { return (x - stats[2 * pair]) * stats[2 * pair + 1]; }

// Gives `take` each column with its mean and its variance.
template <int STRIP, int WIDTH, class Take> void moments(ColumnSplit cut, In x, Take take) {
    // Sums around a value near the mean do not cancel. One value alone could be an outlier.
    float pivot = 0;
    const int own = min(WIDTH - 1, blockIdx.x % ((WIDTH + STRIP - 1) / STRIP) * STRIP + threadIdx.x % STRIP);
#pragma unroll
    for (int eighth = 0; eighth < 8; eighth++) pivot += x[(eighth * (cut.rows / 8) + eighth * eighth * 5) % cut.rows * WIDTH + own] / 8;
    auto add = [&](int, int row, int column, float* sums) {
        const float offset = x[row * WIDTH + column] - pivot;
        sums[0] += offset, sums[1] += offset * offset;
    };
    down_columns<STRIP, 2>(WIDTH, cut, add, [&](int, int column, float* sums) {
        const float offset = sums[0] / cut.rows;
        take(column, pivot + offset, relu(sums[1] / cut.rows - offset * offset));
    });
}

template <int STRIP, int WIDTH> void batch_statistics(ColumnSplit cut, In x, Out stats, Out mean, Out variance, float eps, float momentum) {
    moments<STRIP, WIDTH>(cut, x, [&](int column, float center, float spread) {
        stats[2 * column] = center, stats[2 * column + 1] = 1 / sqrtf(spread + eps);
        mean[column] += momentum * (center - mean[column]);
        variance[column] += momentum * (spread * cut.rows / max(cut.rows - 1, 1) - variance[column]);
    });
}

template <int STRIP, int WIDTH> void batch_moments(ColumnSplit cut, In x, Out mean, Out variance) {
    moments<STRIP, WIDTH>(cut, x, [&](int column, float center, float spread) { mean[column] = center, variance[column] = spread; });
}

void pair_up(In mean, In variance, Out stats, float eps, int count) {
    each(count, [&](int column) { stats[2 * column] = mean[column], stats[2 * column + 1] = 1 / sqrtf(variance[column] + eps); });
}

template <int WIDTH, bool RELU, class Epilogue> void batch_norm(In x, In weight, In bias, In stats, Out y, Epilogue epilogue, int count) {
    each(count, [&](int index) {
        const int column = index % WIDTH;
        const float result = normalized(stats, column, x[index]) * weight[column] + bias[column];
        epilogue.store(y, index, RELU ? relu(result) : result);
    });
}

// With no bias and no mean, this is its own gradient.
template <int WIDTH, bool RELU, class Epilogue> void fixed_batch_norm(In x, In weight, In bias, In mean, In variance, Out y, float eps, Epilogue epilogue, int count) {
    each(count, [&](int index) {
        const int column = index % WIDTH;
        const float scale = weight[column] * rsqrtf(variance[column] + eps);
        const float result = bias ? (x[index] - mean[column]) * scale + bias[column] : x[index] * scale;
        epilogue.store(y, index, RELU ? relu(result) : result);
    });
}

// What shares a pair of statistics: a column, a row, or within each set `CHANNELS` neighbouring columns.
enum Over { COLUMN, ROW, GROUP };

template <int STRIP, int WIDTH, Over OVER, int CHANNELS = 1> void affine_gradient(ColumnSplit cut, In x, In dy, In stats, Out d_weight, Out d_bias) {
    auto add = [&](int set, int row, int column, float* sums) {
        const int index = (set * cut.rows + row) * WIDTH + column;
        sums[0] += dy[index] * normalized(stats, OVER == ROW ? row : (set * WIDTH + column) / CHANNELS, x[index]);
        sums[1] += dy[index];
    };
    down_columns<STRIP, 2>(WIDTH, cut, add, [&](int set, int column, float* sums) {
        d_weight[set * WIDTH + column] = sums[0], d_bias[set * WIDTH + column] = sums[1];
    });
}

template <int WIDTH> void batch_norm_gradient(In x, In dy, In weight, In stats, In d_weight, In d_bias, Out dx, int count) {
    const float share = 1.0f / (count / WIDTH);
    each(count, [&](int index) {
        const int column = index % WIDTH;
        const float common = share * (d_bias[column] + normalized(stats, column, x[index]) * d_weight[column]);
        dx[index] = (dy[index] - common) * weight[column] * stats[2 * column + 1];
    });
}

// The elements that share their statistics: `CHANNELS` neighbouring columns of `POSITIONS` rows.
template <int WIDTH, int POSITIONS, int CHANNELS> struct Group {
    static constexpr int SIZE = POSITIONS * CHANNELS, GROUPS = WIDTH / CHANNELS;
    unsigned number;
    int column(unsigned member) const { return number % GROUPS * CHANNELS + member % CHANNELS; }
    int index(unsigned member) const { return (number / GROUPS * POSITIONS + member / CHANNELS) * WIDTH + column(member); }
};

// Layer-norm is group-norm with one position and one group.
template <int LANES, class Group, bool CENTERED> void group_norm(In x, In weight, In bias, Out y, Out stats, float eps, int groups) {
    const RowTeam<LANES> team;
    if (team.row >= groups) return;
    const Group group{unsigned(team.row)};
    auto value = [&](int member) { return x[group.index(member)]; };
    const float mean = CENTERED ? team.sum(Group::SIZE, value) / Group::SIZE : 0;
    const float squares = team.sum(Group::SIZE, [&](int member) { return (value(member) - mean) * (value(member) - mean); });
    const float scale = 1 / sqrtf(squares / Group::SIZE + eps);
    team.each(Group::SIZE, [&](int member) {
        y[group.index(member)] = (value(member) - mean) * scale * weight[group.column(member)] + (bias ? bias[group.column(member)] : 0);
    });
    if (team.lane == 0) stats[2 * team.row] = mean, stats[2 * team.row + 1] = scale;
}

template <int LANES, class Group, bool CENTERED, class Epilogue> void group_norm_gradient(In x, In dy, In weight, In stats, Out dx, Epilogue epilogue, int groups) {
    const RowTeam<LANES> team;
    if (team.row >= groups) return;
    const Group group{unsigned(team.row)};
    auto value = [&](int member) { return normalized(stats, team.row, x[group.index(member)]); };
    auto slope = [&](int member) { return dy[group.index(member)] * weight[group.column(member)]; };
    const float mean = CENTERED ? team.sum(Group::SIZE, slope) / Group::SIZE : 0;
    const float along = team.sum(Group::SIZE, [&](int member) { return slope(member) * value(member); }) / Group::SIZE;
    team.each(Group::SIZE, [&](int member) {
        epilogue.store(dx, group.index(member), (slope(member) - mean - value(member) * along) * stats[2 * team.row + 1]);
    });
}
