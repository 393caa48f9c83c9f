//! The augmentation steps that a GPU can apply. The CPU makes their draws, and hands them over as words of four bytes.

use super::mix::Mix;
use super::op::ImageOp;
use super::picture::Region;
use super::{draw, warp};
use crate::random::Key;
use crate::spec::{Border, Transform};

/// What a step does, and the words that each sample has for it.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub enum GpuStepKind {
    /// The row and the column that the crop starts at.
    Crop(Border),
    /// Whether the sample is flipped, and a word that is not used.
    Flip { vertical: bool },
    /// A region.
    Erase,
    /// An [`InverseAffine`](warp::InverseAffine).
    Affine { bilinear: bool },
    /// The sample's own share if it `blends`, and else the region that comes from the sample before it.
    Mix { blends: bool },
    /// The key of its noise. After those of all samples come the `weights` of the Gaussian, down and across.
    Elastic { alpha: f64, weights: [Vec<f32>; 2] },
}

/// One step for images of a known size, which it keeps.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub struct GpuStep {
    pub kind: GpuStepKind,
    step: Transform,
    size: [usize; 2],
}

#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
impl GpuStep {
    pub fn new(step: Transform, size: [usize; 2]) -> Option<Self> {
        let kind = match step {
            Transform::Crop { border, .. } => GpuStepKind::Crop(border),
            Transform::Flip { vertical, .. } => GpuStepKind::Flip { vertical },
            Transform::Cutout { .. } | Transform::RandomErase { .. } => GpuStepKind::Erase,
            Transform::Affine { bilinear, .. } => GpuStepKind::Affine { bilinear },
            Transform::Mixup { .. } => GpuStepKind::Mix { blends: true },
            Transform::Cutmix { .. } => GpuStepKind::Mix { blends: false },
            Transform::Elastic { alpha, sigma } => {
                let weights = warp::elastic_reach(size, sigma).map(|reach| warp::gaussian(reach, sigma));
                GpuStepKind::Elastic { alpha, weights }
            }
            _ => return None,
        };
        Some(Self { kind, step, size })
    }

    fn words_of_a_sample(&self) -> usize {
        match self.kind {
            GpuStepKind::Crop(_) | GpuStepKind::Flip { .. } | GpuStepKind::Elastic { .. } => 2,
            GpuStepKind::Erase | GpuStepKind::Mix { .. } => 4,
            GpuStepKind::Affine { .. } => size_of::<warp::InverseAffine>() / 4,
        }
    }

    /// The words for so many samples, which are an even number.
    pub fn words(&self, samples: usize) -> usize {
        let shared = if let GpuStepKind::Elastic { weights, .. } = &self.kind { &weights[..] } else { &[] };
        samples * self.words_of_a_sample() + shared.iter().map(Vec::len).sum::<usize>()
    }

    /// Writes the draws for samples with these `keys`.
    pub fn write_draws(&self, keys: impl ExactSizeIterator<Item = Key>, to: &mut [u32]) {
        to.fill(0);
        let (of_samples, shared) = to.split_at_mut(keys.len() * self.words_of_a_sample());
        for (key, to) in keys.zip(of_samples.chunks_exact_mut(self.words_of_a_sample())) {
            self.write_one(key, to);
        }
        if let GpuStepKind::Elastic { weights, .. } = &self.kind {
            shared.copy_from_slice(bytemuck::cast_slice(&weights.concat()));
        }
    }

    fn write_one(&self, key: Key, to: &mut [u32]) {
        let words = |Region { start, size }| [start[0], start[1], size[0], size[1]].map(|own| own as u32);
        if let GpuStepKind::Elastic { .. } = self.kind {
            return to.copy_from_slice(bytemuck::cast_slice(&[key.start()]));
        }
        match Mix::draw(self.step, key, self.size) {
            Some(Mix { region: Some(region), .. }) => to.copy_from_slice(&words(region)),
            Some(Mix { share, .. }) => to[0] = share.to_bits(),
            None => match draw::ops(self.step, key, self.size, 1).pop() {
                Some(ImageOp::Crop { start, .. }) => to.copy_from_slice(&start.map(|at| at as u32)),
                Some(ImageOp::Flip { .. }) => to[0] = 1,
                Some(ImageOp::Erase(region)) => to.copy_from_slice(&words(region)),
                Some(ImageOp::Affine(affine)) => {
                    bytemuck::cast_slice_mut(to).copy_from_slice(bytemuck::bytes_of(&affine.inverse(self.size)))
                }
                Some(other) => unreachable!("no step for a GPU draws {other:?}"),
                None => {}
            },
        }
    }
}
