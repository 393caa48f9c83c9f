//! The tile unit: the few operations that the tiled kernels are made of, behind a trait so that each is written once.

use crate::backend::cpu::kernels::Simd;
use crate::backend::cpu::kernels::vector::Vector;

/// A tile has this many rows, and each row this many words. A word is an f32 or a pair of bf16.
pub const LANES: usize = 16;
/// The words of a tile.
pub const TILE: usize = LANES * LANES;
/// The micro-kernel multiplies a *strip* of this many rows by one of this many columns. Each of its *steps* takes this
/// much of the depth, from two tiles of each strip.
pub const STRIP: usize = 2 * LANES;
/// The words of one step of a packed strip.
pub const STEP: usize = 2 * TILE;

/// The left operand of the micro-kernel.
#[derive(Clone, Copy)]
pub enum LeftStrip<'a> {
    Packed(*const f32),
    /// Rows of bf16 where they lie, and the offset of each step within a row. AMX does not take this.
    InPlace(&'a [*const u16; STRIP], &'a [usize]),
}

/// Up to [`LANES`] consecutive elements. Each lane that `mask` leaves out is zero, and is not read.
#[derive(Clone, Copy)]
pub struct Masked<T> {
    pub address: *const T,
    pub mask: u16,
}

/// The operations on tiles, and on the rows that they are packed from.
///
/// # Safety
/// Every method needs a CPU with the type's instructions, and pointers that are valid for the lanes it touches.
pub trait TileUnit {
    /// One row of a tile, which is 32 bf16.
    type Row: Copy;
    /// A vector of [`LANES`] floats.
    type Floats: Vector;
    /// How often [`Self::multiply`] calls `pause` for each step of whole strips.
    const PAUSES: usize;

    unsafe fn zeros() -> Self::Row;
    /// Rounds both halves of a row to bf16.
    unsafe fn round(low: Masked<f32>, high: Masked<f32>) -> Self::Row;
    /// The same for halves that are in registers.
    unsafe fn narrow(halves: [Self::Floats; 2]) -> Self::Row;
    unsafe fn join(low: Masked<u16>, high: Masked<u16>) -> Self::Row;
    /// Pairs each element of the low half with the same element of the high half.
    unsafe fn interleave(row: Self::Row) -> Self::Row;
    /// Transposes the words of a tile.
    unsafe fn transpose(rows: &mut [Self::Row; LANES]);
    unsafe fn store(row: Self::Row, to: *mut f32);

    /// Sets this thread's tile registers up for [`Self::multiply`].
    unsafe fn begin();
    /// Gives the tile registers back, so that the system need not save them when it switches threads.
    unsafe fn end();
    /// Multiplies a left strip by a packed right one. `sizes` are the rows, the depth and the columns that count. `write`
    /// gets the number and the sums of each of those rows, and maybe of some more.
    unsafe fn multiply(
        left: LeftStrip,
        right: *const f32,
        sizes: [usize; 3],
        pause: impl FnMut(),
        write: impl FnMut(usize, [Self::Floats; 2]),
    );
}

/// Calls the generic function `$kernel::<U>` with the tile unit of a [`Simd`] token that has tiles. The kernel must be
/// `#[inline(always)]`.
macro_rules! with_tile_unit {
    ($simd:expr, $kernel:ident ($($argument:expr),*)) => {{
        use $crate::backend::cpu::kernels::tiled;
        assert!($simd.has_tiles());
        match $simd.kind() {
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::kernels::cpu::IsaKind::Avx512 => match $simd.has_amx() {
                true => tiled::x86::enabled(#[inline(always)] || $kernel::<tiled::x86::Avx512Tiles<true>>($($argument),*)),
                false => tiled::x86::enabled(#[inline(always)] || $kernel::<tiled::x86::Avx512Tiles<false>>($($argument),*)),
            },
            _ => $kernel::<tiled::scalar::ScalarTiles>($($argument),*),
        }
    }};
}
pub(super) use with_tile_unit;

/// Multiplies tiles that stay in the first-level cache, to measure the peak rate. It returns the FLOPs that it did.
pub fn peak_loop(simd: Simd) -> usize {
    const STEPS: usize = 8;
    const ROUNDS: usize = 1 << 12;
    #[inline(always)]
    unsafe fn run<U: TileUnit>(strip: &[f32]) {
        // SAFETY: the caller vouches for the instructions, and the strip has all the steps.
        unsafe {
            U::begin();
            for _ in 0..ROUNDS {
                let strip = std::hint::black_box(strip.as_ptr());
                let keep = |_, sums| _ = std::hint::black_box(sums);
                U::multiply(LeftStrip::Packed(strip), strip, [STRIP, STEPS * STRIP, STRIP], || {}, keep);
            }
            U::end();
        }
    }
    let mut strip = crate::backend::cpu::kernels::Scratch::new(STEPS * STEP);
    strip.fill(1.0);
    // SAFETY: the `Simd` token proves the instructions.
    unsafe { with_tile_unit!(simd, run(&strip)) };
    2 * STRIP.pow(3) * STEPS * ROUNDS
}
