//! The CUDA source files in `kernels`, and which others each needs.

use std::path::Path;

use super::overrides::KernelOverrides;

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
    Packs,
    Pointwise,
    Recurrence,
    Samples,
    Softmax,
    Training,
}

macro_rules! with_texts {
    ($($name:literal),*) => {
        [$((concat!($name, ".cu"), include_str!(concat!("../kernels/", $name, ".cu")))),*]
    };
}

#[rustfmt::skip]
const SOURCES: [(&str, &str); 23] = with_texts!(
    "attention", "attention_bf16", "batch_norm", "epilogue", "gemm", "gemm_bf16", "group_norm", "heads",
    "images", "instructions", "layout", "loops", "packs", "pointwise", "prelude", "problems",
    "recurrence", "samples", "softmax", "tensors", "tiles", "training", "windows"
);

/// Lets the files in a `folder` stand in for those in the binary. An error says what is wrong with the folder.
pub fn replace_kernels(folder: &Path) -> Result<(), String> {
    KernelOverrides::install(folder, &SOURCES.map(|(name, _)| name))
}

fn source(stem: &str) -> &'static str {
    let found = SOURCES.into_iter().find(|(name, _)| name.strip_suffix(".cu") == Some(stem));
    let (name, built_in) = found.expect("each file of `kernels` is listed");
    KernelOverrides::installed().and_then(|overrides| overrides.source(name)).unwrap_or(built_in)
}

impl KernelFile {
    /// Its source, after all that it needs.
    pub fn text(self) -> String {
        let own: &[&str] = match self {
            KernelFile::Attention => &["problems", "gemm", "heads", "attention"],
            KernelFile::AttentionBf16 => &["problems", "tiles", "heads", "attention_bf16"],
            KernelFile::BatchNorm => &["batch_norm"],
            KernelFile::Gemm => &["problems", "gemm"],
            KernelFile::GemmBf16 => &["problems", "tiles", "gemm_bf16"],
            KernelFile::GroupNorm => &["group_norm"],
            KernelFile::Images => &["images"],
            KernelFile::Layout => &["layout"],
            KernelFile::Loops => &["loops"],
            KernelFile::Packs => &["packs"],
            KernelFile::Pointwise => &["pointwise"],
            KernelFile::Recurrence => &["problems", "gemm", "recurrence"],
            KernelFile::Samples => &["samples"],
            KernelFile::Softmax => &["softmax"],
            KernelFile::Training => &["training"],
        };
        let common = ["instructions", "tensors", "prelude", "epilogue", "windows"];
        Vec::from_iter(common.iter().chain(own).map(|stem| source(stem))).join("\n")
    }
}
