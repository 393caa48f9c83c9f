//! The SIMD instruction sets that the CPU backend has kernels for.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Precision;

/// An instruction set architecture (ISA). Wider vectors compare as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isa {
    Portable,
    Avx2,
    /// AVX2 on a CPU whose adders run beside its multipliers, which large matmuls make use of.
    Avx2Fadd,
    Avx512,
    /// AVX-512, with its dot products for the matmuls of bf16.
    Avx512Bf16,
    /// All that, on a CPU whose adders suit large matmuls in f32 as those of AMD's Zen 4 do.
    Avx512Fadd,
    /// AVX-512, with Intel's Advanced Matrix Extensions for the matmuls of bf16.
    Amx,
}

impl Isa {
    pub const ALL: [Isa; 7] =
        [Isa::Portable, Isa::Avx2, Isa::Avx2Fadd, Isa::Avx512, Isa::Avx512Bf16, Isa::Avx512Fadd, Isa::Amx];

    pub fn name(self) -> &'static str {
        match self {
            Isa::Portable => "portable",
            Isa::Avx2 => "avx2",
            Isa::Avx2Fadd => "avx2_fadd",
            Isa::Avx512 => "avx512",
            Isa::Avx512Bf16 => "avx512_bf16",
            Isa::Avx512Fadd => "avx512_fadd",
            Isa::Amx => "amx",
        }
    }

    /// The part of it that a training in this `precision` computes with.
    pub fn used_in(self, precision: Precision) -> Self {
        match (self, precision == Precision::Bf16) {
            (Isa::Avx512Fadd, true) => Isa::Avx512Bf16,
            (Isa::Avx512Bf16 | Isa::Amx, false) => Isa::Avx512,
            _ => self,
        }
    }

    /// Whether it multiplies tiles of bf16.
    pub fn has_tiles(self) -> bool {
        self >= Isa::Avx512Bf16
    }

    /// All names for a message, from the widest on.
    pub fn choices() -> String {
        let [narrowest, others @ ..] = Self::ALL.map(|isa| format!("`{isa}`"));
        format!("{} or {narrowest}", Vec::from_iter(others.into_iter().rev()).join(", "))
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|isa| isa.name() == name)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
