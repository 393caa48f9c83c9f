//! Writes the two methods that follow the model's outputs: `forward`, in the data's units, and `loss`.

use super::inputs::by_channel;
use super::module::TorchModule;
use super::operations::channel_axis;
use super::statements::Statements;
use super::syntax::{indented, list, number, shape, string};
use crate::ir::model::{Fed, Graph, NodeOp, Primitive, TargetPart};
use crate::record::StoredWeights;
use crate::spec::{Loss, Objective, Shape, Task, Training};

/// One output, and the expressions that have to do with it.
struct TorchHead<'a> {
    objective: &'a Objective,
    shape: Shape,
    output: String,
    target: String,
    /// The buffers with the mean and the deviation of a regression's targets.
    scaling: Option<[String; 2]>,
}

impl TorchHead<'_> {
    /// The numbers that the output is compared with, with these `dims`.
    fn values(&self, dims: &[usize]) -> String {
        let source = if self.objective.task == Task::Reconstruct { "x" } else { &self.target };
        let values = format!("{source}.float().reshape({})", shape(true, dims));
        self.scaling.iter().fold(values, |values, [mean, std]| format!("({values} - {mean}) / {std}"))
    }

    fn built_in_loss(&self) -> String {
        let Self { objective, output, target, .. } = self;
        let (axis, values) = (channel_axis(self.shape), self.values(&self.shape.dims()));
        let numbers = |all: &[f64]| list(all.iter().copied().map(number));
        let pos_weight = if let Loss::WeightedBce(all) = &objective.loss { numbers(all) } else { numbers(&[1.0]) };
        match &objective.loss {
            Loss::CrossEntropy { smoothing, weights } => {
                let weight = weights.as_ref().map(|all| format!(", weight={output}.new_tensor({})", numbers(all)));
                let smoothing = (*smoothing > 0.0).then(|| format!(", label_smoothing={}", number(*smoothing)));
                let (logits, more) = (
                    if axis == 1 { output.clone() } else { format!("{output}.mT") },
                    weight.into_iter().chain(smoothing),
                );
                let labels = if objective.task.has_classes() { format!("{target}.long()") } else { values };
                format!("F.cross_entropy({logits}, {labels}{})", String::from_iter(more))
            }
            Loss::Bce | Loss::WeightedBce(_) if objective.task.has_classes() => {
                format!("bce_of_labels({output}, {target}.long(), {axis}, {pos_weight})")
            }
            Loss::Bce => format!("F.binary_cross_entropy_with_logits({output}, {values})"),
            Loss::WeightedBce(_) => {
                format!(
                    "F.binary_cross_entropy_with_logits({output}, {values}, pos_weight={output}.new_tensor({pos_weight}))"
                )
            }
            Loss::Mse => format!("F.mse_loss({output}, {values})"),
            Loss::Mae => format!("F.l1_loss({output}, {values})"),
            Loss::Huber { delta } => format!("F.huber_loss({output}, {values}, delta={})", number(*delta)),
            Loss::Code(_) => unreachable!("the graph has its code"),
        }
    }

    /// What tensor code reads of the target. No sample is mixed with another.
    fn part(&self, part: TargetPart, dims: &[usize]) -> String {
        let labels = format!("{}.reshape({})", self.target, shape(true, dims));
        match part {
            TargetPart::Labels(_) => format!("{labels}.clamp(min=0).float()"),
            TargetPart::Ignored => format!("({labels} < 0).float()"),
            TargetPart::Share(part) => format!("x.new_full({}, {})", shape(true, &[]), u8::from(part == 0)),
            TargetPart::Values => self.values(dims),
            TargetPart::Mean | TargetPart::Std | TargetPart::Weights => {
                unreachable!("no loss of tensor code reads these")
            }
        }
    }
}

/// `compute` returns the nodes that are `handed_on`, of which the outputs are the first.
pub fn methods(
    graph: &Graph,
    training: &Training,
    weights: &StoredWeights,
    handed_on: &[usize],
    module: &mut TorchModule,
) -> (String, String) {
    let scalings = weights.scalings();
    let head = |index: usize| {
        let (head, shape) = (&training.objectives[index].head, graph.output_shape(index));
        let scaling = scalings.iter().find(|own| own.head == *head).map(|scaling| {
            [("mean", &scaling.mean), ("std", &scaling.std)].map(|(name, all)| {
                let values = all.iter().map(|&value| value as f32).collect();
                module.buffer(head.as_ref().map_or("target", |_| "head"), name, by_channel(shape, all.len()), values)
            })
        });
        let target = head.as_ref().map_or("y".into(), |name| format!("y[{}]", string(name)));
        TorchHead { objective: &training.objectives[index], shape, output: format!("given[{index}]"), target, scaling }
    };
    let heads = Vec::from_iter((0..training.objectives.len()).map(head));
    let prediction = |TorchHead { objective, output, scaling, .. }: &TorchHead| {
        let scaled = scaling.iter().filter(|_| objective.predicts);
        let value = scaled.fold(output.clone(), |x, [mean, std]| format!("{x} * {std} + {mean}"));
        objective.head.iter().fold(value, |value, name| format!("{}: {value}", string(name)))
    };
    let predictions = Vec::from_iter(heads.iter().map(prediction)).join(", ");
    let predictions = if heads[0].objective.head.is_some() { format!("{{{predictions}}}") } else { predictions };
    let forward =
        format!("def forward(self, x):\n    given = self.compute(self.prepare(x))\n    return {predictions}\n");

    let targets = graph.nodes.iter().enumerate().filter_map(|(at, node)| match node.op {
        NodeOp::Primitive(Primitive::Fed(Fed::Target(output, part))) => Some((at, &heads[output], part)),
        _ => None,
    });
    let losses = Vec::from_iter(graph.code.loss_nodes());
    let is_needed = graph.needed_for(losses.iter().copied(), true);
    let targets = targets
        .filter(|&(at, ..)| is_needed[at])
        .map(|(at, head, part)| (at, head.part(part, &graph.nodes[at].tensor.dims)));
    let given = handed_on.iter().enumerate().map(|(position, &node)| (node, format!("given[{position}]")));
    let mut code = Statements::new(graph, graph.model_nodes..graph.nodes.len(), &losses, given.chain(targets));
    code.write(module);
    let term = |(index, head): (usize, &TorchHead)| {
        let loss = match graph.code.loss(index) {
            Some(own) if graph.is_mean_over_labels(own) => format!("mean_over_labels({})", code.tensor(own.node)),
            Some(own) => format!("{}.mean()", code.tensor(own.node)),
            None => head.built_in_loss(),
        };
        if head.objective.weight == 1.0 { loss } else { format!("{} * {loss}", number(head.objective.weight)) }
    };
    let total = Vec::from_iter(heads.iter().enumerate().map(term)).join(" + ");
    let mut lines = code.lines("x");
    if total.contains("[batch") && !lines.iter().any(|line| line.starts_with("batch =")) {
        lines.insert(0, "batch = len(x)".into());
    }
    let start = ["x = self.prepare(x)", "given = self.compute(x, *map(self.prepare, views))"].map(String::from);
    let lines = [&start[..], &lines, &[format!("return {total}")]].concat();
    (forward, format!("def loss(self, x, y, *views):\n{}", indented(&lines)))
}
