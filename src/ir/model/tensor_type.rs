//! The type of a node's value: its shape for one sample, the kind of its elements, and what it depends on.

use std::fmt;

use super::parameter::saturating_product;
use crate::spec::Shape;

/// The size of an axis that has one entry for each sample of the batch. Only a step knows how many that is.
pub const WHOLE_BATCH: usize = 0;

/// Integers are held as floats, which are exact up to this.
pub const LARGEST_INTEGER: usize = 1 << 24;

/// The value of a node, as the graph's builder hands it out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wire(pub usize);

/// The kind of a tensor's elements. Of two, the later one is what they are promoted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Element {
    Bool,
    Int,
    Float,
}

/// How often a tensor's value changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Varies {
    Never,
    /// It is the same for all samples of a step, as a weight is.
    ByStep,
    BySample,
}

/// All that is known of a tensor when the spec is checked.
#[derive(Clone, Debug)]
pub struct TensorType {
    /// The axes are in PyTorch's order, without the batch.
    pub dims: Vec<usize>,
    pub element: Element,
    pub varies: Varies,
    /// No element lies outside these bounds.
    pub range: [f64; 2],
    /// For each axis that ends in padding, the integer that says how many of its entries are real.
    pub lengths: Vec<Option<Wire>>,
    /// Whether its three axes are known to be channels, height and width.
    pub is_image: bool,
}

impl TensorType {
    pub const ANY: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

    pub fn new(dims: Vec<usize>, element: Element, varies: Varies) -> Self {
        let range = if element == Element::Bool { [0.0, 1.0] } else { Self::ANY };
        Self { lengths: vec![None; dims.len()], dims, element, varies, range, is_image: false }
    }

    /// Integers from 0 up to but not including `count`.
    pub fn ids(dims: Vec<usize>, count: usize, varies: Varies) -> Self {
        Self { range: [0.0, count as f64 - 1.0], ..Self::new(dims, Element::Int, varies) }
    }

    pub fn of_sample(shape: Shape) -> Self {
        match shape {
            Shape::Tokens { vocabulary, .. } => Self::ids(shape.dims(), vocabulary, Varies::BySample),
            _ => Self {
                is_image: matches!(shape, Shape::Image { .. }),
                ..Self::new(shape.dims(), Element::Float, Varies::BySample)
            },
        }
    }

    /// The number of elements, for one entry of each axis that goes over the whole batch.
    pub fn elements(&self) -> usize {
        saturating_product(&Vec::from_iter(self.dims.iter().map(|&size| size.max(1))))
    }

    pub fn spans_the_batch(&self) -> bool {
        self.dims.contains(&WHOLE_BATCH)
    }

    /// The shape under which built-in layers see it. One that they have no name for counts as flat.
    pub fn shape(&self) -> Shape {
        let [least, most] = self.range;
        match self.dims[..] {
            _ if self.spans_the_batch() => Shape::Vector(self.elements()),
            [count] if self.element == Element::Int && least >= 0.0 && most < LARGEST_INTEGER as f64 => {
                Shape::Tokens { count, vocabulary: most as usize + 1 }
            }
            _ => Shape::from_dims(&self.dims).unwrap_or(Shape::Vector(self.elements())),
        }
    }
}

/// Writes sizes as a spec does, with `N` for the whole batch.
pub fn describe_dims(dims: &[usize]) -> String {
    let size = |&size: &usize| if size == WHOLE_BATCH { "N".into() } else { size.to_string() };
    format!("[{}]", Vec::from_iter(dims.iter().map(size)).join(", "))
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let element = match self.element {
            Element::Bool => " of booleans",
            Element::Int => " of integers",
            Element::Float => "",
        };
        write!(f, "{}{element}", describe_dims(&self.dims))
    }
}

/// The shape that NumPy's broadcasting gives two others, if they fit.
pub fn broadcast(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let rank = a.len().max(b.len());
    let size = |dims: &[usize], axis: usize| (axis + dims.len()).checked_sub(rank).map_or(1, |own| dims[own]);
    let joined = |axis| match (size(a, axis), size(b, axis)) {
        (1, size) | (size, 1) => Some(size),
        (a, b) => (a == b).then_some(a),
    };
    (0..rank).map(joined).collect()
}
