//! Warm starts for fine-tuning: a trial's first weights come from another trial or from a pretrained file.
//!
//! Classes, columns and tokens are matched by name, and whatever is new is initialised as usual.

use std::collections::HashMap;
use std::path::Path;

use crate::data::PreparedData;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, first_of, plural};
use crate::ir::model::{Graph, Parameter};
use crate::plan::Segment;
use crate::record::StoredWeights;
use crate::runtime::initialize;
use crate::spec::legend::{self, InputName};
use crate::spec::{Digest, LoraSize, Pretrained, Task, Trial};
use crate::store::Store;
use crate::weights::pretrained::{self, refuse};
use crate::weights::published;

/// The most tensors that a note names.
const SHOWN: usize = 6;

/// The weights that a trial starts from, rearranged for its own inputs and classes.
pub struct WarmStart {
    pub weights: StoredWeights,
    /// The data, normalised as these weights expect it. It is `None` if the dataset says how it is normalised.
    pub data: Option<PreparedData>,
    /// A note on the parts of the model that these weights do not cover.
    pub note: Option<Diagnostic>,
}

/// For each of the trial's own names, its position among the names of the first weights.
struct Matching {
    sources: Vec<Option<usize>>,
    /// How many names the first weights have.
    theirs: usize,
}

impl Matching {
    fn new<'n>(theirs: impl Iterator<Item = &'n String>, own: impl Iterator<Item = &'n String>) -> Self {
        let places: HashMap<_, _> = theirs.zip(0..).collect();
        Self { sources: own.map(|name| places.get(name).copied()).collect(), theirs: places.len() }
    }

    /// Puts the entries along one `axis` of a parameter's tensor in the order of one's own names.
    fn apply(&self, weights: &mut StoredWeights, parameter: &Parameter, axis: usize, seed: u64) {
        let Some((mut dims, values)) = weights.tensors.remove(&parameter.name) else { return };
        // Outputs beyond the classes stand for nothing, and a lone logit stands for one class against the other.
        if dims.len() != parameter.dims.len() || dims[axis] < self.theirs || parameter.dims[axis] < self.sources.len() {
            return;
        }
        let (their_len, inner) =
            (std::mem::replace(&mut dims[axis], parameter.dims[axis]), dims[axis + 1..].iter().product::<usize>());
        let initial = initialize::initial_values(parameter, seed);
        let value = |index: usize| {
            let (outer, entry, within) = (index / inner / dims[axis], index / inner % dims[axis], index % inner);
            match self.sources.get(entry).copied().flatten() {
                Some(source) => values[(outer * their_len + source) * inner + within],
                None => initial(index),
            }
        };
        let values = (0..dims.iter().product()).map(value).collect();
        weights.tensors.insert(parameter.name.clone(), (dims, values));
    }
}

pub fn first_weights(segment: &Segment, store: Option<&Store>, data: &PreparedData) -> Result<Option<WarmStart>> {
    let trial = &segment.key.trial;
    let (weights, is_ours) = match (segment.source.as_ref().zip(store), &trial.training.pretrained) {
        (Some((source, store)), _) => (store.tensors(&source.id), true),
        (None, Some(file)) => (load_pretrained(file, &trial.network), file.legend.is_some()),
        (None, None) => return Ok(for_published(trial, data)),
    };
    let blame = |error: Diagnostic| error.note(format!("the trial {} starts from it", segment.id));
    let mut weights = weights.map_err(blame)?;
    if let Some(source) = &segment.source {
        published::complete(&mut weights, &source.key.trial.network).map_err(blame)?;
    }
    if let Some((trained, source)) = trial.network.trained.as_ref().zip(segment.source.as_ref()) {
        // A search draws trials that no check has seen.
        let theirs = &source.key.trial;
        if theirs.network.digest != trained.digest || theirs.data.dataset != trial.data.dataset {
            let message = format!("the best trial, {}, has another model or other data than the rest", source.id);
            return Err(Diagnostic::error(Code::Start, message).at(&trained.experiment.span));
        }
        let renamed = |(name, tensor)| (format!("{}{name}", trained.prefix), tensor);
        weights.tensors = weights.tensors.into_iter().map(renamed).collect();
        let data = data.normalized_like(&weights).filter(|_| !trial.data.dataset.sets_normalize);
        return Ok(Some(WarmStart { weights, data, note: None }));
    }
    if segment.source.is_some() && !has_the_adapters(&trial.network, &weights) {
        published::merge_adapters(&mut weights);
    }
    let (mut alike, mut news) = (data.normalized_like(&weights), Vec::new());
    if is_ours && trial.needs_matching(&weights.legend) {
        if let Some((theirs, own)) = legend::input_names(&weights.legend).zip(legend::input_names(&data.legend)) {
            let matching = match_inputs(trial, &mut weights, &theirs, &own);
            alike = normalized_by_name(data, &weights, &matching, [&theirs, &own]).or(alike);
            let new_inputs = matching.sources.iter().filter(|source| source.is_none()).count();
            news.extend((new_inputs > 0).then(|| plural(new_inputs, "input")));
        } else if [&weights.legend, &data.legend].iter().any(|own| own.contains_key(legend::INPUTS))
            && weights.legend.get("columns") != data.legend.get("columns")
        {
            let message = format!(
                "the first weights of the trial {} have other ids, words or columns among their inputs",
                segment.id
            );
            return Err(Diagnostic::error(Code::Start, message)
                .help("with several inputs, `start_from` needs the same training split"));
        }
        news.extend(match_classes(trial, &mut weights, data));
    }

    let lacks = |own: &&Parameter| weights.tensors.get(&own.name).is_none_or(|(dims, _)| *dims != own.dims);
    let is_drawn = |&(index, own): &(usize, &Parameter)| {
        trial.network.published_source(index).is_none() && !LoraSize::is_a_matrix(&own.name)
    };
    let drawn = trial.network.parameters.iter().enumerate().filter(is_drawn).map(|(_, own)| own);
    news.extend(drawn.filter(lacks).map(|own| format!("`{}`", own.name)));
    let note = (!news.is_empty()).then(|| {
        let news = first_of(news.into_iter(), SHOWN);
        let message = format!(
            "the trial {} starts anew with {news}, which its first weights lack or have in another shape",
            segment.id
        );
        Diagnostic::new(Severity::Note, Code::Start, message)
    });
    Ok(Some(WarmStart { weights, data: alike.filter(|_| !trial.data.dataset.sets_normalize), note }))
}

