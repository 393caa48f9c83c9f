//! The dataset registry describes and prepares datasets. It reads a source once, however many datasets use it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::description;
use super::expected::Expected;
use super::normalize::{self, Normalizer};
use super::opened::{OpenPurpose, OpenedDataset};
use super::paged::{Paging, is_paged};
use super::prepared::PreparedData;
use super::sources::{self, with_options_of};
use super::storage::ImageDatasets;
use crate::data::files;
use crate::data::fingerprints::TrainedOn;
use crate::data::formats::{Contents, Inputs, ReadContext, ReadOptions, Tasks, text};
use crate::data::split::Split;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::Observer;
use crate::spec::legend::RANGE;
use crate::spec::{DataFile, DataSource, Dataset, Description, Digest, Located, PerHead, Shape, Task};

/// At a glance, a dataset's declaration is trusted if checking it would read more bytes than this.
const TRUSTED_BYTES: u64 = 16 << 20;
/// Smaller files are hashed again in no time, so nothing about them is cached on disk.
const STAMPED_BYTES: u64 = 4 << 20;

/// A sample on the disk still has its place in the order of an epoch, and its fingerprint in the record of a training.
const BYTES_A_PAGED_SAMPLE: u64 = 32;

/// The read depth says how much of the data is read in order to describe it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum ReadDepth {
    /// A few of many images are read, and nothing of a large or absent source that is declared.
    Glance,
    /// All that is on this machine is read.
    AtHand,
    /// Everything is read, after any downloads.
    Whole,
}

struct CachedSource {
    source: DataSource,
    options: ReadOptions,
    /// The source's files had these stamps when they were read.
    stamps: Vec<Option<u64>>,
    contents: Rc<Contents>,
}

/// The dataset registry opens datasets, and caches their sources and decoded images for one command.
pub struct DatasetRegistry<'a> {
    observer: Observer<'a>,
    threads: usize,
    /// The memory of this machine, which decides whether a dataset is kept on the disk.
    pub memory: Option<u64>,
    pool: OnceCell<Arc<ThreadPool>>,
    depth: Cell<ReadDepth>,
    /// This is the least depth at which some description given so far could change.
    recheck_at: Cell<Option<ReadDepth>>,
    sources: RefCell<Vec<CachedSource>>,
    pub(super) image_datasets: ImageDatasets,
    records: RefCell<HashMap<Digest, Arc<TrainedOn>>>,
}

impl<'a> DatasetRegistry<'a> {
    pub fn new(observer: Observer<'a>, threads: usize) -> Self {
        let (depth, recheck_at) = (Cell::new(ReadDepth::Glance), Cell::new(None));
        let (pool, sources, image_datasets, records) = Default::default();
        Self { observer, threads, memory: None, pool, depth, recheck_at, sources, image_datasets, records }
    }

    /// Tells whether the dataset can be prepared without a download.
    pub fn has(dataset: &Dataset) -> bool {
        dataset.sources().all(is_at_hand)
    }

    /// Hashes the dataset's settings and file stamps. Only a large dataset that is read as a whole has a stamp.
    pub fn stamp(dataset: &Dataset) -> Option<Digest> {
        let stamp = |path: std::path::PathBuf| {
            let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
            Some((metadata.len(), files::stamp(&metadata)))
        };
        let paths = dataset
            .sources()
            .flat_map(DataSource::files)
            .map(|file| files::find_all(file))
            .collect::<Option<Vec<_>>>()?;
        let stamps: Vec<_> = paths.concat().into_iter().map(stamp).collect::<Option<_>>()?;
        let is_large = stamps.iter().map(|(len, _)| len).sum::<u64>() > STAMPED_BYTES;
        // Another build may read the same files otherwise.
        let build = files::stamp(&std::env::current_exe().and_then(std::fs::metadata).ok()?);
        let has_dialogues = matches!(*dataset.train, DataSource::Dialogues { .. });
        (is_large && !dataset.sources().any(DataSource::has_file_names) && !dataset.has_pictures() && !has_dialogues)
            .then(|| Digest::of_json(&(build, format!("{dataset:?}"), stamps)))
    }

