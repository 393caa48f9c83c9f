//! Opens a dataset: encodes its labels, draws its splits and fits its table encoder, all by the training source.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Value, json};

use super::description;
use super::expected::Expected;
use super::label_scheme::{self, LabelScheme};
use crate::data::fingerprints::TrainedOn;
use crate::data::formats::images::{ImageDataset, pictures, pixels};
use crate::data::formats::tables::{Features, Table, TableEncoder};
use crate::data::formats::text::dialogues::DIALOGUE_PADDING;
use crate::data::formats::text::{TextEncoder, Tokenizer};
use crate::data::formats::{
    Contents, Inputs, LabelForm, Labels, RawLabels, ReadContext, SourceSummary, draws_from_train,
};
use crate::data::split::assignment::{OpenedSource, SplitAssignment};
use crate::data::split::copies::Copies;
use crate::data::split::{counts, groups, windows};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::ColumnFacts;
use crate::spec::legend::{CHAT, FIRST_IS_RARER, INPUTS, STEP, TOKENIZER};
use crate::spec::{
    Cache, DataSource, Dataset, Description, Duplicates, Example, GroupBy, InputColumns, Legend, Located, NamedInput,
    PerHead, SPLITS, SeriesWindow, Shape, SimilarLabels, Target, Task,
};

/// The image index takes about this much memory for each file.
const BYTES_AN_ENTRY: u64 = 200;
/// A sample that stays in its file still has its label, its fingerprint, and its places in a split and an epoch.
const BYTES_A_MAPPED_SAMPLE: u64 = 64;

/// The counts of so many classes at most are stored with each result.
const MOST_COUNTED_CLASSES: usize = 1 << 16;

/// An opened dataset has its sources read and its splits drawn. It can be described, or prepared for training.
pub struct OpenedDataset<'d> {
    pub dataset: &'d Dataset,
    /// These are in the order of [`SPLITS`]. A split has none if it is drawn from `train`, or is taken on trust.
    pub sources: [Option<OpenedSource>; 3],
    schemes: PerHead<LabelScheme>,
    tasks: PerHead<Task>,
    encoder: Option<TableEncoder>,
    /// A trained model has these channels, which image files are then converted to.
    channels: Option<usize>,
    /// This is `None` where fingerprints are not needed, or where a glance cannot tell.
    pub copies: Option<Copies>,
    /// Says whether a closer look may find copies, and so other splits.
    pub is_unsure: bool,
    pub assignment: SplitAssignment,
}

/// The purpose of opening a dataset decides what is read besides its own sources.
#[derive(Clone, Copy)]
pub struct OpenPurpose<'a> {
    /// What a trained model expects takes the place of what the training source would settle.
    pub expected: Option<&'a Expected<'a>>,
    /// These are the training records that the dataset's `seen` names.
    pub seen: &'a [Arc<TrainedOn>],
    /// Says whether its samples need their fingerprints, even if its splits do not.
    pub needs_fingerprints: bool,
}

/// Refuses a `task` that the labels do not have the form for.
fn check_task(labels: &RawLabels, task: Option<Task>, dataset: &Dataset) -> Result<()> {
    let (message, help) = match (task, labels.task()) {
        (Some(task), Some(own)) if task != own => {
            (format!("these labels make the task `{}`", own.name()), "leave `task` out")
        }
        (Some(Task::Segment), None) => (
            "the task `segment` needs a label for each pixel".into(),
            "write `images(folder, labels = masks(folder))`, or give `npy` an array of masks",
        ),
        (Some(Task::Tag), None) => (
            "the task `tag` needs a label for each token".into(),
            "use `conll`, `jsonl` with lists of words and tags, or `npy`",
        ),
        _ => return Ok(()),
    };
    Err(Diagnostic::error(Code::DataMismatch, message).at(&dataset.train.span).help(help))
}

