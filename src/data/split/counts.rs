//! Counts the classes of some samples as a model meets them, which for a mask is after it is resized and cropped.

use std::collections::HashMap;

use crate::data::formats::Labels;
use crate::data::transform::{self, Follower, Image, Picture};
use crate::random::Key;
use crate::spec::Transform;

/// Counts how often the `samples` have each of the first `classes`, after these fixed `steps`.
pub fn class_counts(labels: &Labels, samples: &[u32], classes: usize, steps: &[Transform]) -> Vec<usize> {
    let (Labels::Dense(grids), true) = (labels, steps.iter().any(|step| step.moves())) else {
        return labels.class_counts(samples, classes);
    };
    let (mut counts, mut by_size) = (vec![0; classes], HashMap::new());
    for sample in samples.iter().map(|&sample| sample as usize) {
        let size @ [_, width] = grids.size(sample);
        let [rows, columns] = &*by_size.entry(size).or_insert_with(|| uses_before(size, steps));
        let mut at = 0;
        for (label, len) in grids.runs(sample) {
            let end = at + len;
            while at < end {
                let (row, first) = (at / width, at % width);
                let last = width.min(first + end - at);
                if let Some(label) = label {
                    counts[label as usize] += (rows[row + 1] - rows[row]) * (columns[last] - columns[first]);
                }
                at += last - first;
            }
        }
    }
    counts
}

/// Fixed steps take whole rows and columns. Returns for each row, and each column, how often those before it are taken.
fn uses_before([height, width]: [usize; 2], steps: &[Transform]) -> [Vec<usize>; 2] {
    let places = (1..=height).flat_map(|row| (1..=width).flat_map(move |column| [row as f32, column as f32]));
    let places = Picture::Floats(Image { height, width, channels: 2, values: places.collect() });
    let follow = |places, &step| transform::follow(places, step, Key::new(0, ""), Follower::Mask);
    let moved = steps.iter().fold(places, follow).into_floats();
    // A crop may reach beyond the mask, but its middle never does.
    let row_of = |row: usize| moved.values[2 * (row * moved.width + moved.width / 2)];
    let column_of = |column: usize| moved.values[2 * (moved.height / 2 * moved.width + column) + 1];
    let sum = |len: usize, taken: &mut dyn Iterator<Item = f32>| {
        let mut uses = vec![0; len + 1];
        taken.filter(|&place| place > 0.0).for_each(|place| uses[place as usize] += 1);
        (1..=len).for_each(|place| uses[place] += uses[place - 1]);
        uses
    };
    [sum(height, &mut (0..moved.height).map(row_of)), sum(width, &mut (0..moved.width).map(column_of))]
}
