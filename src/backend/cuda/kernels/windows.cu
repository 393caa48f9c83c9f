// The geometry of windows that slide over images, for convolutions and pooling.

// One axis of a window that slides over an image.
template <int INPUT_, int OUTPUT_, int KERNEL_, int STRIDE_, int DILATION_, int PAD_> struct Axis {
    static constexpr int INPUT = INPUT_, OUTPUT = OUTPUT_, KERNEL = KERNEL_, STRIDE = STRIDE_, DILATION = DILATION_, PAD = PAD_;
    // Inputs that are `PHASES` apart are read by the same taps: `first_tap`, and `TAPS` in all that are `PHASES` apart.
    static constexpr int PHASES = DILATION == 1 ? STRIDE : 1, TAPS = (KERNEL + PHASES - 1) / PHASES;

    // The input that a tap of an output reads, which may lie in the padding.
    static int input_of(int output, int tap) { return output * STRIDE - PAD + tap * DILATION; }

    static int first_tap(int input) { return unsigned(input + PAD) % PHASES; }

    // How many of the `TAPS` of an input lie inside the kernel.
    static unsigned taps_of(int input) { return KERNEL % PHASES == 0 ? TAPS : unsigned(KERNEL - first_tap(input) + PHASES - 1) / PHASES; }

    // The output for which `tap`, one of those of its phase, reads `input`; or -1.
    static int output_of(int input, int tap) {
        const int reach = input + PAD - tap * DILATION;
        const bool is_read = within(reach, OUTPUT * STRIDE) && (KERNEL % PHASES == 0 || tap < KERNEL);
        return is_read && (PHASES == STRIDE || unsigned(reach) % STRIDE == 0) ? unsigned(reach) / STRIDE : -1;
    }
};

// A position in a batch of images.
template <int HEIGHT, int WIDTH> struct Pixel {
    const int sample, y, x;
    Pixel(unsigned index) : sample(index / (HEIGHT * WIDTH)), y(index / WIDTH % HEIGHT), x(index % WIDTH) {}
    static int at(int sample, int y, int x) { return (sample * HEIGHT + y) * WIDTH + x; }
};

template <class Y, class X> struct Window {
    using Input = Pixel<Y::INPUT, X::INPUT>;
    using Output = Pixel<Y::OUTPUT, X::OUTPUT>;

    // Calls `visit(input pixel, tap, inside)` for each tap of an output. One that is not inside the image gets pixel 0,
    // so that the loads of all taps can be under way together.
    template <class Visit> static void inputs(Output to, Visit visit) {
#pragma unroll(Y::KERNEL * X::KERNEL <= 9 ? Y::KERNEL : 1)
        for (int down = 0; down < Y::KERNEL; down++) {
#pragma unroll(X::KERNEL <= 8 ? X::KERNEL : 4)
            for (int across = 0; across < X::KERNEL; across++) {
                const int y = Y::input_of(to.y, down), x = X::input_of(to.x, across);
                const bool inside = within(y, Y::INPUT) && within(x, X::INPUT);
                visit(inside ? Input::at(to.sample, y, x) : 0, down * X::KERNEL + across, inside);
            }
        }
    }

    // Likewise, calls `visit(output pixel, tap, inside)` for each output that may read an input.
    template <class Visit> static void outputs(Input from, Visit visit) {
#pragma unroll(Y::TAPS * X::TAPS <= 9 ? Y::TAPS : 1)
        for (int row = 0; row < Y::TAPS; row++) {
#pragma unroll(X::TAPS <= 8 ? X::TAPS : 4)
            for (int column = 0; column < X::TAPS; column++) {
                const int down = Y::first_tap(from.y) + row * Y::PHASES, across = X::first_tap(from.x) + column * X::PHASES;
                const int y = Y::output_of(from.y, down), x = X::output_of(from.x, across);
                const bool inside = y >= 0 && x >= 0;
                visit(inside ? Output::at(from.sample, y, x) : 0, inside ? down * X::KERNEL + across : 0, inside);
            }
        }
    }
};