    /// Returns when the dataset's `tokenizer.json` was last changed, if it has one that is here.
    pub fn time_of_tokenizer(dataset: &Dataset) -> Option<SystemTime> {
        let file = dataset.train.tokenizer()?;
        text::Tokenizer::file_in(Located::new(files::find(file)?, &file.span)).metadata().ok()?.modified().ok()
    }

    /// Tells whether describing the dataset would download a file.
    pub fn must_fetch(dataset: &Dataset) -> bool {
        description::declared(dataset).is_err()
            && dataset.sources().flat_map(DataSource::files).any(|file| files::is_remote(file))
    }

    /// Sets the read depth from now on. Returns whether that may change a description that was already given.
    pub fn deepen(&self, depth: ReadDepth) -> bool {
        self.depth.set(depth);
        self.recheck_at.take().is_some_and(|least| least <= depth)
    }

    /// Registers a training record. Call it before asking for a dataset whose `seen` has this `digest`.
    pub fn add_record(&self, digest: Digest, record: Arc<TrainedOn>) {
        self.records.borrow_mut().insert(digest, record);
    }

    pub fn records(&self, digests: &[Digest]) -> Vec<Arc<TrainedOn>> {
        digests.iter().filter_map(|digest| self.records.borrow().get(digest).cloned()).collect()
    }

    fn mark_provisional(&self, until: ReadDepth) {
        self.recheck_at.set(self.recheck_at.get().filter(|&least| least < until).or(Some(until)));
    }

    /// Tells whether data is read to this `depth` by now. If not, descriptions are provisional until it is.
    pub fn has_reached(&self, depth: ReadDepth) -> bool {
        if self.depth.get() < depth {
            self.mark_provisional(depth);
        }
        self.depth.get() >= depth
    }

    /// Tells whether a source of a dataset that declares what it holds is left unopened.
    pub fn trusts(&self, source: &DataSource) -> bool {
        let size = |path: std::path::PathBuf| {
            if path.is_dir() { TRUSTED_BYTES + 1 } else { path.metadata().map_or(0, |file| file.len()) }
        };
        let is_large =
            || source.files().into_iter().filter_map(|file| files::find(file)).map(size).sum::<u64>() > TRUSTED_BYTES;
        let until = match source {
            _ if !is_at_hand(source) => ReadDepth::Whole,
            DataSource::Images { options, .. } if options.paired.is_none() => return false,
            DataSource::Idx { .. } | DataSource::Npy { .. } | DataSource::Audio { .. } | DataSource::Tokens { .. } => {
                return false;
            }
            _ if is_large() => ReadDepth::AtHand,
            _ => return false,
        };
        !self.has_reached(until)
    }

    pub fn describe(&self, dataset: &Dataset) -> Result<Description> {
        let declared = description::declared(dataset);
        if let Ok(summary) = &declared
            && self.trusts(&dataset.train)
        {
            let described = description::describe(dataset, summary, [None, None])?;
            return Ok(Description { is_only_declared: true, ..described });
        } else if !is_at_hand(&dataset.train)
            && !Self::must_fetch(dataset)
            && let Some(described) = super::absent::describe(dataset)
            && self.trusts(&dataset.train)
        {
            return described;
        } else if dataset.sources().all(DataSource::is_synthetic) && dataset.seen.is_empty() {
            return description::describe_synthetic(dataset);
        }
        let paging = self.paging(dataset)?;
        let described = self.open(dataset, declared.is_ok(), None, false).and_then(|opened| opened.describe());
        let described = described.map(|described| match paging {
            Some(_) => {
                Description { bytes: described.bytes.min(described.train as u64 * BYTES_A_PAGED_SAMPLE), ..described }
            }
            None => described,
        });
        described.map_err(|error| match declared {
            Err(lacking) if !lacking.is_empty() && error.code == Code::DataMissing && !is_at_hand(&dataset.train) => {
                let fields = lacking.join("`, `");
                error.note(format!("to check the spec without its data, declare the dataset's `{fields}`"))
            }
            _ => error,
        })
    }

