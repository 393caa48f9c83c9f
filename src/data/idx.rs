//! The IDX format of MNIST: two zero bytes, a type, a number of axes, each axis as a big-endian `u32`, then the values.
//! A gzipped file is known by its contents, not by its name.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use flate2::bufread::MultiGzDecoder;

use super::samples::{Labels, Samples, Summary, Values};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Dataset, Located, MAX_ELEMENTS, PerHead, Shape, Task};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const UNSIGNED_BYTE: u8 = 0x08;

/// Each type's code, its width, and how to read one value.
type Element = (u8, usize, fn(&[u8]) -> f64);

const ELEMENTS: [Element; 6] = [
    (UNSIGNED_BYTE, 1, |bytes| bytes[0].into()),
    (0x09, 1, |bytes| bytes[0].cast_signed().into()),
    (0x0b, 2, |bytes| i16::from_be_bytes(array(bytes)).into()),
    (0x0c, 4, |bytes| i32::from_be_bytes(array(bytes)).into()),
    (0x0d, 4, |bytes| f32::from_be_bytes(array(bytes)).into()),
    (0x0e, 8, |bytes| f64::from_be_bytes(array(bytes))),
];

fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes[index])
}

/// A file whose header has been read.
struct Idx<'a> {
    path: &'a Located<PathBuf>,
    body: Box<dyn Read>,
    element: Element,
    dims: Vec<usize>,
    /// Whether the file's size, or the size that gzip noted at its end, is what the header calls for.
    looks_whole: bool,
}

fn malformed(path: &Located<PathBuf>, fault: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::error(Code::DataFormat, format!("{} {fault}", path.display())).at(&path.span)
}

fn unreadable(path: &Located<PathBuf>, error: &io::Error) -> Diagnostic {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => malformed(path, "is cut short").help("copy or download it again"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => malformed(path, format!("is damaged: {error}")),
        _ => Diagnostic::io(Code::DataMissing, "read", path, error).at(&path.span),
    }
}

impl<'a> Idx<'a> {
    fn open(path: &'a Located<PathBuf>) -> Result<Self> {
        let fail = |error| unreadable(path, &error);
        let mut file = File::open(&path.value).map_err(fail)?;
        let (mut start, mut end) = ([0; 2], [0; 4]);
        file.read_exact(&mut start).map_err(fail)?;
        let size = file.metadata().map_err(fail)?.len();
        file.seek(SeekFrom::Start(size.saturating_sub(4))).and_then(|_| file.read_exact(&mut end)).map_err(fail)?;
        file.rewind().map_err(fail)?;
        let file = BufReader::with_capacity(1 << 16, file);
        let mut body: Box<dyn Read> =
            if start == GZIP_MAGIC { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };

        let mut word = || {
            let mut bytes = [0; 4];
            body.read_exact(&mut bytes).map(|()| bytes).map_err(fail)
        };
        let magic = word()?;
        let element = ELEMENTS.into_iter().find(|&(code, ..)| magic[..3] == [0, 0, code] && magic[3] > 0);
        let element = element.ok_or_else(|| {
            malformed(path, format!("is not an IDX file: it starts with \"{}\"", magic.escape_ascii()))
        })?;
        let dims = (0..magic[3])
            .map(|_| word().map(|bytes| u32::from_be_bytes(bytes) as usize))
            .collect::<Result<Vec<_>>>()?;
        if dims.contains(&0) {
            return Err(malformed(path, format!("is empty: its axes are {dims:?}")));
        }

        let mut idx = Self { path, body, element, dims, looks_whole: false };
        let expected = idx.body_len().saturating_add(4 + 4 * u64::from(magic[3]));
        idx.looks_whole =
            if start == GZIP_MAGIC { u32::from_le_bytes(end) == expected as u32 } else { size == expected };
        Ok(idx)
    }

    fn body_len(&self) -> u64 {
        self.dims.iter().fold(self.element.1 as u64, |len, &dim| len.saturating_mul(dim as u64))
    }

    /// Reads to the very end, which is where gzip checks its sum.
    fn read_into(&mut self, sink: &mut impl io::Write) -> Result<()> {
        let expected = self.body_len();
        let found = io::copy(&mut self.body.by_ref().take(expected.saturating_add(1)), sink)
            .map_err(|error| unreadable(self.path, &error))?;
        let (count, dims) = (self.dims[0], &self.dims);
        match found.cmp(&expected) {
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Less => {
                let whole = found / (expected / count as u64);
                Err(malformed(
                    self.path,
                    format!("is cut short: its header promises {count} samples, but it holds {whole}"),
                )
                .help("copy or download it again"))
            }
            std::cmp::Ordering::Greater => {
                Err(malformed(self.path, format!("has more bytes than its axes {dims:?} call for")))
            }
        }
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_into(&mut bytes).map(|()| bytes)
    }

