//! The part of the language that this release checks, but cannot run.

use super::{DeviceKind, Holdout, Located, Precision, Trial};

impl<N> Trial<N> {
    /// Each setting that keeps this trial from running, as it is called in a sentence.
    pub fn unsupported(&self) -> Vec<Located<String>> {
        let (dataset, training, mut all) = (&self.data.dataset, &self.training, Vec::new());
        let mut add = |what: &str, span| all.push(Located::new(what.to_string(), span));
        if !dataset.train.is_readable() {
            add(&format!("`{}`", dataset.train.name()), &dataset.train.span);
        }
        for holdout in [&dataset.val, &dataset.test].into_iter().flatten() {
            match &holdout.value {
                Holdout::Fold { .. } => add("`kfold`", &holdout.span),
                Holdout::Source(source) if !source.is_readable() && source.name() != dataset.train.name() => {
                    add(&format!("`{}`", source.name()), &holdout.span);
                }
                Holdout::Source(_) | Holdout::Fraction(_) => {}
            }
        }
        let pipelines = [
            ("`transform`", &dataset.transform),
            ("`eval_transform`", &dataset.eval_transform),
            ("`augment`", &training.augment),
        ];
        for (what, pipeline) in pipelines {
            pipeline.0.first().inspect(|step| add(what, &step.span));
        }
        let is_on_burn =
            self.place.devices.iter().any(|device| matches!(device.kind, DeviceKind::Wgpu | DeviceKind::Reference));
        let others = [
            ("`on_error = skip`", dataset.skip_unreadable.value.then_some(&dataset.skip_unreadable.span)),
            (
                "`precision = bf16` except on `cpu` and `cuda`",
                (*training.precision == Precision::Bf16 && is_on_burn).then_some(&training.precision.span),
            ),
            ("`start_from`", training.start_from.as_ref().map(|start| &start.span)),
            ("`search`", training.search.as_ref().map(|search| &search.span)),
            ("`stop`", training.stop.as_ref().map(|stop| &stop.span)),
            ("several workers", (!self.place.is_one_device()).then_some(&self.place.span)),
        ];
        others.into_iter().filter_map(|(what, span)| Some((what, span?))).for_each(|(what, span)| add(what, span));
        all
    }
}
