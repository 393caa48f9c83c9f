//! Checks that the weights in `start_from` exist, and that they fit the model.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::frontend::World;
use crate::ir::model::{Graph, NodeOp, Parameter, PublishedPart};
use crate::spec::{Experiment, Family, Located, LoraSize, Pretrained, Shape, Start, Trial, describe_axes, legend};

/// The most mismatched tensors that a diagnostic lists.
const SHOWN_OF_A_TRIAL: usize = 4;
const SHOWN_OF_A_FILE: usize = 8;

/// Checks the `start_from` of trials against the other experiments of the spec.
pub struct StartChecker<'a> {
    world: &'a dyn World,
    /// The experiments by name, except those that have errors.
    experiments: HashMap<&'a str, &'a Experiment<Graph>>,
    /// The strongly connected component of each experiment. Those in the same one start from each other in a cycle.
    components: HashMap<&'a str, usize>,
    /// The cached result for each model and each experiment that it starts from.
    misfits: HashMap<(*const Graph, &'a str), Option<Diagnostic>>,
}

impl<'a> StartChecker<'a> {
    pub fn new(world: &'a dyn World, all: &'a [Experiment<Graph>]) -> Self {
        let mut needs = DiGraph::<&str, ()>::new();
        let nodes: HashMap<_, _> = all.iter().map(|one| (&*one.name, needs.add_node(&one.name))).collect();
        for experiment in all {
            for &earlier in experiment.sources().filter_map(|name| nodes.get(name)) {
                needs.update_edge(nodes[&*experiment.name], earlier, ());
            }
        }
        let mut components = HashMap::new();
        for (number, members) in kosaraju_scc(&needs).into_iter().enumerate() {
            components.extend(members.into_iter().map(|node| (needs[node], number)));
        }
        let experiments = all.iter().map(|one| (&*one.name, one)).collect();
        Self { world, experiments, components, misfits: HashMap::new() }
    }

    pub fn check(&mut self, trial: &'a Trial<Graph>, experiment: &str) -> Option<Diagnostic> {
        let Located { value, span } = trial.training.start_from.as_ref()?;
        let found = match value {
            Start::Hub { .. } => None,
            Start::File(path) => (!self.world.exists(path)).then(|| Diagnostic::no_file(Code::Start, path)),
            Start::Best(name) if self.components.get(&**name) == self.components.get(experiment) => {
                let error = Diagnostic::error(Code::Cycle, format!("`{experiment}` would start from its own result"));
                Some(if name == experiment { error } else { error.note(format!("by way of `{name}`")) })
            }
            Start::Best(name) => {
                let source = self.experiments.get(&**name)?;
                if trial.network.trained.is_some() {
                    return without_a_best(source).or_else(|| other_data(trial, source)).map(|found| found.at(span));
                }
                let known = self.misfits.entry((Arc::as_ptr(&trial.network), name));
                known.or_insert_with(|| misfit(&trial.network, source)).clone()
            }
        };
        found.map(|found| found.at(span))
    }
}

fn without_a_best(source: &Experiment<Graph>) -> Option<Diagnostic> {
    let message = format!("no trial of `{}` can be best, because its data has no `val` split", source.name);
    (source.select.is_none() && source.trials.len() > 1).then(|| Diagnostic::error(Code::Start, message))
}

/// A model of `trained` is used as it is, so its inputs and classes must mean here what they meant in its training.
fn other_data(trial: &Trial<Graph>, source: &Experiment<Graph>) -> Option<Diagnostic> {
    source.contenders().find(|theirs| theirs.data.dataset != trial.data.dataset)?;
    let name = &source.name;
    let error = Diagnostic::error(Code::Start, format!("`trained` needs all trials of `{name}` to have this `data`"));
    Some(error.help(format!("`start_from = best({name})` carries weights over to other data, and `frozen` keeps them")))
}

/// Any trial of `source` may turn out best, so the weights of each must fit.
fn misfit(graph: &Graph, source: &Experiment<Graph>) -> Option<Diagnostic> {
    let name = &source.name;
    if let Some(error) = without_a_best(source) {
        return Some(error);
    }
    let mut seen = HashSet::new();
    let found = source.trials.iter().filter(|trial| seen.insert(trial.network.digest)).filter_map(|trial| {
        let found = misfit_of_trial(graph, trial, name)?;
        let axes = describe_axes(&trial.axes);
        Some(if axes.is_empty() { found } else { found.note(format!("if its best trial has {axes}")) })
    });
    found.min_by_key(|found| !found.is_error())
}

/// A published model under another name would start from its published weights, and lose what `earlier` has learned.
fn renamed_published(graph: &Graph, earlier: &Graph, name: &str) -> Option<Diagnostic> {
    let is_in = |graph: &Graph, part: &PublishedPart| graph.published.iter().any(|own| own.prefix == part.prefix);
    let left_over = Vec::from_iter(earlier.published.iter().filter(|theirs| !is_in(graph, theirs)));
    let is_alike = |own: &PublishedPart, theirs: &PublishedPart| own.model.config == theirs.model.config;
    let mut unmatched = graph.published.iter().filter(|own| !is_in(earlier, own));
    let theirs = unmatched.find_map(|own| left_over.iter().find(|theirs| is_alike(own, theirs)))?;
    let help = match theirs.prefix.strip_suffix('.') {
        Some(called) => format!("weights are matched by name, so write `pretrained(…) as {called}`"),
        None => "weights are matched by name, so give `pretrained(…)` none".into(),
    };
    Some(Diagnostic::error(Code::Start, format!("{} has another name in `{name}`", theirs.model.name)).help(help))
}

