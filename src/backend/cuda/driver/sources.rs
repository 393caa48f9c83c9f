//! The CUDA source files in `kernels`, and which others each needs.

/// The file that has a kernel's function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KernelFile {
    Attention,
    AttentionBf16,
    BatchNorm,
    Gemm,
    GemmBf16,
    GroupNorm,
    Images,
    Layout,
    Loops,
    Pointwise,
    Recurrence,
    Samples,
    Softmax,
    Training,
}

macro_rules! files {
    ($($name:literal),*) => {
        [$(include_str!(concat!("../kernels/", $name, ".cu"))),*].join("\n")
    };
}

impl KernelFile {
    /// Its source, after all that it needs.
    pub fn text(self) -> String {
        let own = match self {
            KernelFile::Attention => files!("problems", "gemm", "heads", "attention"),
            KernelFile::AttentionBf16 => files!("problems", "tiles", "heads", "attention_bf16"),
            KernelFile::BatchNorm => files!("batch_norm"),
            KernelFile::Gemm => files!("problems", "gemm"),
            KernelFile::GemmBf16 => files!("problems", "tiles", "gemm_bf16"),
            KernelFile::GroupNorm => files!("group_norm"),
            KernelFile::Images => files!("images"),
            KernelFile::Layout => files!("layout"),
            KernelFile::Loops => files!("loops"),
            KernelFile::Pointwise => files!("pointwise"),
            KernelFile::Recurrence => files!("recurrence"),
            KernelFile::Samples => files!("samples"),
            KernelFile::Softmax => files!("softmax"),
            KernelFile::Training => files!("training"),
        };
        let common = files!("instructions", "tensors", "prelude", "epilogue", "windows");
        common + &own
    }
}
