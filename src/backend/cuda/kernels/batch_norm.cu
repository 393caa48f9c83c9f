// Batch-norm. Each column has its own statistics, and a thread has a pack of `N` columns.

// Each column's mean, and either its `variance` or its reciprocal deviation, the `scale`.
struct Statistics {
    Reader mean, variance, scale;
    float eps;

    template <int N> Pack<N> scales(int column) const {
        const Pack<N> variances = variance.load<N>(column);
        return scale ? scale.load<N>(column) : pack_of<N>([&](int at) { return rsqrtf(variances[at] + eps); });
    }
};

// Gives `take` each column with its mean and its variance.
template <int STRIP, int N, int WIDTH, class Take> void moments(ColumnSplit cut, Reader x, Take take) {
    // Sums around a value near the mean do not cancel. One value alone could be an outlier.
    constexpr int PACKS = WIDTH / N;
    Pack<N> pivots = {};
    const int own = min(PACKS - 1, blockIdx.x % ((PACKS + STRIP - 1) / STRIP) * STRIP + threadIdx.x % STRIP);
    unrolled<8>([&](int eighth) {
        const Pack<N> values = x.load<N>((eighth * (cut.rows / 8) + eighth * eighth * 5) % cut.rows * WIDTH + own * N);
        unrolled<N>([&](int at) { pivots[at] += values[at] / 8; });
    });
    auto add = [&](int, int row, int pack, float* sums) {
        const Pack<N> values = x.load<N>(row * WIDTH + pack * N);
        unrolled<N>([&](int at) {
            const float offset = values[at] - pivots[at];
            sums[at] += offset, sums[N + at] += offset * offset;
        });
    };
    down_columns<STRIP, 2 * N>(PACKS, cut, add, [&](int, int pack, float* sums) {
        unrolled<N>([&](int at) {
            const float offset = sums[at] / cut.rows;
            take(pack * N + at, pivots[at] + offset, relu(sums[N + at] / cut.rows - offset * offset));
        });
    });
}

// `stats` gets all means, and then all reciprocal deviations.
template <int STRIP, int N, int WIDTH> void batch_statistics(ColumnSplit cut, Reader x, Out stats, Out mean, Out variance, float eps, float momentum) {
    moments<STRIP, N, WIDTH>(cut, x, [&](int column, float center, float spread) {
        stats[column] = center, stats[WIDTH + column] = rsqrtf(spread + eps);
        mean[column] += momentum * (center - mean[column]);
        variance[column] += momentum * (spread * cut.rows / max(cut.rows - 1, 1) - variance[column]);
    });
}

template <int STRIP, int N, int WIDTH> void batch_moments(ColumnSplit cut, Reader x, Out mean, Out variance) {
    moments<STRIP, N, WIDTH>(cut, x, [&](int column, float center, float spread) { mean[column] = center, variance[column] = spread; });
}

// Pools what `TileSums` has left for each tile of so many of the `rows`: its means, and its squared distances from those.
template <int STRIP> void pool_moments(ColumnSplit cut, In partial, Out mean, Out variance, int width, int rows, int tile_rows) {
    auto add = [&](int, int tile, int column, float* sums) {
        const float count = min(tile_rows, rows - tile * tile_rows), offset = partial[2 * tile * width + column] - partial[column];
        sums[0] += count * offset, sums[1] += partial[(2 * tile + 1) * width + column] + count * offset * offset;
    };
    down_columns<STRIP, 2>(width, cut, add, [&](int, int column, float* sums) {
        const float offset = sums[0] / rows;
        mean[column] = partial[column] + offset, variance[column] = relu(sums[1] / rows - offset * offset);
    });
}

// Adds up pairs of rows that other kernels have left. With `stats`, the first of each pair has not been divided by the deviation.
template <int STRIP> void pool_affine_gradient(ColumnSplit cut, In partial, Statistics stats, Out d_weight, Out d_bias, int width) {
    auto add = [&](int, int pair, int column, float* sums) {
        sums[0] += partial[2 * pair * width + column], sums[1] += partial[(2 * pair + 1) * width + column];
    };
    down_columns<STRIP, 2>(width, cut, add, [&](int, int column, float* sums) {
        d_weight[column] = sums[0] * (stats.variance ? stats.scales<1>(column)[0] : 1), d_bias[column] = sums[1];
    });
}

// A batch-norm whose statistics are known. With no bias and no mean, it is its own gradient.
struct Normalization {
    Reader weight, bias;
    Statistics stats;

