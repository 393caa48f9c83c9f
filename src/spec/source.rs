//! Where samples come from.

use std::path::PathBuf;

use super::{Located, PerHead, Shape};

pub type File = Located<DataFile>;

#[derive(Clone, Debug, PartialEq)]
pub enum DataSource {
    Idx {
        images: File,
        labels: PerHead<File>,
    },
    Shapes {
        count: usize,
        size: usize,
        seed: u64,
    },
    Noise {
        shape: Shape,
        classes: PerHead<usize>,
        count: usize,
    },
    /// Where the files hold both splits, `test` says which is meant.
    Cifar {
        files: Vec<File>,
        test: bool,
    },
    Images {
        folder: File,
        labels: Option<PerHead<File>>,
    },
    Tar {
        pattern: Located<PathBuf>,
    },
    Table {
        format: TableFormat,
        file: File,
        label: PerHead<Vec<String>>,
    },
    Npy {
        inputs: File,
        labels: PerHead<File>,
    },
    /// Without a tokenizer each character is a token.
    Text {
        file: File,
        context: usize,
        tokenizer: Option<File>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableFormat {
    Csv,
    Parquet,
}

impl DataSource {
    /// Of the built-in.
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
            Self::Npy { .. } => "npy",
            Self::Text { .. } => "text",
        }
    }

    /// The files and folders that it names, those of the samples first. A pattern is none.
    pub fn files(&self) -> Vec<&File> {
        match self {
            Self::Idx { images: inputs, labels } | Self::Npy { inputs, labels } => {
                [inputs].into_iter().chain(labels.values()).collect()
            }
            Self::Shapes { .. } | Self::Noise { .. } | Self::Tar { .. } => Vec::new(),
            Self::Cifar { files, .. } => files.iter().collect(),
            Self::Images { folder, labels } => {
                [folder].into_iter().chain(labels.iter().flat_map(PerHead::values)).collect()
            }
            Self::Table { file, .. } => vec![file],
            Self::Text { file, tokenizer, .. } => [file].into_iter().chain(tokenizer).collect(),
        }
    }

    /// The names that `targets(…)` gave its labels.
    pub fn heads(&self) -> Vec<&str> {
        match self {
            Self::Idx { labels, .. } | Self::Npy { labels, .. } | Self::Images { labels: Some(labels), .. } => {
                labels.names()
            }
            Self::Noise { classes, .. } => classes.names(),
            Self::Table { label, .. } => label.names(),
            _ => Vec::new(),
        }
    }

    pub fn has_token_ids(&self) -> bool {
        matches!(self, Self::Noise { shape: Shape::Tokens { .. }, .. } | Self::Text { .. })
    }

    /// Whether its samples are decoded as they are needed, and not held in memory.
    pub fn is_streamed(&self) -> bool {
        matches!(self, Self::Images { .. } | Self::Tar { .. })
    }

    /// Whether this release has a reader for it.
    pub fn is_readable(&self) -> bool {
        matches!(self, Self::Idx { .. } | Self::Shapes { .. } | Self::Noise { .. })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum DataFile {
    Local(PathBuf),
    /// A path below one of the folders that hold standard datasets.
    Installed(PathBuf),
    /// `folder` names the folders in which a copy is looked for first.
    Download {
        url: String,
        checksum: Checksum,
        folder: Option<String>,
    },
}

/// In lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq)]
pub enum Checksum {
    Sha256(String),
    Md5(String),
}
