//! Parameter groups: which parameters a group selects, and the optimizer settings that each parameter ends up with.

use super::{Graph, NodeOp, Primitive};
use crate::spec::{Selector, Training, Tuning};

impl Graph {
    /// For each parameter, whether `selector` takes it.
    pub fn selected(&self, selector: &Selector) -> Vec<bool> {
        let by_name =
            |takes: &dyn Fn(&str) -> bool| self.parameters.iter().map(|parameter| takes(&parameter.name)).collect();
        match selector {
            Selector::Biases => by_name(&|name| name.rsplit('.').next().is_some_and(|last| last.contains("bias"))),
            // A number counts from the top; a name is found at any depth, and also where a loop has made it `name-2`.
            Selector::Path(path) if path.starts_with(|c: char| c.is_ascii_digit()) => {
                by_name(&|name| format!("{name}.").starts_with(&format!("{path}.")))
            }
            Selector::Path(path) => {
                by_name(&|name| [".", "-"].iter().any(|end| format!(".{name}.").contains(&format!(".{path}{end}"))))
            }
            Selector::Norms => {
                let mut selected = vec![false; self.parameters.len()];
                let norms = self.layers.iter().filter(|layer| layer.name.ends_with("_norm"));
                norms.for_each(|layer| selected[layer.parameters.clone()].fill(true));
                selected
            }
            Selector::Matrices => {
                let named = self.selected(&Selector::Path("matrices".into()));
                if named.contains(&true) { named } else { self.matrices() }
            }
        }
    }

    /// For each parameter, whether it has two or more long axes, and is no embedding, position or last layer.
    fn matrices(&self) -> Vec<bool> {
        let is_wide = |dims: &[usize]| dims.iter().filter(|&&size| size > 1).count() > 1;
        let mut selected = Vec::from_iter(self.parameters.iter().map(|own| own.is_matrix || is_wide(&own.dims)));
        for node in &self.nodes {
            let table = match node.op {
                NodeOp::Embed | NodeOp::Shift | NodeOp::Prepend => node,
                NodeOp::Primitive(Primitive::Gather) => &self.nodes[node.inputs[0]],
                _ => continue,
            };
            table.parameters.iter().for_each(|&parameter| selected[parameter] = false);
        }
        (0..self.outputs.len()).for_each(|output| selected[self.last_weights(output)].fill(false));
        selected
    }

    /// The optimizer settings of each parameter, or `None` for one that is never trained.
    pub fn tunings(&self, training: &Training) -> Vec<Option<Tuning>> {
        let tuning = Tuning { optimizer: training.optimizer, delay: 0 };
        let mut tunings: Vec<_> =
            self.parameters.iter().map(|parameter| parameter.trainable.then_some(tuning)).collect();
        // A tensor that is shared or tied is frozen if any of its uses is.
        for &parameter in self.nodes.iter().filter(|node| node.frozen).flat_map(|node| &node.parameters) {
            tunings[parameter] = None;
        }
        let mut unscaled = vec![training.optimizer.lr; tunings.len()];
        for (group, selector) in
            training.groups.iter().flat_map(|group| group.selectors.iter().map(move |selector| (group, selector)))
        {
            for ((tuning, lr), is_selected) in tunings.iter_mut().zip(&mut unscaled).zip(self.selected(selector)) {
                let (Some(Tuning { optimizer, delay }), true) = (tuning, is_selected) else { continue };
                if let Some(own) = group.optimizer {
                    (*optimizer, *lr) = (own, own.lr);
                }
                optimizer.lr = group.lr_scale.map_or(optimizer.lr, |scale| scale * *lr);
                optimizer.weight_decay = group.weight_decay.unwrap_or(optimizer.weight_decay);
                *delay = group.frozen_until.map_or(*delay, |epochs| epochs * training.updates_per_epoch());
            }
        }
        tunings
    }
}
