//! A point of a search space.

use crate::spec::AxisQuery;

/// For each axis that one walk through a grid has asked about, the chosen value as a share in [0, 1) of the axis.
#[derive(Clone, Default)]
pub struct SearchPoint(pub(super) Vec<(AxisQuery, f64)>);

impl SearchPoint {
    /// The share along an axis, or `None` if the point has no such axis with the same choices.
    pub fn share(&self, query: &AxisQuery) -> Option<f64> {
        let is_same = |own: &AxisQuery| own.axis == query.axis && own.choices == query.choices;
        self.0.iter().find(|(own, _)| is_same(own)).map(|&(_, share)| share)
    }

    /// Answers a query when the walk that has made this point is repeated.
    pub fn answer(&self, query: &AxisQuery) -> f64 {
        self.share(query).unwrap_or(0.0)
    }
}
