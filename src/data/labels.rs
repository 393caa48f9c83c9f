//! From labels as a file has them to what a model learns. The training source decides what each means, once.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::faults::{quoted, some_of};
use super::samples::Labels;
use super::strings::Strings;
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Dataset, Target, Task};

/// Whole numbers with no more values than this are classes, if they repeat.
const FEW_VALUES: usize = 20;

pub enum Form {
    /// Classes that the source has numbered itself, and perhaps named.
    Numbered {
        ids: Vec<u32>,
        classes: usize,
        names: Vec<String>,
    },
    /// `width` for each sample, all finite.
    Numbers {
        width: usize,
        values: Vec<f64>,
    },
    Words(Strings),
}

impl Form {
    pub fn numbered(ids: Vec<u32>) -> Self {
        Form::Numbered { classes: ids.iter().max().map_or(0, |&largest| largest as usize + 1), ids, names: Vec::new() }
    }

    pub fn named(ids: Vec<u32>, names: Vec<String>) -> Self {
        Form::Numbered { classes: names.len(), ids, names }
    }

    /// Rows of `width` numbers as classes, if each is a single 1 among zeros.
    pub fn one_hot(width: usize, values: &[f64], names: Vec<String>) -> Option<Self> {
        let class = |row: &[f64]| {
            row.iter()
                .position(|&value| value == 1.0)
                .filter(|_| row.iter().filter(|&&value| value != 0.0).count() == 1)
        };
        let ids = values.chunks_exact(width).map(|row| class(row).filter(|_| width > 1).map(|class| class as u32));
        Some(Form::Numbered { ids: ids.collect::<Option<_>>()?, classes: width, names })
    }

    /// Numbers, if all are.
    pub fn of_texts(texts: Strings) -> Self {
        let values = texts.iter().map(|text| text.parse().ok().filter(|&value: &f64| (value as f32).is_finite()));
        values.collect::<Option<_>>().map_or(Form::Words(texts), |values| Form::Numbers { width: 1, values })
    }
}

pub struct Written {
    pub form: Form,
    pub span: Span,
    /// Where a sample's label stands, as in "line 3 of a.csv".
    pub place: Rc<dyn Fn(usize) -> String>,
}

impl Written {
    pub fn at_indices(form: Form, file: impl std::fmt::Display, span: &Span) -> Self {
        let file = file.to_string();
        Self { form, span: span.clone(), place: Rc::new(move |index| format!("index {index} of {file}")) }
    }

    pub fn len(&self) -> usize {
        match &self.form {
            Form::Numbered { ids, .. } => ids.len(),
            Form::Numbers { width, values } => values.len() / width,
            Form::Words(words) => words.len(),
        }
    }

    /// Those of these samples, in this order.
    pub fn only(&self, samples: &[usize]) -> Self {
        let form = match &self.form {
            Form::Numbered { ids, classes, names } => Form::Numbered {
                ids: samples.iter().map(|&sample| ids[sample]).collect(),
                classes: *classes,
                names: names.clone(),
            },
            &Form::Numbers { width, ref values } => Form::Numbers {
                width,
                values: samples.iter().flat_map(|sample| &values[sample * width..][..width]).copied().collect(),
            },
            Form::Words(words) => Form::Words(samples.iter().map(|&sample| words.get(sample)).collect()),
        };
        let (place, samples) = (Rc::clone(&self.place), samples.to_vec());
        Self { form, span: self.span.clone(), place: Rc::new(move |sample| place(samples[sample])) }
    }

    fn text(&self, sample: usize) -> String {
        match &self.form {
            Form::Numbered { ids, names, .. } => {
                names.get(ids[sample] as usize).cloned().unwrap_or(ids[sample].to_string())
            }
            Form::Numbers { width, values } => (values[sample * width] + 0.0).to_string(),
            Form::Words(words) => words.get(sample).into(),
        }
    }

    fn refuse(&self, sample: usize, fault: &str) -> Diagnostic {
        let message = format!("the label {} at {} {fault}", quoted(&self.text(sample)), (self.place)(sample));
        Diagnostic::error(Code::DataMismatch, message).at(&self.span)
    }

