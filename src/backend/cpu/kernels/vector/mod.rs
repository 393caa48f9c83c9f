//! SIMD: the vector registers of each instruction set, behind one trait, so that a kernel is written once.

/// The number of floats in a cache line.
pub const LINE: usize = 16;

/// Pads `len` floats to an odd number of cache lines, so that rows this far apart start in different sets of the caches.
#[inline(always)]
pub fn odd_lines(len: usize) -> usize {
    (len.div_ceil(LINE) | 1) * LINE
}

/// Asks for the cache line at any address, valid or not.
#[inline(always)]
pub fn prefetch(address: *const f32) {
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Like [`prefetch`], but only as far as the second-level cache.
#[inline(always)]
pub fn prefetch_far(address: *const u8) {
    // SAFETY: as for `prefetch`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Like [`prefetch`], for a line that is about to be written. Other cores give up their copies now, and not while a
/// store waits for them.
#[inline(always)]
pub fn prefetch_to_write(address: *const f32) {
    // SAFETY: a prefetch never faults, and a CPU without this one takes it for no operation.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// A SIMD register of `LANES` floats.
///
/// # Safety
/// Every method needs a CPU with the type's instructions, and pointers that are valid for the lanes it touches.
pub trait Vector: Copy {
    const LANES: usize;
    /// The number of vectors across the widest tile that leaves enough registers for six rows.
    const PANEL: usize;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn load_bf16(from: *const u16) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// Loads the first `count` lanes, with zeros after them.
    unsafe fn load_first(from: *const f32, count: usize) -> Self;
    unsafe fn store_first(self, to: *mut f32, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn subtract(self, other: Self) -> Self;
    unsafe fn multiply(self, other: Self) -> Self;
    /// Computes `self + a * b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// Keeps NaN, as PyTorch does.
    unsafe fn relu(self) -> Self;
    /// Takes `then` in each lane that is above that of `other` or is NaN, and `otherwise` in the rest.
    unsafe fn if_higher(self, other: Self, then: Self, otherwise: Self) -> Self;

    /// Writes the 8 by 8 block at `from` to `to`, transposed. The strides are those between rows.
    #[inline(always)]
    unsafe fn transpose_8x8(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        for row in 0..8 {
            for column in 0..8 {
                // SAFETY: both blocks are valid, by the trait's contract.
                unsafe { *to.add(column * to_stride + row) = *from.add(row * from_stride + column) };
            }
        }
    }
}

/// Calls the generic function `$kernel::<V, …>` with the vector type of a [`Simd`](super::Simd) token, compiled for
/// that instruction set. The kernel must be `#[inline(always)]`.
macro_rules! with_vector {
    ($simd:expr, $kernel:ident $(::<$($more:tt),*>)? ($($argument:expr),*)) => {{
        use $crate::backend::cpu::kernels::{cpu::IsaKind as Kind, vector};
        match $simd.kind() {
            #[cfg(target_arch = "aarch64")]
            Kind::Portable => $kernel::<vector::arm::Neon $($(, $more)*)?>($($argument),*),
            #[cfg(not(target_arch = "aarch64"))]
            Kind::Portable => $kernel::<vector::ArrayVector<4, 2> $($(, $more)*)?>($($argument),*),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => vector::x86::avx2(#[inline(always)] || $kernel::<vector::x86::Avx2 $($(, $more)*)?>($($argument),*)),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => vector::x86::avx512(#[inline(always)] || $kernel::<vector::x86::Avx512 $($(, $more)*)?>($($argument),*)),
            #[cfg(test)]
            Kind::Emulated512 => $kernel::<vector::ArrayVector<16, 4> $($(, $more)*)?>($($argument),*),
        }
    }};
}
pub(crate) use with_vector;

/// A vector as a plain array, which the compiler maps to whatever registers the target always has.
#[derive(Clone, Copy)]
pub struct ArrayVector<const LANES: usize, const PANEL: usize>([f32; LANES]);

#[allow(unsafe_op_in_unsafe_fn, reason = "each body is one step under the trait's contract")]
impl<const LANES: usize, const PANEL: usize> Vector for ArrayVector<LANES, PANEL> {
    const LANES: usize = LANES;
    const PANEL: usize = PANEL;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        Self(from.cast::<[f32; LANES]>().read())
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        Self(from.cast::<[u16; LANES]>().read().map(|bits| f32::from_bits(u32::from(bits) << 16)))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        to.cast::<[f32; LANES]>().write(self.0);
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        let mut lanes = [0.0; LANES];
        from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
        Self(lanes)
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        to.copy_from_nonoverlapping(self.0.as_ptr(), count);
    }

    #[inline(always)]
    unsafe fn add(mut self, other: Self) -> Self {
        for lane in 0..LANES {
            self.0[lane] += other.0[lane];
        }
        self
    }

    #[inline(always)]
    unsafe fn subtract(mut self, other: Self) -> Self {
        for lane in 0..LANES {
            self.0[lane] -= other.0[lane];
        }
        self
    }

    #[inline(always)]
    unsafe fn multiply(mut self, other: Self) -> Self {
        for lane in 0..LANES {
            self.0[lane] *= other.0[lane];
        }
        self
    }

    #[inline(always)]
    unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
        for lane in 0..LANES {
            // Without a fused instruction, `mul_add` would be a slow library call.
            self.0[lane] += a.0[lane] * b.0[lane];
        }
        self
    }

    #[inline(always)]
    unsafe fn if_higher(self, other: Self, then: Self, mut otherwise: Self) -> Self {
        for lane in 0..LANES {
            let is_higher = (self.0[lane] > other.0[lane]) | self.0[lane].is_nan();
            otherwise.0[lane] = if is_higher { then.0[lane] } else { otherwise.0[lane] };
        }
        otherwise
    }

    #[inline(always)]
    unsafe fn relu(self) -> Self {
        Self(self.0.map(super::math::relu))
    }
}

#[cfg(target_arch = "aarch64")]
pub mod arm;
#[cfg(target_arch = "x86_64")]
pub mod x86;
