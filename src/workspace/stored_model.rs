//! A stored trial as a model for inference. Its recorded spec gives the layers and preprocessing, without the data.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Workspace;
use super::catalog::Catalog;
use super::datasets::keys_of;
use super::published::{self, ModelFolder};
use super::study_inputs::check_supported;
use crate::backend::error::catch_panic;
use crate::check;
use crate::data::{DatasetRegistry, Expected, PreparedData, ReadDepth};
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source};
use crate::frontend::{self, Assignment, Request, World, syntax};
use crate::ir::model::{Graph, NodeOp, Output, Varies};
use crate::record::{Answer, Head, StoredWeights, TargetScaling, TrialId, have_a_winner, likeliest};
use crate::runtime::continuation::Continuation;
use crate::runtime::inference::Inference;
use crate::spec::{
    DataSource, Dataset, Description, Device, DeviceKind, Digest, Duplicates, Objective, Precision, Published, Shape,
    SimilarLabels, Start, Task, Trial,
};
use crate::train::placement::explain;
use crate::weights::published::complete;

/// A trial from the store with its weights, ready to predict, to be evaluated or to be exported.
pub struct StoredModel {
    pub id: TrialId,
    /// The trial, placed on one device of this machine.
    pub trial: Trial<Graph>,
    pub weights: StoredWeights,
    scalings: Vec<TargetScaling>,
    /// The text of the `tokenizer.json` that it was trained with, where the store has that.
    pub tokenizer: Option<Arc<str>>,
    /// Whether it was stored with a record of its samples.
    has_a_record: bool,
}

/// Gives the front end a stored spec, and the recorded description of its data.
struct RecordedWorld<'a> {
    workspace: &'a Workspace<'a>,
    spec: &'a str,
    description: Description,
}

impl World for RecordedWorld<'_> {
    fn read(&self, path: &Path) -> Result<(String, PathBuf)> {
        Ok((self.spec.into(), path.into()))
    }

    fn exists(&self, path: &Path) -> bool {
        self.workspace.exists(path)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.workspace.variable(name)
    }

    fn describe(&self, _: &Dataset) -> Result<Description> {
        Ok(self.description.clone())
    }

    fn published(&self, source: &Start) -> Result<Arc<Published>> {
        let address = ModelFolder::of(source, self.workspace.observer).address();
        match Published::all_in(&self.description.legend).into_iter().find(|stored| stored.address == address) {
            Some(stored) if stored.digest.is_some() => {
                published::restore(self.workspace, source, &stored).map(Arc::new)
            }
            Some(stored) => Ok(stored.into()),
            None => self.workspace.published(source),
        }
    }
}

/// A model's forward pass, which gives each of its outputs for so many samples.
pub type Forward<'a> = &'a mut dyn FnMut(&[f32], usize) -> Result<Vec<Vec<f32>>>;

/// A language model, which gives the logits of the token that follows some ids.
pub type NextLogits<'a> = &'a mut dyn FnMut(&[u32]) -> Result<Vec<f32>>;

