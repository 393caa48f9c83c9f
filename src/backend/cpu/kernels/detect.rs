//! Detects the instruction sets that this CPU has.

use crate::spec::Isa;

/// The widest instruction set that this CPU has.
pub fn best_isa() -> Isa {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        let avx512 = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        if !avx512 {
            return if amd_family() >= Some(ZEN_3_AND_4) { Isa::Avx2Fadd } else { Isa::Avx2 };
        }
        if !is_x86_feature_detected!("avx512bf16") || !is_x86_feature_detected!("avx512bw") {
            return Isa::Avx512;
        }
        if amd_family() == Some(ZEN_3_AND_4) {
            // Zen 5 multiplies twice as fast. By calculation, its loads could not keep up with the paired kernel.
            return Isa::Avx512Fadd;
        }
        return if has_amx() { Isa::Amx } else { Isa::Avx512Bf16 };
    }
    Isa::Portable
}

/// From this family on, AMD's CPUs can start two additions and two multiply-adds in one cycle.
#[cfg(target_arch = "x86_64")]
const ZEN_3_AND_4: u32 = 0x19;

/// The CPU's family, if it is one of AMD's.
#[cfg(target_arch = "x86_64")]
fn amd_family() -> Option<u32> {
    use std::arch::x86_64::__cpuid;
    use std::sync::LazyLock;

    // A virtual machine takes microseconds for each question.
    static ANSWER: LazyLock<Option<u32>> = LazyLock::new(|| {
        let (vendor, version) = (__cpuid(0), __cpuid(1).eax);
        let family = (version >> 8 & 0xf) + (version >> 20 & 0xff);
        let name = [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes);
        (name.as_flattened() == b"AuthenticAMD").then_some(family)
    });
    *ANSWER
}

/// Whether the CPU has AMX for bf16, and the system lets this process use it. The first call asks for that.
#[cfg(target_arch = "x86_64")]
fn has_amx() -> bool {
    use std::arch::x86_64::__cpuid_count;
    use std::sync::LazyLock;

    /// AMX-BF16 and AMX-TILE, in EDX of CPUID's leaf 7.
    const FEATURES: u32 = 1 << 22 | 1 << 24;
    static AVAILABLE: LazyLock<bool> =
        LazyLock::new(|| __cpuid_count(7, 0).edx & FEATURES == FEATURES && ask_for_tiles());
    *AVAILABLE
}

/// Linux kills a process that touches the tile registers without having asked. Versions before 5.16 refuse.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn ask_for_tiles() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_ulong = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_ulong = 18;
    // SAFETY: the call takes two numbers, and touches no memory of ours.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

#[cfg(all(target_arch = "x86_64", not(target_os = "linux")))]
fn ask_for_tiles() -> bool {
    false
}
