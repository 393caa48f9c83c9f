//! Data sources: the files and generators that samples come from.

use std::path::PathBuf;

use super::{Clip, Located, PerHead, Shape, Task};

/// Where a data file is: on disk, in an archive, or at a URL.
#[derive(Clone, Debug, PartialEq)]
pub enum DataFile {
    /// A file or a folder on this machine.
    Local(PathBuf),
    /// A pattern of paths, with `{000..146}`, `{a,b}` or `*`.
    Pattern(PathBuf),
    /// A file or a folder in an archive, or an array of an `.npz` file.
    Inside { archive: Box<DataFile>, path: String },
    /// A path below one of the folders that hold standard datasets.
    Installed(PathBuf),
    /// The `urls` are one or more mirrors, of which the first names the file. A copy is first looked for in `folder`.
    Download { urls: Vec<String>, checksum: Checksum, folder: Option<String> },
    /// A folder with the Parquet files of one split of a dataset on the Hugging Face Hub.
    Hub(Box<HubSplit>),
    /// The `tokenizer.json` of a model on the Hub.
    HubTokenizer { name: String, revision: String },
}

/// One split of a dataset on the Hub. The front end has made sure that each field is safe in a path and in an address.
#[derive(Clone, Debug, PartialEq)]
pub struct HubSplit {
    pub name: String,
    pub revision: String,
    pub config: Option<String>,
    pub split: String,
}

/// The expected hash of a download, in lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq)]
pub enum Checksum {
    Sha256(String),
    Md5(String),
}

/// A data file, with the place where the spec names it.
pub type SourceFile = Located<DataFile>;
/// A character encoding.
pub type TextEncoding = &'static encoding_rs::Encoding;

/// Looks up a name of the WHATWG Encoding Standard, such as `windows-1250`, `latin1` or `shift_jis`.
pub fn encoding_named(name: &str) -> Option<TextEncoding> {
    encoding_rs::Encoding::for_label_no_replacement(name.as_bytes())
}

/// The source of a split's samples, with the arguments of the built-in that describes it.
#[derive(Clone, Debug, PartialEq)]
pub enum DataSource {
    /// Images and labels in MNIST's IDX format.
    Idx { images: SourceFile, labels: PerHead<SourceFile> },
    /// Generated images of simple figures.
    Shapes { count: usize, size: usize, seed: u64 },
    /// Generated random samples with random labels.
    Noise { shape: Shape, classes: PerHead<usize>, count: usize },
    /// CIFAR's files. Where they hold both splits, `test` says which is meant.
    Cifar { files: Vec<SourceFile>, test: bool },
    /// A folder of image files. Without `labels`, each subfolder is a class.
    Images { folder: SourceFile, labels: Option<PerHead<SourceFile>>, options: Box<ListOptions> },
    /// Sound files, laid out as `Images` are.
    Audio { folder: SourceFile, labels: Option<PerHead<SourceFile>>, options: Box<ListOptions>, clip: Clip },
    /// WebDataset shards. A label is named by the extension of its member, or by its key in the sample's JSON.
    Tar { shards: Vec<SourceFile>, label: PerHead<Option<String>> },
    /// A table with one sample in each row. `label` names the target's columns.
    Table { format: TableFormat, file: SourceFile, label: PerHead<Vec<String>>, options: Box<TableOptions> },
    /// NumPy arrays. Without `labels`, the inputs are an `.npz` file that has both.
    /// With `labels_are_images`, each sample's target is an image.
    Npy { inputs: PerHead<SourceFile>, labels: Option<PerHead<SourceFile>>, labels_are_images: bool },
    /// Running text for a language model. Without a tokenizer, each character is a token.
    Text {
        files: Vec<SourceFile>,
        context: usize,
        tokenizer: Option<SourceFile>,
        encoding: Option<TextEncoding>,
        random_offsets: bool,
    },
    /// Token ids that are mapped from a file.
    Tokens { file: SourceFile, context: usize, vocabulary: usize, random_offsets: bool },
    /// Conversations in JSON Lines, of which the answers are learned.
    Dialogues { file: SourceFile, tokenizer: SourceFile, context: usize },
}

/// The file format of a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableFormat {
    Csv,
    Parquet,
    JsonLines,
    Excel,
    /// A word and its tag on each line, and an empty line after each sentence.
    Conll,
}

