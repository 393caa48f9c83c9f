//! The matrix product. Each task owns a block of the result and packs the part of the right side that it needs.

use super::cpu::{Cpu, Unit};
use super::disjoint::Disjoint;
use super::pack::{Matrix, Packing, pack};
use super::scratch::Scratch;
use super::tile::{DEPTH_BLOCK, Offsets, PANEL_BLOCK, Product, Start, even_part};
use super::vector::{LINE, prefetch};

/// Rows of a transposed left side that are laid next to each other: those of one tile.
const GROUP: usize = 6;
/// Rows of a transposed left side that are copied at a time.
const STAGED_ROWS: usize = 96;
/// Multiply-adds below which a block is not worth a task of its own.
const SMALLEST_TASK: usize = 128 * 1024;

/// What is done to a product on its way to memory.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    pub bias: Option<&'a [f32]>,
    pub relu: bool,
}

/// `c = a · b`
pub fn matmul(cpu: &Cpu, a: Matrix, b: Matrix, finish: Finish, c: &mut [f32]) {
    let (rows, depth, columns) = (a.rows, a.columns, b.columns);
    assert!(b.rows == depth && c.len() == rows * columns);
    let [row_block, column_block] = block_size(cpu, rows, depth, columns);
    let column_blocks = columns.div_ceil(column_block);
    let c = Disjoint::new(c);
    cpu.tasks(rows.div_ceil(row_block) * column_blocks, |task| {
        let (row, column) = (task / column_blocks * row_block, task % column_blocks * column_block);
        let a = a.block(row..rows.min(row + row_block), 0..depth);
        let b = b.block(0..depth, column..columns.min(column + column_block));
        let finish = Finish { bias: finish.bias.map(|bias| &bias[column..]), ..finish };
        // SAFETY: each task writes a block of its own.
        unsafe { serial(cpu.unit, a, b, finish, c.skip(row * columns + column), columns) };
    });
}

/// Blocks as large as the caches allow, then halved until each thread has several. Tall blocks come first, because
/// every block of rows packs the right side again.
fn block_size(cpu: &Cpu, rows: usize, depth: usize, columns: usize) -> [usize; 2] {
    let width = Packing::new(cpu.unit, 0, 0).width;
    let most_columns = (PANEL_BLOCK / even_part(depth, DEPTH_BLOCK, 1)).clamp(width, 512);
    let mut block = [even_part(rows, 768, 24), even_part(columns, most_columns, width)];
    let wanted = if cpu.threads() == 1 { 1 } else { 4 * cpu.threads() };
    while rows.div_ceil(block[0]) * columns.div_ceil(block[1]) < wanted
        && block[0].min(rows) * block[1].min(columns) * depth >= 2 * SMALLEST_TASK
    {
        if block[0] > 24 && (block[0] > 2 * block[1] || block[1] <= width) {
            block[0] = (block[0] / 2).next_multiple_of(24);
        } else if block[1] > width {
            block[1] = (block[1] / 2).next_multiple_of(width);
        } else {
            break;
        }
    }
    block
}

/// `c = a · b` on this thread, with `stride` between the rows of `c`.
pub(super) fn matmul_here(unit: Unit, a: Matrix, b: Matrix, c: &mut [f32], stride: usize) {
    // SAFETY: `c` is borrowed exclusively.
    unsafe { serial(unit, a, b, Finish::default(), Disjoint::new(c), stride) }
}

/// # Safety
/// Nothing else may touch the block of `c` meanwhile.
unsafe fn serial(unit: Unit, a: Matrix, b: Matrix, finish: Finish, c: Disjoint, stride: usize) {
    let depth = a.columns;
    let depth_block = even_part(depth, DEPTH_BLOCK, 8);
    let mut packed = Scratch::new(Packing::new(unit, depth_block, b.columns).len());
    let row_block = if a.transposed { STAGED_ROWS.min(a.rows) } else { a.rows };
    let mut staged = Scratch::new(if a.transposed { STAGED_ROWS * (depth_block + 1) } else { 0 });
    let (a_rows, a_depth) = if a.transposed {
        let rows = (0..row_block).map(|row| row / GROUP * GROUP * (depth_block + 1) + row % GROUP);
        (Offsets::new(rows), Offsets::strided(depth_block, GROUP))
    } else {
        (Offsets::strided(row_block, a.stride), Offsets::strided(depth_block, 1))
    };
    let c_rows = Offsets::strided(row_block, stride);

    for first in (0..depth).step_by(depth_block) {
        let steps = first..depth.min(first + depth_block);
        let packing = Packing::new(unit, steps.len(), b.columns);
        pack(unit, b.block(steps.clone(), 0..b.columns), &mut packed, packing, 0);
        for row in (0..a.rows).step_by(row_block) {
            let block = a.block(row..a.rows.min(row + row_block), steps.clone());
            if a.transposed {
                stage(unit, block, &mut staged, depth_block + 1);
            }
            let product = Product {
                a: if a.transposed { &staged } else { block.data },
                a_rows: a_rows.part(0..block.rows),
                a_depth: a_depth.part(0..steps.len()),
                b: &packed,
                packing,
                c: c.skip(row * stride),
                c_rows: c_rows.part(0..block.rows),
                start: if first == 0 { Start::from_bias(finish.bias, 0) } else { Start::Output },
                relu: finish.relu && steps.end == depth,
            };
            // SAFETY: it writes within the caller's block.
            unsafe { product.run(unit) };
        }
    }
}

/// Copies a transposed block so that a tile reads it in one stream, instead of from one cache line for each step. Each
/// group of rows has `room` for more steps than there are.
fn stage(unit: Unit, block: Matrix, staged: &mut [f32], room: usize) {
    /// A group is moved as this many floats, of which the next step overwrites the last.
    const MOVED: usize = 8;
    /// Steps.
    const AHEAD: usize = 8;
    assert!(block.transposed && block.columns < room && block.rows.next_multiple_of(GROUP) * room <= staged.len());
    let whole = (block.rows + GROUP).saturating_sub(MOVED) / GROUP;
    let (from, to) = (block.data.as_ptr(), staged.as_mut_ptr());
    unit.vectorize(
        #[inline(always)]
        || {
            for step in 0..block.columns {
                let ahead = from.wrapping_add((step + AHEAD) * block.stride);
                (0..block.rows + LINE - 1).step_by(LINE).for_each(|row| prefetch(ahead.wrapping_add(row)));
                // SAFETY: only the block's rows are read, and the sizes were checked above.
                unsafe {
                    let (from, to) = (from.add(step * block.stride), to.add(step * GROUP));
                    for group in 0..whole {
                        to.add(group * room * GROUP).copy_from_nonoverlapping(from.add(group * GROUP), MOVED);
                    }
                    for row in whole * GROUP..block.rows {
                        *to.add(row / GROUP * room * GROUP + row % GROUP) = *from.add(row);
                    }
                }
            }
        },
    );
}
