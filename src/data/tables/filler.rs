//! What takes the place of a missing number.

#[derive(Clone, Copy)]
pub struct Filler {
    pub mean: f32,
    /// Nothing can be learned of such a column, so another value in it would only meet the initial weights.
    pub is_constant: bool,
}

impl Filler {
    /// From a column's values in the training split, of which NaN are missing.
    pub fn fit(values: impl Iterator<Item = f32>) -> Self {
        let (mut sum, mut count, mut least, mut most) = (0.0, 0.0, f32::INFINITY, f32::NEG_INFINITY);
        for value in values.filter(|value| !value.is_nan()) {
            (sum, count, least, most) = (sum + f64::from(value), count + 1.0, least.min(value), most.max(value));
        }
        Self {
            mean: if least == most { least } else { (sum / f64::max(count, 1.0)) as f32 },
            is_constant: least >= most,
        }
    }

    pub fn apply(self, value: f32) -> f32 {
        if self.is_constant || value.is_nan() { self.mean } else { value }
    }
}
