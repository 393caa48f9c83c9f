//! The functions of a loop's body, each on a whole tile at once, with PyTorch's results for infinities and NaN.

use super::super::epilogue::{gradient, value};
use super::super::math;
use crate::ir::program::loops::ScalarFunction;
use crate::ir::scalar::{Binary, Unary};
use crate::spec::Activation;

/// An operand for a tile: one number for each point, or one for all.
#[derive(Clone, Copy)]
pub enum TileInput<'a> {
    Each(&'a [f32]),
    All(f32),
}

use TileInput::{All, Each};

impl TileInput<'_> {
    #[inline(always)]
    fn at(self, index: usize) -> f32 {
        match self {
            Each(values) => values[index],
            All(value) => value,
        }
    }
}

#[inline(always)]
fn one(x: TileInput, y: &mut [f32], f: impl Fn(f32) -> f32) {
    match x {
        Each(x) => {
            for (y, &x) in y.iter_mut().zip(x) {
                *y = f(x);
            }
        }
        All(x) => y.fill(f(x)),
    }
}

#[inline(always)]
fn two(a: TileInput, b: TileInput, y: &mut [f32], f: impl Fn(f32, f32) -> f32) {
    match (a, b) {
        (Each(a), Each(b)) => {
            for ((y, &a), &b) in y.iter_mut().zip(a).zip(b) {
                *y = f(a, b);
            }
        }
        (a, All(b)) => one(
            a,
            y,
            #[inline(always)]
            |a| f(a, b),
        ),
        (All(a), b) => one(
            b,
            y,
            #[inline(always)]
            |b| f(a, b),
        ),
    }
}

#[inline(always)]
fn select(condition: TileInput, a: TileInput, b: TileInput, y: &mut [f32]) {
    match (condition, a, b) {
        (All(condition), a, b) => one(if condition != 0.0 { a } else { b }, y, |x| x),
        (condition, a, All(b)) => two(condition, a, y, |condition, a| if condition != 0.0 { a } else { b }),
        (condition, All(a), b) => two(condition, b, y, |condition, b| if condition != 0.0 { a } else { b }),
        (Each(conditions), Each(a), Each(b)) => {
            for (((y, &condition), &a), &b) in y.iter_mut().zip(conditions).zip(a).zip(b) {
                *y = if condition != 0.0 { a } else { b };
            }
        }
    }
}

#[inline(always)]
pub fn maximum(a: f32, b: f32) -> f32 {
    if b > a || b.is_nan() { b } else { a }
}

#[inline(always)]
fn exp(fused: bool, x: f32) -> f32 {
    // `math::exp` stops at e⁸⁸, which is not quite the largest float.
    if x > 88.0 { math::exp_with(fused, x - 1.0) * std::f32::consts::E } else { math::exp_with(fused, x) }
}

#[inline(always)]
fn log(x: f32) -> f32 {
    let special = if x == 0.0 { f32::NEG_INFINITY } else { f32::NAN };
    if x > 0.0 { math::ln(x) } else { special }
}

#[inline(always)]
fn log1p(x: f32) -> f32 {
    // The quotient makes up for what the sum has rounded away.
    let sum = 1.0 + x;
    if sum == 1.0 || sum == f32::INFINITY { x } else { log(sum) * (x / (sum - 1.0)) }
}

#[inline(always)]
fn expm1(fused: bool, x: f32) -> f32 {
    let near = x + x * x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x / 720.0))));
    if x.abs() < 0.25 { near } else { exp(fused, x) - 1.0 }
}

#[inline(always)]
fn erf(fused: bool, x: f32) -> f32 {
    let square = x * x;
    let near = std::f32::consts::FRAC_2_SQRT_PI * x * (1.0 + square * (-1.0 / 3.0 + square * (0.1 - square / 42.0)));
    if x.abs() < 0.25 { near } else { 2.0 * math::normal_cdf(fused, x * std::f32::consts::SQRT_2) - 1.0 }
}

/// Angles up to this size are brought near zero in double precision. Larger ones take the slow way.
const LARGEST_ANGLE: f32 = 1e6;

/// The sine of `x` plus so many half `turns`.
#[inline(always)]
fn sine(x: f32, turns: f64) -> f32 {
    // Adding 1.5 · 2⁵² rounds to a whole number, and leaves that number in the low bits.
    const ROUND: f64 = 6_755_399_441_055_744.0;
    let shifted = f64::from(x) * std::f64::consts::FRAC_1_PI + turns + ROUND;
    let near = (f64::from(x) - (shifted - ROUND - turns) * std::f64::consts::PI) as f32;
    let s = near * near;
    let series = -1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s * (1.0 / 362_880.0 - s / 39_916_800.0)));
    f32::from_bits((near + near * s * series).to_bits() ^ ((shifted.to_bits() as u32) << 31))
}

/// Computes anew, with `exact`, the results at the points that are `unusual`.
#[inline(always)]
fn mend(y: &mut [f32], is_any_unusual: bool, exact: impl Fn(usize) -> Option<f32>) {
    if is_any_unusual {
        for (index, y) in y.iter_mut().enumerate() {
            *y = exact(index).unwrap_or(*y);
        }
    }
}

#[inline(always)]
fn any(x: TileInput, is_so: impl Fn(f32) -> bool) -> bool {
    match x {
        Each(x) => x.iter().fold(false, |found, &x| found | is_so(x)),
        All(x) => is_so(x),
    }
}