impl<'d> OpenedDataset<'d> {
    /// Opens the dataset. `open` reads a held-out source, given the task of each target in the training source.
    pub fn new(
        dataset: &'d Dataset,
        reader: &ReadContext,
        train: Rc<Contents>,
        purpose @ OpenPurpose { expected, .. }: OpenPurpose,
        open: impl Fn(&DataSource, PerHead<Option<Task>>) -> Result<Option<Rc<Contents>>>,
    ) -> Result<Self> {
        const SAME: &str = "the sources have the same targets";
        // The labels of a reconstruction only serve to keep a fraction in proportion.
        let similar = |task| {
            if task == Some(Task::Reconstruct) { Some(SimilarLabels::Different) } else { dataset.similar_labels }
        };
        let schemes = reader.options.tasks.try_map(|head, &task| {
            let declared =
                dataset.declared.classes.as_ref().and_then(|classes| classes.get(head)).map(|classes| classes.value);
            let written = train.labels.get(head).expect(SAME);
            // Counts that are forecast would look like classes.
            let is_forecast = dataset.window.is_some() && matches!(written.form, LabelForm::Numbers { .. });
            let task = task.or(is_forecast.then_some(Task::Regress));
            check_task(written, task, dataset)?;
            let fit = || LabelScheme::fit(written, task, declared, similar(task));
            expected.filter(|_| task != Some(Task::Reconstruct)).map_or_else(fit, |expected| Ok(expected.scheme(head)))
        })?;
        let label = |contents: Rc<Contents>| {
            let labels = schemes.try_map(|head, scheme| {
                let labels = scheme.apply(contents.labels.get(head).expect(SAME), dataset.similar_labels);
                match (labels, reader.options.task(head)) {
                    (Err(_), Some(Task::Reconstruct)) => Ok(Labels::Classes(vec![0; contents.len()])),
                    (Err(error), _) if expected.is_some() => {
                        Err(error.note("`train` is what the model was trained on"))
                    }
                    (Ok(labels), Some(Task::Multilabel)) if !labels.target().may_lie_within([0.0, 1.0]) => {
                        let error =
                            Diagnostic::error(Code::DataMismatch, "`multilabel` needs a 0 or a 1 for each class");
                        Err(error
                            .at(&contents.labels.first().span)
                            .help("a column that lists classes is `label = tags(column)`"))
                    }
                    (labels, _) => labels,
                }
            })?;
            Ok::<_, Diagnostic>(OpenedSource { contents, labels })
        };
        let tasks = schemes.map(|head, scheme| {
            let inferred = if matches!(scheme, LabelScheme::Numbers) { Task::Regress } else { Task::Classify };
            reader.options.task(head).or(train.labels.get(head).expect(SAME).task()).unwrap_or(inferred)
        });
        if let Some(window) =
            dataset.window.as_ref().filter(|window| window.steps > 1 && tasks.values().any(|&own| own != Task::Regress))
        {
            let error = Diagnostic::error(Code::DataMismatch, "only a regression has a target of several steps")
                .at(&window.span);
            return Err(error.help(format!("write `window = ({}, 1)`", window.past)));
        }
        let mut sources = [Some(label(train)?), None, None];
        for index in [2, 1] {
            if let Some(source) = dataset.source_of(index) {
                sources[index] = open(source, tasks.map(|_, &task| Some(task)))?.map(label).transpose()?;
            }
        }

        let channels = expected.map(|expected| expected.input.channels());
        let (encoder, copies, assignment) = Default::default();
        let mut opened =
            Self { dataset, sources, schemes, tasks, encoder, channels, copies, is_unsure: false, assignment };
        for (index, source) in opened.sources.iter().enumerate() {
            if let Some(Inputs::Images(image_index)) = source.as_ref().map(|source| &source.contents.inputs) {
                pixels::check_range(image_index, index == 0 && expected.is_none(), &dataset.train.span)?;
            }
        }
        opened.draw_splits(reader, purpose).map(|()| opened)
    }