/// The workers load a published model themselves, so all that is left is to normalise images as it expects.
fn for_published(trial: &Trial<Graph>, data: &PreparedData) -> Option<WarmStart> {
    let normalizer = trial.network.published.iter().find_map(|part| part.model.image_normalizer());
    let weights = StoredWeights { tensors: HashMap::new(), normalizer: Some(normalizer?), legend: Default::default() };
    let data = data.normalized_like(&weights).filter(|_| !trial.data.dataset.sets_normalize);
    Some(WarmStart { weights, data, note: None })
}

/// Whether the `graph` can go on training all adapters of the `weights`.
fn has_the_adapters(graph: &Graph, weights: &StoredWeights) -> bool {
    let size = |size: LoraSize| (size.rank, size.scale());
    let mut theirs = weights.tensors.keys().filter(|name| LoraSize::is_a_matrix(name));
    graph.adapters.map(size) == LoraSize::of(&weights.legend).map(size)
        && theirs.all(|name| graph.parameters.iter().any(|own| own.name == *name))
}

pub fn unreadable(file: &Path) -> impl Fn(std::io::Error) -> Diagnostic {
    move |error| Diagnostic::io(Code::Start, "read", file, error)
}

fn load_pretrained(weights @ Pretrained { file, digest, .. }: &Pretrained, graph: &Graph) -> Result<StoredWeights> {
    let bytes = std::fs::read(file).map_err(unreadable(file))?;
    if Some(Digest::of_bytes(&bytes)) != *digest {
        return Err(refuse(file, "has changed since the run began"));
    }
    pretrained::load(&bytes, weights, graph)
}

fn match_inputs(
    trial: &Trial<Graph>,
    weights: &mut StoredWeights,
    theirs: &[InputName],
    own: &[InputName],
) -> Matching {
    let matching = Matching::new(theirs.iter().map(|input| &input.name), own.iter().map(|input| &input.name));
    let graph = &trial.network;
    // A language model gives one logit for each token, and a reconstruction one value for each column.
    let gives_inputs =
        |&output: &usize| matches!(trial.training.objectives[output].task, Task::NextToken | Task::Reconstruct);
    let last =
        Vec::from_iter((0..graph.outputs.len()).filter(gives_inputs).flat_map(|output| graph.last_weights(output)));
    for (index, parameter) in graph.parameters.iter().enumerate() {
        let mut axes = Vec::from_iter(graph.input_axis(index).into_iter().chain(last.contains(&index).then_some(0)));
        axes.dedup();
        axes.into_iter().for_each(|axis| matching.apply(weights, parameter, axis, trial.training.seed));
    }
    matching
}

/// Returns which classes are new, in words.
fn match_classes(trial: &Trial<Graph>, weights: &mut StoredWeights, data: &PreparedData) -> Vec<String> {
    let (graph, mut news) = (&trial.network, Vec::new());
    for (output, objective) in trial
        .training
        .objectives
        .iter()
        .enumerate()
        .filter(|(_, own)| matches!(own.task, Task::Classify | Task::Segment | Task::Tag | Task::Multilabel))
    {
        let head = objective.head.as_deref();
        let [theirs, own] = [&weights.legend, &data.legend].map(|legend| legend::class_names(legend, head));
        let parameters = &graph.parameters[graph.last_weights(output)];
        let their_width =
            parameters.first().and_then(|first| weights.tensors.get(&first.name)).map(|(dims, _)| dims[0]);
        let Some(their_width) = their_width.filter(|_| theirs != own) else { continue };
        let numbers = |count: usize| (0..count).map(|class| class.to_string()).collect();
        let own: Vec<String> = own.unwrap_or_else(|| numbers(graph.output_shape(output).channels()));
        let matching = Matching::new(theirs.unwrap_or_else(|| numbers(their_width)).iter(), own.iter());
        parameters.iter().for_each(|parameter| matching.apply(weights, parameter, 0, trial.training.seed));
        let new_classes = own.iter().zip(&matching.sources).filter(|(_, source)| source.is_none());
        news.extend(new_classes.map(|(name, _)| format!("the class {name:?}")));
    }
    news
}

/// Normalises each column of a table as the first weights had it, and a new column by its own statistics.
fn normalized_by_name(
    data: &PreparedData,
    weights: &StoredWeights,
    matching: &Matching,
    [theirs, own]: [&[InputName]; 2],
) -> Option<PreparedData> {
    let [their_mean, their_std] = weights.normalizer.as_ref().filter(|[mean, _]| mean.len() == theirs.len())?;
    let (mut mean, mut std) = (data.normalizer.mean.clone(), data.normalizer.std.clone());
    if mean.len() != own.len() {
        return None;
    }
    for (at, source) in matching.sources.iter().enumerate().filter_map(|(at, source)| Some((at, (*source)?))) {
        mean[at] = (f64::from(their_mean[source]) + (theirs[source].offset - own[at].offset)) as f32;
        std[at] = their_std[source];
    }
    Some(data.normalized_by(mean, std))
}
