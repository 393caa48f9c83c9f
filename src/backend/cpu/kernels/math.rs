//! Elementary functions without branches or calls, so that a loop over them vectorises. They use only operations that
//! IEEE 754 defines exactly, and so give the same bits on every instruction set, unless they are told to
//! use `fused` multiply-adds. NaN goes through.

/// A reduction along a row keeps this many independent sums, which is one AVX-512 vector.
const LANES: usize = 16;

#[inline(always)]
pub fn relu(x: f32) -> f32 {
    if x < 0.0 { 0.0 } else { x }
}

#[inline(always)]
fn multiply_add(fused: bool, a: f32, b: f32, c: f32) -> f32 {
    if fused { a.mul_add(b, c) } else { a * b + c }
}

/// The coefficients go up in power.
#[inline(always)]
fn polynomial<const N: usize>(fused: bool, coefficients: [f32; N], x: f32) -> f32 {
    let mut sum = coefficients[N - 1];
    for power in (0..N - 1).rev() {
        sum = multiply_add(fused, sum, x, coefficients[power]);
    }
    sum
}

/// The relative error is below 2e-7. The result is zero below -87, and is capped at e⁸⁸.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    exp_with(false, x)
}

#[inline(always)]
pub fn exp_with(fused: bool, x: f32) -> f32 {
    // Adding 1.5 · 2²³ rounds to a whole number, and leaves that number in the low bits.
    const ROUND: f32 = 12_582_912.0;
    // ln 2 in two parts; the first has so few bits that its product with `n` is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    let capped = if x > 88.0 { 88.0 } else { x };
    let shifted = multiply_add(fused, capped, std::f32::consts::LOG2_E, ROUND);
    let n = shifted - ROUND;
    let r = multiply_add(fused, n, -LN_2_LOW, multiply_add(fused, n, -LN_2_HIGH, capped));
    let series = polynomial(fused, [0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0], r);
    let series = 1.0 + multiply_add(fused, r * r, series, r);
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { series * power }
}

/// For a positive normal number the error is below 2e-7, which is relative where the result is above 1.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    // x = m · 2ⁿ with m between √½ and √2, and ln m = 2 artanh((m - 1) / (m + 1)).
    let n = (x.to_bits() as i32).wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let m = f32::from_bits(x.to_bits().wrapping_sub((n << 23) as u32));
    let t = (m - 1.0) / (m + 1.0);
    let s = t * t;
    let value =
        n as f32 * std::f32::consts::LN_2 + 2.0 * (t + t * s * (1.0 / 3.0 + s * (0.2 + s * (1.0 / 7.0 + s / 9.0))));
    if x.is_finite() { value } else { x }
}

#[inline(always)]
pub fn sigmoid(fused: bool, x: f32) -> f32 {
    1.0 / (1.0 + exp_with(fused, -x))
}

#[inline(always)]
pub fn tanh(fused: bool, x: f32) -> f32 {
    // Near zero the closed form cancels, so the Taylor series takes over.
    let s = x * x;
    let near = x + x * s * polynomial(fused, [-1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0], s);
    let far = (1.0 - 2.0 / (exp_with(fused, 2.0 * x.abs()) + 1.0)).copysign(x);
    if s < 0.0625 { near } else { far }
}

/// The standard normal distribution function, to 3e-7. The quotient is a minimax fit up to `EDGE`.
#[inline(always)]
pub fn normal_cdf(fused: bool, x: f32) -> f32 {
    const EDGE: f32 = 5.5;
    const ABOVE: [f32; 6] = [0.398_942_23, 0.033_852_786, 4.677_269_6e-3, 1.688_271_4e-4, 6.352_132e-6, 2.274_932_4e-8];
    const BELOW: [f32; 6] = [1.0, 0.251_522_27, 0.028_645_953, 1.884_453_1e-3, 7.364_8e-5, 1.197_503_7e-6];
    let near = 0.5 + x * polynomial(fused, ABOVE, x * x) / polynomial(fused, BELOW, x * x);
    if x.abs() > EDGE { 0.5 + 0.5f32.copysign(x) } else { near }
}

