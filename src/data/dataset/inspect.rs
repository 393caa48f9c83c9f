//! Shows what a dataset holds for `exp data`: statistics, the members of a split, and contact sheets of images.

use std::sync::Arc;

use image::ImageEncoder;

use super::normalize;
use super::prepared::PreparedData;
use super::registry::DatasetRegistry;
use crate::data::loader::batch::{Batch, Preprocessing};
use crate::data::transform::{self, Image, Picture};
use crate::diagnostic::Result;
use crate::record::{ClassFacts, DataFacts, Member, TargetFacts};
use crate::spec::{Data, Dataset, Pipeline, SPLITS, Shape, Target, Task, Transform};

const COLUMNS: usize = 8;
const ROWS: usize = 6;
/// A tile's longer side has about this many pixels, and `GAP` pixels lie between two tiles.
const TILE: usize = 128;
const GAP: usize = 4;

/// Gathers the statistics that `exp data` shows. An error is a whole sentence.
pub fn facts(data: &Data, prepared: &PreparedData) -> Result<DataFacts, String> {
    let target = |(head, target): (Option<&str>, &Target)| {
        let names = prepared.class_names.get(head).map_or(&[][..], Vec::as_slice);
        let counts: Vec<_> = prepared.splits().map(|(_, split)| split.class_counts(head, target.classes)).collect();
        let class = |class: usize| ClassFacts {
            name: names.get(class).cloned().unwrap_or(class.to_string()),
            samples: prepared.splits().zip(&counts).map(|((name, _), counts)| (name, counts[class])).collect(),
        };
        let scaling = prepared.train.target_scaling(head);
        TargetFacts {
            head: head.map(String::from),
            task: target.task.name(),
            width: (target.task != Task::Reconstruct).then_some(target.classes),
            classes: (0..if target.task == Task::Classify { target.classes } else { 0 }).map(class).collect(),
            range: target.range.filter(|_| target.task == Task::Regress),
            mean: scaling.mean,
            std: scaling.std,
        }
    };
    let (train, shape) = (&prepared.train, data.description.shape);
    let (mean, std) =
        if shape.vocabulary().is_some() { Default::default() } else { normalize::moments(train, &prepared.pool)? };
    let sides = |axis: usize| data.description.examples.iter().map(move |example| example.shape.dims()[axis]);
    let extreme =
        |pick: fn(usize, usize) -> usize| Some(vec![shape.channels(), sides(1).reduce(pick)?, sides(2).reduce(pick)?]);
    Ok(DataFacts {
        name: data.name.clone(),
        source: data.dataset.train.name(),
        samples: prepared.splits().map(|(name, split)| (name, split.len())).collect(),
        shape: extreme(usize::min).unwrap_or(shape.dims()),
        largest_shape: extreme(usize::max),
        input: None,
        vocabulary: shape.vocabulary(),
        targets: data.description.targets.iter().map(target).collect(),
        columns: prepared.columns.clone(),
        mean,
        std,
        skipped: prepared.skipped,
        filled: prepared.filled(),
    })
}

impl DatasetRegistry<'_> {
    pub fn members(&self, dataset: &Dataset, name: &str) -> Result<Option<Vec<Member>>> {
        let opened = self.open_whole(dataset, None)?;
        let Some(index) = SPLITS.iter().position(|&own| own == name) else { return Ok(None) };
        let contents = opened.contents_of(name);
        let group = contents.table().zip(dataset.group_column()).map(|(table, name)| table.column(name)).transpose()?;
        let labels = contents.labels.first();
        let member = |&member: &u32| Member {
            index: member as usize,
            sample: contents.name(member as usize),
            label: labels.text(member as usize),
            group: group.map(|column| column.cells.get(member as usize).into()),
        };
        Ok(opened.assignment.members[index].as_ref().map(|members| members.iter().map(member).collect()))
    }
}

