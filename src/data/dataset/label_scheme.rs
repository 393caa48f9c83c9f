//! Label encoding: maps labels as a file has them to classes or numbers. The training source decides that, once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::data::errors::{quoted, quoted_list};
use crate::data::formats::spelling::{Spelling, has_a_leading_zero};
use crate::data::formats::{LabelForm, Labels, RawLabels};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Dataset, SimilarLabels, Target, Task};

/// Whole numbers with no more values than this are classes, if they repeat.
const FEW_VALUES: usize = 20;

/// A label scheme says how the labels of one target become the class ids or the numbers that a model learns.
pub enum LabelScheme {
    /// The labels are the targets of a regression.
    Numbers,
    /// The labels are class ids already, which count from 0.
    Counted(usize),
    /// Each of these sorted values is a class.
    Values(Vec<f64>),
    Names(Vec<String>),
}

impl LabelScheme {
    /// Infers the scheme from the training labels. `declared` is the dataset's `classes`.
    pub fn fit(
        train: &RawLabels,
        task: Option<Task>,
        declared: Option<usize>,
        similar: Option<SimilarLabels>,
    ) -> Result<Self> {
        if let Some(classes) = train.classes() {
            if classes.len() == 0 {
                let message = "these labels have no class, because each is empty or ignored";
                return Err(Diagnostic::error(Code::DataFormat, message).at(&train.span));
            }
            return Ok(Self::fit(&classes, Some(Task::Classify), None, similar)?.counted_if_dense(declared));
        }
        let scheme = match &train.form {
            LabelForm::Dense { .. } | LabelForm::Images(_) => LabelScheme::Numbers,
            _ if task == Some(Task::Multilabel) => LabelScheme::Numbers,
            _ if task == Some(Task::Regress) => LabelScheme::Numbers,
            LabelForm::Numbered { classes, names, .. } if names.is_empty() => LabelScheme::Counted(*classes),
            LabelForm::Numbered { ids, names, .. } => {
                let mut counts = Vec::from_iter(names.iter().map(|name| (name.as_str(), 0)));
                ids.iter().for_each(|&id| counts[id as usize].1 += 1);
                LabelScheme::Names(one_for_each_class(train, &counts, similar)?)
            }
            LabelForm::Words(words) => {
                let mut counts = BTreeMap::new();
                words.iter().for_each(|word| *counts.entry(word).or_default() += 1);
                LabelScheme::Names(one_for_each_class(train, &Vec::from_iter(counts), similar)?)
            }
            LabelForm::Numbers { width: 1, values } => {
                // Adding zero makes one value of 0 and -0.
                let mut distinct: Vec<_> = values.iter().map(|value| value + 0.0).collect();
                distinct.sort_unstable_by(f64::total_cmp);
                distinct.dedup();
                let are_classes = task == Some(Task::Classify)
                    || declared.map_or_else(|| look_like_classes(&distinct, values.len()), |classes| classes > 1);
                if are_classes { LabelScheme::Values(distinct) } else { LabelScheme::Numbers }
            }
            LabelForm::Numbers { width, .. } if task == Some(Task::Classify) => {
                let message = format!("a class is one value, but these labels have {width} for each sample");
                let help = "if each is a yes or a no, give the dataset `task = multilabel`";
                return Err(Diagnostic::error(Code::DataMismatch, message).at(&train.span).help(help));
            }
            LabelForm::Numbers { .. } => LabelScheme::Numbers,
        };
        if scheme.classes().is_some_and(|classes| classes > Dataset::MAX_CLASSES) {
            let message = format!("these labels make more than {} classes", Dataset::MAX_CLASSES);
            return Err(Diagnostic::error(Code::Limit, message).at(&train.span));
        }
        Ok(scheme)
    }

    /// Small whole numbers are class ids, even if the training source lacks some of them.
    fn counted_if_dense(self, declared: Option<usize>) -> Self {
        let LabelScheme::Values(values) = &self else { return self };
        let count = values.last().map_or(0, |&last| (last as usize).saturating_add(1));
        match declared {
            _ if values.iter().any(|&value| value < 0.0 || value.fract() != 0.0) => self,
            Some(declared) if declared >= count => LabelScheme::Counted(declared),
            None if values.first() == Some(&0.0) && count <= 2 * values.len() => LabelScheme::Counted(count),
            _ => self,
        }
    }

