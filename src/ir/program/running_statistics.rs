//! The update of batch-norm's running statistics as a loop, for a batch-norm that is split into its parts.

use super::ValueId;
use super::loops::{Access, Extent, LoopNest, LoopStore, Multiple, Scalar, ScalarFunction, Uniform};
use crate::ir::scalar::Binary;
use crate::spec::Shape;

/// Moves the `running` mean and variance towards the `moments` of a batch of this `shape`. The variance becomes unbiased.
pub fn running_statistics(moments: [ValueId; 2], running: &[ValueId], shape: Shape, momentum: f64) -> LoopNest {
    let of = |function, a, b| Uniform::Of(ScalarFunction::Binary(function), [a, b].into());
    let rows = Uniform::Size(Extent { factor: shape.positions(), of: Multiple::Samples });
    let fewer = of(Binary::Maximum, of(Binary::Subtract, rows.clone(), Uniform::Number(1.0)), Uniform::Number(1.0));
    let corrections = [Uniform::Number(1.0), of(Binary::Divide, rows, fewer)];

    let mut nest = LoopNest { extents: vec![Extent::fixed(shape.channels())], ..LoopNest::default() };
    let whole = |value| Access { value, offset: 0, strides: vec![1] };
    for ((moment, &running), correction) in moments.into_iter().zip(running).zip(corrections) {
        let [moment, old] = [moment, running].map(|value| nest.add(Scalar::Load(whole(value))));
        let [correction, momentum] = [correction, Uniform::Number(momentum)].map(|own| nest.add(Scalar::Uniform(own)));
        let mut apply = |function, a, b| nest.add(Scalar::Apply(ScalarFunction::Binary(function), vec![a, b]));
        let target = apply(Binary::Multiply, moment, correction);
        let distance = apply(Binary::Subtract, target, old);
        let change = apply(Binary::Multiply, momentum, distance);
        let scalar = apply(Binary::Add, old, change);
        nest.stores.push(LoopStore { scalar, to: whole(running), reduction: None });
    }
    nest
}
