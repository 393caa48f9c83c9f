//! The vector registers of each instruction set, behind one trait, so that a kernel is written once.

/// Floats in a cache line.
pub const LINE: usize = 16;

/// Asks for the cache line at any address, valid or not.
#[inline(always)]
pub fn prefetch(address: *const f32) {
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// # Safety
/// Every method needs a processor with the type's instructions, and pointers that are valid for the lanes it touches.
pub trait Vector: Copy {
    const LANES: usize;
    /// Vectors across the widest tile that leaves enough registers for six rows.
    const PANEL: usize;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// The first `count` lanes, and zeros after them.
    unsafe fn load_first(from: *const f32, count: usize) -> Self;
    unsafe fn store_first(self, to: *mut f32, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn subtract(self, other: Self) -> Self;
    unsafe fn multiply(self, other: Self) -> Self;
    /// `self + a * b`
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// Keeps NaN, as PyTorch does.
    unsafe fn relu(self) -> Self;

    /// `self` plus the two products of each lane's pair of bf16. On AVX-512 it needs the BF16 extension.
    #[inline(always)]
    unsafe fn add_pairs(self, a: Self, b: Self) -> Self {
        // SAFETY: the arrays are as long as the widest vector.
        unsafe {
            let [[a_low, a_high], [b_low, b_high]] = [a, b].map(|pairs| {
                let mut lanes = [0.0; LINE];
                pairs.store(lanes.as_mut_ptr());
                [16, 0].map(|shift| {
                    Self::load(lanes.map(|pair| f32::from_bits(pair.to_bits() << shift & 0xffff_0000)).as_ptr())
                })
            });
            self.add_product(a_high, b_high).add_product(a_low, b_low)
        }
    }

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

/// Calls the generic function `$kernel::<V, …>` with the vector type of a [`Unit`](super::cpu::Unit), compiled for that
/// instruction set. The kernel must be `#[inline(always)]`.
macro_rules! with_vector {
    ($unit:expr, $kernel:ident $(::<$($more:tt),*>)? ($($argument:expr),*)) => {{
        use $crate::kernels::{cpu::Kind, vector};
        match $unit.kind() {
            Kind::Portable => $kernel::<vector::Portable $($(, $more)*)?>($($argument),*),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => vector::x86::avx2(#[inline(always)] || $kernel::<vector::x86::Avx2 $($(, $more)*)?>($($argument),*)),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => vector::x86::avx512(#[inline(always)] || $kernel::<vector::x86::Avx512 $($(, $more)*)?>($($argument),*)),
            #[cfg(test)]
            Kind::Emulated512 => $kernel::<vector::Array<16, 4> $($(, $more)*)?>($($argument),*),
        }
    }};
}
pub(super) use with_vector;

/// Plain arrays, which the compiler maps to whatever vectors the target always has.
#[derive(Clone, Copy)]
pub struct Array<const LANES: usize, const PANEL: usize>([f32; LANES]);

/// Arm has 32 vector registers, where SSE has 16.
pub type Portable = Array<4, { if cfg!(target_arch = "aarch64") { 4 } else { 2 } }>;

#[allow(unsafe_op_in_unsafe_fn, reason = "each body is one step under the trait's contract")]
impl<const LANES: usize, const PANEL: usize> Vector for Array<LANES, PANEL> {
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
            self.0[lane] = if cfg!(target_arch = "aarch64") {
                a.0[lane].mul_add(b.0[lane], self.0[lane])
            } else {
                a.0[lane] * b.0[lane] + self.0[lane]
            };
        }
        self
    }

    #[inline(always)]
    unsafe fn relu(self) -> Self {
        Self(self.0.map(super::math::relu))
    }
}

#[cfg(target_arch = "x86_64")]
pub mod x86;