/// The derivative of `x · normal_cdf(x)`, to 4e-7. The quotient is a minimax fit up to `EDGE`.
#[inline(always)]
pub fn gelu_slope(fused: bool, x: f32) -> f32 {
    const EDGE: f32 = 5.75;
    const ABOVE: [f32; 6] = [0.797_885_36, -0.030_995_268, 0.014_230_186, 1.923_567_1e-5, 3.595_435e-5, 1.929_078_2e-7];
    const BELOW: [f32; 6] = [1.0, 0.294_494_78, 0.040_980_313, 3.523_024_3e-3, 1.920_369_1e-4, 8.951_735e-6];
    let near = 0.5 + x * polynomial(fused, ABOVE, x * x) / polynomial(fused, BELOW, x * x);
    if x.abs() > EDGE { 0.5 + 0.5f32.copysign(x) } else { near }
}

/// Folds `term` over the elements of equally long rows, in a fixed order that suits vectors.
#[inline(always)]
pub fn fold<const N: usize>(
    rows: [&[f32]; N],
    start: f32,
    term: impl Fn([f32; N]) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let len = rows[0].len();
    let rows = rows.map(|row| row[..len].as_chunks::<LANES>());
    let mut lanes = [start; LANES];
    for chunk in 0..len / LANES {
        let chunks: [&[f32; LANES]; N] = std::array::from_fn(|row| &rows[row].0[chunk]);
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], term(std::array::from_fn(|row| chunks[row][lane])));
        }
    }
    // Keeps the compiler from shaping the loop above after the narrow steps below.
    let mut lanes = std::hint::black_box(lanes);
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    (0..len % LANES).fold(lanes[0], |all, index| combine(all, term(std::array::from_fn(|row| rows[row].1[index]))))
}

#[inline(always)]
pub fn sum<const N: usize>(rows: [&[f32]; N], term: impl Fn([f32; N]) -> f32) -> f32 {
    fold(rows, 0.0, term, |a, b| a + b)
}

#[inline(always)]
pub fn max(row: &[f32]) -> f32 {
    fold([row], f32::NEG_INFINITY, |[x]| x, |a, b| if b > a { b } else { a })
}

/// Replaces `row` by the softmax of `scale * row`, for a positive `scale`.
#[inline(always)]
pub fn softmax(fused: bool, row: &mut [f32], scale: f32) {
    let highest = max(row);
    for value in row.iter_mut() {
        *value = exp_with(fused, (*value - highest) * scale);
    }
    let share = 1.0 / sum([row], |[x]| x);
    for value in row {
        *value *= share;
    }
}

/// Replaces the gradient of `y = softmax(scale * x)` by that of `x`.
#[inline(always)]
pub fn softmax_gradient(y: &[f32], gradient: &mut [f32], scale: f32) {
    let mean = sum([y, gradient], |[y, dy]| y * dy);
    for (gradient, y) in gradient.iter_mut().zip(y) {
        *gradient = scale * y * (*gradient - mean);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worst(from: f32, to: f32, error: impl Fn(f32) -> f64) -> f64 {
        let errors = (0..=200_000).map(|step| error(from + (to - from) * step as f32 / 200_000.0).abs());
        errors.max_by(f64::total_cmp).unwrap()
    }

    #[test]
    fn functions_are_as_close_as_they_say() {
        assert!(worst(-87.0, 88.0, |x| f64::from(exp(x)) / f64::from(x).exp() - 1.0) < 2e-7);
        assert!(
            worst(-80.0, 80.0, |x| (f64::from(ln(x.exp())) - f64::from(x.exp()).ln()) / f64::from(x.abs().max(1.0)))
                < 2e-7
        );
        let cdf = |x: f32| 0.5 * libm::erfc(-f64::from(x) / 2f64.sqrt());
        let pdf = |x: f32| (-f64::from(x).powi(2) / 2.0).exp() / std::f64::consts::TAU.sqrt();
        for fused in [false, true] {
            assert!(worst(1e-6, 12.0, |x| f64::from(tanh(fused, -x)) / f64::from(-x).tanh() - 1.0) < 1e-6);
            assert!(worst(-100.0, 100.0, |x| f64::from(sigmoid(fused, x)) - 1.0 / (1.0 + f64::from(-x).exp())) < 2e-7);
            assert!(worst(-20.0, 20.0, |x| f64::from(normal_cdf(fused, x)) - cdf(x)) < 3e-7);
            assert!(worst(-20.0, 20.0, |x| f64::from(gelu_slope(fused, x)) - cdf(x) - f64::from(x) * pdf(x)) < 4e-7);
        }
    }

    #[test]
    fn nan_goes_through() {
        assert!([relu, exp, ln].iter().all(|f| f(f32::NAN).is_nan()));
        assert!([sigmoid, tanh, normal_cdf, gelu_slope].iter().all(|f| f(false, f32::NAN).is_nan()));
    }
}
