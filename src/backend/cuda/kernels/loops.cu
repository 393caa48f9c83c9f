// What the generated loops of tensor code call. `loops.rs` writes the loops themselves.

// Unlike `fmaxf` and `fminf`, these keep a NaN.
float maximum(float a, float b) { return b > a || b != b ? b : a; }
float minimum(float a, float b) { return b < a || b != b ? b : a; }

float sum_of(float a, float b) { return a + b; }
float sign(float x) { return (x > 0) - (x < 0); }

template <Activation KIND> Epilogue<NOTHING, KIND> activation(float leak) { return {nullptr, nullptr, nullptr, nullptr, leak}; }

void fill(Out y, float value, int count) {
    each(count, [&](int index) { y[index] = value; });
}
