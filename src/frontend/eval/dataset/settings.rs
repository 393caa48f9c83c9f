//! Converts a dataset's fields to a typed [`Dataset`], and checks them against each other.

use super::{samples, stand_in};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::eval::{DatasetValue, Setting, Term, Value};
use crate::spec::{
    Cache, Columns, DataSource, Dataset, Declared, Device, Duplicates, GroupBy, Holdout, Located, Normalize, PerHead,
    Pipeline, Shape, SimilarLabels, TableFormat, TableOptions, Task,
};

const DEFAULT_VAL: f64 = 0.1;

/// Reads fields, and keeps their errors so that all are found.
struct FieldReader<'a> {
    dataset: &'a DatasetValue,
    errors: Vec<Diagnostic>,
}

impl FieldReader<'_> {
    /// Returns the field's value, unless it is left out, `none` or invalid.
    fn read<T>(&mut self, name: &str, read: impl FnOnce(Setting) -> Result<T>) -> Option<Located<T>> {
        let result = self.dataset.get(name)?.optional(|setting| setting.located(read));
        result.map_err(|error| self.errors.push(error)).ok().flatten()
    }
}

impl DatasetValue {
    pub fn lower(&self) -> Result<Dataset, Vec<Diagnostic>> {
        let mut reader = FieldReader { dataset: self, errors: Vec::new() };
        let train = reader.read("train", |setting| setting.take("a source, such as `idx(…)`", source));
        let (test, val) = (reader.read("test", holdout), reader.read("val", holdout));
        let has_ids = train.as_ref().is_some_and(|train| train.has_token_ids());
        let normalize = reader.read("normalize", |setting| normalize(setting, has_ids));
        let tasks = reader.read("task", |tasks| tasks.per_head(|one| one.located(|one| task(one, has_ids))));
        let split_seed = reader.read("split_seed", |setting| setting.seed());
        let (group, time) = (reader.read("group", group), reader.read("time", |name| name.string()));
        let window = reader.read("window", samples::window);
        let max_gap = reader.read("max_gap", samples::max_gap);
        let duplicates = reader.read("duplicates", |setting| {
            setting.one_of([("together", Duplicates::Together), ("independent", Duplicates::Independent)])
        });
        let similar_labels = reader.read("similar_labels", |setting| {
            setting.one_of([("same", SimilarLabels::Same), ("different", SimilarLabels::Different)])
        });
        let pixel_range = reader.read("pixel_range", pixel_range);
        let limit = reader.read("limit", |setting| setting.count());
        let stand_in = reader.read("stand_in", |setting| setting.count());
        let declared = Declared {
            shape: reader.read("shape", |setting| setting.shape()),
            classes: reader
                .read("classes", |all| all.per_head(|one| one.located(|one| one.between(1, Dataset::MAX_CLASSES)))),
            count: reader.read("count", |setting| setting.count()),
        };
        let [transform, eval_transform] = ["transform", "eval_transform"]
            .map(|name| reader.read(name, fixed_steps).map(|steps| steps.value).unwrap_or_default());
        let skip_unreadable = reader.read("on_error", |setting| setting.one_of([("fail", false), ("skip", true)]));
        let cache = reader.read("cache", cache);
        let features = reader.read("features", samples::features);
        let drop = reader.read("drop", |setting| setting.strings().map(Columns::AllBut));
        if !reader.errors.is_empty() {
            return Err(reader.errors);
        }

        let here = &self.name.span;
        let train = train.ok_or_else(|| {
            Diagnostic::error(Code::Field, format!("the dataset `{}` needs a field `train`", self.name)).at(here)
        })?;
        declared.shape.iter().filter(|_| window.is_none()).try_for_each(|shape| check_shape(&train, shape))?;
        let unsplit = self.get("val").is_none() && test.is_none() && !matches!(*train, DataSource::Noise { .. });
        let unwritten = || match self.get("normalize") {
            Some(none) => Located::new(Normalize::None, &none.term.span),
            None => Located::new(if has_ids { Normalize::None } else { Normalize::Standardize }, here),
        };
        if let Some(cache) =
            cache.as_ref().filter(|cache| cache.value != Cache::Auto && !train.is_streamed() && !train.is_read_whole())
        {
            let message = format!("`cache` cannot move the samples of `{}`", train.name());
            return Err(Diagnostic::error(Code::Field, message).at(&cache.span).into());
        }
        if let Some(range) = pixel_range.as_ref().filter(|_| !train.is_streamed()) {
            let message = format!("`pixel_range` is for `images` and `tar`, but `train` is `{}`", train.name());
            return Err(Diagnostic::error(Code::Field, message).at(&range.span).into());
        }
        let held_out = [&val, &test].into_iter().flatten();
        held_out.clone().try_for_each(|holdout| check_kind(&train, holdout))?;
        let mut dataset = Dataset {
            window: samples::with_max_gap(window, max_gap)?,
            tasks: match_heads(&train, held_out, tasks, &declared)?,
            columns: columns(&train, features, drop, self.get("window").is_some_and(|window| window.list().is_ok()))?,
            val: if unsplit { Some(Located::new(Holdout::Fraction(DEFAULT_VAL), &train.span)) } else { val },
            train,
            test,
            split_seed: split_seed.as_ref().map_or(0, |seed| seed.value),
            group,
            time,
            duplicates: duplicates.map(|duplicates| duplicates.value),
            seen: Vec::new(),
            similar_labels: similar_labels.map(|similar| similar.value),
            pixel_range: pixel_range.map(|range| range.value),
            limit: limit.map(|limit| limit.value),
            normalize: normalize.unwrap_or_else(unwritten),
            sets_normalize: self.get("normalize").is_some(),
            sets_group: self.get("group").is_some(),
            transform,
            eval_transform,
            skip_unreadable: skip_unreadable.is_some_and(|skip| skip.value),
            cache: cache
                .map_or(if self.get("cache").is_some() { Cache::None } else { Cache::Auto }, |cache| cache.value),
            declared,
        };
        check_splits(&dataset, split_seed.as_ref())?;
        samples::settle(&mut dataset)?;
        let Some(count) = stand_in else { return Ok(dataset) };
        Ok(stand_in::replace(dataset, &count)?)
    }
}

