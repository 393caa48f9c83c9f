//! Fuses parts of batch-norm into other instructions, which each time saves a pass over memory.

use super::{ColumnSums, ElementFormat, Epilogue, EpilogueNorm, Instruction, Op, Program};
use crate::ir::model::CpuShortcut;

/// The width of the result of an operation whose epilogue can take such sums.
fn columns(op: &Op) -> Option<usize> {
    match op {
        Op::Dense { dense, .. } => Some(dense.outputs),
        Op::DenseInputGradient(dense) => Some(dense.inputs),
        Op::Conv { conv, .. } => Some(conv.filters),
        Op::ConvInputGradient(conv) => Some(conv.channels),
        _ => None,
    }
}

/// On the CPU, moves a batch-norm with fixed statistics into the epilogue of the dense layer or convolution before it. That
/// saves what folding it into the weights would, but needs no second copy of them, and changes no bit.
pub fn fuse_fixed_norms(program: &mut Program) {
    let readers = program.reader_counts();
    let (mut writer, mut kept) = (vec![None::<usize>; program.values.len()], Vec::<Option<Instruction>>::new());
    for mut next in std::mem::take(&mut program.instructions) {
        if let (&Op::FixedBatchNorm { eps, relu }, epilogue) = next.op.without_epilogue()
            && let Some(at) = writer[next.reads[0].0].filter(|_| readers[next.reads[0].0] == 1)
            && let Some(product) = kept[at].take_if(|product| {
                let is_forward = matches!(product.op, Op::Dense { .. } | Op::Conv { .. });
                let width = program.values[next.reads[1].0].size.of(0);
                is_forward && columns(&product.op) == Some(width) && product.rows == next.rows
            })
        {
            // The product moves down to the norm, where the rest of the epilogue has its operands.
            let epilogue = Epilogue { norm: Some(EpilogueNorm { eps, relu }), ..epilogue };
            let (op, reads) =
                (Op::WithEpilogue(Box::new(product.op), epilogue), [&product.reads, &next.reads[1..]].concat());
            next = Instruction { op, reads, writes: next.writes, ..product };
        }
        next.writes.iter().for_each(|value| writer[value.0] = Some(kept.len()));
        kept.push(Some(next));
    }
    program.instructions = kept.into_iter().flatten().collect();
}

/// Whether a CPU takes these `sums` in the epilogue of an operation whose result has this `format`.
pub fn cpu_takes(op: &Op, sums: ColumnSums, format: ElementFormat) -> bool {
    matches!((op, sums, format), (Op::Conv { conv, .. }, ColumnSums::Moments, ElementFormat::F32) if CpuShortcut::takes_moments(conv))
}

/// Moves the sums that batch-norm takes down its columns into the epilogue of the matmul or convolution before it, if the
/// device `can_take` them there.
pub fn fuse_column_sums(program: &mut Program, can_take: fn(&Op, ColumnSums, ElementFormat) -> bool) {
    let mut writer = vec![None::<usize>; program.values.len()];
    let mut fused: Vec<Instruction> = Vec::new();
    for next in std::mem::take(&mut program.instructions) {
        // The operand that is summed comes from the product, and the others are needed beside it.
        let wanted = match (&next.op, &next.reads[..]) {
            (Op::Moments, &[x]) => Some((ColumnSums::Moments, x, Vec::new())),
            (&Op::AffineGradient { eps }, &[x, dy, mean, variance]) => {
                Some((ColumnSums::AffineGradient { eps }, dy, vec![x, mean, variance]))
            }
            _ => None,
        };
        let mut at = fused.len();
        if let Some((sums, summed, others)) = wanted
            && let Some(producer) = writer[summed.0]
            && let (op, epilogue @ Epilogue { sums: None, .. }) = fused[producer].op.without_epilogue()
            && can_take(op, sums, program.values[summed.0].format)
            && columns(op) == Some(program.values[next.writes[0].0].size.of(0))
            && fused[producer].writes[0] == summed
            && others.iter().all(|other| writer[other.0] < Some(producer))
        {
            let op = Op::WithEpilogue(Box::new(op.clone()), Epilogue { sums: Some(sums), ..epilogue });
            let product = &mut fused[producer];
            product.op = op;
            product.reads.extend(others);
            product.writes.extend(&next.writes);
            at = producer;
        }
        next.writes.iter().for_each(|value| writer[value.0] = Some(at));
        if at == fused.len() {
            fused.push(next);
        }
    }
    program.instructions = fused;
}

/// On CUDA, where a residual block adds two batch-norms, applies the first to the addend as the second reads it.
pub fn fuse_shortcut_norms(program: &mut Program) {
    let readers = program.reader_counts();
    let (mut writer, mut kept) = (vec![None::<usize>; program.values.len()], Vec::<Option<Instruction>>::new());
    for mut next in std::mem::take(&mut program.instructions) {
        let width = |norm: &Instruction| program.values[norm.reads[1].0].size;
        if let (op @ Op::FixedBatchNorm { .. }, epilogue @ Epilogue { adds: true, .. }) = next.op.without_epilogue()
            && let addend = next.reads[5]
            && let Some(at) = writer[addend.0].filter(|_| readers[addend.0] == 1)
            && let Some(first @ Instruction { op: Op::FixedBatchNorm { eps, relu: false }, .. }) = &kept[at]
            && (width(first), first.pass) == (width(&next), next.pass)
        {
            next.op = Op::WithEpilogue(Box::new(op.clone()), Epilogue { addend_norm: Some(*eps), ..epilogue });
            next.reads[5] = first.reads[0];
            next.reads.extend(&first.reads[1..]);
            kept[at] = None;
        }
        next.writes.iter().for_each(|value| writer[value.0] = Some(kept.len()));
        kept.push(Some(next));
    }
    program.instructions = kept.into_iter().flatten().collect();
}
