//! Describes a dataset, from the summaries of its sources or from what it declares, and checks that the two agree.

use super::normalize::Normalizer;
use crate::data::formats::{SourceSummary, Tasks, synthetic};
use crate::data::split::holdout;
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::spec::{DataSource, Dataset, Declared, Description, Duplicates, Holdout, Located, Shape, Target, Task};

pub fn declared_tasks(dataset: &Dataset) -> Tasks {
    dataset.tasks.map(|_, task| task.as_deref().copied())
}

/// Describes the dataset. `val` and `test` have a summary unless they have no source or are taken on trust.
pub fn describe(
    dataset: &Dataset,
    train: &SourceSummary,
    [val, test]: [Option<SourceSummary>; 2],
) -> Result<Description> {
    check_declared(dataset, train)?;
    Normalizer::check(&dataset.normalize, train.shape)?;

    let (mut targets, mut bytes) = (train.targets.clone(), train.bytes);
    for (name, holdout, summary) in [("test", &dataset.test, test), ("val", &dataset.val, val)] {
        let (Some(Located { span, .. }), Some(summary)) = (holdout, summary) else { continue };
        check_like_train(name, &summary, train).map_err(|error| error.at(span))?;
        bytes = bytes.saturating_add(summary.bytes);
        targets = targets.map(|head, &target| {
            let ranges = target.range.zip(summary.targets.get(head).and_then(|own| own.range));
            let has_ignored = target.has_ignored || summary.targets.get(head).is_some_and(|own| own.has_ignored);
            Target { range: ranges.map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])]), has_ignored, ..target }
        });
    }
    let tasks = declared_tasks(dataset);
    let targets = targets
        .map(|head, &target| Target { task: tasks.get(head).and_then(|task| *task).unwrap_or(target.task), ..target });
    let description = Description::new(train.shape, targets, holdout::train_count(dataset, train.count)?);
    let remarks = Vec::from_iter(same_source(dataset)?);
    Ok(Description { bytes, remarks, holds_pixels: train.has_bytes, ..description })
}

/// Refuses a held-out source that is the training source, reading neither. Under `duplicates = independent` it warns.
pub fn same_source(dataset: &Dataset) -> Result<Option<Diagnostic>> {
    for (name, split) in [("val", &dataset.val), ("test", &dataset.test)] {
        let Some(Located { value: Holdout::Source(source), span }) = split else { continue };
        let is_same = match (&*dataset.train, source) {
            (DataSource::Shapes { size, seed, .. }, DataSource::Shapes { size: a, seed: b, .. }) => {
                (size, seed) == (a, b)
            }
            (DataSource::Cifar { test, .. }, DataSource::Cifar { test: other, .. }) if test != other => false,
            // One folder may hold the images of several lists.
            (DataSource::Images { labels, .. }, DataSource::Images { labels: other, .. })
            | (DataSource::Audio { labels, .. }, DataSource::Audio { labels: other, .. })
                if labels != other =>
            {
                false
            }
            (DataSource::Table { options, .. }, DataSource::Table { options: other, .. })
                if options.sheet != other.sheet =>
            {
                false
            }
            (DataSource::Cifar { files, .. }, DataSource::Cifar { files: others, .. })
            | (DataSource::Tar { shards: files, .. }, DataSource::Tar { shards: others, .. }) => {
                others.iter().all(|file| files.contains(file))
            }
            (train, _) => train.files().first().is_some_and(|file| source.files().first() == Some(file)),
        };
        if is_same {
            let or = if source.is_synthetic() { ", or give the source another `seed`" } else { "" };
            let message = format!("`{name}` has the samples of `train`, so its metrics would be too good");
            let help = format!("hold out a part of `train` instead, with `{name} = 0.2`{or}");
            let error = Diagnostic::error(Code::Leak, message).at(span).help(help);
            let may_be_equal = dataset.duplicates == Some(Duplicates::Independent);
            return if may_be_equal { Ok(Some(error.into_warning())) } else { Err(error) };
        }
    }
    Ok(None)
}

