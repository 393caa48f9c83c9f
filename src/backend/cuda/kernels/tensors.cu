// Tensors in memory, in any of the formats of `program::ElementFormat`. They are channels-last, and none has 2^31 elements.
//
// An entry point makes each `Reader` and `Writer` from a typed pointer, so the compiler knows its format and drops the rest.

// These are for what is always f32.
using In = const float*;
using Out = float*;

struct bf16 {
    unsigned short bits;
};

// One bit for each of eight elements, which says whether it is positive.
struct Signs {
    unsigned char bits;
};

enum Format { ABSENT, FLOATS, BF16S, SIGNS };

// Calls `visit` with each index below `N`, with no loop left in the machine code.
template <int N, class Visit> __forceinline__ void unrolled(Visit visit) {
#pragma unroll
    for (int index = 0; index < N; index++) visit(index);
}

// `N` neighbours of a tensor, which one thread loads or stores together. Their first index is a multiple of `N`.
template <int N> struct Pack {
    float values[N];
    float& operator[](int index) { return values[index]; }
    float operator[](int index) const { return values[index]; }
};

template <int N, class Make> __forceinline__ Pack<N> pack_of(Make make) {
    Pack<N> pack;
    unrolled<N>([&](int index) { pack[index] = make(index); });
    return pack;
}

// The alignment makes the compiler move up to 16 bytes with one instruction.
template <int N> struct alignas(N < 4 ? 4 * N : 16) Words {
    unsigned words[N];
};

template <int N> __forceinline__ Words<N / 2> bf16_pairs(Pack<N> pack) {
    Words<N / 2> pairs;
    unrolled<N / 2>([&](int pair) { pairs.words[pair] = bf16_pair(pack[2 * pair], pack[2 * pair + 1]); });
    return pairs;
}

template <int N> __forceinline__ Pack<N> widened(Words<N / 2> pairs) {
    return pack_of<N>([&](int at) { return __uint_as_float(at % 2 ? pairs.words[at / 2] & 0xffff0000 : pairs.words[at / 2] << 16); });
}

float to_bf16(float x) { return __uint_as_float(bf16_pair(0, x)); }

// Rounds an operand of a matmul to bf16, if that is the precision.
float rounded(float x) { return BF16 ? to_bf16(x) : x; }

// A tensor that is read. An absent one is all zeros.
struct Reader {
    const void* start;
    Format format;

    Reader(decltype(nullptr) = nullptr) : start(nullptr), format(ABSENT) {}
    Reader(const float* start) : start(start), format(FLOATS) {}
    Reader(const bf16* start) : start(start), format(BF16S) {}
    Reader(const Signs* start) : start(start), format(SIGNS) {}
    explicit operator bool() const { return format != ABSENT; }

    template <int N> __forceinline__ Pack<N> load(unsigned index) const {
        if (format == ABSENT) return {};
        if (format == SIGNS) {
            const unsigned bits = ((const Signs*)start)[index / 8].bits >> index % 8;
            return pack_of<N>([&](int at) { return bits >> at & 1 ? 1.0f : 0.0f; });
        }
        if (format == FLOATS) {
            const Words<N> read = *(const Words<N>*)((In)start + index);
            return pack_of<N>([&](int at) { return __uint_as_float(read.words[at]); });
        }
        if constexpr (N == 1) {
            return {__uint_as_float(unsigned(((const bf16*)start)[index].bits) << 16)};
        } else {
            return widened<N>(*(const Words<N / 2>*)((const bf16*)start + index));
        }
    }

    __forceinline__ float operator[](unsigned index) const { return load<1>(index)[0]; }
};

// A tensor that is written, and may be read as well. An absent one takes anything.
struct Writer : Reader {
    Writer(decltype(nullptr) = nullptr) {}
    Writer(float* start) : Reader(start) {}
    Writer(bf16* start) : Reader(start) {}
    Writer(Signs* start) : Reader(start) {}

    // What a later load will make of a pack that is stored here.
    template <int N> __forceinline__ Pack<N> as_stored(Pack<N> pack) const {
        if constexpr (N == 1) {
            return {format == BF16S ? to_bf16(pack[0]) : pack[0]};
        } else {
            return format == BF16S ? widened<N>(bf16_pairs(pack)) : pack;
        }
    }

    template <int N> __forceinline__ void store(unsigned index, Pack<N> pack) const {
        if (format == SIGNS) {
            if (N != 8) __trap();
            unsigned bits = 0;
            unrolled<N>([&](int at) { bits |= pack[at] > 0 ? 1 << at : 0; });
            ((Signs*)start)[index / 8].bits = bits;
        } else if (format == FLOATS) {
            Words<N> words;
            unrolled<N>([&](int at) { words.words[at] = __float_as_uint(pack[at]); });
            *(Words<N>*)((Out)start + index) = words;
        } else if (format == BF16S) {
            if constexpr (N == 1) {
                ((bf16*)start)[index].bits = bf16_pair(pack[0], 0);
            } else {
                *(Words<N / 2>*)((bf16*)start + index) = bf16_pairs(pack);
            }
        }
    }

    __forceinline__ void store(unsigned index, float x) const { store(index, Pack<1>{x}); }
};