/// Stamps out `$body` once for each activation, so that each is a loop of its own.
macro_rules! for_activation {
    ($activation:expr, $own:ident => $body:expr) => {
        for_activation!($activation, $own => $body; Relu, Gelu, Silu, Tanh, Sigmoid)
    };
    ($activation:expr, $own:ident => $body:expr; $($plain:ident),*) => {
        match $activation {
            $(Activation::$plain => {
                let $own = || Activation::$plain;
                $body
            })*
            Activation::LeakyRelu(slope) => {
                let $own = || Activation::LeakyRelu(slope);
                $body
            }
        }
    };
}

#[rustfmt::skip]
#[inline(always)]
fn unary(fused: bool, function: Unary, x: TileInput, y: &mut [f32]) {
    match function {
        Unary::Negate => one(x, y, |x| -x),
        Unary::Abs => one(x, y, f32::abs),
        Unary::Sign => one(x, y, |x| f32::from(x > 0.0) - f32::from(x < 0.0)),
        Unary::Floor => one(x, y, f32::floor),
        Unary::Sqrt => one(x, y, f32::sqrt),
        Unary::Exp => one(x, y, #[inline(always)] |x| exp(fused, x)),
        Unary::Log => one(x, y, log),
        Unary::Log1p => one(x, y, log1p),
        Unary::Expm1 => one(x, y, #[inline(always)] |x| expm1(fused, x)),
        Unary::Erf => one(x, y, #[inline(always)] |x| erf(fused, x)),
        Unary::Sin | Unary::Cos => {
            let (turns, is_large) = (if function == Unary::Sin { 0.0 } else { 0.5 }, |x: f32| x.abs() > LARGEST_ANGLE);
            one(x, y, #[inline(always)] |x| sine(x, turns));
            mend(y, any(x, is_large), |at| is_large(x.at(at)).then(|| function.of(x.at(at).into()) as f32));
        }
        Unary::Activate(activation) => {
            for_activation!(activation, own => one(x, y, #[inline(always)] |x| value(fused, own(), x)))
        }
    }
}

#[rustfmt::skip]
#[inline(always)]
fn binary(fused: bool, function: Binary, a: TileInput, b: TileInput, y: &mut [f32]) {
    match function {
        Binary::Add => two(a, b, y, |a, b| a + b),
        Binary::Subtract => two(a, b, y, |a, b| a - b),
        Binary::Multiply => two(a, b, y, |a, b| a * b),
        Binary::Divide => two(a, b, y, |a, b| a / b),
        Binary::Maximum => two(a, b, y, maximum),
        Binary::Minimum => two(a, b, y, |a, b| if b < a || b.is_nan() { b } else { a }),
        Binary::Equal => two(a, b, y, |a, b| f32::from(a == b)),
        Binary::Less => two(a, b, y, |a, b| f32::from(a < b)),
        Binary::LessOrEqual => two(a, b, y, |a, b| f32::from(a <= b)),
        Binary::Power => {
            let is_odd_base = |a: f32| !(f32::MIN_POSITIVE..=f32::MAX).contains(&a);
            two(a, b, y, #[inline(always)] |a, b| exp(fused, b * math::ln(a)));
            let exact = |at| (is_odd_base(a.at(at)) || !b.at(at).is_finite()).then(|| libm::powf(a.at(at), b.at(at)));
            mend(y, any(a, is_odd_base) || any(b, |b| !b.is_finite()), exact);
        }
        Binary::ActivationGradient(activation) => {
            for_activation!(activation, own => two(a, b, y, #[inline(always)] |kept, dy| gradient(fused, own(), kept, dy)))
        }
    }
}

/// `fused` says whether multiply-add is one instruction. Operands beyond those of the function are not read.
#[inline(always)]
pub fn apply(fused: bool, function: ScalarFunction, [a, b, c]: [TileInput; 3], y: &mut [f32]) {
    match function {
        ScalarFunction::Unary(function) => unary(fused, function, a, y),
        ScalarFunction::Binary(function) => binary(fused, function, a, b, y),
        ScalarFunction::Where => select(a, b, c, y),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_close(ours: f32, exact: f64) -> bool {
        let exact = exact as f32;
        ours == exact || (ours.is_nan() && exact.is_nan()) || (ours - exact).abs() <= 1e-5 * exact.abs() + 1e-30
    }

    #[test]
    fn each_function_is_close_to_double_precision_from_tiny_numbers_to_infinities() {
        let sizes =
            [0.0, 1e-20, 1e-7, 1e-3, 0.2, 0.3, 0.9, 1.0, 2.0, 3.0, 7.5, 50.0, 88.5, 100.0, 3e5, 1e12, f32::INFINITY];
        let x = Vec::from_iter(sizes.into_iter().flat_map(|size| [size, -size]).chain([f32::NAN]));
        let mut y = vec![0.0; x.len()];
        use Unary::*;
        for function in [Negate, Abs, Sign, Floor, Exp, Log, Log1p, Expm1, Sqrt, Sin, Cos, Erf] {
            unary(false, function, Each(&x), &mut y);
            for (&x, &y) in x.iter().zip(&y) {
                assert!(is_close(y, function.of(x.into())), "{function:?} of {x} is not {y}");
            }
        }
        for function in [Binary::Power, Binary::Maximum, Binary::Minimum] {
            for b in [0.0, 0.5, -1.5, 3.0, f32::INFINITY, f32::NAN] {
                binary(false, function, Each(&x), All(b), &mut y);
                for (&a, &y) in x.iter().zip(&y) {
                    assert!(is_close(y, function.of(a.into(), b.into())), "{function:?} of {a} and {b} is not {y}");
                }
            }
        }
    }
}