    /// Draws the splits, for which a table needs its features, and then fits a table's encoder on the training split.
    fn draw_splits(
        &mut self,
        reader: &ReadContext,
        OpenPurpose { expected, seen, needs_fingerprints }: OpenPurpose,
    ) -> Result<()> {
        description::same_source(self.dataset)?;
        let (dataset, train) = (self.dataset, Rc::clone(&self.train().contents));
        let (mut features, mut names) = (None, Vec::new());
        if let Some((expected, options)) = expected.and_then(|expected| Some((expected, expected.table_options()?))) {
            let encoder = TableEncoder::from_legend(reader, &expected.weights.legend, expected.input, options)?;
            // This tells each table how the model's dates were written, before any is read.
            self.tables().try_for_each(|table| encoder.check(table).map(drop))?;
            self.picture_shapes(&encoder.inputs())?;
            names = self.encoder.insert(encoder).columns();
        } else if let (Inputs::Table(table), DataSource::Table { label, .. }) = (&train.inputs, &*dataset.train) {
            let labels = Vec::from_iter(label.values().flatten().map(String::as_str));
            let is_tagged = self.tasks.values().any(|&task| task == Task::Tag);
            let chosen = Features {
                is_tagged,
                pictures: self.picture_shapes(&[])?,
                ..Features::choose(table, &labels, dataset)?
            };
            names = features.insert((table, chosen)).1.names.clone();
        }

        let meet_records = needs_fingerprints || !seen.is_empty();
        if meet_records || dataset.duplicates != Some(Duplicates::Independent) {
            let sources = std::array::from_fn(|index| {
                Some((dataset.source_of(index)?, &*self.sources[index].as_ref()?.contents))
            });
            let usual = expected.and_then(|expected| expected.data.dataset.duplicates);
            self.copies = Copies::find(dataset, sources, &names, usual, reader.may_glance, meet_records)?;
            self.is_unsure = self.copies.is_none();
        }
        self.assignment = SplitAssignment::new(dataset, &self.sources, self.copies.as_ref(), seen)?;
        if let Some((table, features)) = features {
            self.encoder = Some(TableEncoder::fit(reader, table, features, &self.training_rows(), dataset)?);
        }
        if let Some(mut encoder) = self.encoder.take_if(|_| self.tasks.values().any(|&task| task == Task::Tag)) {
            encoder.hold_sentences(&Vec::from_iter(self.tables()))?;
            self.encoder = Some(encoder);
        }
        Ok(())
    }

    /// Returns the shape of each input of `pictures`. A trained model has `expected` inputs.
    fn picture_shapes(&self, expected: &[NamedInput]) -> Result<Vec<Shape>> {
        let mut shapes = Vec::new();
        for (name, input) in self.dataset.named_inputs() {
            let InputColumns::Pictures { folder, transform, .. } = input else { continue };
            let all =
                Vec::from_iter(self.sources.iter().flatten().map(|source| &*source.contents.pictures[shapes.len()]));
            let known = expected.iter().find(|input| input.name == *name).map(|input| input.shape);
            shapes.push(pictures::shape(&all, transform, known, &folder.span)?);
        }
        Ok(shapes)
    }

