//! Labels as a file has them, and as a model learns them.

use std::rc::Rc;
use std::sync::Arc;

use super::spelling::has_a_leading_zero;
use super::{LabelGrids, Strings, TargetImages};
use crate::data::errors::quoted;
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::spec::{Digest, Target, Task};

/// A file has its labels in one of these forms.
#[derive(Clone)]
pub enum LabelForm {
    /// The source has numbered the classes itself, and perhaps named them.
    Numbered {
        ids: Vec<u32>,
        classes: usize,
        names: Vec<String>,
    },
    /// Each sample has `width` numbers, which are all finite.
    Numbers {
        width: usize,
        values: Vec<f64>,
    },
    Words(Strings),
    /// Each sample has many labels, which are indices into the `classes`. For `multilabel` they are those that it has.
    Dense {
        grids: Arc<LabelGrids>,
        classes: Box<LabelForm>,
        task: Task,
    },
    Images(TargetImages),
}

impl LabelForm {
    pub fn numbered(ids: Vec<u32>) -> Self {
        let classes = ids.iter().max().map_or(0, |&largest| largest as usize + 1);
        LabelForm::Numbered { ids, classes, names: Vec::new() }
    }

    pub fn named(ids: Vec<u32>, names: Vec<String>) -> Self {
        LabelForm::Numbered { classes: names.len(), ids, names }
    }

    /// Reads rows of `width` numbers as classes, if each is a single 1 among zeros.
    pub fn one_hot(width: usize, values: &[f64], names: Vec<String>) -> Option<Self> {
        let has_one = |row: &[f64]| row.iter().filter(|&&value| value != 0.0).count() == 1;
        let class = |row: &[f64]| row.iter().position(|&value| value == 1.0).filter(|_| has_one(row));
        let ids = values.chunks_exact(width).map(|row| class(row).filter(|_| width > 1).map(|class| class as u32));
        Some(LabelForm::Numbered { ids: ids.collect::<Option<_>>()?, classes: width, names })
    }

    /// Makes dense labels of numbers, of which each sample has a grid of this `size`. A negative one is ignored.
    pub fn of_grids(values: impl Iterator<Item = f64>, size: [usize; 2], task: Task) -> Self {
        let (mut grids, mut known, mut values) = (LabelGrids::default(), indexmap::IndexSet::new(), values.peekable());
        while values.peek().is_some() {
            let index = |value: f64| (value >= 0.0).then(|| known.insert_full((value + 0.0).to_bits()).0 as u32);
            grids.push(size, values.by_ref().take(size[0] * size[1]).map(index).map(|label| (label, 1)));
        }
        let classes = LabelForm::Numbers { width: 1, values: known.into_iter().map(f64::from_bits).collect() };
        LabelForm::Dense { grids: grids.into(), classes: classes.into(), task }
    }

    /// Reads the texts as numbers if all are numbers, and otherwise as words.
    pub fn of_texts(texts: Strings) -> Self {
        let number = |text: &str| text.parse().ok().filter(|&value: &f64| (value as f32).is_finite());
        let values = texts.iter().map(|text| number(text).filter(|_| !has_a_leading_zero(text)));
        values.collect::<Option<_>>().map_or(LabelForm::Words(texts), |values| LabelForm::Numbers { width: 1, values })
    }
}

/// Raw labels are those of one target as a file has them, before a label scheme encodes them.
pub struct RawLabels {
    pub form: LabelForm,
    pub span: Span,
    /// This says where a sample's label stands, as in "line 3 of a.csv".
    pub place: Rc<dyn Fn(usize) -> String>,
}

impl RawLabels {
    pub fn at_indices(form: LabelForm, file: impl std::fmt::Display, span: &Span) -> Self {
        let file = file.to_string();
        Self { form, span: span.clone(), place: Rc::new(move |index| format!("index {index} of {file}")) }
    }

    pub fn len(&self) -> usize {
        match &self.form {
            LabelForm::Numbered { ids, .. } => ids.len(),
            LabelForm::Numbers { width, values } => values.len() / width,
            LabelForm::Words(words) => words.len(),
            LabelForm::Dense { grids, .. } => grids.len(),
            LabelForm::Images(images) => images.len,
        }
    }

    /// Returns the task that the form of the labels stands for, if only one does.
    pub fn task(&self) -> Option<Task> {
        match self.form {
            LabelForm::Dense { task, .. } => Some(task),
            LabelForm::Images(_) => Some(Task::Regress),
            _ => None,
        }
    }

    /// Dense labels have classes, each of which stands where it first occurs.
    pub fn classes(&self) -> Option<Self> {
        let LabelForm::Dense { grids, classes, .. } = &self.form else { return None };
        let (grids, place) = (Arc::clone(grids), Rc::clone(&self.place));
        let first = move |class: usize| {
            let has_it = |&sample: &usize| grids.runs(sample).any(|(label, _)| label == Some(class as u32));
            place((0..grids.len()).find(has_it).unwrap_or(0))
        };
        Some(Self { form: LabelForm::clone(classes), span: self.span.clone(), place: Rc::new(first) })
    }

