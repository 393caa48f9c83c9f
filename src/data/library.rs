//! Describes and prepares datasets. A source is read once, however many datasets use it.

use std::cell::RefCell;
use std::rc::Rc;

use super::samples::{Samples, Summary};
use super::{Normalizer, Prepared, Split, files, idx, synthetic};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::random::Key;
use crate::record::Observer;
use crate::spec::{DataSource, Dataset, Declared, Description, Holdout, Located, Shape};

pub struct Library<'a> {
    observer: Observer<'a>,
    sources: RefCell<Vec<(DataSource, Rc<Samples>)>>,
}

impl<'a> Library<'a> {
    pub fn new(observer: Observer<'a>) -> Self {
        Self { observer, sources: RefCell::default() }
    }

    /// Whether the dataset can be prepared without a download.
    pub fn has(dataset: &Dataset) -> bool {
        dataset.sources().all(is_here)
    }

    /// Checks all that can be checked without reading the samples. Where the dataset declares what it holds, sources
    /// that are absent are taken at its word.
    pub fn describe(&self, dataset: &Dataset) -> Result<Description> {
        self.survey(dataset, declared_summary(&dataset.declared))
    }

    fn survey(&self, dataset: &Dataset, stand_in: Option<Summary>) -> Result<Description> {
        let train = match stand_in {
            Some(summary) if !is_here(&dataset.train) => summary,
            _ => self.summarize(&dataset.train)?,
        };
        check_declared(&dataset.declared, train)?;
        Normalizer::check(&dataset.normalize, train.shape)?;

        let (mut left, mut bytes) = (train.count, train.bytes());
        for (name, holdout) in [("test", &dataset.test), ("val", &dataset.val)] {
            let Some(Located { value, span }) = holdout else { continue };
            match value {
                Holdout::Source(source) if stand_in.is_some() && !is_here(source) => {}
                Holdout::Source(source) => {
                    let summary = self.summarize(source)?;
                    check_like_train(name, summary, train).map_err(|error| error.at(span))?;
                    bytes = bytes.saturating_add(summary.bytes());
                }
                Holdout::Fraction(fraction) => {
                    let count = held_out(*fraction, train.count);
                    if count == 0 || count >= left {
                        let message = format!(
                            "`{name} = {fraction}` leaves no samples for `{}`",
                            if count == 0 { name } else { "train" }
                        );
                        let label = format!("this takes {count} of {left}");
                        return Err(Diagnostic::error(Code::EmptySplit, message)
                            .label(span, label)
                            .help(format!("`{name} = none` holds none out")));
                    }
                    left -= count;
                }
            }
        }
        Ok(Description {
            shape: train.shape,
            classes: train.classes,
            train: left.min(dataset.limit.unwrap_or(left)),
            bytes,
        })
    }

    pub fn prepare(&self, dataset: &Dataset) -> Result<Prepared> {
        self.survey(dataset, None)?;
        let mut train = Split::whole(self.samples(&dataset.train)?);
        let total = train.len();
        let key = Key::new(dataset.split_seed, "split");
        let limited = |mut split: Split, source: &DataSource| match (
            dataset.limit.filter(|&limit| limit < split.len()),
            source,
        ) {
            (None, _) => split,
            (Some(limit), DataSource::Idx { .. }) => {
                split.truncate(limit);
                split
            }
            (Some(limit), _) => split.draw(limit, key.with_text("limit")),
        };
        let mut hold_out = |name: &str, holdout: &Option<Located<Holdout>>| match holdout.as_deref() {
            None => Ok(None),
            Some(Holdout::Source(source)) => {
                self.samples(source).map(|samples| Some(limited(Split::whole(samples), source)))
            }
            Some(&Holdout::Fraction(fraction)) => {
                Ok(Some(limited(train.draw(held_out(fraction, total), key.with_text(name)), &dataset.train)))
            }
        };
        let (test, val) = (hold_out("test", &dataset.test)?, hold_out("val", &dataset.val)?);
        let train = limited(train, &dataset.train);
        let is_synthetic = !matches!(*dataset.train, DataSource::Idx { .. });
        Ok(Prepared { normalizer: Normalizer::fit(&dataset.normalize, &train), train, val, test, is_synthetic })
    }

