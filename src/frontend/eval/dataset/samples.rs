//! Reads and checks the fields of a dataset that say what one sample is: windows, several inputs and spectrograms.

use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::eval::{Setting, Value, kind};
use crate::spec::{
    Clip, Columns, DataSource, Dataset, InputColumns, Located, LogMel, Normalize, SeriesWindow, Task, Transform,
};

const SECONDS_A_DAY: f64 = 86_400.0;

pub fn window(setting: Setting) -> Result<SeriesWindow> {
    let [past, steps] =
        setting.take("a pair `(past, steps)`, such as `(48, 12)`", |value| value.items()?.as_array::<2>())?;
    let rows = |term| setting.item(term).between(1, 1 << 20);
    Ok(SeriesWindow { past: rows(past)?, steps: rows(steps)?, max_gap: None })
}

/// Reads a duration as days.
pub fn max_gap(setting: Setting) -> Result<f64> {
    match setting.term.value {
        Value::Seconds(_) => setting.seconds().map(|seconds| seconds / SECONDS_A_DAY),
        _ => setting.positive(),
    }
}

pub fn with_max_gap(
    window: Option<Located<SeriesWindow>>,
    max_gap: Option<Located<f64>>,
) -> Result<Option<Located<SeriesWindow>>> {
    match (window, max_gap) {
        (None, Some(max_gap)) => Err(refuse("`max_gap` is for a dataset with a `window`", &max_gap.span)),
        (window, max_gap) => {
            let max_gap = max_gap.map(|max_gap| max_gap.value);
            Ok(window.map(|window| window.map(|window| SeriesWindow { max_gap, ..window })))
        }
    }
}

pub fn features(setting: Setting) -> Result<Columns> {
    let Value::Inputs(named) = &setting.term.value else { return setting.strings().map(Columns::Only) };
    let input = |(name, term): &(String, _)| {
        let read = kind!(InputColumns, "`ids(…)`, `words(…)`, `columns([…])` or `pictures(…)`");
        Ok((name.clone(), InputColumns::clone(&*read(Setting::new(name, term))?)))
    };
    named.iter().map(input).collect::<Result<_>>().map(Columns::Inputs)
}

fn refuse(message: impl Into<String>, span: &Span) -> Diagnostic {
    Diagnostic::error(Code::Field, message).at(span)
}

/// Checks those fields against the rest, and hands the `transform` to the source or the input that carries it out.
pub fn settle(dataset: &mut Dataset) -> Result<()> {
    for (head, task) in dataset.tasks.iter() {
        if let Some((task, implied)) =
            task.as_ref().zip(dataset.train.implied_task(head)).filter(|(task, own)| ***task != *own)
        {
            return Err(refuse(format!("these labels make the task `{}`", implied.name()), &task.span));
        }
    }
    check_window(dataset)?;
    settle_sound(dataset)?;
    settle_inputs(dataset)
}

fn check_window(dataset: &Dataset) -> Result<()> {
    let Some(Located { span, .. }) = &dataset.window else { return Ok(()) };
    let is_forecast = |(head, task): (Option<&str>, &Option<Located<Task>>)| {
        let task = task.as_deref().copied().or(dataset.train.implied_task(head));
        matches!(task, None | Some(Task::Regress | Task::Classify | Task::Reconstruct))
    };
    if !matches!(*dataset.train, DataSource::Table { .. }) || dataset.train.has_sentences() {
        Err(refuse("`window` is for a table of numbers, dates and categories", span))
    } else if dataset.time.is_none() {
        Err(refuse("`window` needs the order of the rows", span).help("name their column, as in `time = \"date\"`"))
    } else if !dataset.named_inputs().is_empty() {
        Err(refuse("a window is one input, so `features` must be a list of columns", span))
    } else if !dataset.tasks.iter().all(is_forecast) {
        Err(refuse("the task of a window is `regress`, `classify` or `reconstruct`", span))
    } else {
        Ok(())
    }
}

fn settle_sound(dataset: &mut Dataset) -> Result<()> {
    let (DataSource::Audio { clip, .. }, [Located { value: Transform::LogMel(log_mel), span }]) =
        (&*dataset.train, &dataset.transform.0[..])
    else {
        return Ok(());
    };
    let log_mel = *log_mel;
    check_log_mel(log_mel, *clip)
        .map_err(|(message, help)| Diagnostic::error(Code::Transform, message).at(span).help(help))?;
    for source in dataset.sources_mut() {
        if let DataSource::Audio { clip, .. } = source {
            clip.log_mel = Some(log_mel);
        }
    }
    dataset.transform.0.clear();
    Ok(())
}

/// An error is a message and its help.
fn check_log_mel(log_mel: LogMel, Clip { rate, samples, .. }: Clip) -> Result<(), (String, &'static str)> {
    if log_mel.window.max(log_mel.hop) * rate as f64 > samples as f64 || log_mel.lengths(rate)[2] / 2 >= samples {
        return Err((
            "the `window` and the `hop` must be shorter than the sound".into(),
            "both are in seconds, as in `0.025`",
        ));
    }
    let spacing = rate as f64 / log_mel.lengths(rate)[2] as f64;
    let is_empty = |corners: &&[f64]| ((corners[0] / spacing).floor() + 1.0) * spacing >= corners[2];
    match log_mel.corners(rate).windows(3).filter(is_empty).count() {
        0 => Ok(()),
        empty => Err((
            format!(
                "{empty} of the {} bands would lie between two frequencies of the window, and stay empty",
                log_mel.bands
            ),
            "take fewer bands, or a longer `window`",
        )),
    }
}

fn settle_inputs(dataset: &mut Dataset) -> Result<()> {
    let has_arrays = matches!(&*dataset.train, DataSource::Npy { inputs, .. } if !inputs.names().is_empty());
    if !has_arrays && dataset.named_inputs().is_empty() {
        return Ok(());
    }
    let unfit = dataset.transform.0.first().filter(|_| !dataset.has_pictures()).or(dataset.eval_transform.0.first());
    let has_own_target =
        |task: &&Located<Task>| !matches!(task.value, Task::Classify | Task::Regress | Task::Multilabel);
    if let Some(step) = unfit {
        return Err(refuse("among several inputs, only `pictures` take a step, and only from `transform`", &step.span));
    } else if let Some(task) = dataset.tasks.values().flatten().find(has_own_target) {
        return Err(refuse("with several inputs, the task is `classify`, `regress` or `multilabel`", &task.span));
    } else if let Normalize::Fixed { .. } = *dataset.normalize {
        return Err(refuse("with several inputs, `normalize` is `standardize` or `none`", &dataset.normalize.span));
    } else if let Some(shape) = &dataset.declared.shape {
        return Err(refuse("several inputs have no one `shape`", &shape.span));
    } else if let DataSource::Table { options, .. } = &*dataset.train
        && (options.text.is_some() || options.context.is_some() || options.tokenizer.is_some())
    {
        let error = refuse("with `inputs`, the source takes no `text`, `context` or `tokenizer`", &dataset.train.span);
        return Err(error.help("write `words(column, context)` among the inputs"));
    }
    let steps = std::mem::take(&mut dataset.transform);
    if let Some(Columns::Inputs(all)) = &mut dataset.columns {
        for (_, input) in all {
            if let InputColumns::Pictures { transform, .. } = input {
                transform.clone_from(&steps);
            }
        }
    }
    Ok(())
}