/// Summarises what the dataset declares. An error lists the missing fields, and is empty where no fields would do.
pub fn declared(dataset: &Dataset) -> Result<SourceSummary, Vec<&'static str>> {
    if dataset.train.has_sentences() || !dataset.named_inputs().is_empty() {
        return Err(Vec::new());
    }
    let ((shape, targets), count) = (dataset.as_declared(), &dataset.declared.count);
    let missing = [("shape", shape.is_none()), ("classes", targets.is_none()), ("count", count.is_none())];
    let (Some(shape), Some(targets), Some(count)) = (shape, targets, count) else {
        return Err(missing.into_iter().filter(|(_, is_missing)| *is_missing).map(|(name, _)| name).collect());
    };
    let has_floats =
        matches!(*dataset.train, DataSource::Table { .. } | DataSource::Npy { .. } | DataSource::Audio { .. });
    let holds_pixels = !has_floats && !dataset.train.has_token_ids();
    let summary = SourceSummary::new(shape, **count, targets, holds_pixels);
    Ok(SourceSummary {
        bytes: if dataset.train.has_file_names() || dataset.train.is_running_text() { 0 } else { summary.bytes },
        ..summary
    })
}

fn check_declared(dataset: &Dataset, train: &SourceSummary) -> Result<()> {
    fn check<T: PartialEq + std::fmt::Display>(name: &str, declared: Option<&Located<T>>, found: T) -> Result<()> {
        match declared.filter(|declared| declared.value != found) {
            Some(Located { value, span }) => {
                let message = format!("the dataset declares `{name} = {value}`, but `train` has {found}");
                Err(Diagnostic::error(Code::DataMismatch, message).at(span))
            }
            None => Ok(()),
        }
    }
    let Declared { shape, classes, count } = &dataset.declared;
    let transformed =
        dataset.transform.shape_after(train.shape).and_then(|shape| dataset.eval_transform.shape_after(shape));
    let as_read = Shape::from_dims(&train.shape.dims()).unwrap_or(train.shape);
    check("shape", shape.as_ref().filter(|shape| transformed.as_ref().ok() != Some(shape)), as_read)?;
    for (head, target) in train.targets.iter() {
        check("classes", classes.as_ref().and_then(|classes| classes.get(head)), target.classes).map_err(|error| {
            match target.task {
                Task::Regress => error.help("for a regression, `classes` is the number of targets"),
                _ => error,
            }
        })?;
    }
    check("count", count.as_ref().filter(|count| count.value != train.count + train.skipped), train.count)
}

fn check_like_train(name: &str, split: &SourceSummary, train: &SourceSummary) -> Result<()> {
    let unlike = |(head, own): (Option<&str>, &Target)| {
        let (ours, theirs) = (own.classes, train.targets.get(head)?.classes);
        let name = head.map_or(format!("`{name}`"), |head| format!("`{head}` of `{name}`"));
        match own.task {
            _ if own.scale != train.targets.get(head)?.scale => {
                Some(format!("the targets of {name} have another scale than those of `train`"))
            }
            Task::Regress | Task::Multilabel if ours != theirs => {
                Some(format!("{name} has {}, but `train` has {theirs}", plural(ours, "target")))
            }
            _ if ours > theirs => {
                Some(format!("{name} has the label {}, but the largest in `train` is {}", ours - 1, theirs - 1))
            }
            _ => None,
        }
    };
    let reason = if split.shape != train.shape {
        let show = |shape: Shape| match shape {
            Shape::Tokens { vocabulary, .. } => format!("{shape} ids below {vocabulary}"),
            _ => shape.to_string(),
        };
        format!("the samples of `{name}` are {}, but those of `train` are {}", show(split.shape), show(train.shape))
    } else if let Some(reason) = split.targets.iter().find_map(unlike) {
        reason
    } else if split.has_bytes != train.has_bytes {
        format!("only one of `train` and `{name}` holds bytes, so only that one would be scaled to [0, 1]")
    } else {
        return Ok(());
    };
    let error = Diagnostic::error(Code::DataMismatch, reason);
    let may_be_numbers =
        train.targets.values().any(|target| target.task == Task::Classify && target.classes > train.count);
    let help = "to predict the label as a number, give the dataset `task = regress`";
    Err(if may_be_numbers { error.help(help) } else { error })
}

/// Describes a dataset whose sources are all synthetic. It makes no sample, because they may not fit in memory.
pub fn describe_synthetic(dataset: &Dataset) -> Result<Description> {
    let tasks = declared_tasks(dataset);
    let held_out = [1, 2].map(|split| dataset.source_of(split).map(|source| synthetic::summarize(source, &tasks)));
    describe(dataset, &synthetic::summarize(&dataset.train, &tasks), held_out)
}
