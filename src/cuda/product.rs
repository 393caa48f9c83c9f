//! Matrix products: which tile takes one, and into how many parts its sums are split.

use super::launch::{Arg, File, Launch, Span};
use super::queue::{LANE_LEN, Queue, Target, WARP};

/// As in `product.cu`.
const DEPTH: usize = 32;

/// `batches` times `C = A · B`, where A is `m` × `k` and B is `k` × `n`.
#[derive(Clone)]
pub struct Product {
    /// A problem of `product.cu`, and its fields.
    pub problem: (String, Vec<Arg>),
    /// Whether neighbours along k are neighbours in memory, in A and in B.
    pub along_k: [bool; 2],
    /// A, B and C, each with a length such that its runs of neighbours start and end on multiples of it.
    pub operands: [(Span, usize); 3],
    pub bias: Option<Span>,
    pub relu: bool,
    pub tail: Arg,
    pub batches: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

/// One matrix for each head of each sample, in plain memory.
#[derive(Clone, Copy)]
pub struct Matrix {
    span: Span,
    /// As it is stored.
    size: [usize; 2],
    /// From a row, a sample and a head to the next.
    strides: [usize; 3],
    is_transposed: bool,
}

impl Matrix {
    /// All of `span`, in rows of `width`.
    pub fn new(span: Span, width: usize) -> Self {
        Self::within(span, [span.len / width, width], [width, 0, 0])
    }

    pub fn within(span: Span, size: [usize; 2], strides: [usize; 3]) -> Self {
        Self { span, size, strides, is_transposed: false }
    }

    pub fn transpose(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }
}

impl Product {
    pub fn of(a: Matrix, b: Matrix, c: Matrix) -> Self {
        Self::of_heads([1, 1], a, b, c)
    }

    pub fn of_heads([samples, heads]: [usize; 2], a: Matrix, b: Matrix, c: Matrix) -> Self {
        let (along_k, [m, n]) = ([!a.is_transposed, b.is_transposed], c.size);
        let strides = [a, b, c].map(|matrix| Arg::Fields(matrix.strides.map(Arg::Int).into()));
        // Only the lowest set bit of a run's length counts.
        let run =
            |matrix: Matrix| (matrix.span, matrix.strides.iter().fold(matrix.size[1], |bits, stride| bits | stride));
        Self {
            problem: (format!("Strided<{}, {}>", along_k[0], along_k[1]), [&[Arg::Int(heads)][..], &strides].concat()),
            along_k,
            operands: [a, b, c].map(run),
            bias: None,
            relu: false,
            tail: Arg::no_tail(),
            batches: samples * heads,
            m,
            n,
            k: a.size[usize::from(along_k[0])],
        }
    }

    /// The elements of A, B and C that can be moved as one.
    fn vectors(&self) -> [usize; 3] {
        self.operands.map(|(span, run)| 1 << (run | span.offset | 4).trailing_zeros())
    }
}

/// The rows and columns of C that a block and each of its warps work out.
#[derive(Clone, Copy, Debug)]
struct Tile {
    block: [usize; 2],
    warp: [usize; 2],
}

const TILES: [Tile; 10] = [
    Tile { block: [128, 128], warp: [64, 32] },
    Tile { block: [128, 64], warp: [64, 32] },
    Tile { block: [64, 64], warp: [32, 32] },
    Tile { block: [128, 32], warp: [32, 32] },
    Tile { block: [32, 128], warp: [32, 32] },
    Tile { block: [64, 32], warp: [32, 16] },
    Tile { block: [32, 64], warp: [32, 16] },
    Tile { block: [128, 16], warp: [32, 16] },
    Tile { block: [64, 16], warp: [16, 16] },
    Tile { block: [32, 32], warp: [16, 16] },
];

impl Tile {
    fn threads(self) -> usize {
        self.block[0] / self.warp[0] * (self.block[1] / self.warp[1]) * WARP
    }

    /// Of the two `Panel`s.
    fn stage_bytes(self, product: &Product) -> usize {
        let panel = |side: usize| match self.block[side] {
            lines if product.along_k[side] => lines * (DEPTH + 4),
            lines => DEPTH * (lines + 8),
        };
        (panel(0) + panel(1)) * size_of::<f32>()
    }

    /// Fewer than two cannot be run.
    fn stages(self, product: &Product, target: Target) -> usize {
        (target.shared_bytes / self.stage_bytes(product)).min(3)
    }