    fn number(&self, sample: usize) -> Option<f64> {
        match &self.form {
            Form::Numbers { values, .. } => Some(values[sample] + 0.0),
            _ => self.text(sample).parse().ok().filter(|&value: &f64| (value as f32).is_finite()),
        }
    }
}

pub enum Scheme {
    /// The targets of a regression.
    Numbers,
    /// Classes 0, 1, 2, …
    Counted(usize),
    /// One class for each of these, which are in order.
    Values(Vec<f64>),
    Names(Vec<String>),
}

impl Scheme {
    /// `declared` is the dataset's `classes`.
    pub fn fit(train: &Written, task: Option<Task>, declared: Option<usize>) -> Result<Self> {
        let scheme = match &train.form {
            _ if task == Some(Task::Regress) => Scheme::Numbers,
            Form::Numbered { classes, names, .. } if names.is_empty() => Scheme::Counted(*classes),
            Form::Numbered { names, .. } => Scheme::Names(names.clone()),
            Form::Words(words) => {
                Scheme::Names(words.iter().collect::<BTreeSet<_>>().into_iter().map(String::from).collect())
            }
            Form::Numbers { width: 1, values } => {
                // Adding zero makes one value of 0 and -0.
                let mut distinct: Vec<_> = values.iter().map(|value| value + 0.0).collect();
                distinct.sort_unstable_by(f64::total_cmp);
                distinct.dedup();
                let are_classes =
                    declared.map_or_else(|| look_like_classes(&distinct, values.len()), |classes| classes > 1);
                if task == Some(Task::Classify) || are_classes { Scheme::Values(distinct) } else { Scheme::Numbers }
            }
            Form::Numbers { width, .. } if task == Some(Task::Classify) => {
                let message = format!("a class is one value, but these labels have {width} for each sample");
                let help = "to predict each as a probability, give the dataset `task = regress` and the experiment `loss = bce`";
                return Err(Diagnostic::error(Code::DataMismatch, message).at(&train.span).help(help));
            }
            Form::Numbers { .. } => Scheme::Numbers,
        };
        if scheme.classes().is_some_and(|classes| classes > Dataset::MAX_CLASSES) {
            let message = format!("these labels make more than {} classes", Dataset::MAX_CLASSES);
            return Err(Diagnostic::error(Code::Limit, message).at(&train.span));
        }
        Ok(scheme)
    }

    fn classes(&self) -> Option<usize> {
        match self {
            Scheme::Numbers => None,
            Scheme::Counted(classes) => Some(*classes),
            Scheme::Values(values) => Some(values.len()),
            Scheme::Names(names) => Some(names.len()),
        }
    }

    /// Empty where each class is called by its own number.
    pub fn names(&self) -> Vec<String> {
        match self {
            Scheme::Values(values) if !values.iter().copied().eq((0..values.len()).map(|class| class as f64)) => {
                values.iter().map(f64::to_string).collect()
            }
            Scheme::Names(names) => names.clone(),
            _ => Vec::new(),
        }
    }

    /// What `labels`, which it has made, ask of a model. A count of classes does not hide a label beyond it.
    pub fn target(&self, labels: &Labels) -> Target {
        let own = labels.target();
        Target { classes: own.classes.max(self.classes().unwrap_or(0)), ..own }
    }

