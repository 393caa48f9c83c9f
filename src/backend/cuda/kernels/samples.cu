// Makes a batch from a dataset on the device, with the very bits that `data::transform` gives on the CPU. So no product
// is fused with a sum here. `draws` has the words that `GpuStep` lists for each sample.

// Bytes stand for 0 to 1. Without a `scale`, the samples are left as they are.
template <int WIDTH, bool BYTES> void take_samples(In members, In dataset, Reader mean, Reader scale, Out x, int count) {
    each(count, [&](int index) {
        const int element = index % WIDTH;
        const size_t at = size_t(__float_as_uint(members[index / WIDTH])) * WIDTH + element;
        const float value = BYTES ? ((const unsigned char*)dataset)[at] / 255.0f : dataset[at];
        x[index] = scale ? (value - mean[element]) * scale[element] : value;
    });
}

template <int WIDTH> void normalize_samples(In x, In mean, In scale, Out y, int count) {
    each(count, [&](int index) { y[index] = (x[index] - mean[index % WIDTH]) * scale[index % WIDTH]; });
}

// The position below `len` that `at` is mirrored to. The ends are not repeated.
int reflect(int at, int len) {
    const int period = max(2 * len - 2, 1), rest = (at % period + period) % period;
    return min(rest, period - rest);
}

// One element of a batch of images.
template <int HEIGHT_, int WIDTH_, int CHANNELS> struct Picture : Pixel<HEIGHT_, WIDTH_> {
    static constexpr int HEIGHT = HEIGHT_, WIDTH = WIDTH_, ELEMENTS = HEIGHT * WIDTH * CHANNELS;
    const int pixel, channel;
    Picture(unsigned index) : Pixel<HEIGHT, WIDTH>(index / CHANNELS), pixel(index / CHANNELS), channel(index % CHANNELS) {}

    template <class Word> const Word* own(In draws, int each) const { return (const Word*)draws + this->sample * each; }

    // The same channel of another pixel. What lies outside the image is black.
    float from(In x, int row, int column) const {
        return within(row, HEIGHT) && within(column, WIDTH) ? x[this->at(this->sample, row, column) * CHANNELS + channel] : 0;
    }

    // A region is its top, its left, its height and its width.
    bool is_in(const int* region) const { return within(this->y - region[0], region[2]) && within(this->x - region[1], region[3]); }

    // A blend of the four pixels around a position, as `warp::interpolate` makes it.
    float interpolated(In x, float row, float column) const {
        if (!(row > -1 && row < HEIGHT && column > -1 && column < WIDTH)) return 0;
        const int below = row + 1, right = column + 1;
        const float shares[2] = {row + 1 - below, column + 1 - right};
        float sum = 0, covered = 0;
        unrolled<4>([&](int corner) {
            const int y = below - 1 + corner / 2, across = right - 1 + corner % 2;
            const float weight = __fmul_rn(corner / 2 ? shares[0] : 1 - shares[0], corner % 2 ? shares[1] : 1 - shares[1]);
            if (within(y, HEIGHT) && within(across, WIDTH)) covered += weight, sum += __fmul_rn(weight, from(x, y, across));
        });
        return sum * covered;
    }
};

enum Border { ZEROS, EDGE, REFLECT };

template <class Picture, Border BORDER> void crop(In draws, In x, Out y, int count) {
    auto inside = [](int at, int len) { return BORDER == EDGE ? min(max(at, 0), len - 1) : BORDER == REFLECT ? reflect(at, len) : at; };
    each(count, [&](int index) {
        const Picture at(index);
        const int* start = at.template own<int>(draws, 2);
        y[index] = at.from(x, inside(start[0] + at.y, Picture::HEIGHT), inside(start[1] + at.x, Picture::WIDTH));
    });
}

template <class Picture, bool VERTICAL> void flip(In draws, In x, Out y, int count) {
    each(count, [&](int index) {
        const Picture at(index);
        const bool flips = *at.template own<int>(draws, 2);
        y[index] = at.from(x, flips && VERTICAL ? Picture::HEIGHT - 1 - at.y : at.y, flips && !VERTICAL ? Picture::WIDTH - 1 - at.x : at.x);
    });
}

template <class Picture> void erase(In draws, In x, Out y, int count) {
    each(count, [&](int index) {
        const Picture at(index);
        y[index] = at.is_in(at.template own<int>(draws, 4)) ? 0 : x[index];
    });
}

// The fields of `warp::InverseAffine`.
struct InverseAffine {
    double a, b, c, d, scale, fixed[2], translate[2];
};

template <class Picture, bool BILINEAR> void affine(In draws, In x, Out y, int count) {
    each(count, [&](int index) {
        const Picture at(index);
        const InverseAffine& map = *at.template own<InverseAffine>(draws, 1);
        const double across = at.x - map.fixed[0] - map.translate[0], down = at.y - map.fixed[1] - map.translate[1];
        const double row = (__dmul_rn(map.a, down) - __dmul_rn(map.c, across)) / map.scale + map.fixed[1];
        const double column = (__dmul_rn(map.d, across) - __dmul_rn(map.b, down)) / map.scale + map.fixed[0];
        const bool is_inside = row + 0.5 >= 0 && row + 0.5 < Picture::HEIGHT && column + 0.5 >= 0 && column + 0.5 < Picture::WIDTH;
        y[index] = BILINEAR ? at.interpolated(x, row, column) : is_inside ? at.from(x, row + 0.5, column + 0.5) : 0;
    });
}

// The first sample has none before it, and is not one that the model gets.
template <class Picture, bool BLENDS> void mix(In draws, In x, Out y, int count) {
    each(count, [&](int index) {
        const Picture at(index);
        const int* own = at.template own<int>(draws, 4);
        const float share = __int_as_float(own[0]), other = x[at.sample > 0 ? index - Picture::ELEMENTS : index];
        y[index] = BLENDS ? __fmul_rn(share, x[index]) + __fmul_rn(1 - share, other) : at.is_in(own) ? other : x[index];
    });
}

// These two make an elastic deformation's shifts, which for each pixel are one along x and one along y.
template <class Picture, int TAPS> void smooth_noise_down(In keys, In weights, Out shifts, int count) {
    each(count, [&](int index) {
        const Pixel<Picture::HEIGHT, Picture::WIDTH> at(index / 2);
        float sum = 0;
        for (int tap = 0; tap < TAPS; tap++) {
            const int pixel = reflect(at.y - TAPS / 2 + tap, Picture::HEIGHT) * Picture::WIDTH + at.x;
            sum += __fmul_rn(weights[tap], 2 * uniform(random_bits(keys, at.sample, 2 * pixel + index % 2)) - 1);
        }
        shifts[index] = sum;
    });
}

template <class Picture, int TAPS> void smooth_across(In weights, In rough, Out shifts, int count) {
    each(count, [&](int index) {
        const int column = index / 2 % Picture::WIDTH;
        float sum = 0;
        for (int tap = 0; tap < TAPS; tap++) sum += __fmul_rn(weights[tap], rough[index + 2 * (reflect(column - TAPS / 2 + tap, Picture::WIDTH) - column)]);
        shifts[index] = sum;
    });
}

template <class Picture> void elastic(In shifts, In x, Out y, float reach, int count) {
    each(count, [&](int index) {
        const Picture at(index);
        y[index] = at.interpolated(x, at.y + __fmul_rn(shifts[2 * at.pixel + 1], reach), at.x + __fmul_rn(shifts[2 * at.pixel], reach));
    });
}
