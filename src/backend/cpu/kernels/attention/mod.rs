//! Scaled dot-product attention. A task takes one head of one sample, or a part of one if there are too few for the threads.
//!
//! `qkv` is `[N, T, 3D]`, the output `[N, T, D]`, and `stats` `[N, T, heads]`. Scores never leave the cache: the gradient
//! computes them again. Keys that a band of queries cannot see, because they are padding or lie ahead, are skipped.

mod blocks;
mod head;
mod on_tiles;

use super::{Cpu, Disjoint, Elements, ElementsMut, Matrix, bf16};
use crate::spec::Attention;
use blocks::{AttentionOperands, AttentionResults, GradientPart, HeadRows};
pub use head::AttendedSample;
use head::{AttentionHead, cost_of_a_head, parts_of_a_head};
use on_tiles::TiledGradient;

fn runs_on_tiles(cpu: &Cpu, attention: &Attention) -> bool {
    cpu.simd.has_tiles() && attention.pays_for_tiles()
}

/// Tiles take `qkv` and `y` in bf16 where they lie, and their gradient needs no `stats`.
pub fn forward(
    cpu: &Cpu,
    attention: &Attention,
    samples: &[AttendedSample],
    qkv: Elements,
    (y, stats): (ElementsMut, &mut [f32]),
) {
    if runs_on_tiles(cpu, attention) {
        stats.fill(0.0);
        return on_tiles::forward(cpu, attention, samples, qkv, y);
    }
    let qkv = bf16::widened(cpu, qkv);
    bf16::write_through_f32(cpu, y, |y| forward_in_f32(cpu, attention, samples, qkv.floats(), [y, stats]));
}

fn forward_in_f32(
    cpu: &Cpu,
    attention: &Attention,
    samples: &[AttendedSample],
    qkv: &[f32],
    [y, stats]: [&mut [f32]; 2],
) {
    let (heads, [y, stats]) = (samples.len() * attention.heads, [y, stats].map(Disjoint::new));
    let parts = parts_of_a_head(cpu, attention, heads);
    cpu.split(heads * parts, cost_of_a_head(attention) / parts, [], |tasks, []| {
        for task in tasks {
            let (head, part) = (AttentionHead::of_task(attention, samples, task / parts), task % parts);
            let (own, operands, y) = (&head.attention, head.operands(cpu.simd, qkv), head.result(y, [0, 1]));
            let log_sums = HeadRows { values: stats.skip(head.first_stat()), stride: own.heads };
            // SAFETY: each task has queries of its own. The first of a head also has its padding.
            unsafe {
                if part == 0 {
                    head.clear_padding(y, own.head_width());
                    head.clear_padding(log_sums, 1);
                }
                blocks::forward(&operands, head.queries_of(part, parts), y, Some(log_sums));
            }
        }
    });
}

pub fn gradient(
    cpu: &Cpu,
    attention: &Attention,
    samples: &[AttendedSample],
    reads @ [qkv, _, _, dy]: [Elements; 4],
    d_qkv: ElementsMut,
) {
    if runs_on_tiles(cpu, attention) {
        return TiledGradient { cpu, attention, samples, qkv, dy, d_qkv: d_qkv.disjoint() }.run();
    }
    let reads = reads.map(|read| bf16::widened(cpu, read));
    let reads = reads.each_ref().map(|read| read.floats());
    bf16::write_through_f32(cpu, d_qkv, |d_qkv| gradient_in_f32(cpu, attention, samples, reads, d_qkv));
}

fn gradient_in_f32(
    cpu: &Cpu,
    attention: &Attention,
    samples: &[AttendedSample],
    [qkv, y, stats, dy]: [&[f32]; 4],
    d_qkv: &mut [f32],
) {
    let (heads, d_qkv) = (samples.len() * attention.heads, Disjoint::new(d_qkv));
    // Parts of a head take seven matmuls where the whole takes five, which pays only if threads would be idle.
    let is_cut = 7 * heads < 5 * heads.next_multiple_of(cpu.threads());
    let parts = if is_cut { parts_of_a_head(cpu, attention, 2 * heads) } else { 1 };
    let each = if is_cut { 2 * parts } else { 1 };
    cpu.split(heads * each, cost_of_a_head(attention) / each, [], |tasks, []| {
        for task in tasks {
            let (head, part) = (AttentionHead::of_task(attention, samples, task / each), task % each);
            let (own, operands) = (&head.attention, head.operands(cpu.simd, qkv));
            let ([y, dy], gradients) =
                ([y, dy].map(|all| head.matrix(all, [0, 1])), [0, 1, 2].map(|which| head.result(d_qkv, [which, 3])));
            let log_sums = Matrix::strided(&stats[head.first_stat()..], own.tokens, 1, own.heads);
            let wanted = match part {
                _ if !is_cut => GradientPart::All,
                _ if part < parts => GradientPart::Keys(head.keys_of(part, parts)),
                _ => GradientPart::Queries(head.queries_of(part - parts, parts)),
            };
            // SAFETY: each task has a part of its own. The first of a head also has its padding.
            unsafe {
                for gradient in gradients.into_iter().filter(|_| part == 0) {
                    head.clear_padding(gradient, own.head_width());
                }
                blocks::gradient(&operands, AttentionResults { y, log_sums, dy }, wanted, gradients);
            }
        }
    });
}

/// Causal attention for the tokens of one text from the position `first` on. The `cache`, `[T, 2D]`, has the keys and
/// the values of those before, and gets theirs.
pub fn continued(cpu: &Cpu, attention: &Attention, first: usize, qkv: &[f32], cache: &mut [f32], y: &mut [f32]) {
    let (width, head_width) = (attention.width, attention.head_width());
    for (kept, row) in cache[first * 2 * width..].chunks_exact_mut(2 * width).zip(qkv.chunks_exact(3 * width)) {
        kept.copy_from_slice(&row[width..]);
    }
    let (count, cache, y) = (y.len() / width, &*cache, Disjoint::new(y));
    cpu.split(attention.heads, count * (first + count) * head_width, [], |heads, []| {
        for start in heads.map(|head| head * head_width) {
            let [keys, values] = [start, width + start]
                .map(|start| Matrix::strided(&cache[start..], first + count, head_width, 2 * width));
            let operands = AttentionOperands {
                simd: cpu.simd,
                queries: Matrix::strided(&qkv[start..], count, head_width, 3 * width),
                first_query: first,
                keys,
                values,
                scale: attention.scale(),
                is_causal: true,
                mask: None,
                dropout: None,
            };
            let y = HeadRows { values: y.skip(start), stride: width };
            // SAFETY: each task has heads of its own.
            unsafe { blocks::forward(&operands, first..first + count, y, None) };
        }
    });
}
