//! Image transforms and data augmentation. A step first draws an [`op::ImageOp`], and then applies it.

mod color;
mod draw;
mod gpu_step;
mod mix;
mod op;
mod picture;
mod resize;
#[cfg(test)]
#[path = "../../../tests/numerics/pictures.rs"]
mod tests;
mod warp;

pub use gpu_step::GpuStep;
#[cfg(feature = "cuda")]
pub use gpu_step::GpuStepKind;
pub use mix::Mix;
pub use picture::{Image, Picture};
pub use warp::reflect;

use crate::random::Key;
use crate::spec::Transform;
use op::ImageOp;

/// Draws and applies one step. `has_pixels` says that the values lie in [0, 1], and must stay there.
pub fn apply(picture: Picture, step: Transform, key: Key, has_pixels: bool) -> Picture {
    draw::ops(step, key, picture.size(), picture.channels())
        .into_iter()
        .fold(picture, |picture, op| op.apply(picture, has_pixels))
}

/// A target that moves with its input.
#[derive(Clone, Copy)]
pub enum Follower {
    /// Its values are never blended.
    Mask,
    /// Its sides are so many times those of the input.
    Image { scale: usize },
}

/// Does to a `target` what [`apply`] does to its input, with the same draws, but only as far as the step moves pixels.
pub fn follow(target: Picture, step: Transform, key: Key, follower: Follower) -> Picture {
    if !step.moves() {
        return target;
    }
    let scale = if let Follower::Image { scale } = follower { scale } else { 1 };
    let moves = draw::ops(step, key, target.size().map(|side| side / scale), 1).into_iter();
    moves.filter(|op| !matches!(op, ImageOp::Color(_))).fold(target, |target, op| match follower {
        Follower::Mask => op.apply_to_mask(target),
        Follower::Image { scale } => op.scaled(scale).apply(target, false),
    })
}

/// Applies steps that draw nothing.
pub fn fixed(picture: Picture, steps: &[Transform]) -> Picture {
    steps.iter().fold(picture, |picture, &step| apply(picture, step, Key::new(0, ""), false))
}

pub fn size_after(size: [usize; 2], steps: &[Transform]) -> [usize; 2] {
    steps.iter().fold(size, |size, step| step.size_after(size))
}
