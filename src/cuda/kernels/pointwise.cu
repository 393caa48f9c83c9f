// Operations on each element. `count` is that of the elements that are written.

enum Activation { RELU, LEAKY_RELU, GELU, SILU, TANH, SIGMOID };

float normal_cdf(float x) { return 0.5f + 0.5f * erff(x * 0.70710678f); }

template <Activation KIND> void activate(In input, Out y, float leak, int count) {
    each(count, [&](int index) {
        const float x = input[index];
        if (KIND == RELU) y[index] = relu(x);
        if (KIND == LEAKY_RELU) y[index] = x > 0 ? x : leak * x;
        if (KIND == GELU) y[index] = x * normal_cdf(x);
        if (KIND == SILU) y[index] = x * sigmoid(x);
        if (KIND == TANH) y[index] = tanhf(x);
        if (KIND == SIGMOID) y[index] = sigmoid(x);
    });
}

// `kept` is the output or the input, as `Activation::gradient_reads_output` says.
template <Activation KIND> void activation_gradient(In kept, In dy, Out dx, float leak, int count) {
    each(count, [&](int index) {
        const float x = kept[index], gradient = dy[index];
        if (KIND == RELU) dx[index] = x > 0 ? gradient : 0;
        if (KIND == LEAKY_RELU) dx[index] = x > 0 ? gradient : leak * gradient;
        if (KIND == GELU) dx[index] = gradient * (normal_cdf(x) + x * expf(-0.5f * x * x) * 0.39894228f);
        if (KIND == SILU) dx[index] = gradient * sigmoid(x) * (1 + x * (1 - sigmoid(x)));
        if (KIND == TANH) dx[index] = gradient * (1 - x * x);
        if (KIND == SIGMOID) dx[index] = gradient * x * (1 - x);
    });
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

// `Key::dropout_mask`, with one key for each sample.
template <int WIDTH> void dropout_masks(In keys, Out mask, float rate, int count) {
    each(count, [&](int index) {
        unsigned long long z = ((const unsigned long long*)keys)[index / WIDTH] + 0x9e3779b97f4a7c15ull * (index % WIDTH + 1);
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
        z = (z ^ z >> 27) * 0x94d049bb133111ebull;
        const float uniform = unsigned((z ^ z >> 31) >> 40) / 16777216.0f;
        mask[index] = uniform < rate ? 0 : 1 / (1 - rate);
    });
}
