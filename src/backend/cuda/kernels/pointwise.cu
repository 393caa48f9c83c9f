// Element-wise operations. `count` is the number of elements that are written.

void power(In x, Out y, float factor, float offset, float scale, float exponent, int count) {
    each(count, [&](int index) { y[index] = factor * expf(exponent * logf(offset + scale * x[index])); });
}

template <int WIDTH> void dropout_masks(In keys, Out mask, float rate, int count) {
    each(count, [&](int index) { mask[index] = dropout_factor(keys, index / WIDTH, index % WIDTH, rate); });
}

// Without `x`, it changes `y` in place.
template <int WIDTH> void drop_out(In keys, In x, Out y, float rate, int count) {
    each(count, [&](int index) { y[index] = (x ? x[index] : y[index]) * dropout_factor(keys, index / WIDTH, index % WIDTH, rate); });
}

// Draws as `Key::uniform` or `Key::normal` does.
template <int WIDTH, bool NORMAL> void draw(In keys, Out y, int count) {
    each(count, [&](int index) {
        const unsigned long long bits = random_bits(keys, index / WIDTH, index % WIDTH);
        const float radius = (float(unsigned(bits >> 32)) + 0.5f) / 4294967296.0f, angle = (unsigned(bits) >> 8) / 16777216.0f;
        y[index] = NORMAL ? sqrtf(-2 * logf(radius)) * cosf(6.2831855f * angle) : uniform(bits);
    });
}

// Applies an epilogue to what cuBLASLt has left in `x`. If it `REWRITES` nothing, it only writes what goes beside.
template <int N, bool RELU, bool REWRITES, class Epilogue> void finish_product(Writer x, Epilogue epilogue, int packs) {
    each_pack<N, 2>(packs, [&](unsigned index) { epilogue.store(REWRITES ? x : Writer(), index, relu_if<RELU>(x.load<N>(index))); });
}