    fn classes(&self) -> Option<usize> {
        match self {
            LabelScheme::Numbers => None,
            LabelScheme::Counted(classes) => Some(*classes),
            LabelScheme::Values(values) => Some(values.len()),
            LabelScheme::Names(names) => Some(names.len()),
        }
    }

    /// Returns the names of the classes, or none where each class is called by its own number.
    pub fn names(&self) -> Vec<String> {
        match self {
            LabelScheme::Values(values) if !values.iter().copied().eq((0..values.len()).map(|class| class as f64)) => {
                values.iter().map(f64::to_string).collect()
            }
            LabelScheme::Names(names) => names.clone(),
            _ => Vec::new(),
        }
    }

    /// Returns what these encoded `labels` ask of a model. A count of classes does not hide a label beyond it.
    pub fn target(&self, labels: &Labels) -> Target {
        let own = labels.target();
        Target { classes: own.classes.max(self.classes().unwrap_or(0)), ..own }
    }

    pub fn apply(&self, written: &RawLabels, similar: Option<SimilarLabels>) -> Result<Labels> {
        let samples = 0..written.len();
        if let (LabelForm::Dense { grids, task, .. }, Some(classes)) = (&written.form, written.classes()) {
            let (Some(width), Labels::Classes(ids)) = (self.classes(), self.apply(&classes, similar)?) else {
                return Err(written.refuse(0, "is several classes, but those of `train` are numbers"));
            };
            let grids = grids.select(samples.clone(), |label| ids[label as usize]);
            if *task != Task::Multilabel {
                return Ok(Labels::Dense(grids.into()));
            }
            let mut values = vec![0.0; grids.len() * width];
            samples.for_each(|sample| {
                grids.labels(sample).flatten().for_each(|class| values[sample * width + class as usize] = 1.0)
            });
            return Ok(Labels::Numbers { width, values });
        }
        let classes = |class: &dyn Fn(usize) -> Option<usize>| {
            let unknown = |sample| {
                let names = self.names();
                let known = if names.is_empty() {
                    format!("0 to {}", self.classes().unwrap_or(1) - 1)
                } else {
                    quoted_list(&names)
                };
                let error = written.refuse(sample, "is no class of `train`").note(format!("its classes are {known}"));
                let (spelling, label) = (Spelling::of(&names), written.text(sample));
                let twin = names.iter().find(|name| similar.is_none() && spelling.key(name) == spelling.key(&label));
                match self {
                    _ if let Some(twin) = twin => {
                        error.help(format!("if it is {}, give the dataset `similar_labels = same`", quoted(twin)))
                    }
                    LabelScheme::Values(_) => {
                        error.help("to predict the label as a number, give the dataset `task = regress`")
                    }
                    _ => error.suggest(&label, names.iter().map(String::as_str)),
                }
            };
            let each =
                samples.clone().map(|sample| class(sample).map(|class| class as u32).ok_or_else(|| unknown(sample)));
            each.collect::<Result<_>>().map(Labels::Classes)
        };
        match (self, &written.form) {
            (_, LabelForm::Images(images)) => Ok(Labels::Images(images.clone())),
            (LabelScheme::Numbers, LabelForm::Numbers { width, values }) => {
                Ok(Labels::Numbers { width: *width, values: values.clone() })
            }
            (LabelScheme::Numbers, _) => {
                let number =
                    |sample| written.number(sample).ok_or_else(|| written.refuse(sample, "is no number to regress"));
                Ok(Labels::Numbers { width: 1, values: samples.clone().map(number).collect::<Result<_>>()? })
            }
            (_, LabelForm::Numbers { width: width @ 2.., .. }) => {
                let message =
                    format!("these labels have {width} values for each sample, but those of `train` are classes");
                Err(Diagnostic::error(Code::DataMismatch, message).at(&written.span))
            }
            (LabelScheme::Counted(_), LabelForm::Numbered { ids, names, .. }) if names.is_empty() => {
                Ok(Labels::Classes(ids.clone()))
            }
            (LabelScheme::Counted(count), _) => classes(&|sample| {
                let is_class = |value: &f64| value.fract() == 0.0 && (0.0..*count as f64).contains(value);
                written.number(sample).filter(is_class).map(|value| value as usize)
            }),
            (LabelScheme::Values(values), _) => classes(&|sample| {
                let value = written.number(sample)?;
                values.binary_search_by(|known| known.total_cmp(&value)).ok()
            }),
            (LabelScheme::Names(names), form) => {
                let by_name: HashMap<_, _> = names.iter().map(String::as_str).zip(0..).collect();
                let are_words = names.iter().all(|name| name.parse::<f64>().is_err());
                let spelling = Spelling::of(names);
                let by_key: HashMap<_, _> = names.iter().map(|name| spelling.key(name)).zip(0..).collect();
                let has_codes = names.iter().any(|name| has_a_leading_zero(name));
                let by_spelling = |label: &str| match similar {
                    // Classes that are plain numbers may be written with zeros before them.
                    _ if has_a_leading_zero(label) && !has_codes => {
                        by_name.get(&*label.parse::<f64>().ok()?.to_string())
                    }
                    Some(SimilarLabels::Different) => None,
                    Some(SimilarLabels::Same) => by_key.get(&spelling.key(label)),
                    None => by_key.get(spelling.truth(label)?),
                };
                let class = |label: &str| by_name.get(label).or_else(|| by_spelling(label)).copied();
                classes(&|sample| match form {
                    LabelForm::Words(words) => class(words.get(sample)),
                    LabelForm::Numbered { ids, names: own, .. } if own.is_empty() && are_words => {
                        Some(ids[sample] as usize).filter(|&id| id < names.len())
                    }
                    _ => class(&written.text(sample)),
                })
            }
        }
    }
}

