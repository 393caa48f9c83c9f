// Tiles of bf16 in shared memory, and their products on tensor cores: by warpgroups on Hopper, and else by warps.

// A kernel's dynamic shared memory. The swizzle goes by address, so it starts at a multiple of 1,024.
extern __shared__ __align__(1024) float stages[];

// A matrix that starts so many bytes into `stages`. Each 64 columns are a block with rows of 128 bytes. A row's eight chunks
// are swizzled by its number, so that the same chunk of eight rows lies in all banks. `wgmma` calls that the 128-byte swizzle.
template <int ROWS_, int COLUMNS> struct Tile {
    static constexpr int ROWS = ROWS_, BYTES = (COLUMNS + 63) / 64 * ROWS * 128;
    unsigned start;

    unsigned offset(unsigned row, unsigned column) const { return start + (column / 64 * ROWS + row) * 128 + (column / 8 % 8 ^ row % 8) * 16 + column % 8 * 2; }
    unsigned address(unsigned row, unsigned column) const { return unsigned(__cvta_generic_to_shared(stages)) + offset(row, column); }
    template <int N> Words<N>& pairs(unsigned row, unsigned column) const { return *(Words<N>*)((char*)stages + offset(row, column)); }

    // Calls `visit(turn, row, column)` for each chunk of eight columns that this thread moves.
    template <int BLOCK> static constexpr int TURNS = (ROWS * COLUMNS / 8 + BLOCK - 1) / BLOCK;
    template <int BLOCK, class Visit> static __forceinline__ void each_chunk(Visit visit) {
        constexpr unsigned ACROSS = COLUMNS / 8, AT_ONCE = BLOCK / ACROSS;
        if (AT_ONCE > ROWS && threadIdx.x / ACROSS >= ROWS) return;
        unrolled<TURNS<BLOCK>>([&](int turn) { visit(turn, threadIdx.x / ACROSS + turn * AT_ONCE, threadIdx.x % ACROSS * 8); });
    }

    // Fills the tile with what `locate(row, column)` finds, `VECTOR` neighbours at a time. Pairs of bf16 are copied
    // asynchronously. Anything else goes through registers, where it is rounded.
    template <int BLOCK, int VECTOR, bool REREAD = false, class Locate> __forceinline__ void fetch(Reader source, Locate locate) const {
        if constexpr (VECTOR > 1) {
            if (source.format == BF16S) {
                return each_chunk<BLOCK>([&](int, unsigned row, unsigned column) {
                    unrolled<8 / VECTOR>([&](int part) {
                        const Location location = locate(row, column + part * VECTOR);
                        start_copy<2 * VECTOR, REREAD>(address(row, column) + 2 * part * VECTOR, (const bf16*)source.start + unsigned(location.offset), location.inside);
                    });
                });
            }
        }
        Pack<8> chunks[TURNS<BLOCK>];
        each_chunk<BLOCK>([&](int turn, unsigned row, unsigned column) {
            unrolled<8 / VECTOR>([&](int part) {
                const Location location = locate(row, column + part * VECTOR);
                const Pack<VECTOR> read = location.inside ? source.load<VECTOR>(location.offset) : Pack<VECTOR>{};
                unrolled<VECTOR>([&](int at) { chunks[turn][part * VECTOR + at] = read[at]; });
            });
        });
        each_chunk<BLOCK>([&](int turn, unsigned row, unsigned column) { pairs<4>(row, column) = bf16_pairs(chunks[turn]); });
    }
};

// A tile as the rows of A or the columns of B, which are its lines. If k does not go along its rows, it goes down them.
template <class Tile, bool ALONG_K_> struct Factor {
    static constexpr bool ALONG_K = ALONG_K_;
    Tile tile;

    // Reads a thread's share of 16 lines × 16 along k, as `multiply_add` wants those of A.
    void read(int line, int k, unsigned (&x)[4]) const {
        const unsigned lane = threadIdx.x % WARP;
        load_matrices<!ALONG_K>(ALONG_K ? tile.address(line + lane % 16, k + lane / 16 * 8) : tile.address(k + lane % 8 + lane / 16 * 8, line + lane / 8 % 2 * 8), x);
    }

    // The matrix descriptor of `wgmma`: the address, the bytes to the next 64 columns and to the next 8 rows, and the swizzle.
    unsigned long long descriptor(unsigned line, unsigned k) const {
        const unsigned row = ALONG_K ? line : k, column = ALONG_K ? k : line;
        const unsigned address = tile.address(0, 0) / 16 % (1 << 14) + (column / 64 * Tile::ROWS + row) * 8 + column % 64 / 8;
        return (address | Tile::ROWS * 8 << 16) | (64ull | 1ull << 30) << 32;
    }
};