    /// The blocks that a multiprocessor holds, by their shared memory and their registers.
    fn resident(self, product: &Product, target: Target) -> usize {
        let registers = match self.warp[0] * self.warp[1] {
            ..1024 => 128,
            1024 => 168,
            _ => 256,
        };
        let by_memory = target.shared_bytes / (self.stages(product, target) * self.stage_bytes(product) + 1024);
        by_memory.clamp(1, (1 << 16) / (registers * self.threads()))
    }

    fn blocks(self, product: &Product) -> usize {
        product.batches * product.m.div_ceil(self.block[0]) * product.n.div_ceil(self.block[1])
    }

    /// A rough estimate in cycles, from counts of instructions.
    fn cost(self, product: &Product, splits: usize, target: Target) -> f64 {
        let [down, across] = [self.warp[0] / 16, self.warp[1] / 8].map(|pieces| pieces as f64);
        let (vectors, steps) = (product.vectors(), product.k.div_ceil(DEPTH).div_ceil(splits) as f64);
        let copies = (self.block[0] / vectors[0] + self.block[1] / vectors[1]) as f64 * DEPTH as f64;
        let [of_a_piece, of_a_register] = if target.bf16 { [14.0, 10.0] } else { [70.0, 12.0] };
        let step = of_a_piece * down * across + of_a_register * (4.0 * down + 2.0 * across);
        let step = step + 12.0 * copies / self.threads() as f64;

        let in_turn = (self.blocks(product) * splits).div_ceil(target.multiprocessors);
        let waves = in_turn.div_ceil(self.resident(product, target)) as f64;
        let busy = (in_turn * self.threads() / (4 * WARP)) as f64 * (steps * step + 40.0 * down * across);
        let joining = (splits * product.batches * product.m * product.n) as f64 / (2.0 * target.multiprocessors as f64);
        busy + waves * (1500.0 + 300.0 * steps) + if splits > 1 { 4000.0 + joining } else { 0.0 }
    }
}

impl Queue {
    pub fn product(&mut self, product: Product) {
        let (target, steps) = (self.target, product.k.div_ceil(DEPTH));
        let most = steps.min(LANE_LEN / (product.batches * product.m * product.n)).clamp(1, 4 * target.multiprocessors);
        let tiles = TILES.into_iter().filter(|tile| tile.stages(&product, target) >= 2);
        let choices = tiles.flat_map(|tile| (1..=most).map(move |splits| (tile, splits)));
        let cost = |&(tile, splits): &(Tile, usize)| tile.cost(&product, splits, target) as u64;
        let (tile, splits) = choices.min_by_key(cost).expect("the smallest tiles fit on any GPU");

        let Product { problem: (problem, fields), operands: [(a, _), (b, _), (c, _)], relu, batches, m, n, k, .. } =
            &product;
        let partial = (splits > 1).then(|| self.scratch(splits * batches * m * n));
        let args = |operands: [Arg; 2], finishes: bool| {
            let results = match finishes {
                true => [Arg::optional(product.bias.as_ref()), Arg::Out(*c)],
                false => [Arg::Absent, Arg::Absent],
            };
            let sizes = [*m, *n, *k, *batches, splits].map(Arg::Int);
            let job = [&operands[..], &results, &[partial.map_or(Arg::Absent, Arg::Out)], &sizes].concat();
            vec![
                Arg::Fields(job),
                Arg::Fields(fields.clone()),
                if finishes { product.tail.clone() } else { Arg::no_tail() },
            ]
        };

        let (Tile { block: [rows, columns], warp: [warp_rows, warp_columns] }, target) = (tile, self.target);
        let ([of_a, of_b, of_c], stages) = (product.vectors(), tile.stages(&product, target));
        let (file, is_split) = (File::Product, splits > 1);
        self.launches.push(Launch {
            file,
            function: format!(
                "product<{problem}, {rows}, {columns}, {warp_rows}, {warp_columns}, {stages}, {of_a}, {of_b}, {}, {is_split}, {}>",
                of_c > 1,
                *relu && !is_split,
            ),
            args: args([Arg::In(*a), Arg::In(*b)], !is_split),
            blocks: tile.blocks(&product) * splits,
            threads: tile.threads(),
            resident: tile.resident(&product, target),
            shared_bytes: stages * tile.stage_bytes(&product),
        });
        if is_split {
            let (template, args) = (format!("{problem}, {relu}"), args([Arg::Absent, Arg::Absent], true));
            self.columns(file, "join_splits", &template, args, [1, splits, batches * m * n], 1);
        }
    }
}
