//! A weight that is packed once for many small matmuls, as a recurrent layer does one for each token.

use super::grid::{BlockAxis, BlockGrid};
use super::micro_kernel::{MicroKernel, Offsets, Prefetch, SumStart};
use super::pack::{Packing, pack};
use super::tiled::{Factor, FactorSide, PackedFactor, gemm as tiled};
use super::{Cpu, Disjoint, ElementsMut, GemmEpilogue, Matrix, Scratch, bf16};

/// The right operand of repeated matmuls. They give the same bits as [`super::matmul::matmul`].
pub enum PackedWeight {
    Panels(Scratch, Packing),
    Tiles(PackedFactor),
}

impl PackedWeight {
    pub fn new(cpu: &Cpu, weight: Matrix) -> Self {
        if cpu.simd.has_tiles() {
            return PackedWeight::Tiles(PackedFactor::new(cpu, &Factor::right(weight), FactorSide::Right));
        }
        let packing = Packing::new(cpu.simd, weight.rows, weight.columns);
        let mut panels = Scratch::new(packing.len());
        let to = Disjoint::new(&mut panels);
        cpu.tasks(weight.columns.div_ceil(packing.width), |panel| {
            let columns = panel * packing.width..weight.columns.min((panel + 1) * packing.width);
            let (start, panel) = (columns.start * weight.rows, Packing::new(cpu.simd, weight.rows, columns.len()));
            // SAFETY: panels follow each other without overlap.
            let to = unsafe { to.slice(start..start + panel.len()) };
            pack(cpu.simd, weight.block(0..weight.rows, columns), to, panel, 0);
            bf16::round_all(cpu.simd, to);
        });
        PackedWeight::Panels(panels, packing)
    }

    /// Computes `c = a · weight + bias`, for an `a` that is not transposed.
    pub fn multiply(&self, cpu: &Cpu, a: Matrix, bias: Option<&[f32]>, c: &mut [f32]) {
        let finish = GemmEpilogue { bias, ..GemmEpilogue::default() };
        match self {
            PackedWeight::Panels(panels, packing) if cpu.simd.bf16 => {
                let mut rounded = Scratch::new(a.rows * a.columns);
                a.copy_rows(&mut rounded, a.columns);
                bf16::round_all(cpu.simd, &mut rounded);
                multiply_panels(cpu, Matrix::new(&rounded, a.columns), (panels, *packing), bias, c)
            }
            PackedWeight::Panels(panels, packing) => multiply_panels(cpu, a, (panels, *packing), bias, c),
            PackedWeight::Tiles(tiles) => {
                tiled::product(cpu, Factor::left(a).into(), tiles.into(), finish, ElementsMut::F32(c))
            }
        }
    }
}

/// The columns are shared out first, so that each thread keeps its own part of the weight in its cache.
fn multiply_panels(cpu: &Cpu, a: Matrix, (panels, packing): (&[f32], Packing), bias: Option<&[f32]>, c: &mut [f32]) {
    let Packing { depth, columns, width, .. } = packing;
    assert!(!a.transposed && a.columns == depth && c.len() == a.rows * columns);
    let rows = BlockAxis { len: a.rows, unit: 4, most: usize::MAX, overhead: 6 };
    let grid = BlockGrid::new(
        cpu.threads(),
        1,
        [rows, BlockAxis { len: columns, unit: width, most: usize::MAX, overhead: 0 }],
    );
    let [a_rows, c_rows] = [a.stride, columns].map(|stride| Offsets::strided(a.rows, stride));
    let (steps, c) = (Offsets::strided(depth, 1), Disjoint::new(c));
    cpu.tasks(grid.len(), |task| {
        let [rows, columns] = grid.block(task);
        let first = columns.start;
        let gemm = MicroKernel {
            a: a.data,
            a_rows: a_rows.part(rows.clone()),
            a_depth: steps.all(),
            b: &panels[first * depth..],
            packing: Packing::new(cpu.simd, depth, columns.len()),
            c: c.skip(first),
            c_rows: c_rows.part(rows),
            start: SumStart::from_bias(bias, first),
            relu: false,
            upcoming: Prefetch::default(),
        };
        // SAFETY: each task has a block of its own.
        unsafe { gemm.run(cpu.simd) };
    });
}