    /// Reads everything but the images that are decoded as they are needed.
    pub fn prepare(&self, dataset: &Dataset) -> Result<PreparedData> {
        let opened = self.open_whole(dataset, None)?;
        self.prepare_opened(&opened, opened.describe()?.shape)
    }

    /// Calls `read` with the context in which the inputs of a trained model are read.
    pub fn reading<T>(&self, expected: &Expected, read: impl FnOnce(&ReadContext) -> T) -> T {
        let Expected { data, input, tokenizer, .. } = expected;
        let options = &ReadOptions {
            tasks: PerHead::All(Some(Task::Reconstruct)),
            shape: data.dataset.declared.shape.as_deref().copied().or(Some(*input)),
            tokenizer: tokenizer.cloned(),
            usual_step: expected.step(),
            ..ReadOptions::of(&data.dataset)
        };
        let (span, observer) = (&data.dataset.span, self.observer);
        read(&ReadContext { options, may_glance: false, span, observer, pool: &|| self.pool() })
    }

    pub fn open_whole<'d>(&self, dataset: &'d Dataset, expected: Option<&Expected>) -> Result<OpenedDataset<'d>> {
        let before = self.depth.replace(ReadDepth::Whole);
        let opened = self.open(dataset, false, expected, true);
        self.depth.set(before);
        opened
    }

    /// Prepares a dataset that is open already. `shape` is that of its description.
    pub fn prepare_opened(&self, opened: &OpenedDataset, shape: Shape) -> Result<PreparedData> {
        let (dataset, paging) = (opened.dataset, self.paging(opened.dataset)?);
        if !matches!(shape, Shape::Image { .. }) {
            dataset.transform.shape_after(shape)?;
        }
        let (members, mut filled) = (&opened.assignment.members, 0);
        let (imputers, mut sources) = (opened.imputers()?, Vec::new());
        let fingerprints = opened.copies.as_ref().expect("it was opened whole").of_sources.clone();
        for (source, fingerprints) in opened.sources.iter().zip(fingerprints) {
            let samples = |source| opened.samples(source, &self.image_datasets, &imputers, &mut filled);
            sources.push(source.as_ref().zip(fingerprints).map(samples).transpose()?);
        }
        let split =
            |index: usize| Some(Split::new(sources[index].clone().or(sources[0].clone())?, members[index].clone()?));
        let (train, val, test) = (split(0).expect("there is a training split"), split(1), split(2));
        let normalizer = Normalizer::fit(&dataset.normalize, &train, &self.pool());
        let scalings =
            dataset.tasks.iter().filter_map(|(head, _)| normalize::of_target_images(&train, head).transpose());
        let scalings =
            scalings.collect::<Result<_, _>>().map_err(|reason| Diagnostic::error(Code::DataFormat, reason))?;
        let mut legend = opened.legend();
        if let (Shape::Image { .. }, Some(range)) = (shape, train.source().range()) {
            legend.insert(RANGE.into(), serde_json::json!(range));
        }
        Ok(PreparedData {
            normalizer: normalizer.map_err(|reason| Diagnostic::error(Code::DataFormat, reason))?,
            eval_transform: if val.is_some() || test.is_some() { dataset.eval_transform.steps() } else { Vec::new() },
            train,
            val,
            test,
            is_synthetic: dataset.train.is_synthetic(),
            class_names: opened.class_names(),
            legend,
            tokenizer: opened.tokenizer().map(|tokenizer| Arc::clone(&tokenizer.json)),
            is_paged: paging.is_some(),
            record: Arc::default(),
            columns: opened.columns()?,
            skipped: opened.sources.iter().flatten().map(|source| source.contents.skipped).sum(),
            filled,
            scalings,
            has_random_offsets: dataset.train.has_random_offsets(),
            pool: self.pool(),
        })
    }

    fn paging(&self, dataset: &Dataset) -> Result<Option<Paging>> {
        is_paged(dataset, self.memory).then(|| Paging::start(self.pool())).transpose()
    }

    pub fn pool(&self) -> Arc<ThreadPool> {
        let start = |threads| {
            ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("data {index}")).build()
        };
        let pool = || start(self.threads).or_else(|_| start(1)).expect("the system grants one more thread");
        Arc::clone(self.pool.get_or_init(|| Arc::new(pool())))
    }

    /// Opens a dataset at the present depth. Where it `is_declared`, a held-out source may be taken on trust.
    pub fn open<'d>(
        &self,
        dataset: &'d Dataset,
        is_declared: bool,
        expected: Option<&Expected>,
        needs_fingerprints: bool,
    ) -> Result<OpenedDataset<'d>> {
        let _paging = self.paging(dataset)?;
        let text = |source: &DataSource| match source {
            DataSource::Text { files, .. } if !is_declared || is_at_hand(source) => {
                Some((files.clone(), with_options_of(&dataset.train, source).encoding()))
            }
            _ => None,
        };
        let options = ReadOptions {
            texts: dataset.sources().filter_map(text).collect(),
            characters: expected.and_then(Expected::characters),
            tokenizer: expected.and_then(|expected| expected.tokenizer.cloned()),
            chat: expected.and_then(Expected::chat),
            usual_step: expected.and_then(Expected::step),
            ..ReadOptions::of(dataset)
        };
        let reader = ReadContext {
            options: &options,
            may_glance: self.depth.get() == ReadDepth::Glance,
            span: &dataset.train.span,
            observer: self.observer,
            pool: &|| self.pool(),
        };
        let train = self.contents(&reader, &dataset.train)?;
        let usual_decimal = || if let Inputs::Table(table) = &train.inputs { table.decimal_mark(0) } else { None };
        let held_out = |source: &DataSource, tasks: Tasks| {
            if is_declared && self.trusts(source) {
                return Ok(None);
            }
            let options =
                &ReadOptions { tasks, usual_decimal: usual_decimal(), usual_step: train.step, ..options.clone() };
            self.contents(&ReadContext { options, ..reader }, &with_options_of(&dataset.train, source)).map(Some)
        };
        let purpose = OpenPurpose { expected, seen: &self.records(&dataset.seen), needs_fingerprints };
        let opened = OpenedDataset::new(dataset, &reader, Rc::clone(&train), purpose, held_out)?;
        if opened.is_unsure {
            self.mark_provisional(ReadDepth::AtHand);
        }
        Ok(opened)
    }

    fn contents(&self, reader: &ReadContext, source: &DataSource) -> Result<Rc<Contents>> {
        let stamp = |file: &Located<DataFile>| Some(files::stamp(&files::find(file)?.metadata().ok()?));
        let stamps = || Vec::from_iter(source.files().into_iter().map(stamp));
        let (now, mut sources) = (stamps(), self.sources.borrow_mut());
        sources.retain(|known| {
            known.source != *source || (known.stamps == now && (reader.may_glance || !known.contents.is_glanced_at()))
        });
        let contents = match sources.iter().find(|known| (&known.source, &known.options) == (source, reader.options)) {
            Some(known) => Rc::clone(&known.contents),
            None => {
                let mut contents = sources::read(reader, source)?;
                let count = contents.len() as u64;
                if let Inputs::Array(array) = &mut contents.inputs
                    && array.stamp.is_none()
                    && count.saturating_mul(array.shape.elements() as u64) > STAMPED_BYTES
                {
                    array.stamp = Some(Digest::of_json(&(stamps(), format!("{source:?}"), array.shape)));
                }
                let contents = Rc::new(contents);
                let (source, options) = (source.clone(), reader.options.clone());
                sources.push(CachedSource { source, options, stamps: stamps(), contents: Rc::clone(&contents) });
                contents
            }
        };
        if contents.is_glanced_at() {
            self.mark_provisional(ReadDepth::AtHand);
        }
        Ok(contents)
    }
}

fn is_at_hand(source: &DataSource) -> bool {
    source.files().into_iter().all(|file| files::find(file).is_some())
}
