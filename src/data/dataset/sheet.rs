//! Draws samples as small pictures: images beside their masks or targets, spectrograms, and series.

use std::sync::Arc;

use super::output_files::{class_colour, rgb_file};
use super::prepared::PreparedData;
use crate::data::loader::batch::{Batch, Preprocessing};
use crate::data::transform::{self, Image, Picture};
use crate::spec::{Data, DataSource, NamedInput, Pipeline, Shape, Task, Transform};

const COLUMNS: usize = 8;
const ROWS: usize = 6;
/// A tile's longer side has about this many pixels, and `GAP` pixels lie between two tiles.
const TILE: usize = 128;
const GAP: usize = 4;
const WHITE: [u8; 3] = [u8::MAX; 3];
/// The paper of a series, the line of its last column, those of its other columns, and that of its target.
const PAPER: [u8; 3] = [245; 3];
const LINES: [[u8; 3]; 3] = [[0, 90, 160], [190; 3], [213, 94, 0]];
const MOST_LINES: usize = 8;

/// A tile is an image of RGB bytes, with one entry for each pixel.
type SheetTile = Image<[u8; 3]>;

/// Draws a PNG of training samples as a model that takes `shape` gets them in the first epoch, but not normalised. It is
/// `None` if the samples are nothing that can be drawn.
pub fn sheet(
    data: &Data,
    prepared: &PreparedData,
    shape: Shape,
    augment: &Pipeline,
    seed: u64,
) -> Result<Option<Vec<u8>>, String> {
    let preprocessing = Preprocessing::training(prepared, shape, augment, seed);
    let batch =
        Batch::new(&preprocessing, prepared.train.order(Some(seed), 0).into_iter().take(COLUMNS * ROWS).collect(), 0);
    let (mut tiles, mut index) = (Vec::new(), 0);
    while tiles.len() < COLUMNS * ROWS && index < batch.len() {
        match of_sample(data, &batch, index)? {
            own if own.is_empty() => return Ok(None),
            own => tiles.extend(own.into_iter().map(|tile| fitted(tile, TILE..=2 * TILE))),
        }
        index += 1;
    }
    let each = tiles.len() / index;
    Ok(Some(laid_out(&tiles, (COLUMNS / each).max(1) * each)))
}

/// Draws a small PNG of one sample, if it can be drawn and read.
pub fn thumbnail(data: &Data, preprocessing: &Arc<Preprocessing>, position: usize) -> Option<Vec<u8>> {
    let tile =
        fitted(of_sample(data, &Batch::new(preprocessing, vec![position], 0), 0).ok()?.into_iter().next()?, 1..=TILE);
    Some(rgb_file(&tile.values, tile.width))
}

/// Draws a PNG of an image, its mask or target, and a prediction: a class for each pixel, or else the pixels' `values`.
pub fn comparison(
    data: &Data,
    preprocessing: &Arc<Preprocessing>,
    position: usize,
    classes: &[usize],
    values: &[f64],
) -> Option<Vec<u8>> {
    let mut tiles = of_sample(data, &Batch::new(preprocessing, vec![position], 0), 0).ok()?;
    let Image { height, width, .. } = *tiles.get(1)?;
    tiles.push(match classes {
        [] => of_image(
            Image {
                height,
                width,
                channels: values.len() / (height * width),
                values: values.iter().map(|&value| value as f32).collect(),
            },
            true,
        ),
        _ => Image { height, width, channels: 1, values: classes.iter().copied().map(class_colour).collect() },
    });
    Some(laid_out(&Vec::from_iter(tiles.into_iter().map(|tile| fitted(tile, TILE..=TILE))), 3))
}

fn of_sample(data: &Data, batch: &Batch, index: usize) -> Result<Vec<SheetTile>, String> {
    let Preprocessing { split, normalizer, shape, .. } = &*batch.preprocessing;
    let mut values = vec![0.0; shape.elements()];
    batch.write(index..index + 1, &mut values)?;
    let (means, stds) = (normalizer.mean.iter().cycle(), normalizer.std.iter().cycle());
    let plain = Vec::from_iter(values.iter().zip(means.zip(stds)).map(|(value, (mean, std))| value * std + mean));
    let image = |shape, values: &[f32]| match shape {
        Shape::Image { channels, height, width } => {
            Some(of_image(Image { height, width, channels, values: values.into() }, split.source().has_pixels()))
        }
        _ => None,
    };
    let (head, target) = data.description.targets.iter().next().expect("there is a target");
    let mut tiles = match (*shape, &*data.dataset.train) {
        (Shape::Sequence { tokens, width }, DataSource::Audio { .. }) if width > 1 => {
            vec![spectrogram(&plain, tokens, width)]
        }
        (Shape::Sequence { width, .. }, _) => {
            // The label is the last column of a window, unless it has been dropped.
            let [mean, std] = [&normalizer.mean, &normalizer.std].map(|all| f64::from(all[width - 1]));
            let is_continued = target.steps.is_some() && {
                let before = split.numbers_before(head, batch.positions[index], 1);
                before.last().is_some_and(|last| (last - f64::from(plain[plain.len() - 1])).abs() < 1e-3 * std)
            };
            let future =
                split.numbers(head, batch.positions[index]).iter().skip(target.columns() - 1).step_by(target.columns());
            vec![series(
                &values,
                width,
                &Vec::from_iter(future.filter(|_| is_continued).map(|value| ((value - mean) / std) as f32)),
            )]
        }
        _ if !split.source().inputs.is_empty() => NamedInput::placed(&split.source().inputs)
            .filter_map(|(range, input)| image(input.shape, &plain[range]))
            .collect(),
        _ => Vec::from_iter(image(*shape, &plain)),
    };
    if let Shape::Image { height, width, .. } = *shape {
        if target.task == Task::Segment {
            let colours = batch
                .labels(head, index, height * width)
                .into_iter()
                .map(|label| label.map_or(WHITE, |class| class_colour(class as usize)));
            tiles.push(Image { height, width, channels: 1, values: colours.collect() });
        } else if let Some(scale) = target.scale {
            let own = Image {
                height: height * scale,
                width: width * scale,
                channels: target.classes,
                values: batch.target_image(head, index)?,
            };
            tiles.push(of_image(own, target.may_lie_within([0.0, 1.0])));
        }
    }
    Ok(tiles)
}