impl StoredModel {
    /// Without a `device`, the model runs on the kind that it was trained on if that is here, or else on the CPU.
    pub fn load(workspace: &Workspace, catalog: &Catalog, id: &TrialId, device: Option<DeviceKind>) -> Result<Self> {
        let (mut weights, (provenance, spec)) = (catalog.store.tensors(id)?, catalog.spec(id)?);
        let mut request = Request { file: format!("{id}.exp").into(), ..Request::default() };
        // The experiments before the last are those that the trial has started from.
        let (file, _) = syntax::parse_file(&Source::new("", spec, Origin::Library));
        request.experiments.extend(file.experiments.last().map(|last| last.name.to_string()));
        request.overrides.push(Assignment::of_flag("--set", "start_from=none"));
        workspace.registry.deepen(ReadDepth::AtHand);
        let description = Description { legend: weights.legend.clone().into(), ..provenance.description.clone() };
        let world = RecordedWorld { workspace, spec, description };
        let mut outcome = frontend::evaluate(&world, &request);
        if let Some(error) = outcome.diagnostics.into_iter().find(Diagnostic::is_error) {
            return Err(error.note(format!("this is the spec that is stored with the trial {id}")));
        }

        let trial = outcome.experiments.pop().and_then(|mut last| last.trials.pop());
        trial.iter().try_for_each(|trial| complete(&mut weights, &trial.network))?;
        let fits = |trial: &Trial<Graph>| {
            let mut all = trial.network.parameters.iter();
            all.all(|own| weights.tensors.get(&own.name).is_some_and(|(dims, _)| *dims == own.dims))
        };
        let Some(mut trial) = trial.filter(fits) else {
            let message = format!("the spec of the trial {id} no longer gives the model of its weights");
            return Err(Diagnostic::error(Code::DataMismatch, message)
                .help("its data has changed; `exp export` still gives the weights as .safetensors"));
        };
        if let Some(eps) = weights.legend.get("layer_norm_eps").and_then(|eps| eps.as_f64()) {
            trial.network.value = trial.network.with_eps(eps).into();
        }
        trial.training.micro_batch = trial.place.share_of(trial.training.micro_batch);
        let on = |kind| Device { kind, ..Device::default() }.into();
        let own = Some(trial.place.first().kind).filter(|&kind| workspace.here.has_gpus_for(&on(kind)));
        trial.place.value = on(device.or(own).unwrap_or(DeviceKind::Cpu));
        check::resolve_auto_devices(&mut trial, &workspace.here);
        let kind = trial.place.first().kind.name();
        if !workspace.here.has_gpus_for(&trial.place) {
            let error =
                Diagnostic::error(Code::Device, format!("this machine has no `{kind}` device that exp can use"));
            return Err(error.help("`exp devices` says why; `--device cpu` does without"));
        }
        // TF32 only allows a GPU to round, as in PyTorch.
        if *trial.training.precision == Precision::Tf32 && trial.place.first().kind != DeviceKind::Cuda {
            trial.training.precision.value = Precision::F32;
        }
        check_supported(&trial)?;
        let tokenizer = provenance.tokenizer.map(|digest| catalog.store.attachment(digest)).transpose()?;
        let tokenizer = tokenizer.map(|json| String::from_utf8_lossy(&json).into());
        let has_a_record = !provenance.trained_on.is_empty();
        Ok(Self { id: id.clone(), trial, scalings: weights.scalings(), weights, tokenizer, has_a_record })
    }

    /// A result that is stored without its tokenizer reads the file. If the file is newer than the result, this makes
    /// sure that it still gives the training data the same tokens.
    pub fn check_tokenizer(&self, workspace: &Workspace, catalog: &Catalog) -> Result<()> {
        let dataset = &self.trial.data.dataset;
        let Some(file) = dataset.train.tokenizer().filter(|_| self.tokenizer.is_none()) else { return Ok(()) };
        if DatasetRegistry::time_of_tokenizer(dataset) <= catalog.store.time_of(&self.id) {
            return Ok(());
        }
        let message = format!("this tokenizer has been written since the trial {} was trained", self.id);
        let Err(cause) = self.own_data(workspace, catalog) else { return Ok(()) };
        let note = format!("its tokens cannot be confirmed, because {}", cause.message);
        let help = "`exp run --fresh` trains it again and stores the tokenizer; if the file is the same, \
            `touch -d 2000-01-01` on it says so";
        Err(Diagnostic::error(Code::DataMismatch, message).at(&file.span).note(note).help(help))
    }

    /// Reads the data that the trial was trained on again. It must be on this machine, and still have the stored hash.
    pub fn own_data(&self, workspace: &Workspace, catalog: &Catalog) -> Result<PreparedData> {
        self.check_data_is_here()?;
        let data = workspace.registry.prepare_again(&self.own_dataset(), &self.expected())?;
        if catalog.spec(&self.id)?.0.data_hash != Digest::of(&keys_of(&data)).to_string() {
            return Err(Diagnostic::error(Code::DataMismatch, "its data or its splits have changed since"));
        }
        Ok(data)
    }

    pub fn check_data_is_here(&self) -> Result<()> {
        let absent = || Diagnostic::error(Code::DataMissing, "its data is not on this machine");
        if DatasetRegistry::has(&self.trial.data.dataset) { Ok(()) } else { Err(absent()) }
    }

    /// Opens the model on its device, and gives `work` its forward pass, which takes up to `batch` samples at once.
    pub fn infer<T>(&self, workspace: &Workspace, batch: usize, work: impl FnOnce(Forward) -> Result<T>) -> Result<T> {
        let (Trial { place, training, network, .. }, machine) = (&self.trial, &workspace.here);
        workspace.test_new_gpus_of(&place.first().clone().into(), *training.precision)?;
        let failed = |error| explain(self.id.as_str(), &machine.describe(place.first()), error);
        let nodes = Vec::from_iter(network.outputs.iter().map(|output| output.node));
        let outcome = catch_panic(|| {
            let opened =
                Inference::new(machine, place.first(), *training.precision, (network, &nodes), &self.weights, batch);
            let mut inference = opened.map_err(failed)?;
            work(&mut |inputs, count| inference.run(inputs, count).map_err(failed))
        });
        outcome.map_err(failed)?
    }

