//! A weight that is packed once for many small matmuls, as a recurrent layer does one for each token.

use std::ops::Range;

use super::grid::{BlockAxis, BlockGrid};
use super::micro_kernel::{MicroKernel, Offsets, Prefetch, SumStart};
use super::pack::{Packing, pack};
use super::prefetch::PrefetchQueue;
use super::tiled::{Factor, FactorSide, PackedFactor, gemm as tiled};
use super::{Cpu, Disjoint, ElementsMut, GemmEpilogue, Matrix, Scratch, Simd, bf16};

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

    /// Computes `c = a · weight` within a task. In f32, it works through the `queue` meanwhile.
    pub fn multiply_alone(&self, cpu: &Cpu, a: Matrix, c: &mut [f32], queue: &mut PrefetchQueue) {
        match self {
            PackedWeight::Panels(panels, packing) if !cpu.simd.bf16 => {
                let product = PanelProduct::new(a, (panels, *packing), None, c);
                // SAFETY: the result is borrowed exclusively.
                unsafe { product.run(cpu.simd, [0..a.rows, 0..packing.columns], queue) }
            }
            _ => self.multiply(cpu, a, None, c),
        }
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
    let rows = BlockAxis { len: a.rows, unit: 4, most: usize::MAX, overhead: 6 };
    let columns = BlockAxis { len: packing.columns, unit: packing.width, most: usize::MAX, overhead: 0 };
    let (grid, product) =
        (BlockGrid::new(cpu.threads(), 1, [rows, columns]), PanelProduct::new(a, (panels, packing), bias, c));
    // SAFETY: each task has a block of its own.
    cpu.tasks(grid.len(), |task| unsafe { product.run(cpu.simd, grid.block(task), &mut PrefetchQueue::default()) });
}

/// `c = a · panels + bias`, with the offsets that the micro-kernel needs.
struct PanelProduct<'a> {
    a: &'a [f32],
    a_rows: Offsets,
    steps: Offsets,
    panels: &'a [f32],
    bias: Option<&'a [f32]>,
    c: Disjoint<'a>,
    c_rows: Offsets,
}

impl<'a> PanelProduct<'a> {
    fn new(a: Matrix<'a>, (panels, packing): (&'a [f32], Packing), bias: Option<&'a [f32]>, c: &'a mut [f32]) -> Self {
        assert!(!a.transposed && a.columns == packing.depth && c.len() == a.rows * packing.columns);
        let [a_rows, c_rows] = [a.stride, packing.columns].map(|stride| Offsets::strided(a.rows, stride));
        Self { a: a.data, a_rows, steps: Offsets::strided(a.columns, 1), panels, bias, c: Disjoint::new(c), c_rows }
    }

    /// # Safety
    /// Nothing else may touch this block of the result meanwhile.
    unsafe fn run(&self, simd: Simd, [rows, columns]: [Range<usize>; 2], queue: &mut PrefetchQueue) {
        let depth = self.steps.all().len();
        let gemm = MicroKernel {
            a: self.a,
            a_rows: self.a_rows.part(rows.clone()),
            a_depth: self.steps.all(),
            b: &self.panels[columns.start * depth..],
            packing: Packing::new(simd, depth, columns.len()),
            c: self.c.skip(columns.start),
            c_rows: self.c_rows.part(rows),
            start: SumStart::from_bias(self.bias, columns.start),
            relu: false,
            upcoming: Prefetch::default(),
        };
        // SAFETY: the contract is the same.
        unsafe { gemm.run_and_prefetch(simd, queue) };
    }
}