    /// The shape of a sample, and whether the file has its channels first.
    fn shape(&self) -> Result<(Shape, bool)> {
        let image = |channels, height, width| Shape::Image { channels, height, width };
        let (shape, channels_first) = match self.dims[1..] {
            [] => {
                return Err(malformed(self.path, "holds one number for each sample, as labels do")
                    .help("the order is `idx(images, labels)`"));
            }
            [width] => (Shape::Vector(width), false),
            [height, width] => (image(1, height, width), false),
            [height, width, channels] if channels <= 4 && height > 4 => (image(channels, height, width), false),
            [channels, height, width] => (image(channels, height, width), true),
            _ => {
                return Err(malformed(
                    self.path,
                    format!("has the axes {:?}, but images have at most four", self.dims),
                ));
            }
        };
        if shape.elements() > MAX_ELEMENTS {
            return Err(malformed(self.path, format!("has samples of {shape}, which is too large")));
        }
        Ok((shape, channels_first))
    }

    /// Unless `task` says, whole numbers are classes and any others are the targets of a regression.
    fn labels(&mut self, images: &Idx, task: Option<Task>) -> Result<Labels> {
        let columns = self.dims[1..].iter().copied().fold(1, usize::saturating_mul);
        let (_, width, read) = self.element;
        let bytes = self.bytes()?;
        if self.dims[0] != images.dims[0] {
            return Err(Diagnostic::error(Code::DataMismatch, "the numbers of samples and labels differ")
                .label(&self.path.span, format!("{} labels", self.dims[0]))
                .label(&images.path.span, format!("{} samples", images.dims[0])));
        }
        let values = || bytes.chunks_exact(width).map(read);
        let has_fractions = values().any(|value| value.is_finite() && value.fract() != 0.0);
        if task == Some(Task::Regress) || (has_fractions && task != Some(Task::Classify)) {
            let values: Vec<_> = values().collect();
            return match values.iter().position(|&value| !(value as f32).is_finite()) {
                Some(at) => {
                    Err(malformed(self.path, format!("has the target {} at index {}", values[at], at / columns)))
                }
                None => Ok(Labels::Numbers { width: columns, values }),
            };
        }
        let as_numbers =
            |error: Diagnostic| error.help("to predict them as numbers, give the dataset `task = regress`");
        if columns != 1 {
            let fault = format!("has the axes {:?}, but labels are one number for each sample", self.dims);
            return Err(as_numbers(malformed(self.path, fault)));
        }
        let label = |(sample, label): (usize, f64)| match label.fract() == 0.0
            && (0.0..Dataset::MAX_CLASSES as f64).contains(&label)
        {
            true => Ok(label as u32),
            false => Err(malformed(
                self.path,
                format!("has the label {label} at index {sample}, but classes count 0, 1, 2, …"),
            )),
        };
        values().enumerate().map(label).collect::<Result<_>>().map(Labels::Classes).map_err(as_numbers)
    }
}

/// For each head, its file and the task that is asked of it.
pub type LabelFiles = PerHead<(Located<PathBuf>, Option<Task>)>;

fn read_labels(files: &LabelFiles, images: &Idx) -> Result<PerHead<Labels>> {
    files.try_map(|_, (path, task)| Idx::open(path)?.labels(images, *task))
}

pub fn summarize(images: &Located<PathBuf>, labels: &LabelFiles) -> Result<Summary> {
    let mut images = Idx::open(images)?;
    let (shape, _) = images.shape()?;
    if !images.looks_whole {
        images.read_into(&mut io::sink())?;
    }
    let targets = read_labels(labels, &images)?.map(|_, labels| labels.target());
    let bytes_per_value = if images.element.0 == UNSIGNED_BYTE { 1 } else { size_of::<f32>() };
    Ok(Summary { shape, count: images.dims[0], targets, bytes_per_value })
}

pub fn read(images: &Located<PathBuf>, labels: &LabelFiles) -> Result<Samples> {
    let mut images = Idx::open(images)?;
    let (shape, channels_first) = images.shape()?;
    let labels = read_labels(labels, &images)?;
    let (bytes, (code, width, read)) = (images.bytes()?, images.element);
    let values = if code == UNSIGNED_BYTE {
        Values::Bytes(channels_last(bytes, shape, channels_first))
    } else {
        let floats: Vec<f32> = bytes.chunks_exact(width).map(|bytes| read(bytes) as f32).collect();
        if let Some(index) = floats.iter().position(|value| !value.is_finite()) {
            return Err(malformed(
                images.path,
                format!("has {} in the sample at index {}", floats[index], index / shape.elements()),
            ));
        }
        Values::Floats(channels_last(floats, shape, channels_first))
    };
    Ok(Samples::new(shape, values, labels))
}

fn channels_last<T: Copy>(values: Vec<T>, shape: Shape, channels_first: bool) -> Vec<T> {
    if !channels_first {
        return values;
    }
    let (channels, positions) = (shape.channels(), shape.positions());
    let samples = values.chunks_exact(shape.elements());
    samples
        .flat_map(|sample| (0..sample.len()).map(move |index| sample[index % channels * positions + index / channels]))
        .collect()
}
