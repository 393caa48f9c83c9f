// One token of an LSTM or a GRU, for all samples. `hidden` is the matmul of the previous state and the weight, and is
// absent for the first token. The layouts are those of `spec::Recurrence`.

template <bool LSTM, int TOKENS, int WIDTH> struct Cell {
    static constexpr int GATES = LSTM ? 4 : 3;
    const int sample, unit, row;
    Cell(int index, int token) : sample(index / WIDTH), unit(index % WIDTH), row(sample * TOKENS + token) {}
    int state() const { return row * WIDTH + unit; }
    int gate(int which) const { return (row * GATES + which) * WIDTH + unit; }
    int kept(int which, int tokens_back = 0) const { return ((row - tokens_back) * (GATES + 1) + which) * WIDTH + unit; }
};

template <bool LSTM, int TOKENS, int WIDTH> void recur(In gates, In hidden, In bias, Out y, Out kept, int token, int count) {
    each<1>(count, [&](int index) {
        const Cell<LSTM, TOKENS, WIDTH> at(index, token);
        auto recalled = [&](int which) {
            return bias[which * WIDTH + at.unit] + (hidden ? hidden[(at.sample * at.GATES + which) * WIDTH + at.unit] : 0);
        };
        auto both = [&](int which) { return gates[at.gate(which)] + recalled(which); };
        const float first = kept[at.kept(0)] = sigmoid(both(0)), second = kept[at.kept(1)] = sigmoid(both(1));
        if constexpr (LSTM) {
            const float candidate = kept[at.kept(2)] = tanhf(both(2)), output = kept[at.kept(3)] = sigmoid(both(3));
            const float cell = kept[at.kept(4)] = first * candidate + (token > 0 ? second * kept[at.kept(4, 1)] : 0);
            y[at.state()] = output * tanhf(cell);
        } else {
            const float candidate = kept[at.kept(2)] = tanhf(gates[at.gate(2)] + first * recalled(2));
            kept[at.kept(3)] = recalled(2);
            y[at.state()] = (1 - second) * candidate + (token > 0 ? second * y[at.state() - WIDTH] : 0);
        }
    });
}

// `d_state` is what the next token's gates hand back, and is absent for the last token. `carried` is what does not go
// through them: the gradient of an LSTM's cell, or the part of a GRU's state that was passed on as it was.
template <bool LSTM, int TOKENS, int WIDTH>
void recur_gradient(In y, In kept, In dy, In d_state, Out carried, Out d_gates, Out before, Out d_hidden, int token, int count) {
    each<1>(count, [&](int index) {
        const Cell<LSTM, TOKENS, WIDTH> at(index, token);
        const float direct = d_state ? carried[index] : 0, earlier = token > 0 ? y[at.state() - WIDTH] : 0;
        const float dh = dy[at.state()] + (d_state ? d_state[index] : 0) + (LSTM ? 0 : direct);
        const float first = kept[at.kept(0)], second = kept[at.kept(1)], candidate = kept[at.kept(2)], fourth = kept[at.kept(3)];
        auto through_sigmoid = [&](int which, float gate, float gradient) {
            d_gates[at.gate(which)] = d_hidden[at.gate(which)] = gradient * gate * (1 - gate);
        };
        before[at.state()] = earlier;
        if constexpr (LSTM) {
            const float squashed = tanhf(kept[at.kept(4)]), dc = direct + dh * fourth * (1 - squashed * squashed);
            through_sigmoid(0, first, dc * candidate);
            through_sigmoid(1, second, token > 0 ? dc * kept[at.kept(4, 1)] : 0);
            d_gates[at.gate(2)] = d_hidden[at.gate(2)] = dc * first * (1 - candidate * candidate);
            through_sigmoid(3, fourth, dh * squashed);
            carried[index] = dc * second;
        } else {
            const float d_candidate = dh * (1 - second) * (1 - candidate * candidate);
            through_sigmoid(0, first, d_candidate * fourth);
            through_sigmoid(1, second, dh * (earlier - candidate));
            d_gates[at.gate(2)] = d_candidate, d_hidden[at.gate(2)] = d_candidate * first;
            carried[index] = dh * second;
        }
    });
}