    /// Opens a language model on its device, and gives `work` the function from a text's ids to the next token's logits.
    pub fn continue_texts<T>(&self, workspace: &Workspace, work: impl FnOnce(NextLogits) -> Result<T>) -> Result<T> {
        let (Trial { place, training, network, .. }, machine) = (&self.trial, &workspace.here);
        workspace.test_new_gpus_of(&place.first().clone().into(), *training.precision)?;
        let failed = |error| explain(self.id.as_str(), &machine.describe(place.first()), error);
        let outcome = catch_panic(|| {
            let opened = Continuation::new(machine, place.first(), *training.precision, network, &self.weights);
            let mut continuation = opened.map_err(failed)?;
            work(&mut |ids| continuation.next_logits(ids).map_err(failed))
        });
        outcome.map_err(failed)?
    }

    /// Makes the model give the plain values of the tensor that `outputs` or `as` has called `name`, and nothing else.
    pub fn give_only(&mut self, name: &str) -> Result<()> {
        let (Trial { network, training, .. }, id) = (&mut self.trial, &self.id);
        let names = || network.named.iter().map(|(known, _)| known.as_str());
        let Some((_, wire)) = network.named.iter().find(|(known, _)| known == name) else {
            let error = Diagnostic::error(Code::NoMatch, format!("the model of the trial {id} has no tensor `{name}`"));
            return Err(match Vec::from_iter(names()).join(", ") {
                all if all.is_empty() => error.help("`outputs(…)` and `as` give names, and it uses neither"),
                all => error.note(format!("it has {all}")).suggest(name, names()),
            });
        };
        let node = wire.0;
        if network.nodes[node].tensor.varies != Varies::BySample || network.reads_the_batch([node]) {
            return Err(Diagnostic::error(Code::Output, format!("`{name}` is not computed from one sample")));
        }
        // What a regression predicts is given in the data's units, under whichever name it is asked for.
        let own = network.outputs.iter().position(|output| output.node == node);
        let mut objective = training.objectives[own.unwrap_or(0)].clone();
        objective.predicts &= own.is_some() && objective.task == Task::Regress && objective.target.scale.is_none();
        training.objectives = vec![objective];
        let outputs = vec![Output { head: training.objectives[0].head.clone(), node }];
        network.value = Graph { outputs, ..Graph::clone(network) }.into();
        Ok(())
    }

