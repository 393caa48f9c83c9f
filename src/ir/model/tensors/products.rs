//! Matrix products and `einsum`.

use crate::ir::model::{Element, GraphBuilder, Primitive, TensorType, Varies, Wire};
use crate::ir::scalar::{Binary, Reduction};

/// A tensor with a label for each of its axes. Axes with one label have one size, or else one entry.
type Labelled = (Wire, Vec<usize>);

impl GraphBuilder {
    /// `torch.matmul`.
    pub fn matmul(&mut self, a: Wire, b: Wire) -> Wire {
        // The batch axes are labelled from the right, after the rows, the depth and the columns.
        let labels = |rank: usize, own: [usize; 2]| match rank {
            1 => vec![1],
            _ => (3..rank + 1).rev().chain(own).collect(),
        };
        let (left, right) = (labels(self.dims(a).len(), [0, 1]), labels(self.dims(b).len(), [1, 2]));
        let all = (3..left.len().max(right.len()) + 1).rev().chain([0, 2]);
        let result = Vec::from_iter(all.filter(|label| left.contains(label) || right.contains(label)));
        self.einsum(vec![(a, left), (b, right)], &result)
    }

    /// `torch.einsum`, which multiplies the `operands` from left to right.
    pub fn einsum(&mut self, mut operands: Vec<Labelled>, result: &[usize]) -> Wire {
        let is_wanted = |label: &usize, others: &[Labelled]| {
            result.contains(label) || others.iter().any(|(_, labels)| labels.contains(label))
        };
        let mut product = operands.remove(0);
        product = self.sum_unwanted(product, |label| is_wanted(label, &operands));
        while !operands.is_empty() {
            let next = operands.remove(0);
            let next = self.sum_unwanted(next, |label| product.1.contains(label) || is_wanted(label, &operands));
            let all = product.1.iter().chain(next.1.iter().filter(|label| !product.1.contains(label)));
            let kept = all.copied().filter(|label| is_wanted(label, &operands)).collect();
            product = self.contract(product, next, kept);
        }
        let axis_of = |label| product.1.iter().position(|own| own == label).expect("an operand has each label");
        self.permute(product.0, result.iter().map(axis_of).collect())
    }

    /// Takes the diagonal where a label stands twice, and sums over the labels that are not wanted.
    fn sum_unwanted(&mut self, (mut x, labels): Labelled, is_wanted: impl Fn(&usize) -> bool) -> Labelled {
        let (mut summed, mut kept) = (Vec::new(), Vec::new());
        for (axis, label) in labels.iter().enumerate() {
            let earlier = labels[..axis].iter().position(|own| own == label);
            if let Some(earlier) = earlier {
                let (rows, columns, zero) = (self.positions(x, earlier), self.positions(x, axis), self.int(0));
                let is_diagonal = self.binary(Binary::Equal, rows, columns);
                x = self.select(is_diagonal, x, zero);
            }
            if earlier.is_none() && is_wanted(label) { kept.push(*label) } else { summed.push(axis) }
        }
        if !summed.is_empty() {
            x = self.reduce(Reduction::Sum, x, &summed);
        }
        (self.without_axes(x, &summed), kept)
    }

    /// A constant that is square along the tokens, such as `eye(T)`, leads from tokens to tokens.
    fn with_length_of_tokens(&mut self, x: Wire, axis: usize, length: Wire) -> Wire {
        let TensorType { dims, varies, .. } = self.tensor(x).clone();
        let is_alike = |&own: &usize| own == axis || (varies == Varies::Never && dims[own] == dims[axis]);
        self.retyped(x, |own| (0..dims.len()).filter(is_alike).for_each(|axis| own.lengths[axis] = Some(length)))
    }

    fn contract(&mut self, a: Labelled, b: Labelled, kept: Vec<usize>) -> Labelled {
        let [mut a, mut b] = [a, b];
        // Each shared axis gets the same size and the same length in both operands.
        for left in 0..a.1.len() {
            let Some(right) = b.1.iter().position(|&label| label == a.1[left]) else { continue };
            let size = if self.dims(a.0)[left] == 1 { self.dims(b.0)[right] } else { self.dims(a.0)[left] };
            let length = self.shorter(self.tensor(a.0).lengths[left], self.tensor(b.0).lengths[right]);
            for ((x, labels), axis) in [(&mut a, left), (&mut b, right)] {
                let mut dims = self.dims(*x).to_vec();
                dims[axis] = size;
                *x = self.expand(*x, dims);
                if let Some(length) = length {
                    *x = self.with_length_of_tokens(*x, axis, length);
                }
                if !kept.contains(&labels[axis]) {
                    *x = self.fill_padding(*x, axis, 0.0);
                }
            }
        }
        let (left, right) = (self.tensor(a.0), self.tensor(b.0));
        let axis = |label: &usize| match a.1.iter().position(|own| own == label) {
            Some(axis) => (left.dims[axis], left.lengths[axis]),
            None => {
                let axis = b.1.iter().position(|own| own == label).expect("an operand has each label");
                (right.dims[axis], right.lengths[axis])
            }
        };
        let (dims, lengths) = kept.iter().map(axis).unzip();
        let element = left.element.max(right.element).max(Element::Int);
        let tensor = TensorType { lengths, ..TensorType::new(dims, element, left.varies.max(right.varies)) };
        (self.primitive(Primitive::Contract([a.1, b.1, kept.clone()]), &[a.0, b.0], tensor), kept)
    }
}