/// The settings for reading a table that cannot be inferred from its contents.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableOptions {
    /// The column that is read as text. `context` is its length in tokens, and `tokenizer` makes those tokens.
    pub text: Option<String>,
    pub context: Option<usize>,
    pub tokenizer: Option<SourceFile>,
    /// Columns that are categories whatever they look like.
    pub categories: Vec<String>,
    /// The words for a missing value, in place of the usual ones.
    pub missing: Option<Vec<String>>,
    pub decimal: Option<char>,
    pub day_first: Option<bool>,
    /// The names of the columns of a file without a header.
    pub header: Option<Vec<String>>,
    /// Whether a quote at the start of a cell opens it, or is a letter like any other.
    pub quotes: Option<bool>,
    pub encoding: Option<TextEncoding>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// The label columns that list tags, each with what separates those.
    pub tags: Vec<(String, String)>,
    /// The names of the tags of words, where the file has their numbers.
    pub tag_names: Vec<String>,
    /// The field of a CoNLL file that has the tags, counted from 0. `None` is the last.
    pub field: Option<usize>,
}

/// The labels of images are the files of the same names in another folder.
#[derive(Clone, Debug, PartialEq)]
pub enum PairedFiles {
    /// `ignore` has the values that stand for no class, as numbers or as colours such as `#e0e0c0`.
    Masks {
        ignore: Option<Vec<String>>,
    },
    Images,
}

/// The settings for reading a table that lists images with their labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListOptions {
    /// The columns that hold the labels. `names` is the column that holds the images' names.
    pub label: Option<Vec<String>>,
    pub names: Option<String>,
    pub table: TableOptions,
    /// With this, the labels are a folder and no table.
    pub paired: Option<PairedFiles>,
}

impl DataSource {
    pub const CIFAR_SHAPE: Shape = Shape::Image { channels: 3, height: 32, width: 32 };

