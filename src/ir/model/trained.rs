//! `trained(experiment)`: the model of another experiment as one frozen layer, which computes as in an evaluation.

use super::{
    Fed, Graph, GraphBuilder, Node, NodeOp, Parameter, Primitive, StepVariable, TrainedModel, Wire, describe_dims,
};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::Located;

impl GraphBuilder {
    /// Applies the `model` of an `experiment` to `x`. Every use has the weights of the first, which is at `path`.
    pub fn trained(&mut self, experiment: &Located<String>, model: &Graph, path: String, x: Wire) -> Result<Wire> {
        let output = self.check_trained(experiment, model, x)?;
        self.close_code();
        let lengths = model.nodes[..model.model_nodes].iter().flat_map(|node| node.tensor.lengths.iter().flatten());
        let is_needed = model.needed_for(lengths.map(|wire| wire.0).chain([output]), false);
        let needed = || model.nodes.iter().zip(&is_needed).filter(|(_, is_needed)| **is_needed).map(|(node, _)| node);
        let mut used = Vec::from_iter(needed().flat_map(|node| node.parameters.iter().copied()));
        used.sort_unstable();
        used.dedup();

        let &mut TrainedModel { first_parameter, .. } = self.trained.get_or_insert_with(|| {
            let (prefix, first_parameter) = (format!("{path}."), self.parameters.len());
            let renamed = |theirs: &Parameter| Parameter { name: format!("{prefix}{}", theirs.name), ..theirs.clone() };
            self.parameters.extend(used.iter().map(|&index| renamed(&model.parameters[index])));
            TrainedModel { experiment: experiment.clone(), digest: model.digest, prefix, first_parameter }
        });

        // Where each of their nodes is in this graph. No node reads one that is not needed.
        let mut places = vec![self.for_each_sample(x).0; model.nodes.len()];
        for (index, node) in model.nodes.iter().enumerate().filter(|&(index, _)| is_needed[index]) {
            let op = match node.op {
                NodeOp::Input => continue,
                NodeOp::Dropout(_) | NodeOp::Primitive(Primitive::IfTraining) => {
                    places[index] = places[*node.inputs.last().expect("both have an input")];
                    continue;
                }
                NodeOp::Attend(attention, _) => NodeOp::Attend(attention, None),
                NodeOp::Primitive(Primitive::Variable(StepVariable::Training(value))) => {
                    NodeOp::Primitive(Primitive::Number(f64::from(!value)))
                }
                NodeOp::Primitive(Primitive::Draw(draw, ref key)) => {
                    NodeOp::Primitive(Primitive::Draw(draw, format!("{path}.{key}")))
                }
                ref other => other.clone(),
            };
            let mut tensor = node.tensor.clone();
            tensor.lengths.iter_mut().flatten().for_each(|length| length.0 = places[length.0]);
            let own = |theirs: &usize| first_parameter + used.partition_point(|other| other < theirs);
            self.nodes.push(Node {
                op,
                inputs: node.inputs.iter().map(|&input| places[input]).collect(),
                parameters: node.parameters.iter().map(own).collect(),
                frozen: !node.parameters.is_empty(),
                shape: node.shape,
                tensor,
                layer: self.layers.len(),
                span: node.span.clone(),
            });
            places[index] = self.nodes.len() - 1;
        }
        let output = Wire(places[output]);
        self.close("trained", path, output).span = Some(experiment.span.clone());
        self.end_expression(&experiment.span)?;
        Ok(output)
    }

    /// Returns the node of the `model`'s prediction, if `x` is all that it needs.
    fn check_trained(&self, experiment: &Located<String>, model: &Graph, x: Wire) -> Result<usize> {
        let name = &experiment.value;
        let refuse = |code, message: String| Err(Diagnostic::error(code, message).at(&experiment.span));
        if let Some(other) = self.trained.as_ref().filter(|other| other.experiment.value != *name) {
            let other = &other.experiment.value;
            return refuse(Code::Start, format!("a model can use one trained experiment, and this one has `{other}`"));
        }
        let [output] = &model.outputs[..] else {
            return refuse(Code::Heads, format!("`trained` gives one tensor, but the model of `{name}` has heads"));
        };
        let is_a_view = |node: &Node| matches!(node.op, NodeOp::Primitive(Primitive::Fed(Fed::View(_))));
        if model.nodes.iter().any(is_a_view) {
            return refuse(Code::LayerInput, format!("`trained` takes one tensor, but `{name}` is trained on views"));
        }
        let (theirs, own) = (&model.nodes[0].tensor, self.tensor(x));
        let is_in_range = theirs.range[0] <= own.range[0] && own.range[1] <= theirs.range[1];
        if (&theirs.dims, theirs.element) != (&own.dims, own.element) || !is_in_range || own.spans_the_batch() {
            let wanted = describe_dims(&theirs.dims);
            return refuse(Code::LayerInput, format!("the model of `{name}` takes its samples of {wanted}, not {own}"));
        }
        Ok(output.node)
    }
}
