//! Whether the weights in `start_from` are there, and fit the model.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::diagnostic::{Code, Diagnostic};
use crate::graph::{Graph, Parameter};
use crate::lang::World;
use crate::spec::{Experiment, Located, Start, Trial, describe_axes};

/// Mismatched tensors that a diagnostic lists.
const SHOWN: usize = 4;

pub struct Starts<'a> {
    world: &'a dyn World,
    experiments: &'a [Experiment<Graph>],
    /// For each model and each experiment that it starts from.
    verdicts: HashMap<(*const Graph, &'a str), Option<Diagnostic>>,
}

impl<'a> Starts<'a> {
    pub fn new(world: &'a dyn World, experiments: &'a [Experiment<Graph>]) -> Self {
        Self { world, experiments, verdicts: HashMap::new() }
    }

    /// `own` is the name of the trial's experiment.
    pub fn check(&mut self, trial: &'a Trial<Graph>, own: &str) -> Option<Diagnostic> {
        let Located { value, span } = trial.training.start_from.as_ref()?;
        let fault = match value {
            Start::Hub(_) => None,
            Start::File(path) => (!self.world.exists(path)).then(|| {
                Diagnostic::error(Code::Start, format!("there is no file {}", path.display()))
                    .help("a path is relative to the file that names it")
            }),
            Start::Best(name) => match self.verdicts.get(&(Arc::as_ptr(&trial.network), name.as_str())) {
                Some(verdict) if verdict.is_some() || name != own => verdict.clone(),
                _ => {
                    let verdict = self.cycle(name, own).or_else(|| misfit(&trial.network, self.named(name)?));
                    self.verdicts.insert((Arc::as_ptr(&trial.network), name), verdict.clone());
                    verdict
                }
            },
        };
        fault.map(|fault| fault.at(span))
    }

    /// An experiment that is faulty, or that was not asked for, is not here.
    fn named(&self, name: &str) -> Option<&'a Experiment<Graph>> {
        self.experiments.iter().find(|experiment| experiment.name == name)
    }

    fn cycle(&self, first: &'a str, own: &str) -> Option<Diagnostic> {
        let (mut left, mut seen) = (vec![first], HashSet::from([first]));
        while let Some(name) = left.pop() {
            if name == own {
                let error = Diagnostic::error(Code::Cycle, format!("`{own}` would start from its own result"));
                return Some(if first == own { error } else { error.note(format!("by way of `{first}`")) });
            }
            for trial in self.named(name).iter().flat_map(|experiment| &experiment.trials) {
                if let Some(Start::Best(earlier)) = trial.training.start_from.as_deref() {
                    left.extend(seen.insert(earlier).then_some(earlier.as_str()));
                }
            }
        }
        None
    }
}

/// Any trial of `source` may turn out best, so each must fit. An output's last layer is replaced if it does not.
fn misfit(graph: &Graph, source: &Experiment<Graph>) -> Option<Diagnostic> {
    let name = &source.name;
    if source.select.is_none() && source.trials.len() > 1 {
        let message = format!("no trial of `{name}` can be best, because its data has no `val` split");
        return Some(Diagnostic::error(Code::Start, message));
    }
    let replaceable: HashSet<_> = (0..graph.outputs.len()).flat_map(|output| graph.last_weights(output)).collect();
    let mut seen = HashSet::new();
    source.trials.iter().filter(|trial| seen.insert(trial.network.digest)).find_map(|trial| {
        let theirs: HashMap<_, _> =
            trial.network.parameters.iter().map(|parameter| (&parameter.name, &parameter.dims)).collect();
        let both = || {
            graph.parameters.iter().enumerate().filter_map(|(index, own)| Some((index, own, *theirs.get(&own.name)?)))
        };
        let differs = |(index, Parameter { name, dims, .. }, theirs): (usize, &Parameter, &Vec<usize>)| {
            (dims != theirs && !replaceable.contains(&index))
                .then(|| format!("`{name}` is {theirs:?} there, and {dims:?} here"))
        };
        let different: Vec<_> = both().filter_map(differs).take(SHOWN).collect();
        let fault = match different.is_empty() {
            true if both().any(|(_, own, theirs)| own.dims == *theirs) => return None,
            true => Diagnostic::error(
                Code::Start,
                format!("no weight of `{name}` has the name and the shape of one of this model"),
            )
            .help("weights are matched by name; `as` gives a name, and `exp show` lists them"),
            false => different.into_iter().fold(
                Diagnostic::error(Code::Start, format!("the weights of `{name}` do not fit this model")),
                Diagnostic::note,
            ),
        };
        Some(if trial.axes.is_empty() {
            fault
        } else {
            fault.note(format!("if its best trial has {}", describe_axes(&trial.axes)))
        })
    })
}
