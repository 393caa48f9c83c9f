//! PyTorch export: writes a trial as a Python file that needs only PyTorch, with its model, loss, optimizer and loop.

mod inputs;
mod loss;
mod module;
mod operations;
mod primitives;
mod statements;
mod syntax;
mod training;

use std::collections::BTreeSet;

use super::transformers::safetensors_file;
use crate::ir::model::Graph;
use crate::record::{StoredWeights, TrialId};
use crate::spec::{Curve, Precision, Trial};
use module::TorchModule;
use statements::Statements;
use syntax::{indented, tuple};

/// The functions that a file may call. It gets those that it does.
const HELPERS: &str = include_str!("helpers.py");

/// Returns the text of the Python file, and the file of weights that goes beside it.
pub fn export(id: &TrialId, trial: &Trial<Graph>, weights: &StoredWeights) -> (String, Vec<u8>) {
    let (graph, training) = (&*trial.network.value, &trial.training);
    let (mut module, outputs) = (TorchModule::new(graph), Vec::from_iter(graph.outputs.iter().map(|own| own.node)));
    let is_in_a_loss = graph.needed_for(graph.code.loss_nodes(), true);
    let of_losses = graph.nodes.iter().zip(&is_in_a_loss).skip(graph.model_nodes).filter(|&(_, &is_needed)| is_needed);
    let read = of_losses.flat_map(|(node, _)| node.inputs.iter().copied());
    let read = read.chain(graph.code.loss_nodes());
    let more = BTreeSet::from_iter(read.filter(|node| *node < graph.model_nodes && !outputs.contains(node)));
    let handed_on = Vec::from_iter(outputs.iter().copied().chain(more));

    let prepare = inputs::prepare(graph, weights, &mut module);
    let mut body = Statements::new(graph, 1..graph.model_nodes, &handed_on, [(0, "x".into())]);
    body.write(&mut module);
    let (lines, values) = (body.lines("x"), Vec::from_iter(handed_on.iter().map(|&node| body.tensor(node))));
    let (forward, loss) = loss::methods(graph, training, weights, &handed_on, &mut module);
    let methods = [
        format!("def __init__(self):\n    super().__init__()\n{}", indented(&module.declarations(training))),
        format!("def prepare(self, x):\n{}", indented(&prepare)),
        format!(
            "def compute(self, x, *views):\n{}",
            indented(&[lines, vec![format!("return {}", tuple(&values))]].concat())
        ),
        forward,
        loss,
    ];
    let class = format!("class Model(nn.Module):\n{}", methods.map(|method| indented(&[method])).join("\n"));
    let code = format!("{class}\n\n{}", training::functions(trial, &module));
    let is_called =
        |helper: &&str| helper.split([' ', '(']).nth(1).is_some_and(|name| code.contains(&format!("{name}(")));
    let (imports, helpers) = HELPERS.split_once("\n\n\n").expect("the imports come first");
    let helpers =
        String::from_iter(helpers.split("\n\n\n").filter(is_called).map(|one| format!("{}\n\n\n", one.trim_end())));
    let imports = imports.split_once("\n\n").expect("a docstring comes before them").1;

    let mut tensors = module.buffers;
    for (key, parameter) in module.keys {
        tensors.insert(key, weights.tensors[&graph.parameters[parameter].name].clone());
    }
    (format!("{}\n{imports}\n\n\n{helpers}{code}", docstring(id, trial)), safetensors_file(&tensors, &weights.legend))
}

fn docstring(id: &TrialId, Trial { network: graph, training, data, .. }: &Trial<Graph>) -> String {
    let padding = data.description.padding.map_or(String::new(), |id| format!(", and is filled up with the id {id}"));
    let shape = match data.description.inputs.is_empty() {
        true => format!("The first layer takes the shape {}{padding}.", graph.input()),
        false => "An input is a dict with a tensor for each name.".into(),
    };
    let settings = [
        ("augment", !training.augment.0.is_empty()),
        ("accumulate", training.micro_batch < training.batch),
        ("ema", training.ema.is_some()),
        ("keep", training.keep.is_some()),
        ("stop", training.stop.is_some()),
        ("precision", *training.precision != Precision::F32),
        ("schedule = plateau", matches!(training.schedule.curve, Curve::Plateau { .. })),
    ];
    let left_out =
        Vec::from_iter(settings.into_iter().filter(|&(_, is_set)| is_set).map(|(name, _)| format!("`{name}`")));
    let left_out = match left_out.join(", ") {
        names if names.is_empty() => names,
        names => format!("\nThe loop leaves out these settings of the trial: {names}.\n"),
    };
    let targets = if graph.outputs[0].head.is_some() { "a dict with a target for each head" } else { "its target" };
    format!(
        "\"\"\"The trial {id} of exp, in PyTorch. Its weights are in the .safetensors file of the same name.

    model = load()
    outputs = model(inputs)
    train(model, dataset)

An item of the dataset is an input, which is not normalised, and {targets}. A label of -100 is ignored.
{shape} The metadata of the weights has the classes, columns or vocabulary.
{left_out}\"\"\"
"
    )
}
