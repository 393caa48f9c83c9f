//! Element-wise operations, with PyTorch's broadcasting and type promotion.

use crate::ir::model::{
    Element, GraphBuilder, LARGEST_INTEGER, Primitive, StepVariable, TensorType, Varies, Wire, broadcast,
};
use crate::ir::scalar::{Binary, Unary};

/// The bounds of what `function` gives for operands within these bounds.
fn range_of(function: Binary, [a, b]: [[f64; 2]; 2]) -> [f64; 2] {
    let corners = [(a[0], b[0]), (a[0], b[1]), (a[1], b[0]), (a[1], b[1])].map(|(a, b)| function.of(a, b));
    let is_monotonic = match function {
        Binary::Add | Binary::Subtract | Binary::Multiply | Binary::Maximum | Binary::Minimum => true,
        Binary::Divide => b[0] > 0.0 || b[1] < 0.0,
        Binary::Equal | Binary::Less | Binary::LessOrEqual => return [0.0, 1.0],
        Binary::Power | Binary::ActivationGradient(_) => false,
    };
    if !is_monotonic || corners.iter().any(|corner| corner.is_nan()) {
        return TensorType::ANY;
    }
    [corners.into_iter().fold(f64::INFINITY, f64::min), corners.into_iter().fold(f64::NEG_INFINITY, f64::max)]
}

impl GraphBuilder {
    /// The type of an element-wise result. Where two inputs are padded along one axis, the shorter one counts.
    fn broadcast_type(&mut self, inputs: &[Wire], element: Element, range: [f64; 2]) -> TensorType {
        let types = Vec::from_iter(inputs.iter().map(|&input| self.tensor(input).clone()));
        let dims = types.iter().try_fold(Vec::new(), |dims, own| broadcast(&dims, &own.dims));
        let varies = types.iter().map(|own| own.varies).max().unwrap_or(Varies::Never);
        let mut result = TensorType::new(dims.expect("the front end checks shapes"), element, varies);
        for own in &types {
            let skipped = result.dims.len() - own.dims.len();
            result.is_image |= own.is_image && skipped == 0;
            for (axis, &length) in own.lengths.iter().enumerate() {
                if own.dims[axis] == result.dims[skipped + axis] {
                    result.lengths[skipped + axis] = self.shorter(result.lengths[skipped + axis], length);
                }
            }
        }
        TensorType { range, ..result }
    }

    /// Puts ones into the padding of an operand that must be positive, or not 0. The padding counts nowhere, but a NaN
    /// there would reach the gradients of the weights, since not even a factor of 0 removes it.
    fn with_harmless_padding(&mut self, x: Wire) -> Wire {
        let TensorType { element: Element::Float, range: [..=0.0, _], .. } = self.tensor(x) else { return x };
        (0..self.dims(x).len()).fold(x, |x, axis| self.fill_padding(x, axis, 1.0))
    }

    pub fn unary(&mut self, function: Unary, x: Wire) -> Wire {
        let x = if let Unary::Log | Unary::Log1p | Unary::Sqrt = function { self.with_harmless_padding(x) } else { x };
        let TensorType { element, range, .. } = *self.tensor(x);
        let element = match function {
            Unary::Negate => element.max(Element::Int),
            Unary::Abs | Unary::Sign | Unary::Floor => element,
            _ => Element::Float,
        };
        let tensor = self.broadcast_type(&[x], element, function.range(range));
        self.primitive(Primitive::Unary(function), &[x], tensor)
    }

    pub fn binary(&mut self, function: Binary, a: Wire, b: Wire) -> Wire {
        let (a, b) = match function {
            Binary::Divide => (a, self.with_harmless_padding(b)),
            Binary::Power => (self.with_harmless_padding(a), b),
            _ => (a, b),
        };
        let promoted = self.tensor(a).element.max(self.tensor(b).element);
        let element = match function {
            Binary::Equal | Binary::Less | Binary::LessOrEqual => Element::Bool,
            Binary::Divide | Binary::Power | Binary::ActivationGradient(_) => Element::Float,
            Binary::Maximum | Binary::Minimum | Binary::Multiply => promoted,
            Binary::Add | Binary::Subtract => promoted.max(Element::Int),
        };
        let mut range = range_of(function, [self.tensor(a).range, self.tensor(b).range]);
        if function == Binary::Multiply && a == b {
            range[0] = range[0].max(0.0);
        }
        let tensor = self.broadcast_type(&[a, b], element, range);
        self.primitive(Primitive::Binary(function), &[a, b], tensor)
    }

    /// Like [`Self::binary`], with a whole number as the second operand.
    pub fn with_int(&mut self, function: Binary, a: Wire, b: i64) -> Wire {
        let b = self.int(b);
        self.binary(function, a, b)
    }

    pub fn with_float(&mut self, function: Binary, a: Wire, b: f64) -> Wire {
        let b = self.float(b);
        self.binary(function, a, b)
    }

    /// `torch.where`.
    pub fn select(&mut self, condition: Wire, a: Wire, b: Wire) -> Wire {
        let ([a_least, a_most], [b_least, b_most]) = (self.tensor(a).range, self.tensor(b).range);
        let element = self.tensor(a).element.max(self.tensor(b).element);
        let tensor = self.broadcast_type(&[condition, a, b], element, [a_least.min(b_least), a_most.max(b_most)]);
        match self.variable_in(condition) {
            Some(StepVariable::Training(true)) => self.primitive(Primitive::IfTraining, &[a, b], tensor),
            Some(StepVariable::Training(false)) => self.primitive(Primitive::IfTraining, &[b, a], tensor),
            _ => self.primitive(Primitive::Where, &[condition, a, b], tensor),
        }
    }

