//! Hands large dense matmuls to cuBLASLt. What its epilogue lacks, a kernel of ours does afterwards.

use super::cublas::{CublasLt, LibraryCall};
use super::epilogue::DeviceEpilogue;
use super::gemm::{Gemm, GemmProblem};
use super::launch::Arg::{self, Absent, In, Out};
use super::queue::{GraphNode, LANE_LEN, LaunchQueue};
use super::slice::{DeviceMatrix, DeviceSlice, pack_len};
use super::sources::KernelFile;
use crate::ir::program::ElementFormat;
use crate::spec::Precision;

/// With a side below this, memory or latency limits a matmul, and our fused epilogues count for more.
const LEAST_SIDE: usize = 256;

impl LaunchQueue {
    /// Returns whether the library has taken the matmul.
    pub(super) fn try_library(&mut self, gemm: &Gemm) -> bool {
        let GemmProblem::Strided { matrices: matrices @ [a, b, c], .. } = gemm.problem else { return false };
        let factors = if self.target.precision == Precision::Bf16 { ElementFormat::Bf16 } else { ElementFormat::F32 };
        let is_aligned = |matrix: DeviceMatrix| matrix.span.vector(matrix.run()) * matrix.span.format.bits() >= 128;
        let suits = self.target.uses_library
            && (gemm.batches, gemm.sums.is_none(), c.strides[0]) == (1, true, gemm.n)
            && gemm.m.min(gemm.n).min(gemm.k) >= LEAST_SIDE
            && [a.span.format, b.span.format] == [factors; 2]
            && matrices.into_iter().all(is_aligned);
        let Some(library) = suits.then(CublasLt::installed).flatten() else { return false };
        let Ok(algorithm) = library.choose(matrices, gemm.bias.is_some(), LANE_LEN * size_of::<f32>()) else {
            return false;
        };

        // The library wants the bias and the addend in the format of the result.
        let bias = gemm.bias.map(|bias| match c.span.format {
            ElementFormat::F32 => bias,
            format => {
                let rounded = self.scratch(format.words(bias.len)).holding(bias.len, format);
                self.resize((bias, bias.len), (rounded, bias.len));
                rounded
            }
        });
        let mut rest = gemm.epilogue;
        let addend = rest.addend.take_if(|addend| addend.format == c.span.format && !gemm.relu);
        let workspace = Some(algorithm.workspace_bytes.div_ceil(4)).filter(|&words| words > 0);
        let workspace = workspace.map_or(Absent, |words| Out(self.scratch(words)));
        let [bias, addend] = [bias, addend].map(|operand| Arg::optional(operand.as_ref()));
        let args = [In(a.span), In(b.span), Out(c.span), bias, addend, workspace];
        self.nodes.push(GraphNode::Library(LibraryCall { library, matrices, algorithm, args }.into()));
        self.finish_product(c.span.first(gemm.m * gemm.n), gemm.relu, rest);
        true
    }

    fn finish_product(&mut self, c: DeviceSlice, relu: bool, rest: DeviceEpilogue) {
        let rewrites = relu || rest.addend.is_some() || (rest.last.is_some() && rest.beside.is_none());
        if rewrites || rest.tensors().next().is_some() {
            let pack = pack_len(c.len, rest.tensors().chain([c]));
            let function = format!("finish_product<{pack}, {relu}, {rewrites}>");
            self.each_of(2, KernelFile::Pointwise, &function, vec![Out(c), rest.arg()], c.len / pack);
        }
    }
}
