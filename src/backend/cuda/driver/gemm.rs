//! Describes a GEMM on CUDA, and hands it to cuBLASLt or to the kernel that suits its precision.

use super::epilogue::{DeviceEpilogue, NormSums};
use super::launch::{Arg, GpuTarget, Launch};
use super::queue::{LANE_LEN, LaunchQueue};
use super::slice::{DeviceMatrix, DeviceSlice};
use super::sources::KernelFile;

/// How the kernel finds the operands' elements.
#[derive(Clone)]
pub enum GemmProblem {
    /// A, B and C are strided matrices, with one for each of the `heads` of each sample.
    Strided { matrices: [DeviceMatrix; 3], heads: usize },
    /// A struct of `problems.cu` that has no fields.
    Named {
        name: String,
        /// Whether neighbours along k are neighbours in memory, in A and in B.
        along_k: [bool; 2],
        /// A, B and C, each with a length such that its runs of neighbours start and end on multiples of it.
        operands: [(DeviceSlice, usize); 3],
    },
}

/// A batched matmul: `batches` times `C = A · B`, where A is `m` × `k` and B is `k` × `n`.
#[derive(Clone)]
pub struct Gemm {
    pub problem: GemmProblem,
    pub bias: Option<DeviceSlice>,
    pub relu: bool,
    pub epilogue: DeviceEpilogue,
    /// The sums that the kernel should take if it can. All batches have the same columns.
    pub sums: Option<NormSums>,
    pub batches: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl Gemm {
    /// A matmul without a bias, a ReLU or an epilogue.
    pub fn new(problem: GemmProblem, batches: usize, [m, n, k]: [usize; 3]) -> Self {
        Self { problem, bias: None, relu: false, epilogue: DeviceEpilogue::default(), sums: None, batches, m, n, k }
    }

    pub fn of(a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) -> Self {
        Self::of_heads([1, 1], a, b, c)
    }

    /// A dense layer with so many `inputs` and `outputs`.
    pub fn dense([inputs, outputs]: [usize; 2], [x, weight, y]: [DeviceSlice; 3]) -> Self {
        Self::of(DeviceMatrix::new(x, inputs), DeviceMatrix::new(weight, outputs), DeviceMatrix::new(y, outputs))
    }

    pub fn dense_input_gradient([inputs, outputs]: [usize; 2], [dy, weight, dx]: [DeviceSlice; 3]) -> Self {
        let weight = DeviceMatrix::new(weight, outputs).transpose();
        Self::of(DeviceMatrix::new(dy, outputs), weight, DeviceMatrix::new(dx, inputs))
    }

    pub fn dense_weight_gradient([inputs, outputs]: [usize; 2], [x, dy, dw]: [DeviceSlice; 3]) -> Self {
        Self::of(
            DeviceMatrix::new(x, inputs).transpose(),
            DeviceMatrix::new(dy, outputs),
            DeviceMatrix::new(dw, outputs),
        )
    }

    pub fn of_heads([samples, heads]: [usize; 2], a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) -> Self {
        let size = [c.size[0], c.size[1], a.size[usize::from(!a.is_transposed)]];
        Self::new(GemmProblem::Strided { matrices: [a, b, c], heads }, samples * heads, size)
    }

    pub(super) fn along_k(&self) -> [bool; 2] {
        match self.problem {
            GemmProblem::Strided { matrices: [a, b, _], .. } => [!a.is_transposed, b.is_transposed],
            GemmProblem::Named { along_k, .. } => along_k,
        }
    }

    pub(super) fn problem_name(&self) -> String {
        match (&self.problem, self.along_k()) {
            (GemmProblem::Strided { .. }, [a, b]) => format!("Strided<{a}, {b}>"),
            (GemmProblem::Named { name, .. }, _) => name.clone(),
        }
    }

    fn problem_arg(&self) -> Arg {
        let GemmProblem::Strided { matrices, heads } = self.problem else { return Arg::fields(Vec::new()) };
        let strides = matrices.map(|matrix| Arg::fields(matrix.strides.map(Arg::Int).into()));
        Arg::fields([Arg::Int(heads)].into_iter().chain(strides).collect())
    }

    pub(super) fn operands(&self) -> [(DeviceSlice, usize); 3] {
        match self.problem {
            GemmProblem::Strided { matrices, .. } => matrices.map(|matrix| (matrix.span, matrix.run())),
            GemmProblem::Named { operands, .. } => operands,
        }
    }

    /// How many elements of A, B and C can be moved as one, up to 8.
    pub(super) fn vectors(&self) -> [usize; 3] {
        self.operands().map(|(span, run)| span.vector(run))
    }

    /// Chooses one of the `tiles`, and the parts that the walk along k in steps of `depth` is cut into.
    pub(super) fn cheapest<T: Copy>(
        &self,
        mut tiles: Vec<T>,
        depth: usize,
        target: GpuTarget,
        cost: impl Fn(T, usize) -> f64,
    ) -> (T, usize) {
        if let Some(number) = target.forced_tile {
            tiles = vec![tiles[number % tiles.len()]];
        }
        let most = self.k.div_ceil(depth).min(LANE_LEN / (self.batches * self.m * self.n));
        let splits = 1..=most.clamp(1, 4 * target.multiprocessors);
        let choices = tiles.into_iter().flat_map(|tile| splits.clone().map(move |splits| (tile, splits)));
        choices.min_by_key(|&(tile, splits)| cost(tile, splits) as u64).expect("the smallest tiles fit on any GPU")
    }
}

impl LaunchQueue {
    /// Launches a GEMM, and returns the sums that it was asked for if it has not taken them.
    pub fn gemm(&mut self, gemm: Gemm) -> Option<NormSums> {
        if self.try_library(&gemm) {
            None
        } else if self.target.has_bf16_tiles() {
            self.gemm_bf16(&gemm)
        } else {
            self.gemm_f32(&gemm);
            gemm.sums
        }
    }

