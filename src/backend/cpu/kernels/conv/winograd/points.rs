//! Winograd's transforms of one tile, with a channel in each lane.
//!
//! A row of values is a polynomial, and a convolution is a product of polynomials, which their values at `N` points
//! decide. The points are 0, some pairs of opposites, one more if `N` is odd, and infinity. Everything here unrolls to straight code.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is arithmetic under the contract of `Vector`")]

use crate::backend::cpu::kernels::vector::Vector;

/// The positive points. Near 1, and few in bits, they keep rounding errors small.
const fn pairs(side: usize) -> &'static [f32] {
    match side {
        5 => &[0.75],
        6 => &[0.625, 1.5],
        7 => &[0.5, 1.0],
        _ => &[0.5, 1.0, 2.0],
    }
}

/// The point without an opposite, which comes last but for infinity.
const fn lone(side: usize) -> f32 {
    if side == 5 { 1.5 } else { 2.5 }
}

/// The coefficients of the product of `x² - p²` over all pairs but `without`, by the power of `x²`.
const fn product(side: usize, without: usize) -> [f32; 4] {
    let (mut coefficients, mut pair) = ([1.0, 0.0, 0.0, 0.0], 0);
    while pair < pairs(side).len() {
        let (square, [a, b, c, d]) = (pairs(side)[pair] * pairs(side)[pair], coefficients);
        if pair != without {
            coefficients = [-square * a, a - square * b, b - square * c, c - square * d];
        }
        pair += 1;
    }
    coefficients
}

/// The factor that [`InputTransform`] leaves out at each place of a tile. The weights take it, because they are fewest.
pub fn scales<const N: usize, const IS_FLAT: bool>() -> [[f32; N]; N] {
    let product_at =
        |square: f64, without: usize| product(N, without).iter().rfold(0.0, |sum, &one| sum * square + f64::from(one));
    let lone = f64::from(lone(N));
    let from_lone = |value: f64| if N % 2 == 1 { value - lone } else { 1.0 };
    let of_a_point = |point: usize| match point {
        0 => product_at(0.0, usize::MAX) * from_lone(0.0),
        _ if point == N - 1 => 1.0,
        _ if point == N - 2 && N % 2 == 1 => lone * product_at(lone * lone, usize::MAX),
        _ => {
            let (pair, sign) = ((point - 1) / 2, if point % 2 == 1 { 1.0 } else { -1.0 });
            let value = sign * f64::from(pairs(N)[pair]);
            2.0 * value * value * product_at(value * value, pair) * from_lone(value)
        }
    };
    let of_a_row = |row: usize| if IS_FLAT { 1.0 } else { of_a_point(row) };
    std::array::from_fn(|row| std::array::from_fn(|column| (1.0 / (of_a_row(row) * of_a_point(column))) as f32))
}

/// The number of places in a tile or a kernel that is `side` wide.
pub const fn area(side: usize, is_flat: bool) -> usize {
    if is_flat { side } else { side * side }
}

/// Computes `sum + factor · x`, for a `factor` that the compiler knows.
#[inline(always)]
unsafe fn plus<V: Vector>(sum: V, factor: f32, x: V) -> V {
    match factor {
        1.0 => sum.add(x),
        -1.0 => sum.subtract(x),
        _ => sum.add_product(V::splat(factor), x),
    }
}

/// One of Winograd's linear transforms, along one axis of a tile.
pub trait AxisTransform<const FROM: usize, const TO: usize> {
    /// # Safety
    /// The CPU must have the instructions of `V`.
    unsafe fn apply<V: Vector>(x: [V; FROM]) -> [V; TO];
}

/// The transform from a tile of the input to the points.
pub struct InputTransform;