/// Checks a declared shape against what the kind of source can give, without looking at its files.
fn check_shape(train: &DataSource, shape: &Located<Shape>) -> Result<()> {
    let expected = match (train, shape.value) {
        (_, Shape::Image { channels: 1..=4, .. }) if train.is_streamed() => return Ok(()),
        _ if train.is_streamed() => "`[channels, height, width]`, with at most 4 channels",
        (DataSource::Table { .. }, Shape::Vector(_)) => return Ok(()),
        (DataSource::Table { format: TableFormat::Parquet, .. }, Shape::Image { .. }) => return Ok(()),
        (DataSource::Table { .. }, _) => "`[features]`",
        _ => return Ok(()),
    };
    Err(Diagnostic::error(Code::DataMismatch, format!("the shape of `{}` must be {expected}", train.name()))
        .at(&shape.span))
}

/// Columns and tokens mean what the training source makes them mean, so only a source of its kind can share them.
fn check_kind(train: &DataSource, holdout: &Located<Holdout>) -> Result<()> {
    let Holdout::Source(source) = &holdout.value else { return Ok(()) };
    let stands_alone = |source: &DataSource| {
        source.is_running_text()
            || matches!(source, DataSource::Table { .. } | DataSource::Audio { .. } | DataSource::Dialogues { .. })
    };
    let message = match (train, source) {
        (DataSource::Table { options: ours, .. }, DataSource::Table { options: theirs, .. }) => {
            let roles = |of: &TableOptions| (of.text.clone(), of.context, of.tokenizer.clone(), of.categories.clone());
            let only_the_text = (ours.text.clone(), None, None, Vec::new());
            if [roles(ours), only_the_text, Default::default()].contains(&roles(theirs)) {
                return Ok(());
            }
            "`text`, `context`, `tokenizer` and `categories` must be left out here, or be those of `train`".into()
        }
        _ if source.has_random_offsets() => {
            "`random_offsets` is for `train`; evaluation always cuts the same runs".into()
        }
        (DataSource::Audio { clip: ours, .. }, DataSource::Audio { clip: theirs, .. }) if ours != theirs => {
            "this has other `seconds` or another `rate` than `train`".into()
        }
        (DataSource::Npy { inputs: ours, .. }, DataSource::Npy { inputs: theirs, .. })
            if ours.names() != theirs.names() =>
        {
            "this has other inputs than `train`, or has them in another order".into()
        }
        _ if train.implied_task(None).is_some_and(|task| task != Task::Multilabel)
            != source.implied_task(None).is_some_and(|task| task != Task::Multilabel)
            || train.pairs_images() != source.pairs_images() =>
        {
            "this has another kind of labels than `train`".into()
        }
        (DataSource::Audio { .. }, DataSource::Audio { .. })
        | (DataSource::Tokens { .. }, DataSource::Tokens { .. }) => {
            return Ok(());
        }
        (DataSource::Text { .. }, DataSource::Text { .. })
        | (DataSource::Dialogues { .. }, DataSource::Dialogues { .. }) => {
            if train.tokenizer() == source.tokenizer() {
                return Ok(());
            }
            "this has another `tokenizer` than `train`".into()
        }
        _ if stands_alone(train) || stands_alone(source) => {
            format!("`{}` cannot be held out from `{}`", source.name(), train.name())
        }
        _ => return Ok(()),
    };
    Err(Diagnostic::error(Code::DataMismatch, message).at(&holdout.span))
}