    // Returns the function that applies it to a pack of these columns.
    template <int N> auto of_columns(int column) const {
        const Pack<N> means = stats.mean.load<N>(column), scales = stats.scales<N>(column), weights = weight.load<N>(column), biases = bias.load<N>(column);
        return [=](Pack<N> x) { return pack_of<N>([&](int at) { return (x[at] - means[at]) * (scales[at] * weights[at]) + biases[at]; }); };
    }
};

// The epilogue's addend may go through a batch-norm of its own first.
template <int N, int TURNS, int WIDTH, bool RELU, class Epilogue>
void batch_norm(Reader x, Normalization own, Normalization of_addend, Writer y, Epilogue epilogue, int rows) {
    const ColumnWalk<N, TURNS, WIDTH> walk;
    const auto normalize = own.of_columns<N>(walk.column), normalize_addend = of_addend.of_columns<N>(walk.column);
    walk.each(rows, [&](unsigned index) {
        auto read = epilogue.template operands<N>(index);
        if (of_addend.weight) read.addend = normalize_addend(read.addend);
        epilogue.store_result(y, index, epilogue.result(read, relu_if<RELU>(normalize(x.load<N>(index)))));
    });
}

template <int STRIP, int N, int WIDTH> void affine_gradient(ColumnSplit cut, Reader x, Reader dy, Statistics stats, Out d_weight, Out d_bias) {
    auto add = [&](int, int row, int pack, float* sums) {
        const Pack<N> values = x.load<N>(row * WIDTH + pack * N), slopes = dy.load<N>(row * WIDTH + pack * N), means = stats.mean.load<N>(pack * N);
        unrolled<N>([&](int at) { sums[at] += slopes[at] * (values[at] - means[at]), sums[N + at] += slopes[at]; });
    };
    down_columns<STRIP, 2 * N>(WIDTH / N, cut, add, [&](int, int pack, float* sums) {
        const Pack<N> scales = stats.scales<N>(pack * N);
        unrolled<N>([&](int at) { d_weight[pack * N + at] = sums[at] * scales[at], d_bias[pack * N + at] = sums[N + at]; });
    });
}

template <int N, int TURNS, int WIDTH>
void batch_norm_gradient(Reader x, Reader dy, Reader weight, Statistics stats, Reader d_weight, Reader d_bias, Writer dx, int rows) {
    const ColumnWalk<N, TURNS, WIDTH> walk;
    const Pack<N> means = stats.mean.load<N>(walk.column), scales = stats.scales<N>(walk.column), weights = weight.load<N>(walk.column);
    const Pack<N> d_weights = d_weight.load<N>(walk.column), d_biases = d_bias.load<N>(walk.column);
    const float share = 1.0f / rows;
    walk.each(rows, [&](unsigned index) {
        const Pack<N> values = x.load<N>(index), slopes = dy.load<N>(index);
        dx.store(index, pack_of<N>([&](int at) {
            const float common = share * d_biases[at] + (values[at] - means[at]) * (share * scales[at] * d_weights[at]);
            return (slopes[at] - common) * (weights[at] * scales[at]);
        }));
    });
}

// What NCCL has gathered from the replicas of a model: `stride` values of each. `samples` says how many each stands for.
struct Replicas {
    In samples, values;
    int count, stride;

    double total() const {
        double sum = 0;
        for (int replica = 0; replica < count; replica++) sum += samples[replica];
        return sum;
    }

    // The mean of `term(a replica's values)`, by their samples. Every GPU adds the same terms in the same order.
    template <class Term> double mean(Term term) const {
        const double all = total();
        double sum = 0;
        for (int replica = 0; replica < count; replica++) {
            if (samples[replica] > 0) sum += samples[replica] / all * term(values + replica * stride);
        }
        return sum;
    }
};

void average_replicas(Replicas replicas, Out mean, int count) {
    each<1>(count, [&](int index) { mean[index] = replicas.mean([&](In own) { return own[index]; }); });
}

// Each replica has its means, and then its variances. Each of its samples has so many `positions`.
void pool_replicas(Replicas replicas, Out mean, Out variance, Out running_mean, Out running_variance, float momentum, int positions, int width) {
    each<1>(width, [&](int column) {
        const double center = replicas.mean([&](In own) { return own[column]; }), rows = replicas.total() * positions;
        const double spread = replicas.mean([&](In own) { return own[width + column] + (own[column] - center) * (own[column] - center); });
        mean[column] = center, variance[column] = spread;
        running_mean[column] += momentum * (center - running_mean[column]);
        running_variance[column] += momentum * (spread * rows / max(rows - 1, 1.0) - running_variance[column]);
    });
}