/// Tells whether the values are whole numbers that repeat, and are few or count from 0 or 1 with hardly a gap.
fn look_like_classes(distinct: &[f64], samples: usize) -> bool {
    let (Some(&least), Some(&most)) = (distinct.first(), distinct.last()) else { return true };
    let count = distinct.len();
    let is_a_count = (least == 0.0 || least == 1.0) && count as f64 >= 0.9 * (most - least + 1.0);
    distinct.iter().all(|value| value.fract() == 0.0)
        && (count <= 2 || 2 * count <= samples)
        && (count <= FEW_VALUES || is_a_count)
}

/// Picks the most common spelling of each class from the `spellings` and their counts, and keeps their order.
fn one_for_each_class(
    train: &RawLabels,
    spellings: &[(&str, usize)],
    similar: Option<SimilarLabels>,
) -> Result<Vec<String>> {
    let names = Vec::from_iter(spellings.iter().map(|(name, _)| name.to_string()));
    if similar == Some(SimilarLabels::Different) {
        return Ok(names);
    }
    let (spelling, mut chosen) = (Spelling::of(&names), HashMap::<_, usize>::new());
    for (index, name) in names.iter().enumerate() {
        let best = chosen.entry(spelling.key(name)).or_insert(index);
        if *best != index && similar.is_none() && spelling.truth(name).is_none() {
            return Err(may_be_one(train, [&names[*best], name], &spelling));
        }
        *best = std::cmp::min_by_key(*best, index, |&own| Reverse(spellings[own].1));
    }
    let mut chosen = Vec::from_iter(chosen.into_values());
    chosen.sort_unstable();
    Ok(chosen.into_iter().map(|index| names[index].clone()).collect())
}

fn may_be_one(train: &RawLabels, pair: [&String; 2], spelling: &Spelling) -> Diagnostic {
    let message = format!("the labels {} and {} may be one class, or two", quoted(pair[0]), quoted(pair[1]));
    let firsts = pair.into_iter().filter_map(|name| {
        let first = (0..train.len()).find(|&sample| train.text(sample) == *name)?;
        Some(format!("{} is first at {}", quoted(name), (train.place)(first)))
    });
    let notes = firsts.chain(spelling.are_tags.then(|| TAGS.into()));
    notes
        .fold(Diagnostic::error(Code::DataAmbiguous, message).at(&train.span), Diagnostic::note)
        .help("give the dataset `similar_labels = same` if they are one, or `similar_labels = different`")
}

const TAGS: &str = "the labels look like lists of tags, and each combination of tags is a class of its own";

/// Warns if the classes are combinations of tags.
pub fn lint(scheme: &LabelScheme, train: &RawLabels) -> Option<Diagnostic> {
    let (LabelScheme::Names(names), None) = (scheme, train.task()) else { return None };
    Spelling::of(names).are_tags.then(|| {
        Diagnostic::warning(Code::DataAmbiguous, TAGS)
            .at(&train.span)
            .help("to predict each tag by itself, write `label = tags(column, separator)`")
    })
}
