//! The built-in functions of tensors. A few have the name of a layer or of a function of numbers, and are meant where
//! the call has a tensor.

mod call;
mod elementwise;
mod losses;
mod patterns;
mod products;
mod rearranging;
mod reductions;
mod sources;

pub use call::{TensorCall, TensorEntry};
pub use losses::apply_loss;

/// All functions of tensors, under the headings that they have in the reference.
pub const SECTIONS: [(&str, &[TensorEntry]); 7] = [
    ("Tensors: element-wise", elementwise::ELEMENTWISE),
    ("Tensors: reductions", reductions::REDUCTIONS),
    ("Tensors: along an axis", reductions::ALONG_AN_AXIS),
    ("Tensors: products and attention", products::PRODUCTS),
    ("Tensors: rearranging and indexing", rearranging::REARRANGING),
    ("Tensors: constants, weights, draws and the batch", sources::SOURCES),
    ("Tensors: losses", losses::LOSSES),
];

/// Whether `axis` and `keep` of this function go by name only, because a second argument could mean either of two things.
pub fn is_a_reduction(signature: &str) -> bool {
    reductions::REDUCTIONS.iter().any(|entry| entry.signature == signature)
}
