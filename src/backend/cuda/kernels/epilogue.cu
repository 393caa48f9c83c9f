// The activations, and the fused epilogue that `program::Epilogue` describes: what is done to each result on its way to memory.

// Unlike `fmaxf`, it keeps a NaN.
float relu(float x) { return x < 0 ? 0 : x; }

float sigmoid(float x) { return 1 / (1 + expf(-x)); }

float normal_density(float x) { return 0.39894228f * exp2f(x * x * (-0.5f * LOG2_E)); }

// In bf16 it is formula 26.2.17 of Abramowitz and Stegun, which is within 1e-7 and takes half the instructions of `erff`.
float normal_cdf(float x) {
    if (!BF16) return 0.5f + 0.5f * erff(x * 0.70710678f);
    const float t = __fdividef(1, 1 + 0.2316419f * fabsf(x));
    const float tail = normal_density(x) * t * (0.31938153f + t * (-0.35656378f + t * (1.78147794f + t * (-1.82125598f + t * 1.33027443f))));
    return x > 0 ? 1 - tail : tail;
}

enum Activation { RELU, LEAKY_RELU, GELU, SILU, TANH, SIGMOID };
enum Last { NOTHING, ACTIVATE, ACTIVATE_BESIDE, GRADIENT };

template <Last LAST = NOTHING, Activation KIND = RELU> struct Epilogue {
    // `kept` is the activation's output or its input, as `Activation::gradient_reads_output` says.
    Reader addend, kept;
    Writer beside, copy;
    float leak;

    float activated(float x) const {
        switch (KIND) {
            case RELU: return relu(x);
            case LEAKY_RELU: return x > 0 ? x : leak * x;
            case GELU: return x * normal_cdf(x);
            case SILU: return x * sigmoid(x);
            case TANH: return tanhf(x);
            default: return sigmoid(x);
        }
    }

    float gradient(float x, float dy) const {
        switch (KIND) {
            case RELU: return x > 0 ? dy : 0;
            case LEAKY_RELU: return x > 0 ? dy : leak * dy;
            case GELU: return dy * (normal_cdf(x) + x * normal_density(x));
            case SILU: return dy * sigmoid(x) * (1 + x * (1 - sigmoid(x)));
            case TANH: return dy * (1 - x * x);
            default: return dy * x * (1 - x);
        }
    }

    // The epilogue's operands for one pack. A kernel that asks for several at once waits for memory only once.
    template <int N> struct Operands {
        Pack<N> addend, kept;
    };
    template <int N> __forceinline__ Operands<N> operands(unsigned index) const { return {addend.load<N>(index), kept.load<N>(index)}; }

    template <int N> __forceinline__ Pack<N> result(const Operands<N>& read, Pack<N> x) const {
        return pack_of<N>([&](int at) {
            const float sum = addend ? x[at] + read.addend[at] : x[at];
            return LAST == ACTIVATE ? activated(sum) : LAST == GRADIENT ? gradient(read.kept[at], sum) : sum;
        });
    }

    template <int N> __forceinline__ void store_result(Writer y, unsigned index, Pack<N> x) const {
        y.store(index, x), copy.store(index, x);
        if (LAST == ACTIVATE_BESIDE) beside.store(index, pack_of<N>([&](int at) { return activated(x[at]); }));
    }

    template <int N> __forceinline__ void store(Writer y, unsigned index, Pack<N> x) const { store_result(y, index, result(operands<N>(index), x)); }

    __forceinline__ void store(Writer y, unsigned index, float x) const { store(y, index, Pack<1>{x}); }
};

template <bool RELU, int N> Pack<N> relu_if(Pack<N> x) {
    return pack_of<N>([&](int at) { return RELU ? relu(x[at]) : x[at]; });
}
