// Pooling and depthwise convolutions. `count` is the number of elements that are written.

// `winners` gets the tap of the window that had each maximum.
template <class Y, class X, int CHANNELS> void max_pool(In x, Out y, Out winners, int count) {
    each<1>(count, [&](int index) {
        float best = 0;
        int winner = -1;
        Window<Y, X>::inputs(index / CHANNELS, [&](int pixel, int tap) {
            const float value = x[pixel * CHANNELS + index % CHANNELS];
            if (winner < 0 || value > best || value != value) best = value, winner = tap;
        });
        y[index] = best, winners[index] = winner;
    });
}

template <class Y, class X, int CHANNELS, class Epilogue> void max_pool_gradient(In dy, In winners, Out dx, Epilogue epilogue, int count) {
    each(count, [&](int index) {
        float sum = 0;
        Window<Y, X>::outputs(index / CHANNELS, [&](int pixel, int tap) {
            const int at = pixel * CHANNELS + index % CHANNELS;
            const float gradient = dy[at];
            sum += winners[at] == tap ? gradient : 0;
        });
        epilogue.store(dx, index, sum);
    });
}

// Padding counts towards a mean, but what hangs over the padding does not.
template <class Y, class X> float area(Pixel<Y::OUTPUT, X::OUTPUT> to) {
    return min(Y::KERNEL, Y::INPUT + Y::PAD - Y::input_of(to.y, 0)) * min(X::KERNEL, X::INPUT + X::PAD - X::input_of(to.x, 0));
}

template <class Y, class X, int CHANNELS> void average_pool(In x, Out y, int count) {
    each<1>(count, [&](int index) {
        float sum = 0;
        Window<Y, X>::inputs(index / CHANNELS, [&](int pixel, int) { sum += x[pixel * CHANNELS + index % CHANNELS]; });
        y[index] = sum / area<Y, X>(index / CHANNELS);
    });
}

template <class Y, class X, int CHANNELS, class Epilogue> void average_pool_gradient(In dy, Out dx, Epilogue epilogue, int count) {
    each(count, [&](int index) {
        float sum = 0;
        Window<Y, X>::outputs(index / CHANNELS, [&](int pixel, int) { sum += dy[pixel * CHANNELS + index % CHANNELS] / area<Y, X>(pixel); });
        epilogue.store(dx, index, sum);
    });
}

template <class Y, class X, int CHANNELS, int FILTERS, bool RELU, class Epilogue> void depthwise(In x, In weight, In bias, Out y, Epilogue epilogue, int count) {
    each(count, [&](int index) {
        const int filter = index % FILTERS;
        float sum = bias ? bias[filter] : 0;
        Window<Y, X>::inputs(index / FILTERS, [&](int pixel, int tap) {
            sum += rounded(x[pixel * CHANNELS + filter / (FILTERS / CHANNELS)]) * rounded(weight[tap * FILTERS + filter]);
        });
        epilogue.store(y, index, RELU ? relu(sum) : sum);
    });
}

template <class Y, class X, int CHANNELS, int FILTERS, class Epilogue> void depthwise_input_gradient(In dy, In weight, Out dx, Epilogue epilogue, int count) {
    each(count, [&](int index) {
        float sum = 0;
        Window<Y, X>::outputs(index / CHANNELS, [&](int pixel, int tap) {
            for (int copy = 0; copy < FILTERS / CHANNELS; copy++) {
                const int filter = index % CHANNELS * (FILTERS / CHANNELS) + copy;
                sum += rounded(dy[pixel * FILTERS + filter]) * rounded(weight[tap * FILTERS + filter]);
            }
        });
        epilogue.store(dx, index, sum);
    });
}

// Each set of `down_columns` is one row of the kernel.
template <int STRIP, class Y, class X, int CHANNELS, int FILTERS> void depthwise_weight_gradient(ColumnSplit cut, In x, In dy, Out dw) {
    auto add = [&](int down, int pixel, int filter, float* sums) {
        const Pixel<Y::OUTPUT, X::OUTPUT> to(pixel);
        const int y = Y::input_of(to.y, down);
        const float gradient = rounded(dy[pixel * FILTERS + filter]);
#pragma unroll
        for (int across = 0; across < X::KERNEL; across++) {
            const int column = X::input_of(to.x, across), from = Pixel<Y::INPUT, X::INPUT>::at(to.sample, y, column);
            const bool inside = within(y, Y::INPUT) && within(column, X::INPUT);
            sums[across] += gradient * rounded(inside ? x[from * CHANNELS + filter / (FILTERS / CHANNELS)] : 0);
        }
    };
    down_columns<STRIP, X::KERNEL>(FILTERS, cut, add, [&](int down, int filter, float* sums) {
#pragma unroll
        for (int across = 0; across < X::KERNEL; across++) dw[(down * X::KERNEL + across) * FILTERS + filter] = sums[across];
    });
}
