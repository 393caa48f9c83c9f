//! Launches the kernels of flash attention, with the largest tiles that fit in shared memory.

use super::launch::{Arg, KernelFile, Launch};
use super::queue::LaunchQueue;
use crate::spec::Attention;

/// The three kernels of `attention.cu` that walk along the tokens.
#[derive(Clone, Copy, PartialEq)]
pub enum FlashPass {
    Forward,
    QueryGradient,
    KeyGradient,
}

/// The tokens of a block, those of one step, and the steps that are in shared memory at once. The first is the fastest.
const TILES: [[usize; 3]; 5] = [[64, 64, 2], [64, 32, 2], [64, 32, 1], [32, 32, 1], [16, 32, 1]];

impl LaunchQueue {
    pub fn flash_attention(&mut self, pass: FlashPass, shape: &Attention, samples: usize, args: Vec<Arg>) {
        let (&Attention { tokens, heads, causal, .. }, width) = (shape, shape.head_width());
        let own_tensors = if pass == FlashPass::Forward { 1 } else { 2 };
        // Each 32 columns of a row are a `Panel`, with its padding.
        let bytes = |[own, step, stages]: [usize; 3]| {
            (own_tensors * own + 2 * stages * step) * width.div_ceil(32) * 36 * size_of::<f32>()
        };
        // The gradients have too few registers for the longer step, and so have wide heads.
        let longest_step = if pass == FlashPass::Forward && width <= 64 && tokens > 32 { 64 } else { 32 };
        let suits = |&tile @ [own, step, _]: &[usize; 3]| {
            step <= longest_step && own <= tokens.next_multiple_of(16) && bytes(tile) <= self.target.shared_bytes
        };
        let tile @ [own, step, stages] = TILES.into_iter().find(suits).expect("the smallest tile fits on any GPU");
        let template = format!("Head<{tokens}, {heads}, {width}, {causal}, {own}>, {step}, {stages}");
        self.launches.push(Launch {
            file: KernelFile::Attention,
            function: match pass {
                FlashPass::Forward => format!("flash_attention<{template}>"),
                _ => format!("flash_attention_gradient<{template}, {}>", pass == FlashPass::KeyGradient),
            },
            definition: String::new(),
            args,
            blocks: samples * heads * tokens.div_ceil(own),
            threads: 2 * own,
            resident: 1,
            shared_bytes: bytes(tile),
        });
    }
}