    pub fn not(&mut self, x: Wire) -> Wire {
        match self.variable_in(x) {
            Some(StepVariable::Training(value)) => self.variable(StepVariable::Training(!value)),
            _ => self.with_int(Binary::Equal, x, 0),
        }
    }

    /// Gives `x` another type. Its values stay as they are.
    pub fn retyped(&mut self, x: Wire, change: impl FnOnce(&mut TensorType)) -> Wire {
        let mut tensor = self.tensor(x).clone();
        change(&mut tensor);
        self.primitive(Primitive::Reshape, &[x], tensor)
    }

    pub fn as_float(&mut self, x: Wire) -> Wire {
        if self.tensor(x).element == Element::Float { x } else { self.retyped(x, |own| own.element = Element::Float) }
    }

    /// Rounds towards zero, as `Tensor.long()` does.
    pub fn as_int(&mut self, x: Wire) -> Wire {
        if self.tensor(x).element != Element::Float {
            return self.retyped(x, |own| own.element = Element::Int);
        }
        let (sign, size) = (self.unary(Unary::Sign, x), self.unary(Unary::Abs, x));
        let size = self.unary(Unary::Floor, size);
        let whole = self.binary(Binary::Multiply, sign, size);
        self.retyped(whole, |own| (own.element, own.range) = (Element::Int, TensorType::ANY))
    }

    pub fn detach(&mut self, x: Wire) -> Wire {
        self.primitive(Primitive::Detach, &[x], self.tensor(x).clone())
    }

    /// Python's `a // b`.
    pub fn floor_divide(&mut self, a: Wire, b: Wire) -> Wire {
        let element = self.tensor(a).element.max(self.tensor(b).element).max(Element::Int);
        let quotient = self.binary(Binary::Divide, a, b);
        let whole = self.unary(Unary::Floor, quotient);
        self.retyped(whole, |own| own.element = element)
    }

    /// Python's `a % b`.
    pub fn remainder(&mut self, a: Wire, b: Wire) -> Wire {
        let ([least, most], quotient) = (self.tensor(b).range, self.floor_divide(a, b));
        let multiple = self.binary(Binary::Multiply, quotient, b);
        let rest = self.binary(Binary::Subtract, a, multiple);
        let is_exact = self.tensor(a).range.iter().all(|bound| bound.abs() <= LARGEST_INTEGER as f64);
        let is_bounded = is_exact && least > 0.0 && self.tensor(rest).element == Element::Int;
        if is_bounded { self.retyped(rest, |own| own.range = [0.0, most - 1.0]) } else { rest }
    }

    /// `a ** b`. The usual constant exponents become products and roots, as they do in PyTorch.
    pub fn power(&mut self, a: Wire, b: Wire) -> Wire {
        let are_whole = self.tensor(a).element.max(self.tensor(b).element) < Element::Float;
        let base = if are_whole { a } else { self.as_float(a) };
        match self.number_in(b) {
            Some(1.0) => base,
            Some(0.5) => self.unary(Unary::Sqrt, base),
            Some(exponent @ (2.0 | 3.0 | 4.0)) => {
                let square = self.binary(Binary::Multiply, base, base);
                match exponent {
                    2.0 => square,
                    3.0 => self.binary(Binary::Multiply, square, base),
                    _ => self.binary(Binary::Multiply, square, square),
                }
            }
            Some(exponent @ (-0.5 | -1.0 | -2.0)) => {
                let (one, positive) = (self.float(1.0), self.float(-exponent));
                let divisor = self.power(base, positive);
                self.binary(Binary::Divide, one, divisor)
            }
            _ if are_whole && self.tensor(b).range[0] >= 0.0 => {
                let power = self.binary(Binary::Power, a, b);
                let power = self.with_float(Binary::Add, power, 0.5);
                let rounded = self.unary(Unary::Floor, power);
                self.retyped(rounded, |own| own.element = Element::Int)
            }
            _ => self.binary(Binary::Power, a, b),
        }
    }

    /// `torch.clamp`, whose gradient passes at the bounds.
    pub fn clamp(&mut self, mut x: Wire, least: Option<Wire>, most: Option<Wire>) -> Wire {
        for (bound, function) in [(least, Binary::Maximum), (most, Binary::Minimum)] {
            let Some(bound) = bound else { continue };
            if self.tensor(x).element != Element::Float {
                x = self.binary(function, x, bound);
                continue;
            }
            let (lower, higher) = if function == Binary::Maximum { (x, bound) } else { (bound, x) };
            let is_beyond = self.binary(Binary::Less, lower, higher);
            let range = range_of(function, [self.tensor(x).range, self.tensor(bound).range]);
            x = self.select(is_beyond, bound, x);
            self.nodes[x.0].tensor.range = range;
        }
        x
    }

    /// `log(1 + exp(x))`, in a form that does not overflow.
    pub fn softplus(&mut self, x: Wire) -> Wire {
        let (positive, size) = (self.with_float(Binary::Maximum, x, 0.0), self.unary(Unary::Abs, x));
        let rest = [Unary::Negate, Unary::Exp, Unary::Log1p].into_iter().fold(size, |x, step| self.unary(step, x));
        self.binary(Binary::Add, positive, rest)
    }
}
