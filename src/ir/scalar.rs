//! The functions of single numbers that all element-wise work is made of. Integers and booleans are held as floats.

use crate::spec::Activation;

/// A function of one number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Negate,
    Abs,
    Sign,
    Floor,
    Exp,
    Log,
    Log1p,
    Expm1,
    Sqrt,
    Sin,
    Cos,
    Erf,
    Activate(Activation),
}

/// A function of two numbers. A comparison gives 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Power,
    /// As in PyTorch, this and `Minimum` give NaN if either number is one.
    Maximum,
    Minimum,
    Equal,
    Less,
    LessOrEqual,
    /// Takes what [`Activation::gradient_reads_output`] names, and the gradient of the activation's output.
    ActivationGradient(Activation),
}

/// How many numbers become one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Sum,
    Max,
}

impl Reduction {
    /// The result for no numbers.
    pub fn identity(self) -> f32 {
        if self == Reduction::Sum { 0.0 } else { f32::NEG_INFINITY }
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-x))
}

fn normal_cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2)
}

impl Unary {
    /// The bounds of its results for numbers within these bounds.
    pub fn range(self, bounds @ [least, most]: [f64; 2]) -> [f64; 2] {
        match self {
            Unary::Negate => [-most, -least],
            Unary::Abs => [0.0, most.max(-least)],
            Unary::Sin | Unary::Cos => [-1.0, 1.0],
            Unary::Activate(Activation::Gelu | Activation::Silu | Activation::LeakyRelu(_)) => {
                [f64::NEG_INFINITY, f64::INFINITY]
            }
            Unary::Sqrt | Unary::Log => bounds.map(|bound| self.of(bound.max(0.0))),
            Unary::Log1p => bounds.map(|bound| self.of(bound.max(-1.0))),
            _ => bounds.map(|bound| self.of(bound)),
        }
    }

    /// Computes it in double precision, as is done for what is the same in all elements.
    pub fn of(self, x: f64) -> f64 {
        match self {
            Unary::Negate => -x,
            Unary::Abs => x.abs(),
            Unary::Sign => f64::from(x > 0.0) - f64::from(x < 0.0),
            Unary::Floor => x.floor(),
            Unary::Exp => libm::exp(x),
            Unary::Log => libm::log(x),
            Unary::Log1p => libm::log1p(x),
            Unary::Expm1 => libm::expm1(x),
            Unary::Sqrt => x.sqrt(),
            Unary::Sin => libm::sin(x),
            Unary::Cos => libm::cos(x),
            Unary::Erf => libm::erf(x),
            Unary::Activate(Activation::Relu) => Binary::Maximum.of(x, 0.0),
            Unary::Activate(Activation::LeakyRelu(slope)) if x < 0.0 => f64::from(slope) * x,
            Unary::Activate(Activation::LeakyRelu(_)) => x,
            Unary::Activate(Activation::Gelu) => x * normal_cdf(x),
            Unary::Activate(Activation::Silu) => x * sigmoid(x),
            Unary::Activate(Activation::Tanh) => libm::tanh(x),
            Unary::Activate(Activation::Sigmoid) => sigmoid(x),
        }
    }
}

impl Binary {
    /// Like [`Unary::of`].
    pub fn of(self, a: f64, b: f64) -> f64 {
        match self {
            Binary::Add => a + b,
            Binary::Subtract => a - b,
            Binary::Multiply => a * b,
            Binary::Divide => a / b,
            Binary::Power => libm::pow(a, b),
            Binary::Maximum | Binary::Minimum if a.is_nan() || b.is_nan() => f64::NAN,
            Binary::Maximum => a.max(b),
            Binary::Minimum => a.min(b),
            Binary::Equal => f64::from(a == b),
            Binary::Less => f64::from(a < b),
            Binary::LessOrEqual => f64::from(a <= b),
            Binary::ActivationGradient(_) => unreachable!("what has a gradient is read from memory"),
        }
    }
}
