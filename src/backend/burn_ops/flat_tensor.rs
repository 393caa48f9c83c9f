//! Every value of a program is a flat tensor. These functions give it a shape for burn's operators, and take it away.

use burn::tensor::Tensor;

/// A tensor with a single axis.
pub type Flat = Tensor<1>;

pub fn rows(x: &Flat, width: usize) -> Tensor<2> {
    x.clone().reshape([x.dims()[0] / width, width])
}

pub fn flat<const D: usize>(x: Tensor<D>) -> Flat {
    let len = x.shape().num_elements();
    x.reshape([len])
}

pub fn add_row(x: &Flat, row: &Flat) -> Flat {
    flat(rows(x, row.dims()[0]) + row.clone().unsqueeze())
}
