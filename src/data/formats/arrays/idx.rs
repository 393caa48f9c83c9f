//! Reads the IDX format of MNIST: two zero bytes, a type, a number of axes, each as a big-endian `u32`, and the values.

use std::io::{self, BufRead, Read, Seek, SeekFrom};

use crate::data::errors::{malformed, unreadable};
use crate::data::files::{self, NamedFile};
use crate::data::formats::ArrayElement;
use crate::data::formats::{Array, Contents, LabelForm, RawLabels, ReadContext, Values};
use crate::diagnostic::{Diagnostic, Result};
use crate::spec::{DataFile, Dataset, Located, PerHead, Task};

const ELEMENTS: [(u8, &str); 6] =
    [(0x08, "u1"), (0x09, "i1"), (0x0b, ">i2"), (0x0c, ">i4"), (0x0d, ">f4"), (0x0e, ">f8")];

struct Idx<'a> {
    file: &'a NamedFile,
    body: Box<dyn BufRead>,
    element: ArrayElement,
    dims: Vec<usize>,
}

impl<'a> Idx<'a> {
    fn open(file: &'a NamedFile) -> Result<Self> {
        let fail = |error| unreadable(file, &error);
        let mut body = files::open(file).map_err(fail)?;
        let mut word = || {
            let mut bytes = [0; 4];
            body.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes)).map_err(fail)
        };
        let magic = word()?.to_be_bytes();
        let element = ELEMENTS.into_iter().find(|&(code, _)| magic[..3] == [0, 0, code] && magic[3] > 0);
        let element = element.and_then(|(_, name)| ArrayElement::named(name)).ok_or_else(|| {
            malformed(file, format!("is not an IDX file: it starts with \"{}\"", magic.escape_ascii()))
        })?;
        let dims = (0..magic[3]).map(|_| Ok(word()? as usize)).collect::<Result<Vec<_>>>()?;
        if dims.contains(&0) {
            return Err(malformed(file, format!("is empty: its axes are {dims:?}")));
        }
        Ok(Self { file, body, element, dims })
    }

    /// Tells whether the file's size, or the size that gzip noted at its end, is what the header calls for.
    fn looks_whole(&self) -> io::Result<bool> {
        let (mut file, mut end) = (std::fs::File::open(&self.file.value)?, [0; 4]);
        let size = file.seek(SeekFrom::End(-4))? + 4;
        file.read_exact(&mut end)?;
        let expected = super::body_len(&self.dims, self.element.width).saturating_add(4 + 4 * self.dims.len() as u64);
        Ok(if files::is_gzipped(self.file)? { u32::from_le_bytes(end) == expected as u32 } else { size == expected })
    }

    fn read_into(&mut self, sink: &mut impl io::Write) -> Result<()> {
        super::read_body(self.file, &mut self.body, &self.dims, self.element.width, sink)
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_into(&mut bytes).map(|()| bytes)
    }

    /// Reads labels. Unless `task` says, whole numbers are classes and any others are the targets of a regression.
    fn labels(&mut self, images: &Idx, task: Option<Task>) -> Result<LabelForm> {
        let columns = self.dims[1..].iter().copied().fold(1, usize::saturating_mul);
        let bytes = self.bytes()?;
        super::check_counts((images.dims[0], &images.file.span), (self.dims[0], &self.file.span))?;
        let values = self.element.numbers(&bytes);
        let has_fractions = values.clone().any(|value| value.is_finite() && value.fract() != 0.0);
        if task == Some(Task::Regress) || (has_fractions && task != Some(Task::Classify)) {
            let values: Vec<_> = values.collect();
            if let Some(at) = values.iter().position(|&value| !(value as f32).is_finite()) {
                return Err(malformed(self.file, format!("has the target {} at index {}", values[at], at / columns)));
            }
            return Ok(LabelForm::Numbers { width: columns, values });
        }
        let as_numbers =
            |error: Diagnostic| error.help("to predict them as numbers, give the dataset `task = regress`");
        if columns != 1 {
            let reason = format!("has the axes {:?}, but labels are one number for each sample", self.dims);
            return Err(as_numbers(malformed(self.file, reason)));
        }
        let mut classes = Vec::new();
        for (sample, label) in values.enumerate() {
            if label.fract() != 0.0 || !(0.0..Dataset::MAX_CLASSES as f64).contains(&label) {
                let reason = format!("has the label {label} at index {sample}, but classes count 0, 1, 2, …");
                return Err(as_numbers(malformed(self.file, reason)));
            }
            classes.push(label as u32);
        }
        Ok(LabelForm::numbered(classes))
    }
}

pub fn read(reader: &ReadContext, images: &Located<DataFile>, labels: &PerHead<Located<DataFile>>) -> Result<Contents> {
    let file = reader.obtain(images)?;
    let labels = labels.try_map(|_, labels| reader.obtain(labels))?;
    let mut images = Idx::open(&file)?;
    if images.dims.len() == 1 {
        return Err(malformed(&file, "holds one number for each sample, as labels do")
            .help("the order is `idx(images, labels)`"));
    }
    let (shape, channels_first) =
        super::sample_shape(&images.dims, reader.options.shape).map_err(|reason| malformed(&file, reason))?;
    if !images.looks_whole().unwrap_or(false) {
        images.read_into(&mut io::sink())?;
    }
    let labels = reader.options.tasks.try_map(|head, &task| {
        let file = labels.get(head).expect("the sources have the same targets");
        Ok::<_, Diagnostic>(RawLabels::at_indices(Idx::open(file)?.labels(&images, task)?, file.display(), &file.span))
    })?;

    let (element, dims) = (images.element, images.dims);
    let array = Array::later(shape, element.is_byte(), move || {
        let bytes = Idx { element, dims: dims.clone(), ..Idx::open(&file)? }.bytes()?;
        if element.is_byte() {
            return Ok(Values::Bytes(super::channels_last(bytes, shape, channels_first)));
        }
        let floats = super::floats(&file, element, &bytes, shape, |value| !value.is_finite())?;
        Ok(Values::Floats(super::channels_last(floats, shape, channels_first)))
    });
    Ok(Contents::of_array(array, labels))
}
