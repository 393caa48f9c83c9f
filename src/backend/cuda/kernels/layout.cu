// Operations that gather or add up rows and columns. `count` is the number of elements that are written.

template <int STRIP> void sum_rows(ColumnSplit cut, In x, Out y, int width, float factor) {
    auto add = [&](int set, int row, int column, float* sum) { *sum += x[(set * cut.rows + row) * width + column]; };
    down_columns<STRIP, 1>(width, cut, add, [&](int set, int column, float* sum) { y[set * width + column] = *sum * factor; });
}

template <int STRIP> void add_rows(ColumnSplit cut, In x, Out total, int width, int is_first) {
    auto add = [&](int, int row, int column, float* sum) { *sum += x[row * width + column]; };
    down_columns<STRIP, 1>(width, cut, add, [&](int, int column, float* sum) { total[column] = *sum + (is_first ? 0 : total[column]); });
}

template <int WIDTH, int BEFORE, int AFTER> void sum_neighbours(In x, Out y, int count) {
    each(count, [&](int index) {
        float sum = 0;
        for (int by = -BEFORE; by <= AFTER; by++) sum += within(index % WIDTH + by, WIDTH) ? x[index + by] : 0;
        y[index] = sum;
    });
}

template <int WIDTH> void embed(In ids, In table, Out y, int count) {
    each(count, [&](int index) { y[index] = table[int(ids[index / WIDTH]) * WIDTH + index % WIDTH]; });
}

// A warp has `PER_LANE * WARP` columns of one row of the table, and looks through the tokens for those of its row.
template <int LANES, int WIDTH, int PER_LANE> void embed_gradient(In ids, In dy, Out d_table, int tokens, int strips) {
    constexpr int STRIPS = (WIDTH + PER_LANE * WARP - 1) / (PER_LANE * WARP);
    const RowTeam<LANES> team;
    if (team.row >= strips) return;
    const int id = team.row / STRIPS, left = team.row % STRIPS * PER_LANE * WARP + team.lane;
    float sums[PER_LANE] = {};
    for (int first = 0; first < tokens; first += WARP) {
        for (unsigned found = __ballot_sync(~0u, first + team.lane < tokens && ids[first + team.lane] == id); found; found &= found - 1) {
            const In row = dy + (first + __ffs(found) - 1) * WIDTH;
#pragma unroll
            for (int turn = 0; turn < PER_LANE; turn++) sums[turn] += left + turn * WARP < WIDTH ? row[left + turn * WARP] : 0;
        }
    }
#pragma unroll
    for (int turn = 0; turn < PER_LANE; turn++) {
        if (left + turn * WARP < WIDTH) d_table[id * WIDTH + left + turn * WARP] = sums[turn];
    }
}

// Gathers a batch from a dataset on the device, as `Split::write_samples` makes it. Bytes stand for 0 to 1.
template <int WIDTH, bool BYTES> void take_samples(In members, In dataset, In mean, In scale, Out x, int count) {
    each(count, [&](int index) {
        const int element = index % WIDTH;
        const size_t at = size_t(__float_as_uint(members[index / WIDTH])) * WIDTH + element;
        x[index] = ((BYTES ? ((const unsigned char*)dataset)[at] / 255.0f : dataset[at]) - mean[element]) * scale[element];
    });
}
