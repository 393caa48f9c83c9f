//! Mean imputation of missing numbers.

/// An imputer replaces the missing numbers of one column by its mean in the training split.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Imputer {
    pub mean: f32,
    /// Nothing can be learned of a constant column, so another value in it would only meet the initial weights.
    pub is_constant: bool,
}

/// What an imputer is fitted on: the sum, the number and the range of a column's values.
#[derive(Clone, Copy)]
pub struct ColumnTotals {
    sum: f64,
    count: f64,
    least: f32,
    most: f32,
}

impl ColumnTotals {
    pub const EMPTY: Self = Self { sum: 0.0, count: 0.0, least: f32::INFINITY, most: f32::NEG_INFINITY };

    /// NaN is a missing value.
    pub fn with(self, value: f32) -> Self {
        if value.is_nan() {
            return self;
        }
        Self {
            sum: self.sum + f64::from(value),
            count: self.count + 1.0,
            least: self.least.min(value),
            most: self.most.max(value),
        }
    }

    pub fn imputer(self) -> Imputer {
        let mean = if self.least == self.most { self.least } else { (self.sum / self.count.max(1.0)) as f32 };
        Imputer { mean, is_constant: self.least >= self.most }
    }
}

impl Imputer {
    /// Fits on a column's values in the training split.
    pub fn fit(values: impl Iterator<Item = f32>) -> Self {
        values.fold(ColumnTotals::EMPTY, ColumnTotals::with).imputer()
    }

    pub fn apply(self, value: f32) -> f32 {
        if self.is_constant || value.is_nan() { self.mean } else { value }
    }
}
