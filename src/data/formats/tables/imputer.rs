//! Mean imputation of missing numbers.

/// An imputer replaces the missing numbers of one column by its mean in the training split.
#[derive(Clone, Copy)]
pub struct Imputer {
    pub mean: f32,
    /// Nothing can be learned of a constant column, so another value in it would only meet the initial weights.
    pub is_constant: bool,
}

impl Imputer {
    /// Fits on a column's values in the training split, of which NaN are missing.
    pub fn fit(values: impl Iterator<Item = f32>) -> Self {
        let (mut sum, mut count, mut least, mut most) = (0.0, 0.0, f32::INFINITY, f32::NEG_INFINITY);
        for value in values.filter(|value| !value.is_nan()) {
            (sum, count, least, most) = (sum + f64::from(value), count + 1.0, least.min(value), most.max(value));
        }
        let mean = if least == most { least } else { (sum / f64::max(count, 1.0)) as f32 };
        Self { mean, is_constant: least >= most }
    }

    pub fn apply(self, value: f32) -> f32 {
        if self.is_constant || value.is_nan() { self.mean } else { value }
    }
}
