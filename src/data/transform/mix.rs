//! Mixup and CutMix, the augmentation steps that make one sample of two.

use super::draw::around_any_pixel;
use super::picture::{Image, Region};
use crate::random::Key;
use crate::spec::Transform;

/// A mix has the drawn parameters of one mixup or CutMix.
#[derive(Clone, Copy)]
pub struct Mix {
    /// The sample's own target has this share in the mixed one.
    pub share: f32,
    /// This region comes from the other sample. Without one, the two are blended.
    pub(super) region: Option<Region>,
}

impl Mix {
    /// Draws a mix, or returns `None` for a step that does not mix.
    pub fn draw(step: Transform, key: Key, size: [usize; 2]) -> Option<Self> {
        let share = |alpha| key.with_text("share").beta(alpha);
        match step {
            Transform::Mixup { alpha } => Some(Self { share: share(alpha) as f32, region: None }),
            Transform::Cutmix { alpha } => {
                let half = 0.5 * (1.0 - share(alpha)).sqrt();
                let region = around_any_pixel(key, size, size.map(|side| [(half * side as f64) as usize; 2]));
                let covered = (region.size[0] * region.size[1]) as f32 / (size[0] * size[1]) as f32;
                Some(Self { share: 1.0 - covered, region: Some(region) })
            }
            _ => None,
        }
    }

    pub fn apply(self, own: &mut Image<f32>, other: &Image<f32>) {
        if let Some(region) = self.region {
            own.rows(region).for_each(|row| own.values[row.clone()].copy_from_slice(&other.values[row]));
        } else {
            for (own, other) in own.values.iter_mut().zip(&other.values) {
                *own = self.share * *own + (1.0 - self.share) * other;
            }
        }
    }
}