/// Checks that `group` and `time` suit the dataset's sources and its other fields.
fn check_splits(dataset: &Dataset, split_seed: Option<&Located<u64>>) -> Result<()> {
    let refuse = |message: String, span| Err(Diagnostic::error(Code::Field, message).at(span));
    let without_columns = dataset.sources().find(|source| !source.has_columns());
    if let Some(Located { value: group, span }) = &dataset.group {
        match (group, without_columns, &dataset.columns) {
            (GroupBy::Column(_), Some(source), _) => {
                let message = format!("`group` names a column, but this `{}` has none", source.name());
                let error = Diagnostic::error(Code::Field, message).at(span);
                let help = "to take the group from each file's name, write `group = from_name(\"([^/_]*)_\")`";
                return Err(if source.has_file_names() { error.help(help) } else { error });
            }
            (GroupBy::Column(name), _, Some(Columns::Only(features))) if features.contains(name) => {
                return refuse(format!("{name:?} is the group, so it cannot be a feature too"), span);
            }
            (GroupBy::FromName(_), ..)
                if let Some(source) = dataset.sources().find(|source| !source.has_file_names()) =>
            {
                return refuse(
                    format!("`from_name` is for `images`, `tar` and `audio`, and not for `{}`", source.name()),
                    span,
                );
            }
            _ => {}
        }
    }
    match (&dataset.time, without_columns, split_seed) {
        (Some(time), Some(source), _) => {
            refuse(format!("`time` names a column, but this `{}` has none", source.name()), &time.span)
        }
        (Some(_), _, Some(seed)) if dataset.limit.is_none() => {
            refuse("under `time` the latest rows are held out, so `split_seed` decides nothing".into(), &seed.span)
        }
        _ => Ok(()),
    }
}

fn group(setting: Setting) -> Result<GroupBy> {
    setting.take("the name of a column, or `from_name(pattern)`", |value| match value {
        Value::Text(name, _) => Some(GroupBy::Column(name.to_string())),
        Value::FromName(pattern) => Some(GroupBy::FromName(pattern.to_string())),
        _ => None,
    })
}

fn pixel_range(setting: Setting) -> Result<[f64; 2]> {
    setting.take("`(black, white)`, the lower first", |value| {
        let [black, white] = value.items()?.as_array::<2>()?;
        Some([black.value.number()?, white.value.number()?]).filter(|[black, white]| black < white)
    })
}

fn cache(setting: Setting) -> Result<Cache> {
    setting.take("`memory`, `disk`, `none` or `auto`", |value| match value {
        Value::Word("memory") => Some(Cache::Memory),
        Value::Word("disk") => Some(Cache::Disk),
        Value::Place(place) if **place == Device::default().into() => Some(Cache::Auto),
        _ => None,
    })
}

/// Returns the task of each target. The targets are named by the training source, or else by `task`.
fn match_heads<'a>(
    train: &Located<DataSource>,
    held_out: impl Iterator<Item = &'a Located<Holdout>>,
    tasks: Option<Located<PerHead<Located<Task>>>>,
    declared: &Declared,
) -> Result<PerHead<Option<Located<Task>>>> {
    let own = train.heads();
    let heads = tasks.as_ref().filter(|_| own.is_empty()).map_or(own.clone(), |tasks| tasks.names());
    let list = |names: &[&str]| if names.is_empty() { "one without a name".into() } else { names.join(", ") };
    let refuse = |names: &[&str], span| {
        let error = Diagnostic::error(Code::Heads, "these are other targets than those of `train`");
        Err(error.label(span, format!("has {}", list(names))).note(format!("`train` has {}", list(&own))))
    };
    for holdout in held_out {
        let Holdout::Source(source) = &holdout.value else { continue };
        let names = source.heads();
        if names.len() != own.len() || names.iter().any(|name| !own.contains(name)) {
            return refuse(&names, &holdout.span);
        }
    }
    let of_tasks = tasks.iter().map(|all| (all.names(), &all.span));
    for (names, span) in of_tasks.chain(declared.classes.iter().map(|all| (all.names(), &all.span))) {
        if names.iter().any(|name| !heads.contains(name)) {
            return refuse(&names, span);
        }
    }
    let task_of = |head| tasks.as_ref().and_then(|tasks| tasks.get(head)).cloned();
    Ok(match heads.is_empty() {
        true => PerHead::All(task_of(None)),
        false => PerHead::Each(heads.iter().map(|head| (head.to_string(), task_of(Some(head)))).collect()),
    })
}