    /// Returns the name of the built-in that describes this source.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Idx { .. } => "idx",
            Self::Shapes { .. } => "shapes",
            Self::Noise { .. } => "noise",
            Self::Cifar { .. } => "cifar",
            Self::Images { .. } => "images",
            Self::Tar { .. } => "tar",
            Self::Table { format: TableFormat::Csv, .. } => "csv",
            Self::Table { format: TableFormat::Parquet, .. } => "parquet",
            Self::Table { format: TableFormat::JsonLines, .. } => "jsonl",
            Self::Table { format: TableFormat::Excel, .. } => "excel",
            Self::Table { format: TableFormat::Conll, .. } => "conll",
            Self::Audio { .. } => "audio",
            Self::Tokens { .. } => "tokens",
            Self::Dialogues { .. } => "dialogues",
            Self::Npy { .. } => "npy",
            Self::Text { .. } => "text",
        }
    }

    /// Returns the files, folders and patterns that it names, those of the samples first.
    pub fn files(&self) -> Vec<&SourceFile> {
        match self {
            Self::Idx { images, labels } => [images].into_iter().chain(labels.values()).collect(),
            Self::Npy { inputs, labels, .. } => {
                inputs.values().chain(labels.iter().flat_map(PerHead::values)).collect()
            }
            Self::Images { folder, labels, .. } | Self::Audio { folder, labels, .. } => {
                [folder].into_iter().chain(labels.iter().flat_map(PerHead::values)).collect()
            }
            Self::Shapes { .. } | Self::Noise { .. } => Vec::new(),
            Self::Cifar { files, .. } | Self::Tar { shards: files, .. } => files.iter().collect(),
            Self::Table { file, options, .. } => [file].into_iter().chain(&options.tokenizer).collect(),
            Self::Text { files, tokenizer, .. } => files.iter().chain(tokenizer).collect(),
            Self::Tokens { file, .. } => vec![file],
            Self::Dialogues { file, tokenizer, .. } => vec![file, tokenizer],
        }
    }

    /// Whether its files are read at once. Those of any other source are read as they are needed, or always mapped.
    pub fn is_read_whole(&self) -> bool {
        matches!(
            self,
            Self::Table { .. }
                | Self::Npy { .. }
                | Self::Idx { .. }
                | Self::Cifar { .. }
                | Self::Text { .. }
                | Self::Dialogues { .. }
        )
    }

    pub fn tokenizer(&self) -> Option<&SourceFile> {
        match self {
            Self::Text { tokenizer, .. } => tokenizer.as_ref(),
            Self::Dialogues { tokenizer, .. } => Some(tokenizer),
            Self::Table { options, .. } => options.tokenizer.as_ref(),
            _ => None,
        }
    }

    /// Returns the encoding that the spec gives for the text, the table or the list of labels.
    pub fn encoding(&self) -> Option<TextEncoding> {
        match self {
            Self::Text { encoding, .. } => *encoding,
            Self::Table { options, .. } => options.encoding,
            Self::Images { options, .. } | Self::Audio { options, .. } => options.table.encoding,
            _ => None,
        }
    }

    /// The names that `targets(…)` gave its labels.
    pub fn heads(&self) -> Vec<&str> {
        match self {
            Self::Idx { labels, .. }
            | Self::Npy { labels: Some(labels), .. }
            | Self::Audio { labels: Some(labels), .. }
            | Self::Images { labels: Some(labels), .. } => labels.names(),
            Self::Noise { classes, .. } => classes.names(),
            Self::Table { label, .. } => label.names(),
            Self::Tar { label, .. } => label.names(),
            _ => Vec::new(),
        }
    }

    /// Whether it is a table with a column of text, whose samples no fields can declare.
    /// Moves each label column that the `other` table has too to the place that it has there.
    pub fn order_labels_like(&mut self, other: &Self) {
        let (Self::Table { label, .. }, Self::Table { label: theirs, .. }) = (self, other) else { return };
        let plain = |name: &String| String::from_iter(name.to_lowercase().chars().filter(|own| own.is_alphanumeric()));
        *label = label.map(|head, names| {
            let mut names = names.clone();
            for (place, name) in theirs.get(head).into_iter().flatten().enumerate().take(names.len()) {
                let exact = names.iter().position(|own| own == name);
                if let Some(at) = exact.or_else(|| names.iter().position(|own| plain(own) == plain(name))) {
                    names.swap(at, place);
                }
            }
            names
        });
    }

    pub fn has_sentences(&self) -> bool {
        matches!(self, Self::Table { options, .. } if options.text.is_some())
    }

    pub fn has_token_ids(&self) -> bool {
        self.has_sentences()
            || self.is_running_text()
            || matches!(self, Self::Noise { shape: Shape::Tokens { .. }, .. } | Self::Dialogues { .. })
    }

    /// Whether its samples are runs that are cut from one long sequence of tokens.
    pub fn is_running_text(&self) -> bool {
        matches!(self, Self::Text { .. } | Self::Tokens { .. })
    }

    pub fn has_random_offsets(&self) -> bool {
        matches!(self, Self::Text { random_offsets: true, .. } | Self::Tokens { random_offsets: true, .. })
    }

    /// Whether a table has a row for each of its samples.
    pub fn has_columns(&self) -> bool {
        match self {
            Self::Table { format, .. } => *format != TableFormat::Conll,
            Self::Images { labels, options, .. } | Self::Audio { labels, options, .. } => {
                labels.is_some() && options.paired.is_none()
            }
            _ => false,
        }
    }

    /// Whether each of its samples is a file with a name.
    pub fn has_file_names(&self) -> bool {
        self.is_streamed() || matches!(self, Self::Audio { .. })
    }

    /// Whether its targets are images.
    pub fn pairs_images(&self) -> bool {
        match self {
            Self::Images { options, .. } => options.paired == Some(PairedFiles::Images),
            _ => matches!(self, Self::Npy { labels_are_images: true, .. }),
        }
    }

    /// Returns the task that follows from how the labels of a head are written, if one does.
    pub fn implied_task(&self, head: Option<&str>) -> Option<Task> {
        match self {
            _ if self.pairs_images() => Some(Task::Regress),
            Self::Images { options, .. } if options.paired.is_some() => Some(Task::Segment),
            Self::Images { options, .. } | Self::Audio { options, .. } => {
                (!options.table.tags.is_empty()).then_some(Task::Multilabel)
            }
            Self::Table { format: TableFormat::Conll, .. } => Some(Task::Tag),
            Self::Table { label, options, .. } => {
                let columns = label.get(head)?;
                options.tags.iter().any(|(name, _)| columns.contains(name)).then_some(Task::Multilabel)
            }
            Self::Dialogues { .. } => Some(Task::NextToken),
            _ => None,
        }
    }

    /// Whether its samples are decoded as they are needed, and not held in memory.
    pub fn is_streamed(&self) -> bool {
        matches!(self, Self::Images { .. } | Self::Tar { .. })
    }

    pub fn is_synthetic(&self) -> bool {
        matches!(self, Self::Shapes { .. } | Self::Noise { .. })
    }
}
