//! Reads a source of NumPy arrays: its samples, of which there may be several parts, and its labels.

use std::io;
use std::sync::Arc;

use super::npy_file::{NpyArray, NpyHeader};
use crate::data::errors::malformed;
use crate::data::formats::{Array, Contents, LabelForm, LoadedValues, RawLabels, ReadContext, TargetImages, Values};
use crate::data::transform::{Image, Picture};
use crate::diagnostic::Result;
use crate::spec::{DataFile, Located, MAX_ELEMENTS, NamedInput, PerHead, Shape, Task};

/// The arrays of an `.npz` usually have these names, in any letter case.
const INPUTS: [&str; 9] = ["x", "inputs", "input", "images", "image", "features", "data", "x_train", "arr_0"];
const LABELS: [&str; 7] = ["y", "labels", "label", "targets", "target", "y_train", "arr_1"];
/// A file of at least this size is mapped, and a smaller one is read.
const MAPPED_BYTES: u64 = 64 << 20;

pub fn read(
    reader: &ReadContext,
    inputs: &PerHead<Located<DataFile>>,
    labels: Option<&PerHead<Located<DataFile>>>,
    labels_are_images: bool,
) -> Result<Contents> {
    let stored =
        inputs.try_map(|name, file| NpyArray::find(reader, file, &name.map_or(INPUTS.to_vec(), |name| vec![name])))?;
    let is_tagged = reader.options.tasks.values().any(|&task| task == Some(Task::Tag));
    let declared = reader.options.shape.or(is_tagged.then_some(Shape::Sequence { tokens: 0, width: 0 }));
    let (array, count) = match &stored {
        PerHead::All(stored) => samples(stored, declared)?,
        PerHead::Each(parts) => joined(parts)?,
    };
    let (inputs, stored) = (inputs.first(), stored.first());

    let labels = reader.options.tasks.try_map(|head, &task| {
        let own = labels.and_then(|labels| labels.get(head));
        if own.is_none() && !reader.options.needs_labels() {
            // The size that an archive claims is not enough to allocate by.
            stored.open(|header, body, _| match stored.member {
                Some(_) => super::read_body(&stored.name, body, &header.dims, header.element.width, &mut io::sink()),
                None => Ok(()),
            })?;
            let form = LabelForm::numbered(vec![0; count]);
            return Ok(RawLabels::at_indices(form, stored.name.display(), &inputs.span));
        }
        let names: Vec<_> = head.map_or(LABELS.to_vec(), |head| vec![head]);
        let own = NpyArray::find(reader, own.unwrap_or(inputs), &names)?;
        if (&own.path, &own.member) == (&stored.path, &stored.member) {
            return Err(malformed(&own.name, "is one array, so it has no labels")
                .help("write `npy(inputs, labels)`, or `task = reconstruct`"));
        }
        let form =
            if labels_are_images { target_images(&own, array.shape)? } else { label_form(&own, task, array.shape)? };
        let written = RawLabels::at_indices(form, own.name.display(), &own.name.span);
        super::check_counts((count, &inputs.span), (written.len(), &written.span)).map(|()| written)
    })?;
    Ok(Contents::of_array(array, labels))
}

/// Returns the samples of one array, and their number.
fn samples(stored: &NpyArray, declared: Option<Shape>) -> Result<(Array, usize)> {
    let (element, dims) = stored.open(|NpyHeader { element, dims, .. }, body, len| {
        match len {
            Some(len) => super::check_len(&stored.name, &dims, element.width, len)?,
            None => super::read_body(&stored.name, body, &dims, element.width, &mut io::sink())?,
        }
        Ok((element, dims))
    })?;
    if element.is_text() {
        return Err(
            malformed(&stored.name, "holds texts, but inputs are numbers").help("the order is `npy(inputs, labels)`")
        );
    }
    let (shape, channels_first) =
        super::sample_shape(&dims, declared).map_err(|reason| malformed(&stored.name, reason))?;
    // In a vector, which is a row of a table, NaN is a missing value.
    let is_refused = move |value: f32| value.is_infinite() || (value.is_nan() && !matches!(shape, Shape::Vector(_)));
    let (is_an_image, count, stored) = (matches!(shape, Shape::Image { .. }), dims[0], stored.clone());

    if super::body_len(&dims, element.width) >= MAPPED_BYTES
        && let Some(mapped) = stored.map(shape)?
    {
        let check = move |LoadedValues { values, range, missing, .. }: &LoadedValues| {
            let is_sound =
                !range.iter().flatten().any(|&end| is_refused(end)) && (*missing == 0 || !is_refused(f32::NAN));
            match if is_sound { None } else { values.first_refused(shape.elements(), is_refused) } {
                Some((sample, value)) => {
                    Err(malformed(&stored.name, format!("has {value} in the sample at index {sample}")))
                }
                None => Ok(()),
            }
        };
        return Ok((Array::mapped(if is_an_image { mapped.of_images(channels_first) } else { mapped }, check), count));
    }
    let has_pixels = element.is_byte() && is_an_image;
    let read = move || {
        let (header, bytes) = stored.read()?;
        if (header.element, &header.dims) != (element, &dims) {
            return Err(malformed(&stored.name, "has changed while it was read"));
        } else if has_pixels {
            return Ok(Values::Bytes(super::channels_last(bytes, shape, channels_first)));
        }
        let floats = super::floats(&stored.name, element, &bytes, shape, is_refused)?;
        Ok(Values::Floats(super::channels_last(floats, shape, channels_first)))
    };
    Ok((Array::later(shape, has_pixels, read), count))
}

