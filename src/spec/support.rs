//! The part of the language that this release checks, but cannot run.

use super::{DeviceKind, Located, Precision, Start, Trial};

impl<N> Trial<N> {
    /// Each setting that keeps this trial from running, as it is called in a sentence.
    pub fn unsupported(&self) -> Vec<Located<String>> {
        let training = &self.training;
        let is_on_burn =
            self.place.devices.iter().any(|device| matches!(device.kind, DeviceKind::Wgpu | DeviceKind::Reference));
        let others = [
            (
                "`precision = bf16` except on `cpu` and `cuda`",
                (*training.precision == Precision::Bf16 && is_on_burn).then_some(&training.precision.span),
            ),
            (
                "`start_from` other than `best(…)`",
                training
                    .start_from
                    .as_ref()
                    .filter(|start| !matches!(start.value, Start::Best(_)))
                    .map(|start| &start.span),
            ),
        ];
        others.into_iter().filter_map(|(what, span)| Some(Located::new(what.to_string(), span?))).collect()
    }
}
