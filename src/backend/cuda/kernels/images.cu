// Pooling and depthwise convolutions. A thread writes one of the `packs` of `N` channels.

// `winners` gets the tap of the window that had each maximum.
template <int N, class Y, class X, int CHANNELS> void max_pool(Reader x, Writer y, Writer winners, int packs) {
    each_pack<N>(packs, [&](unsigned index) {
        Pack<N> best = {}, winner = {};
        bool is_first = true;
        Window<Y, X>::inputs(index / CHANNELS, [&](int pixel, int tap, bool inside) {
            const Pack<N> values = x.load<N>(pixel * CHANNELS + index % CHANNELS);
            unrolled<N>([&](int at) {
                const bool wins = inside & (is_first | (values[at] > best[at]) | (values[at] != values[at]));
                best[at] = wins ? values[at] : best[at], winner[at] = wins ? tap : winner[at];
            });
            is_first &= !inside;
        });
        y.store(index, best), winners.store(index, winner);
    });
}

template <int N, class Y, class X, int CHANNELS, class Epilogue> void max_pool_gradient(Reader dy, Reader winners, Writer dx, Epilogue epilogue, int packs) {
    each_pack<N>(packs, [&](unsigned index) {
        Pack<N> sums = {};
        Window<Y, X>::outputs(index / CHANNELS, [&](int pixel, int tap, bool inside) {
            const Pack<N> slopes = dy.load<N>(pixel * CHANNELS + index % CHANNELS), winner = winners.load<N>(pixel * CHANNELS + index % CHANNELS);
            unrolled<N>([&](int at) { sums[at] += inside && winner[at] == tap ? slopes[at] : 0; });
        });
        epilogue.store(dx, index, sums);
    });
}

// Padding counts towards a mean, but what hangs over the padding does not.
template <class Y, class X> float area(Pixel<Y::OUTPUT, X::OUTPUT> to) {
    return min(Y::KERNEL, Y::INPUT + Y::PAD - Y::input_of(to.y, 0)) * min(X::KERNEL, X::INPUT + X::PAD - X::input_of(to.x, 0));
}

template <int N, class Y, class X, int CHANNELS> void average_pool(Reader x, Writer y, int packs) {
    each_pack<N>(packs, [&](unsigned index) {
        Pack<N> sums = {};
        Window<Y, X>::inputs(index / CHANNELS, [&](int pixel, int, bool inside) {
            const Pack<N> values = x.load<N>(pixel * CHANNELS + index % CHANNELS);
            unrolled<N>([&](int at) { sums[at] += inside ? values[at] : 0; });
        });
        y.store(index, pack_of<N>([&](int at) { return sums[at] / area<Y, X>(index / CHANNELS); }));
    });
}

template <int N, class Y, class X, int CHANNELS, class Epilogue> void average_pool_gradient(Reader dy, Writer dx, Epilogue epilogue, int packs) {
    each_pack<N>(packs, [&](unsigned index) {
        Pack<N> sums = {};
        Window<Y, X>::outputs(index / CHANNELS, [&](int pixel, int, bool inside) {
            const Pack<N> slopes = dy.load<N>(pixel * CHANNELS + index % CHANNELS);
            const float share = 1 / area<Y, X>(pixel);
            unrolled<N>([&](int at) { sums[at] += inside ? slopes[at] * share : 0; });
        });
        epilogue.store(dx, index, sums);
    });
}

// Loads an operand of a depthwise convolution, whose products are those of a matmul.
template <int N> Pack<N> factors(Reader tensor, unsigned index) {
    const Pack<N> read = tensor.load<N>(index);
    return pack_of<N>([&](int at) { return tensor.format == BF16S ? read[at] : rounded(read[at]); });
}

// `N` is 1 unless each channel has one filter.
template <int N, class Y, class X, int CHANNELS, int FILTERS, bool RELU, class Epilogue>
void depthwise(Reader x, Reader weight, Reader bias, Writer y, Epilogue epilogue, int packs) {
    each_pack<N>(packs, [&](unsigned index) {
        const int filter = index % FILTERS;
        Pack<N> sums = bias.load<N>(filter);
        Window<Y, X>::inputs(index / FILTERS, [&](int pixel, int tap, bool inside) {
            const Pack<N> values = factors<N>(x, pixel * CHANNELS + filter / (FILTERS / CHANNELS)), weights = factors<N>(weight, tap * FILTERS + filter);
            if (inside) unrolled<N>([&](int at) { sums[at] += values[at] * weights[at]; });
        });
        epilogue.store(y, index, relu_if<RELU>(sums));
    });
}

template <int N, class Y, class X, int CHANNELS, int FILTERS, class Epilogue>
void depthwise_input_gradient(Reader dy, Reader weight, Writer dx, Epilogue epilogue, int packs) {
    each_pack<N>(packs, [&](unsigned index) {
        Pack<N> sums = {};
        Window<Y, X>::outputs(index / CHANNELS, [&](int pixel, int tap, bool inside) {
            for (int copy = 0; copy < FILTERS / CHANNELS; copy++) {
                const int filter = index % CHANNELS * (FILTERS / CHANNELS) + copy;
                const Pack<N> slopes = factors<N>(dy, pixel * FILTERS + filter), weights = factors<N>(weight, tap * FILTERS + filter);
                if (inside) unrolled<N>([&](int at) { sums[at] += slopes[at] * weights[at]; });
            }
        });
        epilogue.store(dx, index, sums);
    });
}

// Each set of `down_columns` is one row of the kernel.
template <int STRIP, int N, class Y, class X, int CHANNELS, int FILTERS> void depthwise_weight_gradient(ColumnSplit cut, Reader x, Reader dy, Writer dw) {
    auto add = [&](int down, int pixel, int pack, float* sums) {
        const Pixel<Y::OUTPUT, X::OUTPUT> to(pixel);
        const int y = Y::input_of(to.y, down);
        const Pack<N> slopes = factors<N>(dy, pixel * FILTERS + pack * N);
        unrolled<X::KERNEL>([&](int across) {
            const int column = X::input_of(to.x, across), from = Pixel<Y::INPUT, X::INPUT>::at(to.sample, y, column);
            const bool inside = within(y, Y::INPUT) && within(column, X::INPUT);
            const Pack<N> values = factors<N>(x, inside ? from * CHANNELS + pack * N / (FILTERS / CHANNELS) : 0);
            unrolled<N>([&](int at) { sums[across * N + at] += inside ? slopes[at] * values[at] : 0; });
        });
    };
    down_columns<STRIP, X::KERNEL * N>(FILTERS / N, cut, add, [&](int down, int pack, float* sums) {
        unrolled<X::KERNEL>([&](int across) {
            dw.store((down * X::KERNEL + across) * FILTERS + pack * N, pack_of<N>([&](int at) { return sums[across * N + at]; }));
        });
    });
}