    pub fn expected(&self) -> Expected<'_> {
        Expected {
            data: &self.trial.data,
            input: self.trial.network.input(),
            weights: &self.weights,
            tokenizer: self.tokenizer.as_ref(),
        }
    }

    /// The dataset with the splits and classes of the training. A result without a record has merged no duplicates.
    pub fn own_dataset(&self) -> Dataset {
        let mut dataset = self.trial.data.dataset.value.clone();
        if !self.has_a_record {
            dataset.duplicates = Some(Duplicates::Independent);
            dataset.similar_labels = Some(SimilarLabels::Different);
        }
        dataset
    }

    pub fn heads(&self) -> Vec<Head> {
        let data = &self.trial.data;
        let head = |(output, objective): (usize, &Objective)| {
            let name = objective.head.as_deref();
            let target = data.description.targets.get(name).expect("each output has a target");
            let columns = match &*data.dataset.train {
                DataSource::Table { label, .. } if !target.task.has_classes() => label.get(name).cloned(),
                DataSource::Images { options, .. } | DataSource::Audio { options, .. }
                    if target.task == Task::Multilabel =>
                {
                    options.label.clone()
                }
                _ => None,
            };
            let ahead = |columns: Vec<String>, steps| {
                (1..=steps).flat_map(|step| Vec::from_iter(columns.iter().map(|own| format!("{own}+{step}")))).collect()
            };
            let columns =
                columns.map(|own| target.steps.into_iter().fold(own, ahead)).filter(|own| own.len() == target.classes);
            let numbers = |count: usize| (0..count).map(|class| class.to_string()).collect();
            let labels = match objective.predicts {
                true => self.weights.class_names(name).or(columns).unwrap_or_else(|| numbers(target.classes)),
                false => numbers(self.trial.network.output_shape(output).elements()),
            };
            Head { name: name.map(String::from), labels }
        };
        self.trial.training.objectives.iter().enumerate().map(head).collect()
    }

    /// The error for an `input` that has no [answers](Self::answers).
    pub fn not_finite(&self, input: &str) -> Diagnostic {
        Diagnostic::error(Code::Diverged, format!("the output of the trial {} for {input} is not finite", self.id))
            .help("look for a huge value in that input, or for one that the model takes a `log` or `sqrt` of or divides by")
    }

    /// Interprets each of the `outputs` for the sample at `index` of a batch. Returns `None` if a prediction is not finite.
    /// A tensor that predicts nothing is given as it is. If the sample has `words`, each with its first token, they get the tags.
    pub fn answers(
        &self,
        inputs: &[f32],
        outputs: &[Vec<f32>],
        index: usize,
        words: &[(String, Option<usize>)],
    ) -> Option<Vec<Answer>> {
        let (graph, input) = (&self.trial.network, self.trial.network.input());
        let answer = |(output, objective): (usize, &Objective)| {
            let shape = graph.output_shape(output);
            let row = &outputs[output][index * shape.elements()..][..shape.elements()];
            let is_bce = objective.loss.is_bce();
            let squashed = || row.iter().map(|&value| if is_bce { sigmoid(value) } else { value });
            let probabilities = |row: &[f32]| match *row {
                [logit] if is_bce || objective.loss.is_code() => vec![sigmoid(-logit), sigmoid(logit)],
                _ if is_bce => row.iter().copied().map(sigmoid).collect(),
                _ if !objective.loss.takes_logits() && matches!(graph.last_computing(output).op, NodeOp::Softmax) => {
                    row.into()
                }
                _ => softmax(row),
            };
            let best = |logits: &[f32]| {
                let all = have_a_winner(logits).then(|| probabilities(logits))?;
                likeliest(&all, 1).first().map(|&class| (class, all[class]))
            };
            Some(match objective.task {
                _ if !objective.predicts => Answer::Values(channels_first(shape, row)),
                Task::Regress | Task::Reconstruct | Task::Multilabel if !row.iter().all(|value| value.is_finite()) => {
                    return None;
                }
                Task::Regress => {
                    let scaling = self.scalings.iter().find(|scaling| scaling.head == objective.head);
                    let unscaled = |(column, value): (usize, f32)| {
                        scaling
                            .map(|own| own.of(column))
                            .map_or(value.into(), |(mean, std)| f64::from(value) * std + mean)
                    };
                    Answer::Values(squashed().enumerate().map(unscaled).collect())
                }
                Task::Reconstruct => {
                    let sample = &inputs[index * input.elements()..][..input.elements()];
                    // An image that is given back flat has its channels first.
                    let is_turned = shape != input && input.dims().len() == 3;
                    let place = |at: usize| {
                        if is_turned { at % input.positions() * input.channels() + at / input.positions() } else { at }
                    };
                    let squares =
                        squashed().enumerate().map(|(at, value)| f64::from(value - sample[place(at)]).powi(2));
                    Answer::Error(squares.sum::<f64>() / row.len() as f64)
                }
                Task::Multilabel => Answer::Labels(row.iter().copied().map(sigmoid).collect()),
                Task::Segment | Task::Tag if words.is_empty() => {
                    Answer::Grid(row.chunks_exact(shape.channels()).map(best).collect::<Option<_>>()?)
                }
                Task::Segment | Task::Tag => {
                    let mut tags = Vec::new();
                    for (word, token) in words {
                        let tag = match token {
                            Some(token) => Some(best(&row[token * shape.channels()..][..shape.channels()])?.0),
                            None => None,
                        };
                        tags.push((word.clone(), tag));
                    }
                    Answer::Tags(tags)
                }
                _ => Answer::Classes(have_a_winner(row).then(|| probabilities(row))?),
            })
        };
        self.trial.training.objectives.iter().enumerate().map(answer).collect()
    }
}

fn channels_first(shape: Shape, values: &[f32]) -> Vec<f64> {
    let Shape::Image { channels, .. } = shape else { return values.iter().copied().map(f64::from).collect() };
    (0..values.len()).map(|at| values[at % shape.positions() * channels + at / shape.positions()].into()).collect()
}

fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + libm::expf(-logit))
}

pub fn softmax(logits: &[f32]) -> Vec<f32> {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weights = Vec::from_iter(logits.iter().map(|&logit| libm::exp(f64::from(logit - largest))));
    let sum: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| (weight / sum) as f32).collect()
}
