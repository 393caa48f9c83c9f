//! Launches the kernels of flash attention, with the largest tiles that fit in shared memory.

use super::launch::{Arg, Launch};
use super::queue::LaunchQueue;
use super::sources::KernelFile;
use crate::spec::Attention;

/// The three kernels of flash attention.
#[derive(Clone, Copy, PartialEq)]
pub enum FlashPass {
    Forward,
    QueryGradient,
    KeyGradient,
}

/// The tokens of a block, those of one step, and the steps that are in shared memory at once. The first is the fastest.
const F32_TILES: [[usize; 3]; 5] = [[64, 64, 2], [64, 32, 2], [64, 32, 1], [32, 32, 1], [16, 32, 1]];

/// A tile, and what it takes of a multiprocessor.
struct FlashTile {
    sizes: [usize; 3],
    shared_bytes: usize,
    resident: usize,
}

/// The rows that a block has in shared memory.
fn rows_held(pass: FlashPass, [own, step, stages]: [usize; 3]) -> usize {
    (if pass == FlashPass::Forward { own } else { 2 * own }) + 2 * stages * step
}

impl LaunchQueue {
    fn f32_tile(&self, pass: FlashPass, tokens: usize, width: usize) -> FlashTile {
        // Each 32 columns of a row are a `Panel`, with its padding.
        let bytes = |sizes| rows_held(pass, sizes) * width.div_ceil(32) * 36 * size_of::<f32>();
        // The gradients have too few registers for the longer step, and so have wide heads.
        let longest_step = if pass == FlashPass::Forward && width <= 64 && tokens > 32 { 64 } else { 32 };
        let suits = |&sizes @ [own, step, _]: &[usize; 3]| {
            step <= longest_step && own <= tokens.next_multiple_of(16) && bytes(sizes) <= self.target.shared_bytes
        };
        let sizes = F32_TILES.into_iter().find(suits).expect("the smallest tile fits on any GPU");
        FlashTile { sizes, shared_bytes: bytes(sizes), resident: 1 }
    }

    fn bf16_tile(&self, pass: FlashPass, tokens: usize, width: usize) -> FlashTile {
        let step = if tokens <= 32 || (pass == FlashPass::KeyGradient && width > 64) { 32 } else { 64 };
        let sizes = [64, step, 2];
        // The keys' gradient also keeps two floats for each query of a step.
        let shared_bytes =
            rows_held(pass, sizes) * width.next_multiple_of(64) * 2 + 2 * sizes[1] * 2 * size_of::<f32>();
        let resident = match pass {
            _ if width > 64 => 2,
            FlashPass::Forward => 4,
            FlashPass::QueryGradient | FlashPass::KeyGradient => 3,
        };
        FlashTile { sizes, shared_bytes, resident }
    }

    pub fn flash_attention(&mut self, pass: FlashPass, shape: &Attention, samples: usize, args: Vec<Arg>) {
        let (&Attention { tokens, heads, causal, .. }, width) = (shape, shape.head_width());
        let (file, suffix, tile) = match self.target.has_bf16_tiles() {
            true => (KernelFile::AttentionBf16, "_bf16", self.bf16_tile(pass, tokens, width)),
            false => (KernelFile::Attention, "", self.f32_tile(pass, tokens, width)),
        };
        let FlashTile { sizes: [own, step, stages], shared_bytes, resident } = tile;
        let template = format!("Head<{tokens}, {heads}, {width}, {causal}, {own}>, {step}, {stages}");
        self.push(Launch {
            file,
            function: match pass {
                FlashPass::Forward => format!("flash_attention{suffix}<{template}>"),
                _ => format!("flash_attention_gradient{suffix}<{template}, {}>", pass == FlashPass::KeyGradient),
            },
            definition: String::new(),
            args,
            blocks: samples * heads * tokens.div_ceil(own),
            threads: 2 * own,
            resident,
            shared_bytes,
        });
    }
}
