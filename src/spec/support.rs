//! The part of the language that this release checks, but cannot run.

use super::{DeviceKind, Located, Precision, Trial};

impl<N> Trial<N> {
    /// Each setting that keeps this trial from running, as it is called in a sentence.
    pub fn unsupported(&self) -> Vec<Located<String>> {
        let precision = &self.training.precision;
        let is_on_burn =
            self.place.devices.iter().any(|device| matches!(device.kind, DeviceKind::Wgpu | DeviceKind::Reference));
        let what = || Located::new("`precision = bf16` except on `cpu` and `cuda`".into(), &precision.span);
        Vec::from_iter((**precision == Precision::Bf16 && is_on_burn).then(what))
    }
}
