//! Labels as a file has them, and as a model learns them.

use std::rc::Rc;

use super::Strings;
use super::spelling::has_a_leading_zero;
use crate::data::errors::quoted;
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::spec::{Digest, Target, Task};

/// A file has its labels in one of these forms.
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
        }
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
}

impl Labels {
    pub fn len(&self) -> usize {
        match self {
            Labels::Classes(classes) => classes.len(),
            Labels::Numbers { width, values } => values.len() / width,
        }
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
                Target { task: Task::Regress, classes: *width, range: Some(range) }
            }
        }
    }

    pub fn digest(&self) -> Digest {
        match self {
            Labels::Classes(classes) => Digest::of_bytes(bytemuck::cast_slice(classes)),
            Labels::Numbers { width, values } => Digest::of(&(width, Digest::of_bytes(bytemuck::cast_slice(values)))),
        }
    }
}