    /// Returns all that training sees of its source: its members, or the rows of its windows.
    pub fn training_rows(&self) -> Cow<'_, [u32]> {
        let members = self.training_members();
        self.dataset.window.as_deref().map_or(members.into(), |&window| windows::rows_of(members, window).into())
    }

    /// Returns the model's inputs, if it takes several.
    pub fn inputs(&self) -> Vec<NamedInput> {
        match &self.train().contents.inputs {
            Inputs::Array(array) => array.inputs.clone(),
            _ => self.encoder.iter().flat_map(TableEncoder::inputs).collect(),
        }
    }

    pub fn training_members(&self) -> &[u32] {
        self.assignment.members[0].as_deref().unwrap_or_default()
    }

    fn tables(&self) -> impl Iterator<Item = &Table> {
        self.sources.iter().flatten().filter_map(|source| match &source.contents.inputs {
            Inputs::Table(table) => Some(&**table),
            _ => None,
        })
    }

    fn train(&self) -> &OpenedSource {
        self.sources[0].as_ref().expect("the training source is always opened")
    }

    /// Returns the source that the split with this `name` comes from: its own, or else that of `train`.
    pub fn contents_of(&self, name: &str) -> &Rc<Contents> {
        let own = SPLITS.iter().position(|&own| own == name).and_then(|at| self.sources[at].as_ref());
        &own.unwrap_or(self.train()).contents
    }

    /// Image files get the channels that a model has, or that are declared, or else those that they need.
    pub fn channels(&self) -> usize {
        match (&self.train().contents.inputs, &self.dataset.declared.shape) {
            (Inputs::Array(array), _) => array.shape.channels().min(4),
            _ if let Some(channels) = self.channels => channels.min(4),
            (_, Some(shape)) => shape.channels(),
            (Inputs::Images(image_index), _) => pixels::channels(image_index),
            _ => 3,
        }
    }

    /// Returns the shape of the source's first sample.
    pub fn shape(&self, source: &OpenedSource) -> Shape {
        match &source.contents.inputs {
            Inputs::Array(array) => array.shape,
            Inputs::Table(_) => match self.dataset.window.as_deref() {
                Some(window) => Shape::Sequence { tokens: window.past, width: self.encoder().shape().elements() },
                None => self.encoder().shape(),
            },
            Inputs::Images(image_index) => self.image(image_index.facts[0].size),
        }
    }

    fn image(&self, [height, width]: [u32; 2]) -> Shape {
        Shape::Image { channels: self.channels(), height: height as usize, width: width as usize }
    }

    pub fn encoder(&self) -> &TableEncoder {
        self.encoder.as_ref().expect("only a table is held out from a table")
    }

    fn summary(&self, source: &OpenedSource) -> SourceSummary {
        let targets = self.schemes.map(|head, scheme| {
            let target = scheme.target(source.labels.get(head).expect("they were made with the schemes"));
            match (self.tasks.get(head).copied(), self.dataset.window.as_deref()) {
                _ if self.dataset.train.is_running_text() && target.task == Task::Classify => {
                    Target { task: Task::NextToken, ..target }
                }
                (Some(Task::Regress), Some(&SeriesWindow { steps, .. })) => {
                    Target { classes: target.classes * steps, steps: Some(steps), ..target }
                }
                // Only the first token of a word has its tag.
                (Some(Task::Tag), _) => {
                    Target { task: Task::Tag, has_ignored: target.has_ignored || self.tokenizer().is_some(), ..target }
                }
                (Some(task @ (Task::Segment | Task::Multilabel | Task::NextToken)), _) => Target { task, ..target },
                _ => target,
            }
        });
        let (shape, count) = (self.shape(source), source.contents.len());
        let has_bytes = match &source.contents.inputs {
            Inputs::Array(array) => array.has_bytes,
            Inputs::Table(_) => false,
            Inputs::Images(_) => true,
        };
        let mut summary = SourceSummary::new(shape, count, targets, has_bytes);
        if let Inputs::Images(image_index) = &source.contents.inputs {
            let steps = self.dataset.transform.steps();
            let (cache, bytes) = ImageDataset::plan(image_index, count, self.channels(), &steps, self.dataset.cache);
            summary.bytes =
                (count as u64 * BYTES_AN_ENTRY).saturating_add(if cache == Cache::Memory { bytes } else { 0 });
        } else if let Inputs::Table(table) = &source.contents.inputs {
            summary.bytes = self.encoder().bytes(table);
        } else if matches!(&source.contents.inputs, Inputs::Array(array) if array.is_mapped) {
            summary.bytes = count as u64 * BYTES_A_MAPPED_SAMPLE;
        }
        SourceSummary { skipped: source.contents.skipped, ..summary }
    }

    /// Lists images of extreme sizes to check the transforms on, or none where all have one size or must have it.
    fn examples(&self) -> Vec<Example> {
        let evaluates_on_train = draws_from_train(self.dataset);
        let (mut examples, mut may_differ) = (Vec::new(), !self.dataset.transform.0.is_empty());
        for (name, source) in SPLITS.into_iter().zip(&self.sources) {
            let Some(source) = source else { continue };
            let example = |file, shape| Example {
                file,
                shape,
                is_trained: name == "train",
                is_evaluated: name != "train" || evaluates_on_train,
            };
            match (&source.contents.inputs, self.shape(source)) {
                (Inputs::Images(image_index), _) => {
                    may_differ = true;
                    for index in image_index.extremes() {
                        examples.push(example(image_index.name(index), self.image(image_index.facts[index].size)));
                    }
                }
                (_, shape @ Shape::Image { .. }) => examples.push(example(format!("each sample of `{name}`"), shape)),
                _ => return Vec::new(),
            }
        }
        let do_differ = may_differ && examples.iter().any(|example| example.shape != examples[0].shape);
        if do_differ { examples } else { Vec::new() }
    }

    pub fn describe(&self) -> Result<Description> {
        let (examples, train) = (self.examples(), self.summary(self.train()));
        let held_out = [1, 2].map(|index| {
            let mut summary = self.summary(self.sources[index].as_ref()?);
            // Images of several sizes are checked against the transforms instead.
            if !examples.is_empty() {
                summary.shape = train.shape.with_channels(summary.shape.channels());
            }
            Some(summary)
        });
        let mut remarks = Vec::new();
        for OpenedSource { contents, .. } in self.sources.iter().flatten() {
            remarks.extend(contents.remarks.iter().cloned());
            let are_given = self.channels.is_some() || self.dataset.declared.shape.is_some();
            match &contents.inputs {
                Inputs::Table(table) => remarks.extend(self.encoder().check(table)?),
                Inputs::Images(image_index) => {
                    let span = &contents.labels.first().span;
                    remarks.extend(pixels::lint_transparency(image_index, self.channels(), are_given, span));
                }
                Inputs::Array(_) => {}
            }
        }
        remarks.extend(self.encoder.iter().flat_map(|encoder| encoder.remarks.iter().cloned()));
        for (head, scheme) in self.schemes.iter() {
            remarks.extend(self.train().contents.labels.get(head).and_then(|train| label_scheme::lint(scheme, train)));
        }
        let described = description::describe(self.dataset, &train, held_out)?;
        remarks.extend(self.assignment.remarks.iter().chain(&described.remarks).cloned());
        let (train, legend) = (self.training_members().len(), self.legend().into());
        let padding = self.encoder.as_ref().and_then(|encoder| Some(encoder.text_encoder()?.padding));
        let padding =
            padding.or(matches!(*self.dataset.train, DataSource::Dialogues { .. }).then_some(DIALOGUE_PADDING));
        let counts = described.targets.map(|head, target| {
            let is_counted = matches!(target.task, Task::Classify | Task::Segment | Task::Tag | Task::Multilabel);
            let labels = self.train().labels.get(head).filter(|_| is_counted && target.classes <= MOST_COUNTED_CLASSES);
            let steps = self.dataset.transform.steps();
            labels.map_or(Vec::new(), |labels| {
                counts::class_counts(labels, self.training_members(), target.classes, &steps)
            })
        });
        let is_counted = counts.values().any(|counts| !counts.is_empty());
        let class_counts = is_counted.then_some(counts);
        Ok(Description { examples, remarks, train, legend, padding, inputs: self.inputs(), class_counts, ..described })
    }

    pub fn columns(&self) -> Result<Vec<ColumnFacts>> {
        self.encoder.as_ref().map_or(Ok(Vec::new()), |encoder| encoder.facts(&Vec::from_iter(self.tables())))
    }

    pub fn class_names(&self) -> PerHead<Vec<String>> {
        let is_reconstructed = |head: Option<&str>| {
            self.dataset.tasks.get(head).and_then(|task| task.as_deref()) == Some(&Task::Reconstruct)
        };
        self.schemes.map(|head, scheme| if is_reconstructed(head) { Vec::new() } else { scheme.names() })
    }

    /// Returns the group key of each sample in the source of the split `name`, if that has what `group` takes.
    pub fn groups(&self, name: &str, group: &Located<GroupBy>) -> Option<Vec<u64>> {
        let contents = self.contents_of(name);
        let can_have_it = match group.value {
            GroupBy::Column(_) => contents.table().is_some(),
            GroupBy::FromName(_) => contents.file(0).is_some(),
        };
        can_have_it.then(|| groups::groups(contents, group).ok()).flatten()
    }

    /// Returns a function that describes a member of the split with this `name`, for messages.
    pub fn into_names(self, name: &str) -> impl Fn(usize) -> String + use<> {
        let (contents, encoder) = (Rc::clone(self.contents_of(name)), self.encoder);
        move |member| match (&contents.inputs, &encoder) {
            (Inputs::Table(table), Some(encoder)) => {
                format!("{}; {}", table.places()(member), encoder.describe(table, member))
            }
            _ => contents.name(member),
        }
    }

    pub fn legend(&self) -> Legend {
        let mut legend = Legend::new();
        match self.class_names() {
            names if names.values().all(Vec::is_empty) => {}
            PerHead::All(names) => _ = legend.insert("classes".into(), json!(names)),
            PerHead::Each(heads) => {
                _ = legend.insert("classes".into(), heads.into_iter().filter(|(_, names)| !names.is_empty()).collect())
            }
        }
        legend.extend(self.encoder.iter().flat_map(TableEncoder::legend));
        if let Inputs::Array(array) = &self.train().contents.inputs {
            legend.extend((!array.vocabulary.is_empty()).then(|| ("vocabulary".into(), json!(array.vocabulary))));
            legend.extend(array.chat.as_ref().map(|chat| (CHAT.into(), json!(chat))));
        }
        legend.extend(Some(self.inputs()).filter(|all| !all.is_empty()).map(|all| (INPUTS.into(), json!(all))));
        legend.extend(self.tokenizer().map(|tokenizer| (TOKENIZER.into(), json!(tokenizer.digest()))));
        legend.extend(self.train().contents.step.map(|step| (STEP.into(), json!(step))));
        let rarer = self.schemes.iter().filter(|&(head, scheme)| self.is_first_rarer(head, scheme));
        let rarer = Vec::from_iter(rarer.map(|(head, _)| head));
        legend.extend((!rarer.is_empty()).then(|| (FIRST_IS_RARER.into(), Value::from(rarer))));
        legend
    }

    /// Tells whether the first of two named classes is the rarer. The whole source counts, so that all folds agree.
    fn is_first_rarer(&self, head: Option<&str>, scheme: &LabelScheme) -> bool {
        let (LabelScheme::Names(names), Some(Labels::Classes(labels))) = (scheme, self.train().labels.get(head)) else {
            return false;
        };
        let are_words = names.len() == 2 && names.iter().any(|name| name.parse::<f64>().is_err());
        are_words && 2 * labels.iter().filter(|&&label| label == 0).count() < labels.len()
    }

    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        match &self.train().contents.inputs {
            Inputs::Array(array) => array.tokenizer.as_ref(),
            _ => self.encoder.as_ref().and_then(TableEncoder::text_encoder).and_then(TextEncoder::tokenizer),
        }
    }
}
