//! Lowers the `einsum` of two tensors to one batched matmul, with a copy of an operand only where its strides need it.

use std::cmp::Reverse;

use super::emit::loop_into;
use super::view::{View, ViewSource};
use crate::ir::program::builder::ProgramBuilder;
use crate::ir::program::loops::{BatchSizes, Extent, MatMul, ScalarFunction, StridedMatrix};
use crate::ir::program::{Instruction, Op};
use crate::ir::scalar::{Binary, Reduction};

/// Merges these axes of a view into one, and returns its stride, if they are evenly spaced.
fn merged_stride(x: &View, axes: &[usize]) -> Option<usize> {
    let is_seamless = |pair: &[usize]| x.strides[pair[0]] == x.strides[pair[1]] * x.extents[pair[1]].factor as isize;
    axes.windows(2).all(is_seamless).then(|| axes.last().map_or(0, |&last| x.strides[last]))?.try_into().ok()
}

fn merged_extent(extents: &[Extent], axes: &[usize]) -> Extent {
    let factor = axes.iter().map(|&axis| extents[axis].factor).fold(1, usize::saturating_mul);
    Extent { factor, ..axes.first().map_or(Extent::ONE, |&first| extents[first]) }
}

/// `groups` are the axes of the outer batch, the inner batch, the rows and the columns.
fn as_matrices(x: &View, groups: [&[usize]; 4], sizes: BatchSizes) -> Option<StridedMatrix> {
    let ViewSource::Memory { offset, .. } = x.source else { return None };
    let [outer, inner, rows, columns] = groups.map(|axes| merged_stride(x, axes));
    let (stride, is_transposed, along) = match (rows?, columns?) {
        (stride, 1) => (stride, false, groups[3]),
        (1, stride) => (stride, true, groups[2]),
        _ => return None,
    };
    let matrix = StridedMatrix { offset, batch_strides: [outer?, inner?], stride, is_transposed };
    (stride >= merged_extent(&x.extents, along).at(sizes)).then_some(matrix)
}

/// An order of all axes in which the `groups` can be seen as matrices, and the samples are outermost.
fn layout(rank: usize, [outer, inner, rows, columns]: [&[usize]; 4]) -> Vec<usize> {
    let order = match (rows.first(), columns.first()) {
        (Some(0), _) => [rows, inner, columns].concat(),
        (_, Some(0)) => [columns, inner, rows].concat(),
        _ => [outer, inner, rows, columns].concat(),
    };
    (0..rank).filter(|axis| !order.contains(axis)).chain(order.iter().copied()).collect()
}

impl ProgramBuilder<'_> {
    /// Each list of `labels` leaves out the samples. The result has these `extents`. If it `is_exact`, it is not rounded
    /// to the precision of matmuls.
    pub fn contract(
        &mut self,
        operands: [&View; 2],
        labels: [&[usize]; 3],
        extents: &[Extent],
        is_exact: bool,
    ) -> View {
        // All three get one axis for each label, after that of the samples.
        let rank = 2 + labels.iter().copied().flatten().max().copied().unwrap_or(0);
        let axes = labels.map(|own| Vec::from_iter([0].into_iter().chain(own.iter().map(|label| label + 1))));
        let spread = |x: &View, axes: &[usize]| {
            let mut all = View { extents: vec![Extent::ONE; rank], strides: vec![0; rank], source: x.source.clone() };
            for (own, &axis) in axes.iter().enumerate() {
                (all.extents[axis], all.strides[axis]) = (x.extents[own], x.strides[own]);
            }
            all
        };
        let (mut a, mut b) = (spread(operands[0], &axes[0]), spread(operands[1], &axes[1]));
        let result = spread(&View::number(0.0).expanded(extents), &axes[2]).extents;
        if a.extents[0] == Extent::ONE {
            std::mem::swap(&mut a, &mut b);
        }
        let all = Vec::from_iter(
            (0..rank).map(|axis| if a.extents[axis] == Extent::ONE { b.extents[axis] } else { a.extents[axis] }),
        );
        let group = |has: [bool; 3]| {
            let is_in = |&axis: &usize| [&a.extents, &b.extents, &result].map(|own| own[axis] != Extent::ONE) == has;
            let (mut axes, leader) = (Vec::from_iter((0..rank).filter(is_in)), if has[0] { &a } else { &b });
            axes.sort_by_key(|&axis| (all[axis].is_fixed(), axis != 0, Reverse(leader.strides[axis])));
            axes
        };
        let [batch, rows, columns, depth] =
            [[true, true, true], [true, false, true], [false, true, true], [true, true, false]].map(group);
        let (outer, inner) = batch.split_at(usize::from(batch.first() == Some(&0)));
        let can_merge = |axes: &[usize]| axes.iter().skip(1).all(|&axis| all[axis].is_fixed());
        let are_matrices = [&rows, &columns, &depth].iter().all(|axes| !axes.is_empty() && can_merge(axes));

        let groups: [[&[usize]; 4]; 3] =
            [[outer, inner, &rows, &depth], [outer, inner, &depth, &columns], [outer, inner, &rows, &columns]];
        if is_exact || !are_matrices || !can_merge(inner) {
            let inputs = [a.expanded(&all), b.expanded(&all)];
            let order = inputs[usize::from(rows.len() < columns.len())].order();
            let sums = self.allocate(result, &order);
            let multiply = Some(ScalarFunction::Binary(Binary::Multiply));
            self.emit_loops(vec![loop_into(&sums.expanded(&all), &order, &inputs, multiply, Some(Reduction::Sum))]);
            return sums.permuted(&axes[2]);
        }

        let sizes = self.program.sizes();
        for (x, groups) in [&mut a, &mut b].into_iter().zip(groups) {
            if as_matrices(x, groups, sizes).is_none() {
                *x = self.copy(x, &layout(rank, groups));
            }
        }
        let c = self.allocate(result, &layout(rank, groups[2]));
        let views = [&a, &b, &c];
        let matmul = MatMul {
            batch: [outer, inner].map(|axes| merged_extent(&all, axes)),
            sizes: [&rows, &columns, &depth].map(|axes| merged_extent(&all, axes)),
            matrices: [0, 1, 2]
                .map(|which| as_matrices(views[which], groups[which], sizes).expect("it is laid out so")),
        };
        let [a, b, result] = views.map(View::value);
        let for_one = BatchSizes { own: 1, ..sizes };
        let flops = all.iter().map(|extent| extent.at(for_one) as u64).fold(2, u64::saturating_mul);
        let flops = if all[0] == Extent::ONE { flops / sizes.own as u64 } else { flops };
        let (op, layer, pass) = (Op::MatMul(matmul.into()), self.layer, self.pass);
        let is_timeless = all.iter().all(|extent| extent.is_fixed());
        self.emit_or_hoist(
            Instruction { flops, ..Instruction::new(op, vec![a, b], vec![result], layer, pass) },
            is_timeless,
        );
        c.permuted(&axes[2])
    }
}
