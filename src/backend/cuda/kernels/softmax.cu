// Softmax along rows, alone and inside attention and the losses.

// A row's maximum and sum of exponentials, which give its probabilities and their negative logarithms.
struct Normaliser {
    float largest, sum;
    template <class Team, class Value> Normaliser(const Team& team, int width, Value value) {
        largest = team.most(width, value);
        sum = team.sum(width, [&](int column) { return expf(value(column) - largest); });
    }
    float probability(float x) const { return expf(x - largest) / sum; }
    float surprise(float x) const { return logf(sum) - (x - largest); }
};

template <int LANES, int WIDTH> void softmax(In x, Out y, int rows) {
    const RowTeam<LANES> team;
    if (team.row >= rows) return;
    x += team.row * WIDTH, y += team.row * WIDTH;
    const Normaliser row(team, WIDTH, [&](int column) { return x[column]; });
    team.each(WIDTH, [&](int column) { y[column] = row.probability(x[column]); });
}

template <int LANES, int WIDTH> void softmax_gradient(In y, In dy, Out dx, int rows) {
    const RowTeam<LANES> team;
    if (team.row >= rows) return;
    const int first = team.row * WIDTH;
    const float common = team.sum(WIDTH, [&](int column) { return y[first + column] * dy[first + column]; });
    team.each(WIDTH, [&](int column) { dx[first + column] = y[first + column] * (dy[first + column] - common); });
}

// Turns attention scores into probabilities, in place. With `lengths`, a sample's keys end in padding. `mask` has so many
// `masks`, one or one for each sample, which are 0 where a query does not see a key. A query that sees none gets zeros.
template <int LANES, int TOKENS, int HEADS, bool CAUSAL> void attend(In lengths, In mask, Out scores, float scale, int masks, int rows) {
    const RowTeam<LANES> team;
    if (team.row >= rows) return;
    const int sample = team.row / (HEADS * TOKENS), query = team.row % TOKENS;
    scores += team.row * TOKENS;
    const int real = lengths ? int(lengths[sample]) : TOKENS;
    const int seen = CAUSAL && query < real ? query + 1 : real;
    const int first = (sample % masks * TOKENS + query) * TOKENS;
    auto sees = [&](int column) { return column < seen && (!mask || mask[first + column] != 0); };
    const Normaliser row(team, seen, [&](int column) { return sees(column) ? scores[column] * scale : -3e38f; });
    team.each(TOKENS, [&](int column) { scores[column] = sees(column) ? row.probability(scores[column] * scale) : 0; });
}

// Turns the gradient of the probabilities into that of the scores, in place.
template <int LANES, int TOKENS> void attend_gradient(In probabilities, Out gradient, float scale, int rows) {
    const RowTeam<LANES> team;
    if (team.row >= rows) return;
    probabilities += team.row * TOKENS, gradient += team.row * TOKENS;
    const float common = team.sum(TOKENS, [&](int column) { return probabilities[column] * gradient[column]; });
    team.each(TOKENS, [&](int column) { gradient[column] = scale * probabilities[column] * (gradient[column] - common); });
}

// A row's scores are its loss, and whether the first of its largest logits is the label's. Its gradient, times `share`,
// may take the place of its logits. Rows are `PITCH` apart, and the gradient is 0 in what pads them.
template <int N, int WIDTH, int PITCH, class Team>
void score_row(const Team& team, int row, Reader logits, In labels, Out scores, Writer gradient, float smoothing, float share) {
    const int label = labels[row], start = row * PITCH;
    const float own = logits[start + label];
    auto load = [&](int column) { return logits.load<N>(start + column); };
    auto is_real = [](int column) { return PITCH == WIDTH || column < WIDTH; };
    float most = -3e38f, sum = 0;
    team.template each_pack<N, PITCH / N>(load, [&](int column, Pack<N> x) {
        const float before = most;
        unrolled<N>([&](int at) { x[at] = is_real(column + at) ? x[at] : minus_infinity(), most = fmaxf(most, x[at]); });
        sum *= exp2f((before - most) * LOG2_E);
        unrolled<N>([&](int at) { sum += exp2f((x[at] - most) * LOG2_E); });
    });
    const float largest = team.most(most), total = team.sum(sum * exp2f((most - largest) * LOG2_E));

    const float factor = share / total, even = share * smoothing / WIDTH, of_label = share * (1 - smoothing);
    float shortfall = 0;
    bool is_beaten = own != largest;
    team.template each_pack<N, PITCH / N>(load, [&](int column, Pack<N> x) {
        gradient.store(start + column, pack_of<N>([&](int at) {
            const float below = is_real(column + at) ? largest - x[at] : 0;
            shortfall += below, is_beaten |= (below == 0) & (column + at < label);
            const float slope = exp2f(-below * LOG2_E) * factor - even - (column + at == label ? of_label : 0);
            return is_real(column + at) ? slope : 0;
        }));
    });
    float loss = logf(total) + (1 - smoothing) * (largest - own);
    if (smoothing > 0) loss += smoothing / WIDTH * team.sum(shortfall);
    const bool is_right = team.most(float(is_beaten)) == 0;
    if (team.lane == 0) scores[2 * row] = loss, scores[2 * row + 1] = is_right;
}

template <int LANES, int N, int WIDTH> void cross_entropy(In logits, In labels, Out scores, Out gradient, float smoothing, int rows) {
    const RowTeam<LANES> team;
    if (team.row < rows) score_row<N, WIDTH, WIDTH>(team, team.row, logits, labels, scores, gradient, smoothing, 1.0f / rows);
}

// With `weights`, each row's gradient has a factor of its own. There may be fewer teams than rows.
template <int LANES, int N, int WIDTH, int PITCH>
void cross_entropy_in_place(Writer logits, In labels, Reader weights, Out scores, float smoothing, float share, int rows) {
    const RowTeam<LANES> team;
    for (int row = team.row; row < rows; row += gridDim.x * (THREADS / LANES)) {
        score_row<N, WIDTH, PITCH>(team, row, logits, labels, scores, logits, smoothing, weights ? share * weights[row] : share);
    }
}

template <int LANES, int WIDTH> void soft_cross_entropy(In logits, In targets, Out losses, Out gradient, int rows) {
    const RowTeam<LANES> team;
    if (team.row >= rows) return;
    const int first = team.row * WIDTH;
    const Normaliser row(team, WIDTH, [&](int column) { return logits[first + column]; });
    const float mass = team.sum(WIDTH, [&](int column) { return targets[first + column]; });
    team.each(WIDTH, [&](int column) {
        const float logit = logits[first + column], target = targets[first + column];
        losses[first + column] = target * row.surprise(logit);
        gradient[first + column] = (row.probability(logit) * mass - target) / rows;
    });
}