/// Draws a PNG of training samples as a model that takes `shape` gets them in the first epoch, but not normalised.
pub fn sheet(data: &PreparedData, shape: Shape, augment: &Pipeline, seed: u64) -> Result<Vec<u8>, String> {
    let Shape::Image { height, width, .. } = shape else { unreachable!("only images are drawn") };
    let preprocessing = Preprocessing::training(data, shape, augment, seed);
    let batch =
        Batch::new(&preprocessing, data.train.order(Some(seed), 0).into_iter().take(COLUMNS * ROWS).collect(), 0);
    let size = match height.max(width) {
        longer if longer > 2 * TILE => [height, width].map(|side| (side * 2 * TILE / longer).max(1)),
        longer => [height, width].map(|side| side * (TILE / longer).max(1)),
    };
    let pitch = COLUMNS.min(batch.len()) * (size[1] + GAP) + GAP;
    let mut pixels = vec![[u8::MAX; 3]; pitch * (batch.len().div_ceil(COLUMNS) * (size[0] + GAP) + GAP)];
    for index in 0..batch.len() {
        let corner = (GAP + index / COLUMNS * (size[0] + GAP)) * pitch + GAP + index % COLUMNS * (size[1] + GAP);
        for (at, pixel) in tile(&batch, index, size)?.into_iter().enumerate() {
            pixels[corner + at / size[1] * pitch + at % size[1]] = pixel;
        }
    }
    png(&pixels, pitch)
}

/// Draws a small PNG of one sample, if it is an image that can be read.
pub fn thumbnail(preprocessing: &Arc<Preprocessing>, position: usize) -> Option<Vec<u8>> {
    let Shape::Image { height, width, .. } = preprocessing.shape else { return None };
    let longer = height.max(width);
    let size = [height, width].map(|side| (side * TILE.min(longer) / longer).max(1));
    png(&tile(&Batch::new(preprocessing, vec![position], 0), 0, size).ok()?, size[1]).ok()
}

fn tile(batch: &Batch, index: usize, size: [usize; 2]) -> Result<Vec<[u8; 3]>, String> {
    let Preprocessing { split, normalizer, shape, .. } = &*batch.preprocessing;
    let Shape::Image { channels, height, width } = *shape else { unreachable!("only images are drawn") };
    let mut values = vec![0.0; shape.elements()];
    batch.write(index..index + 1, &mut values)?;
    let (means, stds) = (normalizer.mean.iter().cycle(), normalizer.std.iter().cycle());
    values.iter_mut().zip(means.zip(stds)).for_each(|(value, (mean, std))| *value = *value * std + mean);
    // Values that are no pixels are spread from black to white.
    let ends = [f32::min, f32::max].map(|pick| values.iter().copied().reduce(pick).unwrap_or_default());
    let [black, white] = if split.source().has_pixels() { [0.0, 1.0] } else { ends };
    let picture = Picture::Floats(Image { height, width, channels, values });
    let tile = match size[0] < height || size[1] < width {
        true => transform::fixed(picture, &[Transform::Resize(size)]),
        false => picture.gather(size, |row, column| Some([row * height / size[0], column * width / size[1]])),
    };
    let bytes = |pixel: &[f32]| {
        [0, 1, 2].map(|channel| {
            ((pixel[if channels < 3 { 0 } else { channel }] - black) / (white - black) * 255.0).round() as u8
        })
    };
    Ok(tile.into_floats().values.chunks_exact(channels).map(bytes).collect())
}

fn png(pixels: &[[u8; 3]], width: usize) -> Result<Vec<u8>, String> {
    let (mut file, height) = (Vec::new(), pixels.len() / width);
    let encoder = image::codecs::png::PngEncoder::new(&mut file);
    let written =
        encoder.write_image(pixels.as_flattened(), width as u32, height as u32, image::ExtendedColorType::Rgb8);
    written.map(|()| file).map_err(|error| error.to_string())
}