/// Checks the weights of one `trial` of the experiment `name`. An output's last layer is replaced if it has another
/// width, and columns and tokens are matched by name.
fn misfit_of_trial(graph: &Graph, trial: &Trial<Graph>, name: &str) -> Option<Diagnostic> {
    if let Some(error) = renamed_published(graph, &trial.network, name) {
        return Some(error);
    }
    let replaceable: HashSet<_> = (0..graph.outputs.len()).flat_map(|output| graph.last_weights(output)).collect();
    let shapes: HashMap<_, _> = trial.network.parameters.iter().map(|theirs| (&theirs.name, &theirs.dims)).collect();
    let has_names = legend::input_names(&trial.data.description.legend).is_some();
    let (mut any_fits, mut mismatches) = (false, Vec::new());
    for (index, Parameter { name, dims, .. }) in graph.parameters.iter().enumerate() {
        // Adapters of another rank are merged into the weights.
        let Some(&theirs) = shapes.get(name).filter(|_| !LoraSize::is_a_matrix(name)) else { continue };
        if dims == theirs || (has_names && graph.fits_but_for_inputs(index, theirs)) {
            any_fits = true;
        } else if !(replaceable.contains(&index) && dims[1..] == theirs[1..]) {
            mismatches.push(format!("`{name}` is {theirs:?} there, and {dims:?} here"));
        }
    }
    if !mismatches.is_empty() {
        let error = Diagnostic::error(Code::Start, format!("the weights of `{name}` do not fit this model"));
        return Some(mismatches.into_iter().take(SHOWN_OF_A_TRIAL).fold(error, Diagnostic::note));
    }
    if !any_fits {
        let message = format!("no weight of `{name}` has the name and the shape of one of this model");
        let help = "weights are matched by name; `as` gives a name, and `exp show` lists them";
        return Some(Diagnostic::error(Code::Start, message).help(help));
    }
    for (own, theirs) in graph.published.iter().flat_map(|own| trial.network.published.iter().map(move |it| (own, it)))
    {
        if own.prefix == theirs.prefix && own.model.address != theirs.model.address {
            let (own, theirs) = (&own.model.name, &theirs.model.name);
            let message = format!("the weights of `{name}`, which come from {theirs}, replace those of {own}");
            return Some(Diagnostic::new(Severity::Note, Code::Start, message));
        }
    }
    let eps = trial.network.unusual_eps().filter(|&eps| graph.with_eps(eps) != *graph)?;
    let message = format!("the layer-norms of `{name}` have `eps = {eps:e}`, and this model's have the default");
    Some(Diagnostic::new(Severity::Note, Code::Start, message).help("`vit` and `layer_norm` take `eps`"))
}

/// Checks that the weights of `weights(…)` or `hub(…)` fit the model.
pub fn check_pretrained(trial: &Trial<Graph>) -> Option<Diagnostic> {
    let start = trial.training.start_from.as_ref()?;
    let found = match (&trial.training.pretrained, &start.value) {
        (Some(weights), _) => misfit_of_file(&trial.network, weights).or_else(|| check_settings(trial, weights)),
        (None, Start::Hub { name, .. }) => {
            let message = format!("the weights of {name} are checked once `exp run` has downloaded them");
            Some(Diagnostic::new(Severity::Note, Code::Start, message))
        }
        (None, _) => None,
    };
    found.map(|found| found.at(&start.span))
}

fn misfit_of_file(graph: &Graph, weights: &Pretrained) -> Option<Diagnostic> {
    let mismatches = graph.sources(weights).err()?;
    let error = Diagnostic::error(Code::Start, format!("the weights of {} do not fit this model", weights.name));
    let error = error.some_notes(&mismatches, SHOWN_OF_A_FILE);
    let is_grey = matches!(graph.input(), Shape::Image { channels: 1, .. });
    Some(error.help(match &weights.family {
        Some(family) if !family.unknown_tensors.is_empty() => "they are of a variant that no standard model has".into(),
        Some(family) if is_grey => {
            format!("they are for {}; a dataset with `shape = [3, …]` reads grey image files as colour", family.model)
        }
        Some(family) => format!("they are for {}", family.model),
        None => "weights are matched by name, unless they are of a ResNet or a ViT; `exp show` lists the names".into(),
    }))
}

/// Checks what the tensors' shapes cannot show: the number of attention heads, and the input's normalisation.
fn check_settings(trial: &Trial<Graph>, weights: &Pretrained) -> Option<Diagnostic> {
    let (name, Family { model, heads, states_heads, states_normalizer, .. }) =
        (&weights.name, weights.family.as_ref()?);
    let heads_of = |op: &NodeOp| if let NodeOp::Attend(attention, _) = op { Some(attention.heads) } else { None };
    let own = trial.network.nodes.iter().filter_map(|node| heads_of(&node.op)).find(|&own| Some(own) != *heads);
    if let Some((own, theirs)) = own.zip(*heads) {
        let (severity, had) =
            if *states_heads { (Severity::Error, "had") } else { (Severity::Warning, "probably had") };
        let message = format!("the attention of {name} {had} {theirs} heads, and this model's has {own}");
        return Some(Diagnostic::new(severity, Code::Start, message).help(format!("they are for {model}")));
    }
    let [mean, std] =
        weights.normalizer.as_ref().filter(|_| !states_normalizer && !trial.data.dataset.sets_normalize)?;
    let message = format!("{name} does not say how its input is normalised, so the usual ({mean:?}, {std:?}) is taken");
    Some(Diagnostic::new(Severity::Note, Code::Start, message).help("the dataset's `normalize` says otherwise"))
}
