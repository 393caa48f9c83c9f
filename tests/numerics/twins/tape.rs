//! Scalars in f64 that remember how they were made, so that a definition is its own gradient.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Sub};

thread_local! {
    /// For each scalar, the two that it was made from, with its derivative by each.
    static TAPE: RefCell<Vec<[(usize, f64); 2]>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy)]
pub struct Scalar {
    pub value: f64,
    index: usize,
}

fn record(value: f64, sources: [(usize, f64); 2]) -> Scalar {
    TAPE.with_borrow_mut(|tape| {
        tape.push(sources);
        Scalar { value, index: tape.len() - 1 }
    })
}

pub fn number(value: impl Into<f64>) -> Scalar {
    record(value.into(), [(0, 0.0); 2])
}

pub fn sum(terms: impl IntoIterator<Item = Scalar>) -> Scalar {
    terms.into_iter().fold(number(0), Add::add)
}

/// Gives the derivative of `result` by any scalar so far, and empties the tape.
pub fn differentiate(result: Scalar) -> impl Fn(&Scalar) -> f32 {
    let tape = TAPE.take();
    let mut derivatives = vec![0.0; tape.len()];
    derivatives[result.index] = 1.0;
    for (index, sources) in tape.into_iter().enumerate().rev() {
        sources.into_iter().for_each(|(source, slope)| derivatives[source] += slope * derivatives[index]);
    }
    move |scalar| derivatives[scalar.index] as f32
}

impl Scalar {
    fn then(self, value: f64, slope: f64) -> Self {
        record(value, [(self.index, slope), (0, 0.0)])
    }

    pub fn exp(self) -> Self {
        self.then(self.value.exp(), self.value.exp())
    }

    pub fn ln(self) -> Self {
        self.then(self.value.ln(), 1.0 / self.value)
    }

    pub fn power(self, exponent: f64) -> Self {
        self.then(self.value.powf(exponent), exponent * self.value.powf(exponent - 1.0))
    }

    pub fn erf(self) -> Self {
        self.then(libm::erf(self.value), std::f64::consts::FRAC_2_SQRT_PI * (-self.value * self.value).exp())
    }

    pub fn sigmoid(self) -> Self {
        number(1) / ((self * -1.0).exp() + 1.0)
    }

    pub fn tanh(self) -> Self {
        (self * 2.0).sigmoid() * 2.0 - 1.0
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, |$a:ident, $b:ident| $slopes:expr) => {
        impl $trait for Scalar {
            type Output = Self;

            #[allow(unused_variables, clippy::suspicious_arithmetic_impl)]
            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self.value, other.value);
                let [by_self, by_other] = $slopes;
                record($a.$method($b), [(self.index, by_self), (other.index, by_other)])
            }
        }

        impl $trait<f64> for Scalar {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                self.$method(number(other))
            }
        }
    };
}

operator!(Add, add, |a, b| [1.0, 1.0]);
operator!(Sub, sub, |a, b| [1.0, -1.0]);
operator!(Mul, mul, |a, b| [b, a]);
operator!(Div, div, |a, b| [1.0 / b, -a / (b * b)]);