fn columns(
    train: &DataSource,
    features: Option<Located<Columns>>,
    drop: Option<Located<Columns>>,
    has_windows: bool,
) -> Result<Option<Columns>> {
    let refuse = |message: String, chosen: &Located<Columns>| Diagnostic::error(Code::Field, message).at(&chosen.span);
    let chosen = match (features, drop) {
        (Some(_), Some(drop)) => return Err(refuse("write either `features` or `drop`".into(), &drop)),
        (Some(chosen), None) | (None, Some(chosen)) => chosen,
        (None, None) => return Ok(None),
    };
    let DataSource::Table { label, .. } = train else {
        return Err(refuse(format!("this chooses the columns of a table, but `train` is `{}`", train.name()), &chosen));
    };
    let names = match &chosen.value {
        Columns::Only(names) | Columns::AllBut(names) => names.clone(),
        Columns::Inputs(all) => all.iter().flat_map(|(_, input)| input.names()).cloned().collect(),
    };
    match (label.values().flatten().find(|label| names.contains(label)), &chosen.value) {
        (Some(_), Columns::Only(_)) if has_windows => Ok(Some(chosen.value)),
        (Some(label), Columns::Only(_) | Columns::Inputs(_)) => {
            Err(refuse(format!("{label:?} is the label, so it cannot be a feature too"), &chosen))
        }
        (None, Columns::Only(names)) if names.is_empty() => Err(refuse("this leaves no feature".into(), &chosen)),
        _ => Ok(Some(chosen.value)),
    }
}

fn source(value: &Value) -> Option<DataSource> {
    if let Value::Source(source) = value { Some(DataSource::clone(source)) } else { None }
}

fn holdout(setting: Setting) -> Result<Holdout> {
    match setting.term.value {
        Value::Int(_) | Value::Float(_) => setting
            .number_that("a fraction between 0 and 1", |fraction| fraction > 0.0 && fraction < 1.0)
            .map(Holdout::Fraction)
            .map_err(|error| error.help("a tenth is `0.1`, and no such split is `none`")),
        Value::Fold(folds, fold) => Ok(Holdout::Fold { folds, fold }),
        _ => setting.take("a source, a fraction or `kfold(…)`", source).map(Holdout::Source),
    }
}

fn task(setting: Setting, has_ids: bool) -> Result<Task> {
    match setting.one_of(Task::ALL.map(|task| (task.name(), task)))? {
        Task::NextToken if !has_ids => {
            Err(setting.must_be(Code::Range, "another task, because the samples are no token ids"))
        }
        Task::Reconstruct | Task::Segment if has_ids => {
            Err(setting.must_be(Code::Range, "`next_token`, `classify` or `regress` for token ids"))
        }
        task => Ok(task),
    }
}

fn fixed_steps(setting: Setting) -> Result<Pipeline> {
    let steps = setting.pipeline()?;
    let Some(step) = steps.0.iter().find(|step| step.is_random()) else { return Ok(steps) };
    let error = Diagnostic::error(Code::Transform, "this step is random, so it would change what is evaluated");
    Err(error.at(&step.span).help("move it to the experiment's `augment`"))
}

fn normalize(setting: Setting, has_ids: bool) -> Result<Normalize> {
    let numbers = |term: &Term, read: fn(Setting) -> Result<f64>, name: &str| match term.value.items() {
        Some(_) => Setting::new(name, term).each(read),
        None => read(Setting::new(name, term)).map(|number| vec![number]),
    };
    match &setting.term.value {
        _ if has_ids => Err(setting.must_be(Code::Range, "`none` for token ids")),
        Value::Word("standardize") => Ok(Normalize::Standardize),
        Value::Tuple(pair) if pair.len() == 2 => Ok(Normalize::Fixed {
            mean: numbers(&pair[0], |mean| mean.number(), "mean")?,
            std: numbers(&pair[1], |std| std.positive(), "std")?,
        }),
        _ => Err(setting.must_be(Code::Type, "`standardize`, `(mean, std)` or `none`")),
    }
}