/// Makes samples that hold one of each of the named `parts`.
fn joined(parts: &[(String, NpyArray)]) -> Result<(Array, usize)> {
    let (mut arrays, mut inputs, first) = (Vec::new(), Vec::new(), &parts[0].1.name);
    let mut count = None;
    for (name, stored) in parts {
        let (array, own) = samples(stored, None)?;
        if *count.get_or_insert(own) != own {
            let reason = format!("has {own} samples, but {} has {}", first.display(), count.unwrap_or(0));
            return Err(malformed(&stored.name, reason));
        }
        inputs.push(NamedInput { name: name.clone(), shape: array.shape, is_one_id: false });
        arrays.push((array, stored.name.clone()));
    }
    let (count, width) = (count.unwrap_or(0), inputs.iter().map(|input| input.shape.elements()).sum::<usize>());
    if width > MAX_ELEMENTS {
        return Err(malformed(first, "and the other inputs make samples that are too large"));
    }
    let read = move || {
        let parts = arrays.iter().map(|(array, _)| array.values()).collect::<Result<Vec<_>>>()?;
        let (mut values, mut start) = (vec![0.0; count * width], 0);
        for ((array, name), loaded) in arrays.iter().zip(parts) {
            let len = array.shape.elements();
            if let Some((sample, _)) = loaded.values.first_refused(len, f32::is_nan) {
                return Err(malformed(name, format!("has NaN in the sample at index {sample}")));
            }
            values
                .chunks_exact_mut(width)
                .enumerate()
                .for_each(|(sample, to)| loaded.values.write(sample, &mut to[start..][..len]));
            start += len;
        }
        Ok(Values::Floats(values))
    };
    let mut array = Array::later(Shape::Vector(width), false, read);
    array.inputs = inputs;
    Ok((array, count))
}

fn label_form(stored: &NpyArray, task: Option<Task>, input: Shape) -> Result<LabelForm> {
    let (NpyHeader { element, dims, .. }, bytes) = stored.read()?;
    let width = dims[1..].iter().product();
    let refuse = |reason: String| Err(malformed(&stored.name, reason));
    if element.is_text() {
        return match width {
            1 => Ok(LabelForm::of_texts(element.texts(&bytes).collect())),
            _ => refuse(format!("has the axes {dims:?}, but a sample has one word as its label")),
        };
    }
    let is_dense = task.is_some_and(Task::is_dense);
    let is_refused = |&(_, value): &(usize, f64)| !(value as f32).is_finite() || (is_dense && value.fract() != 0.0);
    if let Some((at, value)) = element.numbers(&bytes).enumerate().find(is_refused) {
        return refuse(format!("has the label {value} at index {}", at / width));
    }
    if let Some(task) = task.filter(|task| task.is_dense()) {
        let size =
            if let Shape::Image { height, width, .. } = input { [height, width] } else { [input.positions(), 1] };
        let long = |dims: &[usize]| Vec::from_iter(dims.iter().copied().filter(|&size| size > 1));
        if long(&dims[1..]) != long(&size) {
            return refuse(format!(
                "has the axes {dims:?}, but each of the samples of {input} needs labels of {:?}",
                long(&size)
            ));
        }
        return Ok(LabelForm::of_grids(element.numbers(&bytes), size, task));
    }
    let values: Vec<_> = element.numbers(&bytes).collect();
    Ok(LabelForm::one_hot(width, &values, Vec::new())
        .filter(|_| !matches!(task, Some(Task::Regress | Task::Multilabel)))
        .unwrap_or(LabelForm::Numbers { width, values }))
}

fn target_images(stored: &NpyArray, input: Shape) -> Result<LabelForm> {
    let (array, len) = samples(stored, None)?;
    let scale = match (input, array.shape) {
        (Shape::Image { height: a, width: b, .. }, Shape::Image { height, width, .. }) => {
            TargetImages::scale_between([a, b], [height, width]).map(|scale| (scale, height, width))
        }
        _ => None,
    };
    let Some((scale, height, width)) = scale else {
        let reason =
            format!("has samples of {}, which are no images with a whole multiple of the size of {input}", array.shape);
        return Err(malformed(&stored.name, reason));
    };
    let (loaded, channels) = (array.values()?, array.shape.channels());
    let (digest, range) = (loaded.digest, loaded.range.unwrap_or([0.0, 1.0]));
    let read = Arc::new(move |sample| {
        let mut values = vec![0.0; height * width * channels];
        loaded.values.write(sample, &mut values);
        Ok(Picture::Floats(Image { height, width, channels, values }))
    });
    Ok(LabelForm::Images(TargetImages { read, len, channels, scale, range, digest }))
}