impl<const N: usize> AxisTransform<N, N> for InputTransform {
    #[inline(always)]
    unsafe fn apply<V: Vector>(mut x: [V; N]) -> [V; N] {
        let all = const { [product(N, 0), product(N, 1), product(N, 2), product(N, usize::MAX)] };
        // Sums every other value from `first` on, each times its coefficient. The highest coefficient is 1.
        #[inline(always)]
        unsafe fn weighted<V: Vector>(x: &[V], first: usize, coefficients: &[f32]) -> V {
            let mut sum = x[first + 2 * coefficients.len()];
            for (power, &coefficient) in coefficients.iter().enumerate() {
                sum = plus(sum, coefficient, x[first + 2 * power]);
            }
            sum
        }
        let (count, mut y) = (N / 2 - 1, x);
        if N % 2 == 1 {
            y[N - 2] = weighted(&x, 1, &all[3][..count]);
            // The polynomials of all other points have the factor `x - lone(N)`.
            for at in 0..N - 1 {
                x[at] = plus(x[at + 1], -lone(N), x[at]);
            }
        }
        [y[0], y[N - 1]] = [weighted(&x, 0, &all[3][..count]), weighted(&x, 1, &all[3][..count])];
        for (pair, &point) in pairs(N).iter().enumerate() {
            let (even, odd) = (weighted(&x, 2, &all[pair][..count - 1]), weighted(&x, 1, &all[pair][..count - 1]));
            [y[1 + 2 * pair], y[2 + 2 * pair]] = [plus(even, point, odd), plus(even, -point, odd)];
        }
        y
    }
}

/// The transform from a kernel, or a tile of the output's gradient, to its values at the points.
pub struct KernelTransform;

impl<const LEN: usize, const N: usize> AxisTransform<LEN, N> for KernelTransform {
    #[inline(always)]
    unsafe fn apply<V: Vector>(x: [V; LEN]) -> [V; N] {
        let mut y = [x[0]; N];
        y[N - 1] = x[LEN - 1];
        if N % 2 == 1 {
            y[N - 2] = x[LEN - 1];
            for power in (0..LEN - 1).rev() {
                y[N - 2] = plus(x[power], lone(N), y[N - 2]);
            }
        }
        for (pair, &point) in pairs(N).iter().enumerate() {
            let (mut sums, mut factor) = ([x[0], x[1]], 1.0);
            for power in 2..LEN {
                factor *= if power % 2 == 0 { point * point } else { 1.0 };
                sums[power % 2] = plus(sums[power % 2], factor, x[power]);
            }
            [y[1 + 2 * pair], y[2 + 2 * pair]] = [plus(sums[0], point, sums[1]), plus(sums[0], -point, sums[1])];
        }
        y
    }
}

/// The transpose of [`KernelTransform`]: from the points to a tile of the output, or to a kernel's gradient.
pub struct OutputTransform;

impl<const N: usize, const LEN: usize> AxisTransform<N, LEN> for OutputTransform {
    #[inline(always)]
    unsafe fn apply<V: Vector>(x: [V; N]) -> [V; LEN] {
        let mut y = [V::splat(0.0); LEN];
        [y[0], y[LEN - 1]] = [x[0], x[N - 1]];
        if N % 2 == 1 {
            let mut factor = 1.0;
            for y in &mut y {
                *y = plus(*y, factor, x[N - 2]);
                factor *= lone(N);
            }
        }
        for (pair, &point) in pairs(N).iter().enumerate() {
            let (above, below) = (x[1 + 2 * pair], x[2 + 2 * pair]);
            let (parts, mut factor) = ([above.add(below), above.subtract(below)], 1.0);
            for (power, y) in y.iter_mut().enumerate() {
                *y = plus(*y, factor, parts[power % 2]);
                factor *= point;
            }
        }
        y
    }
}

/// Applies `L` down the columns, unless the tile `IS_FLAT`, and then along the rows. `load` and `store` take a row and a
/// column.
///
/// # Safety
/// The CPU must have the instructions of `V`.
#[inline(always)]
pub unsafe fn transform<
    L: AxisTransform<FROM, TO>,
    V: Vector,
    const FROM: usize,
    const TO: usize,
    const IS_FLAT: bool,
>(
    load: impl Fn(usize, usize) -> V,
    store: impl Fn(usize, usize, V),
) {
    if IS_FLAT {
        let mut x = [V::splat(0.0); FROM];
        for (column, x) in x.iter_mut().enumerate() {
            *x = load(0, column);
        }
        for (column, &y) in L::apply(x).iter().enumerate() {
            store(0, column, y);
        }
        return;
    }
    let mut half = [[std::mem::MaybeUninit::<V>::uninit(); FROM]; TO];
    for column in 0..FROM {
        let mut x = [V::splat(0.0); FROM];
        for (row, x) in x.iter_mut().enumerate() {
            *x = load(row, column);
        }
        for (half, y) in half.iter_mut().zip(L::apply(x)) {
            half[column].write(y);
        }
    }
    for (row, half) in half.iter().enumerate() {
        // Every column was written above.
        let y = L::apply(std::mem::transmute_copy::<_, [V; FROM]>(half));
        for (column, &y) in y.iter().enumerate() {
            store(row, column, y);
        }
    }
}