    /// Launches a GEMM without sums, and leaves valid the scratch memory that was taken before.
    pub fn gemm_in_temporary_scratch(&mut self, gemm: Gemm) {
        self.with_temporary_scratch(|queue| _ = queue.gemm(gemm));
    }

    /// Launches what `kernel` makes of its arguments and its ReLU. If there are several `splits`, another joins their sums.
    pub(super) fn split_gemm(&mut self, gemm: &Gemm, splits: usize, kernel: impl FnOnce(Vec<Arg>, bool) -> Launch) {
        let (&Gemm { relu, batches, m, n, k, .. }, [(a, _), (b, _), (c, _)]) = (gemm, gemm.operands());
        let partial = (splits > 1).then(|| self.scratch(splits * batches * m * n));
        let args = |operands: [Arg; 2], finishes: bool| {
            let results = match finishes {
                true => [Arg::optional(gemm.bias.as_ref()), Arg::Out(c)],
                false => [Arg::Absent, Arg::Absent],
            };
            let sizes = [m, n, k, batches, splits].map(Arg::Int);
            let gemm_args = [&operands[..], &results, &[partial.map_or(Arg::Absent, Arg::Out)], &sizes].concat();
            let epilogue = if finishes { gemm.epilogue } else { DeviceEpilogue::default() };
            vec![Arg::fields(gemm_args), gemm.problem_arg(), epilogue.arg()]
        };
        self.push(kernel(args([Arg::In(a), Arg::In(b)], splits == 1), relu && splits == 1));
        if splits > 1 {
            let pack = gemm.vectors()[2].min(4);
            let (template, args) =
                (format!("{pack}, {}, {relu}", gemm.problem_name()), args([Arg::Absent, Arg::Absent], true));
            self.columns(KernelFile::Gemm, "join_splits", &template, args, [1, splits, batches * m * n / pack], pack);
        }
    }
}