fn range(values: impl Iterator<Item = f32>) -> [f32; 2] {
    values.fold([f32::MAX, f32::MIN], |[least, most], value| [least.min(value), most.max(value)])
}

/// Values that are no pixels are spread from black to white.
fn of_image(image: Image<f32>, has_pixels: bool) -> SheetTile {
    let [black, white] = if has_pixels { [0.0, 1.0] } else { range(image.values.iter().copied()) };
    let Image { height, width, channels, values } = image;
    let byte = |value: f32| ((value - black) / (white - black) * 255.0).round() as u8;
    let pixel = |pixel: &[f32]| [0, 1, 2].map(|channel| byte(pixel[if channels < 3 { 0 } else { channel }]));
    Image { height, width, channels: 1, values: values.chunks_exact(channels).map(pixel).collect() }
}

/// Time runs to the right, and the bands upwards.
fn spectrogram(values: &[f32], times: usize, bands: usize) -> SheetTile {
    let turned = (0..bands).rev().flat_map(|band| values[band..].iter().step_by(bands).copied());
    let tile = of_image(Image { height: bands, width: times, channels: 1, values: turned.collect() }, false);
    tile.gather([TILE / 2, TILE], |row, column| Some([row * bands / (TILE / 2), column * times / TILE]))
}

/// Draws a line for each of the last columns of a sequence. The `future` continues the very last.
fn series(values: &[f32], columns: usize, future: &[f32]) -> SheetTile {
    let ([height, width], rows) = ([TILE / 2, TILE], values.len() / columns);
    let [least, most] = range(values.iter().chain(future).copied());
    let mut tile = Image { height, width, channels: 1, values: vec![PAPER; height * width] };
    let mut draw = |first: usize, line: &[f32], colour: [u8; 3]| {
        let place = |at: usize| {
            let x = (first + at) as f32 / (rows + future.len()).saturating_sub(1).max(1) as f32;
            [(most - line[at]) / (most - least).max(f32::MIN_POSITIVE) * (height - 1) as f32, x * (width - 1) as f32]
        };
        for (from, to) in (1..line.len()).map(|at| (place(at - 1), place(at))) {
            let steps = (to[0] - from[0]).abs().max(to[1] - from[1]).ceil().max(1.0);
            for share in (0..=steps as usize).map(|step| step as f32 / steps) {
                let [row, column] = [0, 1].map(|axis| (from[axis] + share * (to[axis] - from[axis])).round() as usize);
                tile.values[row.min(height - 1) * width + column.min(width - 1)] = colour;
            }
        }
    };
    for column in columns.saturating_sub(MOST_LINES)..columns {
        let line = Vec::from_iter(values[column..].iter().step_by(columns).copied());
        draw(0, &line, LINES[usize::from(column + 1 < columns)]);
    }
    draw(rows - 1, &[&values[values.len() - 1..], future].concat(), LINES[2]);
    tile
}

/// Enlarges a tile by a whole factor, or shrinks it, so that its longer side comes near these `sides`.
fn fitted(tile: SheetTile, sides: std::ops::RangeInclusive<usize>) -> SheetTile {
    let (size @ [height, width], longer) = (tile.size(), tile.height.max(tile.width));
    if longer <= *sides.end() {
        let factor = (sides.start() / longer).max(1);
        return tile.gather(size.map(|side| side * factor), |row, column| Some([row / factor, column / factor]));
    }
    let smaller = Transform::Resize(size.map(|side| (side * sides.end() / longer).max(1)));
    let bytes = Picture::Bytes(Image { height, width, channels: 3, values: tile.values.into_flattened() });
    let Picture::Bytes(Image { height, width, values, .. }) = transform::fixed(bytes, &[smaller]) else {
        unreachable!("resizing keeps bytes")
    };
    Image { height, width, channels: 1, values: values.as_chunks().0.to_vec() }
}

/// Puts the tiles on a white sheet, so many in each row, and encodes that.
fn laid_out(tiles: &[SheetTile], columns: usize) -> Vec<u8> {
    let cell = [0, 1].map(|axis| GAP + tiles.iter().map(|tile| tile.size()[axis]).max().unwrap_or(0));
    let pitch = columns.min(tiles.len()) * cell[1] + GAP;
    let mut pixels = vec![WHITE; pitch * (tiles.len().div_ceil(columns) * cell[0] + GAP)];
    for (index, tile) in tiles.iter().enumerate() {
        let corner = (GAP + index / columns * cell[0]) * pitch + GAP + index % columns * cell[1];
        for (row, own) in tile.values.chunks_exact(tile.width).enumerate() {
            pixels[corner + row * pitch..][..tile.width].copy_from_slice(own);
        }
    }
    rgb_file(&pixels, pitch)
}
