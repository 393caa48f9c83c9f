//! Image transforms and data augmentation. A step first draws an [`op::ImageOp`], and then applies it.

mod color;
mod draw;
mod mix;
mod op;
mod picture;
mod resize;
#[cfg(test)]
#[path = "../../../tests/numerics/pictures.rs"]
mod tests;
mod warp;

pub use mix::Mix;
pub use picture::{Image, Picture};

use crate::random::Key;
use crate::spec::Transform;
use op::ImageOp;

/// Draws and applies one step. `has_pixels` says that the values lie in [0, 1], and must stay there.
pub fn apply(picture: Picture, step: Transform, key: Key, has_pixels: bool) -> Picture {
    draw::ops(step, key, &picture).into_iter().fold(picture, |picture, op| op.apply(picture, has_pixels))
}

/// Does what [`apply`] does, with the same draws, but only as far as the step moves pixels.
pub fn apply_moves(mut picture: Picture, step: Transform, key: Key, has_pixels: bool) -> Picture {
    if !step.moves() {
        return picture;
    }
    for op in draw::ops(step, key, &picture) {
        if !matches!(op, ImageOp::Color(_)) {
            picture = op.apply(picture, has_pixels);
        }
    }
    picture
}

/// Applies steps that draw nothing.
pub fn fixed(picture: Picture, steps: &[Transform]) -> Picture {
    steps.iter().fold(picture, |picture, &step| apply(picture, step, Key::new(0, ""), false))
}

pub fn size_after(size: [usize; 2], steps: &[Transform]) -> [usize; 2] {
    steps.iter().fold(size, |size, step| step.size_after(size))
}