    /// Selects the labels of these samples, in this order.
    pub fn only(&self, samples: &[usize]) -> Self {
        let form = match &self.form {
            LabelForm::Numbered { ids, classes, names } => {
                let ids = samples.iter().map(|&sample| ids[sample]).collect();
                LabelForm::Numbered { ids, classes: *classes, names: names.clone() }
            }
            &LabelForm::Numbers { width, ref values } => LabelForm::Numbers {
                width,
                values: samples.iter().flat_map(|sample| &values[sample * width..][..width]).copied().collect(),
            },
            LabelForm::Words(words) => LabelForm::Words(samples.iter().map(|&sample| words.get(sample)).collect()),
            LabelForm::Dense { grids, classes, task } => {
                let grids = grids.select(samples.iter().copied(), |label| label).into();
                LabelForm::Dense { grids, classes: classes.clone(), task: *task }
            }
            LabelForm::Images(_) => unreachable!("images are paired with the samples that are left"),
        };
        let (place, samples) = (Rc::clone(&self.place), samples.to_vec());
        Self { form, span: self.span.clone(), place: Rc::new(move |sample| place(samples[sample])) }
    }

    pub fn text(&self, sample: usize) -> String {
        match &self.form {
            LabelForm::Numbered { ids, names, .. } => {
                names.get(ids[sample] as usize).cloned().unwrap_or(ids[sample].to_string())
            }
            LabelForm::Numbers { width, values } => (values[sample * width] + 0.0).to_string(),
            LabelForm::Words(words) => words.get(sample).into(),
            LabelForm::Dense { task: Task::NextToken, .. } | LabelForm::Images(_) => String::new(),
            LabelForm::Dense { grids, .. } => {
                let (classes, own) =
                    (self.classes().expect("it is dense"), grids.runs(sample).filter_map(|(label, _)| label));
                Vec::from_iter(
                    indexmap::IndexSet::<_>::from_iter(own).into_iter().map(|class| classes.text(class as usize)),
                )
                .join(" ")
            }
        }
    }

    pub fn refuse(&self, sample: usize, reason: &str) -> Diagnostic {
        let message = format!("the label {} at {} {reason}", quoted(&self.text(sample)), (self.place)(sample));
        Diagnostic::error(Code::DataMismatch, message).at(&self.span)
    }

    pub fn number(&self, sample: usize) -> Option<f64> {
        match &self.form {
            LabelForm::Numbers { values, .. } => Some(values[sample] + 0.0),
            _ => self.text(sample).parse().ok().filter(|&value: &f64| (value as f32).is_finite()),
        }
    }
}

/// Encoded labels are the class ids or the regression targets of all samples of a source.
#[derive(Clone)]
pub enum Labels {
    Classes(Vec<u32>),
    /// Each sample has `width` values.
    Numbers {
        width: usize,
        values: Vec<f64>,
    },
    /// Each pixel or token has a class.
    Dense(Arc<LabelGrids>),
    Images(TargetImages),
}

impl Labels {
    pub fn len(&self) -> usize {
        match self {
            Labels::Classes(classes) => classes.len(),
            Labels::Numbers { width, values } => values.len() / width,
            Labels::Dense(grids) => grids.len(),
            Labels::Images(images) => images.len,
        }
    }

    /// Counts how often these `samples` have each of the first `classes`. Numbers count as a yes where they are 1.
    pub fn class_counts(&self, samples: &[u32], classes: usize) -> Vec<usize> {
        let mut counts = vec![0; classes];
        for sample in samples.iter().map(|&sample| sample as usize) {
            match self {
                Labels::Classes(labels) => counts[labels[sample] as usize] += 1,
                Labels::Dense(grids) => grids
                    .runs(sample)
                    .for_each(|(label, len)| label.into_iter().for_each(|label| counts[label as usize] += len)),
                Labels::Numbers { width, values } => counts
                    .iter_mut()
                    .zip(&values[sample * width..][..*width])
                    .for_each(|(count, &own)| *count += usize::from(own > 0.5)),
                Labels::Images(_) => {}
            }
        }
        counts
    }

    /// Returns the task and the number of outputs that the labels themselves ask for.
    pub fn target(&self) -> Target {
        match self {
            Labels::Classes(classes) => {
                let classes = classes.iter().max().map_or(0, |&largest| largest as usize + 1);
                Target::new(Task::Classify, classes)
            }
            Labels::Numbers { width, values } => {
                let range = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).unwrap_or_default());
                Target { range: Some(range), ..Target::new(Task::Regress, *width) }
            }
            Labels::Dense(grids) => {
                Target { has_ignored: grids.has_ignored(), ..Target::new(Task::Classify, grids.classes()) }
            }
            Labels::Images(images) => images.target(),
        }
    }

    pub fn digest(&self) -> Digest {
        match self {
            Labels::Classes(classes) => Digest::of_bytes(bytemuck::cast_slice(classes)),
            Labels::Numbers { width, values } => Digest::of(&(width, Digest::of_bytes(bytemuck::cast_slice(values)))),
            Labels::Dense(grids) => grids.digest(),
            Labels::Images(images) => images.digest,
        }
    }
}
