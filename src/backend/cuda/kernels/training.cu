// The optimizers, in the words of PyTorch's documentation.

// `now` is what changes from update to update: the learning rate, then Adam's two bias corrections.
template <bool NESTEROV> void sgd(In now, In gradient, Out parameter, Out velocity, float decay, float momentum, int count) {
    each(count, [&](int index) {
        const float weight = parameter[index];
        float direction = gradient[index] + decay * weight;
        if (velocity) {
            const float speed = velocity[index] = momentum * velocity[index] + direction;
            direction = NESTEROV ? direction + momentum * speed : speed;
        }
        parameter[index] = weight - now[0] * direction;
    });
}

// Adagrad is this with both weights at 1.
void rms_prop(In now, In gradient, Out parameter, Out squares, Out velocity, float decay, float old, float fresh, float eps, float momentum, int count) {
    each(count, [&](int index) {
        const float weight = parameter[index], slope = gradient[index] + decay * weight;
        const float square = squares[index] = old * squares[index] + fresh * slope * slope;
        float direction = slope / (sqrtf(square) + eps);
        if (velocity) direction = velocity[index] = momentum * velocity[index] + direction;
        parameter[index] = weight - now[0] * direction;
    });
}

// The shares are 1 minus the betas.
template <bool DECOUPLED>
void adam(In now, In gradient, Out parameter, Out means, Out squares, float decay, float mean_share, float square_share, float eps, int count) {
    each(count, [&](int index) {
        const float weight = parameter[index], slope = gradient[index] + (DECOUPLED ? 0 : decay * weight);
        const float old_mean = means[index], old_square = squares[index];
        const float mean = means[index] = old_mean + mean_share * (slope - old_mean);
        const float square = squares[index] = old_square + square_share * (slope * slope - old_square);
        const float direction = mean / now[1] / (sqrtf(square / now[2]) + eps);
        parameter[index] = weight - now[0] * (direction + (DECOUPLED ? decay * weight : 0));
    });
}

// `now` has the weights of the old sum and of the term. An old sum that weighs nothing may hold anything.
void blend(In now, In term, Out sum, int count) {
    each(count, [&](int index) { sum[index] = (now[0] == 0 ? 0 : now[0] * sum[index]) + now[1] * term[index]; });
}

template <int STRIP> void add_squares(ColumnSplit cut, In x, Out total, int is_first) {
    auto add = [&](int, int index, int, float* sum) { *sum += x[index] * x[index]; };
    down_columns<STRIP, 1>(1, cut, add, [&](int, int, float* sum) { *total = *sum + (is_first ? 0 : *total); });
}

void root(Out sum, int count) {
    each(count, [&](int index) { sum[index] = sqrtf(sum[index]); });
}

// Turns the gradients' sum of squares into the factor for clipping, in place.
void clip_factor(Out factor, float most, float eps, int count) {
    each(count, [&](int index) {
        const float ratio = most / (sqrtf(factor[index]) + eps);
        factor[index] = ratio > 1 ? 1 : ratio;
    });
}