    fn summarize(&self, source: &DataSource) -> Result<Summary> {
        Ok(match *source {
            DataSource::Idx { ref images, ref labels } => {
                idx::summarize(&files::obtain(images, self.observer)?, &files::obtain(labels, self.observer)?)?
            }
            DataSource::Shapes { count, size, .. } => {
                let shape = Shape::Image { channels: 1, height: size, width: size };
                Summary { shape, count, classes: synthetic::FIGURE_CLASSES, bytes_per_value: 1 }
            }
            DataSource::Noise { shape, classes, count } => {
                let bytes_per_value = if let Shape::Tokens { .. } = shape { size_of::<f32>() } else { 1 };
                Summary { shape, count, classes, bytes_per_value }
            }
        })
    }

    fn samples(&self, source: &DataSource) -> Result<Rc<Samples>> {
        if let Some((_, samples)) = self.sources.borrow().iter().find(|(known, _)| known == source) {
            return Ok(Rc::clone(samples));
        }
        let samples = Rc::new(match *source {
            DataSource::Idx { ref images, ref labels } => {
                idx::read(&files::obtain(images, self.observer)?, &files::obtain(labels, self.observer)?)?
            }
            DataSource::Shapes { count, size, seed } => synthetic::shapes(count, size, seed),
            DataSource::Noise { shape, classes, count } => synthetic::noise(shape, classes, count),
        });
        self.sources.borrow_mut().push((source.clone(), Rc::clone(&samples)));
        Ok(samples)
    }
}

fn is_here(source: &DataSource) -> bool {
    match source {
        DataSource::Idx { images, labels } => files::find(images).is_some() && files::find(labels).is_some(),
        DataSource::Shapes { .. } | DataSource::Noise { .. } => true,
    }
}

/// Both fractions are of the whole training source.
fn held_out(fraction: f64, total: usize) -> usize {
    (fraction * total as f64).round() as usize
}

fn declared_summary(Declared { shape, classes, count }: &Declared) -> Option<Summary> {
    Some(Summary {
        shape: **shape.as_ref()?,
        classes: **classes.as_ref()?,
        count: **count.as_ref()?,
        bytes_per_value: 1,
    })
}

fn check_declared(declared: &Declared, train: Summary) -> Result<()> {
    fn check<T: PartialEq + std::fmt::Display>(name: &str, declared: Option<&Located<T>>, found: T) -> Result<()> {
        match declared.filter(|declared| declared.value != found) {
            Some(Located { value, span }) => {
                let message = format!("the dataset declares `{name} = {value}`, but `train` has {found}");
                Err(Diagnostic::error(Code::DataMismatch, message).at(span))
            }
            None => Ok(()),
        }
    }
    check("shape", declared.shape.as_ref(), Shape::from_dims(&train.shape.dims()).unwrap_or(train.shape))?;
    check("classes", declared.classes.as_ref(), train.classes)?;
    check("count", declared.count.as_ref(), train.count)
}

fn check_like_train(name: &str, split: Summary, train: Summary) -> Result<()> {
    let fault = if split.shape != train.shape {
        let show = |shape: Shape| match shape {
            Shape::Tokens { vocabulary, .. } => format!("{shape} ids below {vocabulary}"),
            _ => shape.to_string(),
        };
        format!("the samples of `{name}` are {}, but those of `train` are {}", show(split.shape), show(train.shape))
    } else if split.classes > train.classes {
        format!("`{name}` has the label {}, but the largest in `train` is {}", split.classes - 1, train.classes - 1)
    } else if split.bytes_per_value != train.bytes_per_value {
        format!("only one of `train` and `{name}` holds bytes, so only that one would be scaled to [0, 1]")
    } else {
        return Ok(());
    };
    Err(Diagnostic::error(Code::DataMismatch, fault))
}
