// Element-wise operations. `count` is the number of elements that are written.

template <class Epilogue> void epilogue_alone(In x, Out y, Epilogue epilogue, int count) {
    each(count, [&](int index) { epilogue.store(y, index, x[index]); });
}

void power(In x, Out y, float factor, float offset, float scale, float exponent, int count) {
    each(count, [&](int index) { y[index] = factor * expf(exponent * logf(offset + scale * x[index])); });
}

void add(In a, In b, Out y, int count) {
    each(count, [&](int index) { y[index] = a[index] + b[index]; });
}

void multiply(In a, In b, Out y, int count) {
    each(count, [&](int index) { y[index] = a[index] * b[index]; });
}

void scale(In x, Out y, float factor, int count) {
    each(count, [&](int index) { y[index] = x[index] * factor; });
}

void scale_by(In x, In factor, Out y, int count) { scale(x, y, *factor, count); }

// Draws the same mask as `Key::dropout_mask`, with one key for each sample.
template <int WIDTH> void dropout_masks(In keys, Out mask, float rate, int count) {
    each(count, [&](int index) {
        unsigned long long z = ((const unsigned long long*)keys)[index / WIDTH] + 0x9e3779b97f4a7c15ull * (index % WIDTH + 1);
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
        z = (z ^ z >> 27) * 0x94d049bb133111ebull;
        const float uniform = unsigned((z ^ z >> 31) >> 40) / 16777216.0f;
        mask[index] = uniform < rate ? 0 : 1 / (1 - rate);
    });
}
