// Element-wise operations. `count` is the number of elements that are written.

void power(In x, Out y, float factor, float offset, float scale, float exponent, int count) {
    each(count, [&](int index) { y[index] = factor * expf(exponent * logf(offset + scale * x[index])); });
}

void multiply(In a, In b, Out y, int count) {
    each(count, [&](int index) { y[index] = a[index] * b[index]; });
}

// The same as `Key::bits`, with one key for each `WIDTH` elements.
template <int WIDTH> unsigned long long random_bits(In keys, int index) {
    unsigned long long z = ((const unsigned long long*)keys)[index / WIDTH] + 0x9e3779b97f4a7c15ull * (index % WIDTH + 1);
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    return z ^ z >> 31;
}

float uniform(unsigned long long bits) { return unsigned(bits >> 40) / 16777216.0f; }

// Draws the same mask as `Key::dropout_mask`.
template <int WIDTH> void dropout_masks(In keys, Out mask, float rate, int count) {
    each(count, [&](int index) { mask[index] = uniform(random_bits<WIDTH>(keys, index)) < rate ? 0 : 1 / (1 - rate); });
}

// Draws as `Key::uniform` or `Key::normal` does.
template <int WIDTH, bool NORMAL> void draw(In keys, Out y, int count) {
    each(count, [&](int index) {
        const unsigned long long bits = random_bits<WIDTH>(keys, index);
        const float radius = (float(unsigned(bits >> 32)) + 0.5f) / 4294967296.0f, angle = (unsigned(bits) >> 8) / 16777216.0f;
        y[index] = NORMAL ? sqrtf(-2 * logf(radius)) * cosf(6.2831855f * angle) : uniform(bits);
    });
}