template <bool ALONG_K, class Tile> Factor<Tile, ALONG_K> factor(Tile tile) { return {tile}; }

// Each warp's 16 rows of a product. Of each eight columns, a thread has two neighbours in one row and the two that are eight
// rows below them. A product that was started must be awaited before its sums are read or its factors overwritten.
template <int COLUMNS> struct Products {
    static constexpr bool BY_WARPGROUP = HOPPER && COLUMNS >= 64;
    // The columns of one `wgmma`.
    static constexpr int WIDE = COLUMNS < 128 ? COLUMNS : 128;
    float values[COLUMNS / 2];

    static int row(int index) { return threadIdx.x / WARP * 16 + index % 4 / 2 * 8 + threadIdx.x % WARP / 4; }
    static int column(int index) { return index / 4 * 8 + threadIdx.x % 4 * 2 + index % 2; }

    // Calls `visit` with the index of each sum in the upper or the lower of the thread's two rows.
    template <class Visit> static __forceinline__ void in_row(int half, Visit visit) {
        unrolled<COLUMNS / 4>([&](int one) { visit(one / 2 * 4 + 2 * half + one % 2); });
    }

    void clear() {
        unrolled<COLUMNS / 2>([&](int index) { values[index] = 0; });
    }

    // Starts to multiply `a` by `b`, `DEPTH` deep. The product is added to the sums if it `ADDS`, and else replaces them.
    template <int DEPTH, bool ADDS, class A, class B> __forceinline__ void start(A a, B b) {
#if HOPPER
        if constexpr (BY_WARPGROUP) {
            if (ADDS) pin_all();
            begin_group_of_products();
            const unsigned top = __shfl_sync(~0u, threadIdx.x / 128 * 64, 0);
            unrolled<DEPTH / 16>([&](int step) {
                unrolled<COLUMNS / WIDE>([&](int part) {
                    start_product<WIDE, A::ALONG_K, B::ALONG_K>(values + part * WIDE / 2, a.descriptor(top, 16 * step), b.descriptor(part * WIDE, 16 * step), ADDS || step > 0);
                });
            });
            return end_group_of_products();
        }
#endif
        if (!ADDS) clear();
        unrolled<DEPTH / 16>([&](int step) {
            unsigned own[4];
            a.read(threadIdx.x / WARP * 16, 16 * step, own);
            add_by_warp(own, b, 16 * step);
        });
    }

    // Starts to add the product of `weights`, which are rounded for it, and `b`.
    template <int DEPTH, class B> __forceinline__ void start_weighted(const Products<DEPTH>& weights, B b) {
        unsigned pairs[DEPTH / 16][4];
        unrolled<DEPTH / 4>([&](int pair) { pairs[pair / 4][pair % 4] = bf16_pair(weights.values[2 * pair], weights.values[2 * pair + 1]); });
#if HOPPER
        if constexpr (BY_WARPGROUP) {
            unrolled<DEPTH / 4>([&](int pair) { pin(pairs[pair / 4][pair % 4]); });
            pin_all();
            begin_group_of_products();
            unrolled<DEPTH / 16>([&](int step) { start_product<COLUMNS, B::ALONG_K>(values, pairs[step], b.descriptor(0, 16 * step)); });
            return end_group_of_products();
        }
#endif
        unrolled<DEPTH / 16>([&](int step) { add_by_warp(pairs[step], b, 16 * step); });
    }

    // Waits for all but the last `UNDER_WAY` products that the warpgroup has started.
    template <int UNDER_WAY = 0> __forceinline__ void await() {
#if HOPPER
        if constexpr (BY_WARPGROUP) await_products<UNDER_WAY>(), pin_all();
#endif
    }

#if HOPPER
    __forceinline__ void pin_all() {
        unrolled<COLUMNS / 2>([&](int index) { pin(values[index]); });
    }
#endif

    template <class B> __forceinline__ void add_by_warp(const unsigned (&a)[4], B b, int k) {
        unrolled<COLUMNS / 16>([&](int across) {
            unsigned own[4];
            b.read(16 * across, k, own);
            multiply_add<true>(values + 8 * across, a, own[0], own[2]);
            multiply_add<true>(values + 8 * across + 4, a, own[1], own[3]);
        });
    }
};