    pub fn apply(&self, written: &Written) -> Result<Labels> {
        let samples = 0..written.len();
        let classes = |class: &dyn Fn(usize) -> Option<usize>| {
            let unknown = |sample| {
                let names = self.names();
                let known = if names.is_empty() {
                    format!("0 to {}", self.classes().unwrap_or(1) - 1)
                } else {
                    some_of(&names)
                };
                let error = written.refuse(sample, "is no class of `train`").note(format!("its classes are {known}"));
                match self {
                    Scheme::Values(_) => {
                        error.help("to predict the label as a number, give the dataset `task = regress`")
                    }
                    _ => error.suggest(&written.text(sample), names.iter().map(String::as_str)),
                }
            };
            let each =
                samples.clone().map(|sample| class(sample).map(|class| class as u32).ok_or_else(|| unknown(sample)));
            each.collect::<Result<_>>().map(Labels::Classes)
        };
        match (self, &written.form) {
            (Scheme::Numbers, Form::Numbers { width, values }) => {
                Ok(Labels::Numbers { width: *width, values: values.clone() })
            }
            (Scheme::Numbers, _) => {
                let number =
                    |sample| written.number(sample).ok_or_else(|| written.refuse(sample, "is no number to regress"));
                Ok(Labels::Numbers { width: 1, values: samples.clone().map(number).collect::<Result<_>>()? })
            }
            (_, Form::Numbers { width: width @ 2.., .. }) => {
                let message =
                    format!("these labels have {width} values for each sample, but those of `train` are classes");
                Err(Diagnostic::error(Code::DataMismatch, message).at(&written.span))
            }
            (Scheme::Counted(_), Form::Numbered { ids, names, .. }) if names.is_empty() => {
                Ok(Labels::Classes(ids.clone()))
            }
            (Scheme::Counted(count), _) => classes(&|sample| {
                let is_class = |value: &f64| value.fract() == 0.0 && (0.0..*count as f64).contains(value);
                written.number(sample).filter(is_class).map(|value| value as usize)
            }),
            (Scheme::Values(values), _) => classes(&|sample| {
                let value = written.number(sample)?;
                values.binary_search_by(|known| known.total_cmp(&value)).ok()
            }),
            (Scheme::Names(names), form) => {
                let by_name: HashMap<_, _> = names.iter().map(String::as_str).zip(0..).collect();
                let are_words = names.iter().all(|name| name.parse::<f64>().is_err());
                classes(&|sample| match form {
                    Form::Words(words) => by_name.get(words.get(sample)).copied(),
                    Form::Numbered { ids, names: own, .. } if own.is_empty() && are_words => {
                        Some(ids[sample] as usize).filter(|&id| id < names.len())
                    }
                    _ => by_name.get(&*written.text(sample)).copied(),
                })
            }
        }
    }
}

/// Whole numbers that repeat, and that are few or else count from 0 or 1 with hardly a gap.
fn look_like_classes(distinct: &[f64], samples: usize) -> bool {
    let (Some(&least), Some(&most)) = (distinct.first(), distinct.last()) else { return true };
    let count = distinct.len();
    let is_a_count = (least == 0.0 || least == 1.0) && count as f64 >= 0.9 * (most - least + 1.0);
    distinct.iter().all(|value| value.fract() == 0.0)
        && (count <= 2 || 2 * count <= samples)
        && (count <= FEW_VALUES || is_a_count)
}

/// Two names that differ only in their letter case, or in a full stop at the end. Single letters may well differ so.
pub fn twins<'n>(names: impl Iterator<Item = &'n str>) -> Option<[&'n str; 2]> {
    use unicode_normalization::UnicodeNormalization;
    let mut seen = HashMap::new();
    names.filter(|name| name.chars().nth(1).is_some()).find_map(|name| {
        let folded = name.nfkc().collect::<String>().trim_end_matches('.').to_lowercase();
        seen.insert(folded, name).filter(|&other| other != name).map(|other| [other, name])
    })
}

/// A warning if two classes may be one.
pub fn lint(scheme: &Scheme, train: &Written) -> Option<Diagnostic> {
    let Scheme::Names(names) = scheme else { return None };
    let pair = twins(names.iter().map(String::as_str))?;
    let message = format!("{} and {} are two classes, but may be meant as one", quoted(pair[0]), quoted(pair[1]));
    let firsts = pair.into_iter().filter_map(|name| {
        let first = (0..train.len()).find(|&sample| train.text(sample) == name)?;
        Some(format!("{} is first at {}", quoted(name), (train.place)(first)))
    });
    Some(firsts.fold(Diagnostic::warning(Code::DataAmbiguous, message).at(&train.span), Diagnostic::note))
}
